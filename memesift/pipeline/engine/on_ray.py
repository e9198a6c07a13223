"""`--engine ray`: the same stages, with reading, decoding and encoding on a cluster's workers."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import chain, pairwise
from typing import Any

import ray

from memesift._core.errors import ItemError, MemesiftError
from memesift._core.records import Identity, Meme
from memesift.embedder.encoder import Encoder
from memesift.embedder.registry import ENCODERS
from memesift.embedder.runner import Runner
from memesift.pipeline.engine import cluster, image_tasks
from memesift.pipeline.engine.batch import Task
from memesift.pipeline.engine.local import LocalExecutor, Outcome, Read, with_hash
from memesift.pipeline.engine.timing import Stopwatch
from memesift.pipeline.engine.workers import Workers, isolate_crashes, work
from memesift.sources import image_decoding

_CRASHES = (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError, ray.exceptions.NodeDiedError)


class RayExecutor:
    """Workers read the files that they can reach. The driver sends them the others."""

    def __init__(self, runner: Runner, stopwatch: Stopwatch) -> None:
        cluster.connect()
        self._device, self._stopwatch = runner.device, stopwatch
        self._slots, self._resources = _slots(runner.device)
        self.batches_ahead = 2 * self._slots  # so that a worker's next task is there when it ends one
        self.threads = ThreadPoolExecutor(self.batches_ahead + 1, "memesift-ray")
        self.workers = Workers(stopwatch)  # the driver's own, for animations and the files that only it can reach
        self._stop = threading.Event()
        self.left = 0.0

    def expect_many(self) -> None:
        """Its workers are there already."""

    def close(self) -> None:
        self._stop.set()
        self.threads.shutdown(cancel_futures=True)
        self.workers.close()

    def read(self, memes: Sequence[Meme], *, find_animations: bool) -> Callable[[], list[Read]]:
        files = {row: (str(m.image.absolute()), _stamp(m.image)) for row, m in enumerate(memes) if m.content is None}
        # It asks for no CPU, so that it never waits behind the encoders.
        remote = self._submit(partial(_read, find_animations), list(files.values()), {"num_cpus": 0})

        def collect() -> list[Read]:
            found = {row: one for row, one in zip(files, remote(), strict=True) if not isinstance(one, ItemError)}
            rest = {row: meme for row, meme in enumerate(memes) if row not in found}
            own = self.workers.submit("read", partial(_read_here, find_animations), list(rest.values()))()
            results = dict(zip(rest, own, strict=True)) | {row: with_hash(memes[row], found[row]) for row in found}
            return [results[row] for row in range(len(memes))]

        return collect

    def tasks_at_once(self, identities: Iterable[Identity]) -> int:
        return 512 if "num_gpus" in self._resources else 32

    def start(self, tasks: Sequence[Task]) -> Callable[[], list[Outcome]]:
        def submit(some: Sequence[Task], content: Callable[[Meme], bytes | None]) -> Callable[[], list[Any]]:
            memes = [task.meme.changed(image=task.meme.image.absolute(), content=content(task.meme)) for task in some]
            sent = [replace(task, meme=meme, later=[]) for task, meme in zip(some, memes, strict=True)]
            needed = {identity.encoder for task in some for identity in task.identities}
            registered = [cls for name, cls in ENCODERS.registered.items() if name in needed]
            return self._submit(partial(_encode, self._device, self.left, registered), sent, self._resources)

        first = submit(tasks, lambda meme: meme.content)

        def collect() -> list[Outcome]:
            outcomes = dict(zip((task.row for task in tasks), first(), strict=True))
            unreached = [task for task in tasks if isinstance(outcomes[task.row], _Unreached)]
            contents = work(image_tasks.reread, [task.meme for task in unreached])[0]
            outcomes |= zip((task.row for task in unreached), contents, strict=True)
            again = [task for task, content in zip(unreached, contents, strict=True) if isinstance(content, bytes)]
            again = [replace(task, meme=task.meme.changed(content=outcomes[task.row])) for task in again]
            outcomes |= zip((task.row for task in again), submit(again, lambda meme: meme.content)(), strict=True)
            return list(outcomes.values())

        return collect

    def _submit(
        self, function: Callable[[Any], Any], items: Sequence[Any], resources: dict[str, Any]
    ) -> Callable[[], list[Any]]:
        """Ray runs a dead worker's task once more. If that dies too, the items that kill workers are sought out."""
        if not items:
            return list
        remote = _call.options(**resources)
        reference = remote.remote(function, items)

        def collect() -> list[Any]:
            try:
                return self._get(reference)
            except _CRASHES:
                once = remote if len(items) == 1 else _call.options(**resources, max_retries=0)
                return isolate_crashes(
                    lambda some: self._get(once.remote(function, some)), items, _CRASHES, "Ray worker"
                )

        return collect

    def _get(self, reference: Any) -> list[Any]:
        while not ray.wait([reference], timeout=0.2)[0]:
            if self._stop.is_set():
                ray.cancel(reference)
                raise CancelledError
        try:
            results, seconds = ray.get(reference)
        except _CRASHES:
            raise
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            raise MemesiftError(f"On a Ray worker: {cause} What was committed before is safe.") from error
        for stage, busy in seconds.items():
            self._stopwatch.add(stage, busy / self._slots)
        return list(results)


