"""A limit on the pixels that are decoded at one time, however many threads or processes decode."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

MAX_PIXELS = 100_000_000  # a pixel takes some 10 bytes on its way
_UNIT = 2_000_000  # smaller images don't count


class PixelLimit:
    """`context` is `threading`, or a multiprocessing context for a limit that processes share."""

    def __init__(self, context: Any = threading) -> None:
        self._free = context.Semaphore(MAX_PIXELS // _UNIT)
        self._turn = context.Lock()

    @contextmanager
    def reserve(self, pixels: int) -> Iterator[None]:
        units = range(min(pixels, MAX_PIXELS) // _UNIT)
        if units:
            with self._turn:  # or two could each hold half of what they need
                for _ in units:
                    self._free.acquire()
        try:
            yield
        finally:
            for _ in units:
                self._free.release()


current = PixelLimit()  # a worker process puts its pool's here
