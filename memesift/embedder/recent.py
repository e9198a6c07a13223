"""The values that were used last, in bounded memory, so that a repost is not encoded again."""

import threading
from collections import OrderedDict

from memesift.records import Identity, Value


def _size(value: Value) -> int:
    return 500 + (0 if value.array is None else value.array.nbytes) + 3 * len(f"{value.text}{value.details}")


class Recent:
    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._values: OrderedDict[tuple[str, str], Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, identity: Identity, address: str) -> Value | None:
        with self._lock:
            if (key := (identity.key, address)) in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def put(self, identity: Identity, address: str, value: Value) -> None:
        with self._lock:
            if (key := (identity.key, address)) not in self._values:
                self._values[key] = value
                self._room -= _size(value)
            while self._room < 0:
                self._room += _size(self._values.popitem(last=False)[1])
