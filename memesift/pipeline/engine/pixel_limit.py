"""A limit on the pixels that are decoded at one time, however many threads or processes decode."""

import threading
from typing import Any, Self

MAX_PIXELS = 100_000_000  # a pixel takes some 10 bytes on its way
_UNIT = 2_000_000  # smaller images don't count


class PixelLimit:
    """It counts the pixels that may still be decoded, in units of two million.

    `context` is `threading`, or a multiprocessing context for a limit that processes share.
    """

    def __init__(self, context: Any = threading) -> None:
        self._free = context.Semaphore(MAX_PIXELS // _UNIT)
        self._acquiring = context.Lock()

    def acquire(self, units: int) -> None:
        """Wait until so many units are free, and take them."""
        with self._acquiring:  # or two could each hold half of what they need
            for _ in range(units):
                self._free.acquire()

    def release(self, units: int) -> None:
        for _ in range(units):
            self._free.release()


current = PixelLimit()  # a worker process puts its pool's here


class Reservation:
    """It holds one image's share of the current limit, from `reserve` to the end of the `with` block."""

    _units = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._units:
            current.release(self._units)

    def reserve(self, pixels: int) -> None:
        """Wait until so many pixels are free. Call it once."""
        units = min(pixels, MAX_PIXELS) // _UNIT
        if units:
            current.acquire(units)
            self._units = units