def _slots(device: str) -> tuple[int, dict[str, Any]]:
    """How many tasks run at once, and what each asks for."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if (with_gpus := [node for node in nodes if node.get("GPU")]) and device != "cpu":
        cpus = int(min(node.get("CPU", 0) // node["GPU"] for node in with_gpus))
        return int(sum(node["GPU"] for node in with_gpus)), {"num_gpus": 1, "num_cpus": cpus}
    return max(1, int(sum(node.get("CPU", 0) for node in nodes))), {"num_cpus": 1}


def _stamp(path: Any) -> tuple[int, int] | None:
    """Tells a shared file from another that a worker has at the same path."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_size, int(status.st_mtime)


def _read_here(find_animations: bool, meme: Meme) -> tuple[Meme, bool]:
    content = image_decoding.read(meme.image) if meme.content is None else meme.content
    image_hash, animated = image_tasks.hash_file(find_animations, content)
    return meme.changed(image_hash=image_hash), animated


# What follows runs on the workers. Without max_calls=0, Ray would end a GPU's worker after each task.


@ray.remote(max_retries=1, max_calls=0)  # type: ignore[untyped-decorator]
def _call(function: Callable[[Any], Any], items: Sequence[Any]) -> Any:
    return function(items)


class _Unreached(ItemError):
    """The worker lacks the file, or has another at its path."""


def _read(find_animations: bool, files: Sequence[tuple[str, Any]]) -> tuple[list[Any], dict[str, float]]:
    def read(file: tuple[str, Any]) -> tuple[str, bool]:
        if file[1] is None or _stamp(file[0]) != file[1]:
            raise ItemError("not reached")
        return image_tasks.hash_file(find_animations, file[0])

    results, seconds = work(read, files)
    return results, {"read": seconds}


@cache
def _executor(device: str) -> tuple[LocalExecutor, Stopwatch]:
    """A worker keeps its encoders and its decoding processes from one task to the next."""
    executor = LocalExecutor(Runner(device), stopwatch := Stopwatch())
    executor.expect_many()
    return executor, stopwatch


def _encode(
    device: str, left: float, registered: Sequence[type[Encoder]], tasks: Sequence[Task]
) -> tuple[list[Any], dict[str, float]]:
    for cls in registered:  # by a call in the driver, which the workers have not run
        ENCODERS.register(cls)
    executor, stopwatch = _executor(device)
    stopwatch.seconds.clear()
    executor.left = left
    size = executor.tasks_at_once({one.key: one for task in tasks for one in task.identities}.values())
    started = (executor.start(tasks[start : start + size]) for start in range(0, len(tasks), size))
    ahead = pairwise(chain(started, [list[Outcome]]))  # so that one lot is decoded while another is encoded
    outcomes = [one for encode, _ in ahead for one in encode()]
    return [
        _Unreached() if isinstance(outcome, ItemError) and not _is_readable(task.meme) else outcome
        for task, outcome in zip(tasks, outcomes, strict=True)
    ], dict(stopwatch.seconds)


def _is_readable(meme: Meme) -> bool:
    return not meme.image_hash or isinstance(work(image_tasks.reread, [meme])[0][0], bytes)
