"""An LRU cache of feature values, so that a repost is not encoded again."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from memesift._core.records import Identity, Value


def _size(value: Value) -> int:
    return 500 + (0 if value.array is None else value.array.nbytes) + 3 * len(f"{value.text}{value.details}")


class MemoryCache:
    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._values: OrderedDict[tuple[str, str], Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, identity: Identity, addresses: Iterable[str]) -> dict[str, Value]:
        found = {}
        with self._lock:
            for address in addresses:
                key = (identity.key, address)
                if key in self._values:
                    self._values.move_to_end(key)
                    found[address] = self._values[key]
        return found

    def put(self, identity: Identity, values: Mapping[str, Value]) -> None:
        with self._lock:
            for address, value in values.items():
                key = (identity.key, address)
                if key not in self._values:
                    # A copy, since a row of a batch would keep all of it in memory.
                    self._values[key] = value if value.array is None else replace(value, array=value.array.copy())
                    self._room -= _size(value)
            while self._room < 0:
                self._room += _size(self._values.popitem(last=False)[1])
