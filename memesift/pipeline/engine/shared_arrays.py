"""Pass large arrays between a job and its worker processes through shared memory, and not through a pipe."""

from __future__ import annotations

import heapq
import mmap
import os
import pickle
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from memesift._core.records import Array

_BLOCK = 128 << 20  # bytes for one task. What does not fit goes through the pipe
_BLOCKS = 256  # Only the pages that are written take memory.
_MIN_SHARED = 16 << 10  # bytes of an array
_ALIGNMENT = 64


class Message(NamedTuple):
    """A message is an object on its way to another process. Its large arrays lie in the arena."""

    content: bytes
    spans: list[tuple[int, int]]  # each array's start and stop
    free: int  # where the free part of its block starts
    end: int  # of its block


class Arena:
    """An arena is memory that a job and its workers both map. It has no name, so nothing is left of it after a kill.

    Each task leases a block, for its inputs and then its results. A block is free again once no array lies in it. An
    array that already lies in the arena is passed on by its place, and never copied.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
        self._memory = mmap.mmap(descriptor, _BLOCK * _BLOCKS)
        self._bytes = np.frombuffer(self._memory, np.uint8)
        self._address = _address_of(self._bytes)
        self._free = list(range(_BLOCKS))  # a heap, so that few blocks are ever touched
        self._returned: deque[int] = deque()  # finalizers run anywhere, so they take no lock
        self._leased: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    @classmethod
    def create(cls) -> Arena | None:
        """Make an arena, or return None where the system can't. It needs Linux, but no space in /dev/shm."""
        if not hasattr(os, "memfd_create"):
            return None
        try:
            with os.fdopen(os.memfd_create("memesift"), "r+b") as file:
                file.truncate(_BLOCK * _BLOCKS)
                return cls(os.dup(file.fileno()))
        except OSError:
            return None

    @property
    def path(self) -> str:
        """Return the path by which a worker can `attach` this arena."""
        return f"/proc/{os.getpid()}/fd/{self._descriptor}"

    @classmethod
    def attach(cls, path: str) -> Arena | None:
        """Map a job's arena in a worker, or return None if that fails."""
        try:
            return cls(os.open(path, os.O_RDWR))
        except OSError:
            return None

    def send(self, inputs: object) -> tuple[Message, Array] | None:
        """Lease a block for a task, and put its inputs there. Return None if all blocks are taken."""
        with self._lock:
            while self._returned:
                heapq.heappush(self._free, self._returned.popleft())
            if not self._free:
                return None
            number = heapq.heappop(self._free)
            block = np.frombuffer(self._memory, np.uint8, _BLOCK, number * _BLOCK)
            self._leased[number] = block
        weakref.finalize(block, self._returned.append, number)
        return self._pack(inputs, number * _BLOCK, (number + 1) * _BLOCK), block

    def receive(self, message: Message) -> Any:
        """Return a task's results. Their arrays keep their blocks leased."""
        buffers = []
        for start, stop in message.spans:
            number, offset = divmod(start, _BLOCK)
            buffers.append(self._leased[number][offset : offset + stop - start])
        return pickle.loads(message.content, buffers=buffers)

    def answer(self, function: Callable[[Any], object], message: Message) -> Message:
        """In a worker, run a function on a task's inputs, and put its results after them."""
        buffers = [self._bytes[start:stop] for start, stop in message.spans]
        results = function(pickle.loads(message.content, buffers=buffers))
        return self._pack(results, message.free, message.end)

    def _pack(self, value: object, free: int, end: int) -> Message:
        """Serialise a value, and copy its large arrays into the arena between the offsets `free` and `end`."""
        spans = []

        def goes_through_pipe(buffer: pickle.PickleBuffer) -> bool:
            """Put a buffer in the arena if it is large and fits. Tell whether it must go through the pipe instead."""
            nonlocal free
            array = np.frombuffer(buffer.raw(), np.uint8)
            if len(array) < _MIN_SHARED:
                return True
            start = _address_of(array) - self._address
            if not 0 <= start < len(self._bytes):
                if free + len(array) > end:
                    return True
                start = free
                self._bytes[start : start + len(array)] = array
                padding = -len(array) % _ALIGNMENT
                free += len(array) + padding
            spans.append((start, start + len(array)))
            return False

        content = cloudpickle.dumps(value, protocol=5, buffer_callback=goes_through_pipe)
        return Message(content=content, spans=spans, free=free, end=end)


def _address_of(array: Array) -> int:
    """Return the address in memory of the array's first byte."""
    return int(array.__array_interface__["data"][0])
