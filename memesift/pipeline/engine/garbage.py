"""Keep Python's cycle collector from stopping a long job or the service."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLD = 100_000  # new objects


@contextmanager
def rare_collections() -> Iterator[None]:
    """Raise the cycle collector's threshold within this block.

    Otherwise the batches in flight set off a full collection every second or so. With torch's objects, each stops the
    device's thread for a third of a second.
    """
    before = gc.get_threshold()
    is_changed = 0 < before[0] < _THRESHOLD
    if is_changed:
        gc.set_threshold(_THRESHOLD)
    try:
        yield
    finally:
        if is_changed:
            gc.set_threshold(*before)
