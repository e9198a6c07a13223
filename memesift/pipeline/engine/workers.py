"""A job's workers: threads, and processes in a job that is long enough to repay their start."""

import logging
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar, cast
from weakref import WeakSet

from memesift._core.errors import ItemError, MemesiftError
from memesift._core.records import Array
from memesift.embedder.runtime.cores import cores
from memesift.pipeline.engine import pixel_limit
from memesift.pipeline.engine.shared_arrays import Arena, Message
from memesift.pipeline.engine.timing import Stopwatch

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

_MAX_WORKERS = 32
_MAX_CRASHES = 3  # inputs of one task. More, and the fault is not theirs
_attached: dict[str, Arena | None] = {}  # in a worker process


class Workers:
    """It runs functions on many items: in threads, or in processes once `start_processes` has been called."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch
        self._threads: Executor | None = None
        self._processes: Any = None
        self._arena: Arena | None = None
        self._are_wanted = False
        self._started: Future[Any] = Future()
        self._futures: WeakSet[Future[Any]] = WeakSet()
        self._lock = threading.Lock()
        self._closed = False

    @cached_property
    def count(self) -> int:
        """Return the number of workers, which is one for each core up to a limit."""
        return min(cores(), _MAX_WORKERS)

    def start_processes(self) -> None:
        """Start the worker processes, if they can and have not yet.

        Threads share one interpreter, which can't decode as fast as a GPU encodes.
        """
        with self._lock:
            is_first = not self._are_wanted
            self._are_wanted = True
            if is_first and self.count > 1 and not multiprocessing.current_process().daemon:
                try:
                    self._arena = Arena.create()
                    self._processes, self._started = _process_pool(self.count, self._arena)
                except (OSError, NotImplementedError) as error:  # such as a container without /dev/shm
                    log.warning("Worker processes can't start, so threads decode, more slowly: %s", error)

    def close(self) -> None:
        """Cancel the work that has not started, wait for the rest, and end the workers."""
        with self._lock:
            self._closed = True
        for future in list(self._futures):
            future.cancel()
        for pool in (self._processes, self._threads):
            if pool:
                pool.shutdown()

    @property
    def are_ready(self) -> bool:
        """Tell whether the worker processes have finished starting."""
        return self._started.done()

    def submit(
        self,
        stage: str | None,
        function: Callable[[T], R],
        items: Sequence[T],
        *,
        in_threads: bool = False,
        has_arrays: bool = False,
        min_share: int = 1,
        max_share: int = 0,
    ) -> Callable[[], list[R | ItemError]]:
        """Start on the items, a share for each worker. Calling what it returns waits for the results.

        An `ItemError` is a result. With `has_arrays`, large arrays go both ways through shared memory.
        """
        if not items:
            return list
        size = max(math.ceil(len(items) / self.count), min_share)
        if max_share:
            size = min(size, max_share)
        shares = [items[start : start + size] for start in range(0, len(items), size)]
        with self._lock:
            if self._closed:
                raise CancelledError
            self._threads = self._threads or ThreadPoolExecutor(self.count, "memesift")
            pool = self._threads if in_threads or self._processes is None else self._processes
            arena = self._arena if has_arrays and pool is self._processes and self._have_arena() else None
            started = [_start(pool, arena, function, share) for share in shares]
            self._futures.update(task.future for task in started)

        def collect() -> list[R | ItemError]:
            results: list[R | ItemError] = []
            for task in started:
                results += self._results(stage, pool, function, task)
            return results

        return collect

    def _have_arena(self) -> bool:
        """Tell whether the processes have started, and could map the arena."""
        return (
            self._started.done()
            and not self._started.cancelled()
            and not self._started.exception()
            and self._started.result()
        )

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
        """Yield the function's result for each item, and raise any `ItemError`. Encoders use it for work on the CPU."""
        for result in self.submit(None, function, items, has_arrays=True)():
            if isinstance(result, ItemError):
                raise result
            yield result

    def _results(
        self, stage: str | None, pool: Executor, function: Callable[[T], R], task: "_Task"
    ) -> list[R | ItemError]:
        """Wait for one share's results. If a process died, replace the pool, and seek out the items that kill it."""
        try:
            results, seconds = task.result()
        except Exception as error:
            if self._closed:
                raise CancelledError from error
            if not isinstance(error, BrokenExecutor):
                raise
            with self._lock:
                if self._processes is pool and not self._closed:
                    self._processes, self._started = _process_pool(self.count, self._arena)
            return isolate_crashes(partial(_run_alone, function), task.items, BrokenExecutor, "worker process")
        if stage:
            self._stopwatch.add(stage, seconds / self.count)
        return cast("list[R | ItemError]", results)


