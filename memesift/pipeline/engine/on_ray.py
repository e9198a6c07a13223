"""The engine `ray` runs the same stages, with reading, decoding and encoding on a cluster's workers."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from functools import partial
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
from memesift.pipeline.engine.local import LocalExecutor
from memesift.pipeline.engine.ray_gpus import BATCHES_AT_ONCE, CRASHES, GpuActors, gpus_in_cluster
from memesift.pipeline.engine.tasks import ImageFile, Outcome, Task
from memesift.pipeline.engine.timing import Stopwatch
from memesift.pipeline.engine.workers import Workers, isolate_crashes, work

_executors: dict[str, tuple[LocalExecutor, Stopwatch]] = {}  # in a worker, by device
_making_executor = threading.Lock()


class _FileTasks(NamedTuple):
    """It holds all the tasks of one image file, or one task without a file."""

    tasks: list[Task]

    @property
    def name(self) -> str:
        """Return what a message calls these tasks' input."""
        return self.tasks[0].name


class RayExecutor:
    """It hashes and encodes on a Ray cluster. Workers read the files that they can reach, and are sent the others."""

    def __init__(self, runner: Runner, stopwatch: Stopwatch) -> None:
        cluster.connect()
        self._device = runner.device
        self._stopwatch = stopwatch
        gpus, cpus_for_each = (0, 0) if runner.device == "cpu" else gpus_in_cluster()
        self._gpus = GpuActors(gpus, cpus_for_each, self._get) if gpus else None
        self._slots = gpus or max(1, int(ray.cluster_resources().get("CPU", 0)))
        self._workers = Workers(stopwatch)  # the driver's own, for the files that only it can reach
        self._stop = threading.Event()
        # A worker's next task is there when it ends one.
        self.batches_ahead = self._slots * (BATCHES_AT_ONCE if gpus else 2)
        self.work_left = 0.0
        self.is_interruptible = False

    def expect_many(self) -> None:
        """Do nothing, since the cluster's workers are there already."""

    def close(self) -> None:
        """Cancel the work that is waited for, and give the GPUs back to the cluster."""
        self._stop.set()
        self._workers.close()
        if self._gpus:
            self._gpus.close()

    def hash(self, files: Sequence[ImageFile]) -> Callable[[], list[str | ItemError]]:
        """Start to hash these files. Calling what it returns waits, and hashes here what no worker could."""
        paths = {row: _absolute(file) for row, file in enumerate(files) if isinstance(file.source, str)}
        # It asks for no CPU, so that it never waits behind the encoders.
        remote = self._submit(_hash, [(file, _stamp(file.source)) for file in paths.values()], cpus=0)

        def collect() -> list[str | ItemError]:
            hashes: dict[int, str | ItemError] = dict(zip(paths, remote(), strict=True))
            rest = [row for row in range(len(files)) if not isinstance(hashes.get(row), str)]
            local = self._workers.submit("read", image_tasks.hash_file, [files[row] for row in rest])
            hashes.update(zip(rest, local(), strict=True))
            return [hashes[row] for row in range(len(files))]

        return collect

    def load(self, features: Iterable[Identity]) -> int:
        """Return how many images to gather for one worker. Nothing is loaded here: workers load their own encoders."""
        return 512 if self._gpus else 32

    def encode(self, tasks: Sequence[Task]) -> list[Outcome]:
        """Return one outcome for each task. A task whose file a worker can't reach is sent again with the content."""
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
        """Run tasks on one worker, and return one outcome for each.

        One file's tasks travel as one item, so that an image which kills workers counts once.
        """
        by_file: defaultdict[object, list[int]] = defaultdict(list)
        for row, task in enumerate(tasks):
            by_file[task.file or row].append(row)
        needed = {task.identity.encoder for task in tasks}
        registered = [cls for name, cls in ENCODERS.registered.items() if name in needed]
        items = [_FileTasks([tasks[row] for row in rows]) for rows in by_file.values()]
        encode = partial(_encode, self._device, self.work_left, registered)
        results = self._gpus.run(encode, items) if self._gpus else self._submit(encode, items, cpus=1)()
        outcomes = {}
        for rows, result in zip(by_file.values(), results, strict=True):
            if isinstance(result, ItemError):
                outcomes.update(dict.fromkeys(rows, result))
            else:
                outcomes.update(zip(rows, result, strict=True))
        return [outcomes[row] for row in range(len(tasks))]

    def _submit(self, function: Callable[[Any], Any], items: Sequence[Any], cpus: int) -> Callable[[], list[Any]]:
        """Start a function on the items as a Ray task. Calling what it returns waits for the results.

        Ray runs a dead worker's task once more. If that dies too, the items that kill workers are sought out.
        """
        if not items:
            return list
        remote = _call.options(num_cpus=cpus)
        reference = remote.remote(function, items)

        def collect() -> list[Any]:
            try:
                return self._get(reference)
            except CRASHES:
                once = remote if len(items) == 1 else _call.options(num_cpus=cpus, max_retries=0)
                return isolate_crashes(
                    lambda part: self._get(once.remote(function, part)), items, CRASHES, "Ray worker"
                )

        return collect

    def _get(self, reference: Any) -> list[Any]:
        """Wait for a Ray task's results, and add its times to the stopwatch. Closing the executor cancels the wait."""
        while not ray.wait([reference], timeout=0.2)[0]:
            if self._stop.is_set():
                ray.cancel(reference)
                raise CancelledError
        try:
            results, seconds = ray.get(reference)
        except CRASHES:
            raise
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            raise MemesiftError(f"On a Ray worker: {cause} What was committed before is safe.") from error
        for stage, busy in seconds.items():
            self._stopwatch.add(stage, busy / self._slots)
        return list(results)


