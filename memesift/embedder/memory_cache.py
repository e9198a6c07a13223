"""An LRU cache of feature values, so that a repost is not encoded again."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from memesift._core.records import Identity, Value


def _approximate_bytes(value: Value) -> int:
    array_bytes = 0 if value.array is None else value.array.nbytes
    return 500 + array_bytes + 3 * len(f"{value.text}{value.details}")


class MemoryCache:
    """Holds feature values by their input's hash, which is their address. Several threads may share it."""

    def __init__(self, max_bytes: int) -> None:
        self._free_bytes = max_bytes
        self._values: OrderedDict[tuple[str, str], Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, identity: Identity, addresses: Iterable[str]) -> dict[str, Value]:
        """Return those values of a feature that the cache has, by address, and mark them as just used."""
        cached = {}
        with self._lock:
            for address in addresses:
                key = (identity.key, address)
                if key in self._values:
                    self._values.move_to_end(key)
                    cached[address] = self._values[key]
        return cached

    def put(self, identity: Identity, values: Mapping[str, Value]) -> None:
        """Add a feature's values by address, and drop the least recently used ones until the cache fits its size."""
        with self._lock:
            for address, value in values.items():
                key = (identity.key, address)
                if key not in self._values:
                    # A copy, since a row of a batch would keep all of it in memory.
                    self._values[key] = value if value.array is None else replace(value, array=value.array.copy())
                    self._free_bytes -= _approximate_bytes(value)
            while self._free_bytes < 0:
                _, oldest = self._values.popitem(last=False)
                self._free_bytes += _approximate_bytes(oldest)
