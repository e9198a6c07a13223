"""Keep each GPU of a Ray cluster with one actor. A plain task may get another GPU than the one that holds its model."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

import ray

from memesift.pipeline.engine.workers import isolate_crashes

log = logging.getLogger(__name__)

BATCHES_AT_ONCE = 3  # in one actor, so that some are decoded while one is encoded
CRASHES = (
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.RayActorError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.NodeDiedError,
)

Work = Callable[[Sequence[Any]], Any]
Get = Callable[[Any], list[Any]]  # it waits for the results of one of Ray's references


def gpus_in_cluster() -> tuple[int, int]:
    """Return the number of GPUs, and the number of CPUs that each of them can have beside it."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    gpus = sum(node["GPU"] for node in nodes)
    cpus_for_each = min((node.get("CPU", 0) // node["GPU"] for node in nodes), default=0)
    return int(gpus), int(cpus_for_each)


@ray.remote(num_gpus=1, max_concurrency=BATCHES_AT_ONCE)
class _Actor:
    def call(self, work: Work, items: Sequence[Any]) -> Any:
        return work(items)


class _Gpu:
    """It runs batches in one GPU's actor, which starts with the first batch, and again after a crash."""

    def __init__(self, cpus: int, get: Get) -> None:
        self._cpus = cpus
        self._get = get
        self._actor: Any = None
        self._is_closed = False
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(BATCHES_AT_ONCE)
        self._taking_all_slots = threading.Lock()

    def run(self, work: Work, items: Sequence[Any]) -> list[Any]:
        """Run the work on the items. If the actor crashes, seek out the items that kill it, and fail only those."""
        try:
            with self._slots:
                return self._call(work, items)
        except CRASHES:
            with self._alone():  # or another batch's input could be the cause
                return isolate_crashes(partial(self._call, work), items, CRASHES, "Ray worker")

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Wait for this GPU's other batches to end, and keep new ones out within the block."""
        with self._taking_all_slots, ExitStack() as slots:
            for _ in range(BATCHES_AT_ONCE):
                slots.enter_context(self._slots)
            yield

    def _call(self, work: Work, items: Sequence[Any]) -> list[Any]:
        """Run the work once in the actor, which is started if need be. After a crash, the next call gets a new one."""
        with self._lock:
            if self._is_closed:
                raise CancelledError
            if self._actor is None:
                self._actor = _Actor.options(num_cpus=self._cpus).remote()  # type: ignore[attr-defined]
            actor = self._actor
        try:
            return self._get(actor.call.remote(work, items))
        except CRASHES:
            with self._lock:
                if self._actor is actor:
                    self._end_actor()
            raise

    def _end_actor(self) -> None:
        if self._actor is not None:
            ray.kill(self._actor)
            self._actor = None

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._end_actor()


class GpuActors:
    """It hands each batch to a GPU that has a free slot. Several threads may call `run`."""

    def __init__(self, count: int, cpus_for_each: int, get: Get) -> None:
        free = int(ray.available_resources().get("GPU", 0))
        if free < count:
            log.warning("Only %d of the cluster's %d GPUs are free yet, so this job may wait for the rest", free, count)
        self._gpus = [_Gpu(cpus_for_each, get) for _ in range(count)]
        self._with_free_slot: SimpleQueue[_Gpu] = SimpleQueue()
        for gpu in self._gpus * BATCHES_AT_ONCE:
            self._with_free_slot.put(gpu)

    def run(self, work: Work, items: Sequence[Any]) -> list[Any]:
        """Wait for a GPU with a free slot, and return the results of the work on the items there."""
        if not items:
            return []
        gpu = self._with_free_slot.get()
        try:
            return gpu.run(work, items)
        finally:
            self._with_free_slot.put(gpu)

    def close(self) -> None:
        """Give the GPUs back to the cluster."""
        for gpu in self._gpus:
            gpu.close()