def isolate_crashes(
    run: Callable[[Sequence[T]], list[R | ItemError]], items: Sequence[T], crash: Any, worker: str
) -> list[R | ItemError]:
    """Run items again whose worker died, by halves, until those that kill it stand alone. They fail, and no others."""
    waiting = [items]
    crashes = 0
    results: list[R | ItemError] = []
    while waiting:
        part = waiting.pop()
        try:
            results += run(part)
        except crash as error:
            if len(part) > 1:
                middle = len(part) // 2
                waiting += [part[middle:], part[:middle]]  # so the first half is taken next
                continue
            crashes += 1
            if crashes > _MAX_CRASHES:
                raise MemesiftError(
                    f"One input after another crashes a {worker}, such as {getattr(part[0], 'name', 'this batch')}. "
                    "It may be short of memory. What was committed before is safe."
                ) from error
            results.append(ItemError(f"a {worker} crashed on it, also when it was tried alone"))
    return results


def work(function: Callable[[T], R], items: Sequence[T]) -> tuple[list[R | ItemError], float]:
    """Call the function on each item. Return the results, with any `ItemError` as one, and the seconds they took."""
    start = time.perf_counter()
    results: list[R | ItemError] = []
    for item in items:
        try:
            results.append(function(item))
        except ItemError as error:
            results.append(type(error)(str(error)))  # without its traceback, which holds the image
    return results, time.perf_counter() - start


class _Task(NamedTuple):
    """A task is one worker's share of the items, which has been started."""

    items: Sequence[Any]
    future: Future[Any]
    arena: Arena | None = None
    block: Array | None = None  # its lease in the arena

    def result(self) -> Any:
        """Wait for the share, and return its results and the seconds that they took."""
        result = self.future.result()
        return self.arena.receive(result) if self.arena else result


def _start(pool: Executor, arena: Arena | None, function: Callable[[T], R], items: Sequence[T]) -> _Task:
    """Start one share of the items in a pool. They go through the arena if there is one with a free block."""
    sent = arena.send(items) if arena else None
    if sent is None:
        return _Task(items, _submit(pool, work, function, items))
    message, block = sent
    future = _submit(pool, _work_in_arena, function, message)
    held = [block, items]  # until the worker is done, even if nobody waits for it any more
    future.add_done_callback(lambda _: held.clear())
    return _Task(items=items, future=future, arena=arena, block=block)


def _work_in_arena(function: Callable[[T], R], message: Message) -> Message:
    """In a worker process, do `work` on items that came through the arena, and answer through it."""
    return cast(Arena, _attached.get("arena")).answer(partial(work, function), message)


def _has_arena() -> bool:
    """Tell whether this worker process has mapped its job's arena."""
    return _attached.get("arena") is not None


def _submit(pool: Executor, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Submit a call to a pool. If the pool is broken, return a future that holds that error."""
    try:
        return pool.submit(function, *arguments)
    except BrokenExecutor as error:
        failed: Future[Any] = Future()
        failed.set_exception(error)
        return failed


def _run_alone(function: Callable[[T], R], items: Sequence[T]) -> list[R | ItemError]:
    """Run items in a process of their own, so that no other items can be the cause of a crash."""
    pool, _ = _process_pool(1)
    try:
        results: list[R | ItemError] = _submit(pool, work, function, items).result()[0]
        return results
    finally:
        pool.shutdown()


def _process_pool(count: int, arena: Arena | None = None) -> tuple[Any, Future[Any]]:
    """Start a pool. Its future is done once a process is ready, and tells whether that has mapped the arena.

    Unlike Python's own pools, loky never reruns a script.
    """
    from joblib.externals import loky

    single_threaded = dict.fromkeys(
        ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "RAYON_NUM_THREADS"), "1"
    )
    # Or glibc gives each image's memory back, and faults it in again for the next.
    reuse_memory = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
    limit = pixel_limit.PixelLimit(loky.backend.get_context())
    arguments = (limit, os.getpid(), arena and arena.path)
    pool = loky.ProcessPoolExecutor(
        count, initializer=_set_up_worker, initargs=arguments, env=single_threaded | reuse_memory
    )
    if sys.platform == "linux":
        import fcntl

        # Each read of the pipe waits its turn at the interpreter, and by default gets only 64 KB for it.
        with suppress(AttributeError, OSError):
            fcntl.fcntl(pool._result_queue._reader.fileno(), fcntl.F_SETPIPE_SZ, 1 << 20)
    return pool, pool.submit(_has_arena)


def _set_up_worker(limit: pixel_limit.PixelLimit, parent: int, arena: str | None) -> None:
    """Make a new worker process share its pool's limit and arena, ignore signals, and end with its parent.

    Signals are for the parent to handle. The worker ends even if the parent is killed.
    """
    import memesift.pipeline.engine.image_tasks  # noqa: F401

    def exit_with_parent() -> None:
        while os.getppid() == first_parent:
            time.sleep(0.2)
        os._exit(1)

    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # on odd metadata, which it then copes with
    pixel_limit.current = limit
    _attached["arena"] = Arena.attach(arena) if arena else None
    first_parent = os.getppid() if sys.platform == "win32" else parent
    threading.Thread(target=exit_with_parent, daemon=True).start()