def _stamp(path: Any) -> tuple[int, int] | None:
    """Return a file's size and time, or None. They tell a shared file from another that a worker has at its path."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_size, int(status.st_mtime)


def _absolute(file: ImageFile) -> ImageFile:
    """Return the file with an absolute path, since a worker has another working directory."""
    return file._replace(source=str(Path(file.source).absolute())) if isinstance(file.source, str) else file


# What follows runs on the workers.


@ray.remote(max_retries=1)  # type: ignore[untyped-decorator]
def _call(function: Callable[[Any], Any], items: Sequence[Any]) -> Any:
    """Call a function on the items, as a Ray task."""
    return function(items)


class _Unreached(ItemError):
    """The worker lacks the file, or has another at its path."""


def _hash(files: Sequence[tuple[ImageFile, Any]]) -> tuple[list[Any], dict[str, float]]:
    """Return each file's hash, or an error if its stamp here is not the driver's, and the seconds by stage."""

    def hash_if_shared(stamped: tuple[ImageFile, Any]) -> str:
        file, stamp = stamped
        if stamp is None or _stamp(file.source) != stamp:
            raise ItemError("not reached")
        return image_tasks.hash_file(file)

    results, seconds = work(hash_if_shared, files)
    return results, {"read": seconds}


def _executor(device: str) -> tuple[LocalExecutor, Stopwatch]:
    """Return this worker's executor and stopwatch. They keep encoders and processes from one task to the next."""
    with _making_executor:
        if device not in _executors:
            stopwatch = Stopwatch()
            executor = LocalExecutor(Runner(device), stopwatch)
            executor.expect_many()
            _executors[device] = (executor, stopwatch)
        return _executors[device]


def _encode(
    device: str, work_left: float, registered: Sequence[type[Encoder]], items: Sequence[_FileTasks]
) -> tuple[list[Any], dict[str, float]]:
    """Return each item's outcomes, or `_Unreached` if its file can't be read here, and the seconds by stage.

    `left` is what remains of the job, as a multiple of what has been done.
    """
    for cls in registered:  # by a call in the driver, which the workers have not run
        ENCODERS.register(cls)
    executor, stopwatch = _executor(device)
    executor.work_left = work_left
    outcomes = iter(executor.encode([task for item in items for task in item.tasks]))
    results: list[Any] = []
    for item in items:
        item_outcomes = list(islice(outcomes, len(item.tasks)))
        is_unreached = isinstance(item_outcomes[0], ItemError) and not _is_readable(item.tasks[0].file)
        results.append(_Unreached() if is_unreached else item_outcomes)
    return results, stopwatch.take()


def _is_readable(file: ImageFile | None) -> bool:
    """Tell whether this worker can read the file, and finds it unchanged. A task without a file counts as readable."""
    return file is None or isinstance(work(image_tasks.read_unchanged, [file])[0][0], bytes)
