"""Measure where a job's time goes."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

STAGES = ("load", "list", "read", "look up", "decode", "encode", "write", "score", "judge", "index")
_SERIAL = ("list", "look up", "write", "score", "judge")  # in one thread, or waiting for each other at the catalog


@dataclass(frozen=True)
class Timing:
    seconds: float  # of the whole job
    stages: dict[str, float]  # how long each was busy. They overlap, and that of several workers is their mean
    bottleneck: str | None


class Stopwatch:
    """It adds up the seconds that a job spends in each stage. Several threads may use it."""

    def __init__(self) -> None:
        self._began = time.perf_counter()
        self._lock = threading.Lock()
        self._threads_in = Counter[str]()
        self._entered: dict[str, float] = {}
        self.seconds: dict[str, float] = Counter()  # type: ignore[assignment]

    def add(self, stage: str, seconds: float) -> None:
        with self._lock:
            self.seconds[stage] += seconds

    def take(self) -> dict[str, float]:
        """Return the seconds that have been counted since the last call."""
        with self._lock:
            seconds = dict(self.seconds)
            self.seconds.clear()
        return seconds

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        """Count the time within this block for a stage. Time during which several threads are in it counts once."""
        with self._lock:
            if not self._threads_in[stage]:
                self._entered[stage] = time.perf_counter()
            self._threads_in[stage] += 1
        try:
            yield
        finally:
            with self._lock:
                self._threads_in[stage] -= 1
                if not self._threads_in[stage]:
                    self.seconds[stage] += time.perf_counter() - self._entered[stage]

    def each(self, stage: str, items: Iterable[T]) -> Iterator[T]:
        """Yield the items, and count the time that it takes to produce them for a stage."""
        start = time.perf_counter()
        for item in items:
            self.add(stage, time.perf_counter() - start)
            yield item
            start = time.perf_counter()

    def timing(self) -> Timing:
        """Return the job's times so far, and its bottleneck.

        Stages that can't overlap hold a job up together. If they are the bottleneck, the longest of them is named.
        """
        stages = {stage: round(self.seconds[stage], 3) for stage in STAGES if stage in self.seconds}
        serial_seconds = sum(stages.get(stage, 0) for stage in _SERIAL)

        def delay(stage: str) -> tuple[float, float]:
            """Return how long the stage holds the job up, and then, to break ties, how long it was busy itself."""
            held_up = serial_seconds if stage in _SERIAL else stages[stage]
            return held_up, stages[stage]

        bottleneck = max(stages, key=delay, default=None)
        seconds = round(time.perf_counter() - self._began, 3)
        return Timing(seconds=seconds, stages=stages, bottleneck=bottleneck)
