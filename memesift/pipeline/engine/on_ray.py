"""`--engine ray`: the same stages, with reading, decoding and encoding on a cluster's workers."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, cast

import ray

from memesift._core.errors import ItemError, MemesiftError
from memesift._core.records import Identity
from memesift.embedder.encoder import Encoder
from memesift.embedder.registry import ENCODERS
from memesift.embedder.runner import Runner
from memesift.pipeline.engine import cluster, image_tasks
from memesift.pipeline.engine.batch import ImageFile, Outcome, Task
from memesift.pipeline.engine.local import LocalExecutor
from memesift.pipeline.engine.timing import Stopwatch
from memesift.pipeline.engine.workers import Workers, isolate_crashes, work

_CRASHES = (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError, ray.exceptions.NodeDiedError)


class _FileTasks(NamedTuple):
    tasks: list[Task]

    @property
    def name(self) -> str:
        return self.tasks[0].name


class RayExecutor:
    """Workers read the files that they can reach. The driver sends them the others."""

    def __init__(self, runner: Runner, stopwatch: Stopwatch) -> None:
        cluster.connect()
        self._device = runner.device
        self._stopwatch = stopwatch
        self._slots, self._resources = _slots(runner.device)
        self._workers = Workers(stopwatch)  # the driver's own, for the files that only it can reach
        self._stop = threading.Event()
        self.batches_ahead = 2 * self._slots  # so that a worker's next task is there when it ends one
        self.left = 0.0
        self.takes_turns = False

    def expect_many(self) -> None:
        """Its workers are there already."""

    def close(self) -> None:
        self._stop.set()
        self._workers.close()

    def hash(self, files: Sequence[ImageFile]) -> Callable[[], list[str | ItemError]]:
        paths = {row: _absolute(file) for row, file in enumerate(files) if isinstance(file.source, str)}
        # It asks for no CPU, so that it never waits behind the encoders.
        remote = self._submit(_hash, [(file, _stamp(file.source)) for file in paths.values()], {"num_cpus": 0})

        def collect() -> list[str | ItemError]:
            hashes: dict[int, str | ItemError] = dict(zip(paths, remote(), strict=True))
            rest = [row for row in range(len(files)) if not isinstance(hashes.get(row), str)]
            local = self._workers.submit("read", image_tasks.hash_file, [files[row] for row in rest])
            hashes.update(zip(rest, local(), strict=True))
            return [hashes[row] for row in range(len(files))]

        return collect

    def load(self, features: Iterable[Identity]) -> int:
        """Workers load their own encoders. Return how many images to gather for one."""
        return 512 if "num_gpus" in self._resources else 32

    def encode(self, tasks: Sequence[Task]) -> list[Outcome]:
        outcomes = self._encode([task._replace(file=task.file and _absolute(task.file)) for task in tasks])
        unreached = {row: task for row, task in enumerate(tasks) if isinstance(outcomes[row], _Unreached)}
        files = list({task.file for task in unreached.values() if task.file})
        contents = dict(zip(files, work(image_tasks.read_unchanged, files)[0], strict=True))
        sent = {}
        for row, task in unreached.items():
            file = cast(ImageFile, task.file)
            content = contents[file]
            if isinstance(content, ItemError):
                outcomes[row] = content
            else:
                sent[row] = task._replace(file=file._replace(source=content))
        for row, outcome in zip(sent, self._encode(list(sent.values())), strict=True):
            outcomes[row] = outcome
        return outcomes

    def _encode(self, tasks: Sequence[Task]) -> list[Outcome]:
        """One file's tasks travel as one item, so that an image which kills workers counts once."""
        by_file: defaultdict[object, list[int]] = defaultdict(list)
        for row, task in enumerate(tasks):
            by_file[task.file or row].append(row)
        needed = {task.identity.encoder for task in tasks}
        registered = [cls for name, cls in ENCODERS.registered.items() if name in needed]
        items = [_FileTasks([tasks[row] for row in rows]) for rows in by_file.values()]
        results = self._submit(partial(_encode, self._device, self.left, registered), items, self._resources)()
        outcomes = {}
        for rows, result in zip(by_file.values(), results, strict=True):
            if isinstance(result, ItemError):
                outcomes.update(dict.fromkeys(rows, result))
            else:
                outcomes.update(zip(rows, result, strict=True))
        return [outcomes[row] for row in range(len(tasks))]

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
    with_gpus = [node for node in nodes if node.get("GPU")]
    if with_gpus and device != "cpu":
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


def _absolute(file: ImageFile) -> ImageFile:
    return file._replace(source=str(Path(file.source).absolute())) if isinstance(file.source, str) else file


# What follows runs on the workers. Without max_calls=0, Ray would end a GPU's worker after each task.


@ray.remote(max_retries=1, max_calls=0)  # type: ignore[untyped-decorator]
def _call(function: Callable[[Any], Any], items: Sequence[Any]) -> Any:
    return function(items)


class _Unreached(ItemError):
    """The worker lacks the file, or has another at its path."""


def _hash(files: Sequence[tuple[ImageFile, Any]]) -> tuple[list[Any], dict[str, float]]:
    def hash_if_shared(stamped: tuple[ImageFile, Any]) -> str:
        file, stamp = stamped
        if stamp is None or _stamp(file.source) != stamp:
            raise ItemError("not reached")
        return image_tasks.hash_file(file)

    results, seconds = work(hash_if_shared, files)
    return results, {"read": seconds}


@cache
def _executor(device: str) -> tuple[LocalExecutor, Stopwatch]:
    """A worker keeps its encoders and its decoding processes from one task to the next."""
    stopwatch = Stopwatch()
    executor = LocalExecutor(Runner(device), stopwatch)
    executor.expect_many()
    return executor, stopwatch


def _encode(
    device: str, left: float, registered: Sequence[type[Encoder]], items: Sequence[_FileTasks]
) -> tuple[list[Any], dict[str, float]]:
    for cls in registered:  # by a call in the driver, which the workers have not run
        ENCODERS.register(cls)
    executor, stopwatch = _executor(device)
    stopwatch.seconds.clear()
    executor.left = left
    outcomes = iter(executor.encode([task for item in items for task in item.tasks]))
    results: list[Any] = []
    for item in items:
        own = list(islice(outcomes, len(item.tasks)))
        is_unreached = isinstance(own[0], ItemError) and not _is_readable(item.tasks[0].file)
        results.append(_Unreached() if is_unreached else own)
    return results, dict(stopwatch.seconds)


def _is_readable(file: ImageFile | None) -> bool:
    return file is None or isinstance(work(image_tasks.read_unchanged, [file])[0][0], bytes)
