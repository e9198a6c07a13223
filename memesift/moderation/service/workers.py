"""Work leaves the event loop through workers, each of which has a bounded queue."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from memesift._core.errors import InputError
from memesift._core.records import Meme
from memesift.moderation.scoring.session import ScoringSession
from memesift.moderation.service.metrics import ServiceMetrics
from memesift.moderation.service.watch import ModelWatch
from memesift.pipeline.results import Result
from memesift.sources import frames
from memesift.store import Store

_LONGEST_WAIT = 120  # seconds, of a request in a queue

T = TypeVar("T")
R = TypeVar("R")


class OverloadError(Exception):
    """A worker's queue is full."""


@dataclass(frozen=True)
class _Job(Generic[T, R]):
    item: T
    answer: Future[R]


class Worker(Generic[T, R]):
    """A worker's threads take items from a bounded queue.

    `work` gets all the items that are waiting, up to `batch` of them, and returns one answer for each.
    """

    def __init__(
        self, work: Callable[[Sequence[T]], Sequence[R]], *, max_waiting: int, batch: int = 1, threads: int = 1
    ) -> None:
        self._work = work
        self._batch = batch
        self._queue: queue.Queue[_Job[T, R] | None] = queue.Queue(max_waiting)  # None stops a thread
        self._threads = [
            threading.Thread(target=self._work_until_closed, name="memesift-worker", daemon=True)
            for _ in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def waiting(self) -> int:
        """Return how many items are in the queue."""
        return self._queue.qsize()

    async def __call__(self, item: T) -> R:
        """Queue an item, and wait for its answer without blocking the event loop."""
        return await asyncio.wrap_future(self.submit(item))

    def submit(self, item: T) -> Future[R]:
        """Queue an item and return the future of its answer, or raise `OverloadError` if the queue is full."""
        answer: Future[R] = Future()
        try:
            self._queue.put_nowait(_Job(item=item, answer=answer))
        except queue.Full:
            raise OverloadError from None
        return answer

    def close(self) -> None:
        """Cancel the items that are waiting, and stop the threads once they have finished the work in hand."""
        with suppress(queue.Empty):
            while job := self._queue.get_nowait():
                job.answer.cancel()
        self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _work_until_closed(self) -> None:
        """Take batches from the queue and answer them, until the worker is closed. Cancelled items are skipped."""
        while True:
            taken = [self._queue.get()]
            with suppress(queue.Empty):
                while len(taken) < self._batch:
                    taken.append(self._queue.get_nowait())
            jobs = [job for job in taken if job and job.answer.set_running_or_notify_cancel()]
            if jobs:
                self._run_batch(jobs)
            if None in taken:
                self._queue.put(None)  # for the next thread
                return

    def _run_batch(self, jobs: list[_Job[T, R]]) -> None:
        """Do the work for these jobs, and give each its result. If the work fails, all of them get the error."""
        try:
            results = self._work([job.item for job in jobs])
            finished = list(zip(jobs, results, strict=True))
        except Exception as error:  # it is raised again in each request
            for job in jobs:
                job.answer.set_exception(error)
        else:
            for job, result in finished:
                job.answer.set_result(result)


class _UploadKind(NamedTuple):
    is_animated: bool
    is_kept: bool


class ServiceWorkers:
    """These are the service's workers, with the scoring session, model watch and metrics that routes share.

    Each kind of work that may be slow, or may wait for the store's lock, has its own worker, and so holds up no other.
    """

    def __init__(self, scoring: ScoringSession, watch: ModelWatch, metrics: ServiceMetrics) -> None:
        self.scoring = scoring
        self.watch = watch
        self.metrics = metrics
        threads = scoring.cascade.judge.concurrency if scoring.cascade else 1  # some may wait for a judge's server
        self._scorers: dict[_UploadKind, Worker[Meme, Result]] = {}
        for is_kept in (False, True):
            stills = Worker(self._score, max_waiting=32, batch=32, threads=threads)
            animations = Worker(partial(self._score, is_interruptible=True), max_waiting=8)
            self._scorers[_UploadKind(is_animated=False, is_kept=is_kept)] = stills
            self._scorers[_UploadKind(is_animated=True, is_kept=is_kept)] = animations
        self.reading = Worker(self._call, max_waiting=32, threads=4)
        self.writing = Worker(self._call, max_waiting=16)  # one thread, so that votes keep their order
        self.encoding = Worker(self._call, max_waiting=16)  # searches and cached explanations
        self.masking = Worker(self._call, max_waiting=2)  # explanations by `shap`
        self.tasks = Worker(self._call, max_waiting=2)  # retraining and rescoring
        metrics.waiting.set_function(lambda: sum(scorer.waiting for scorer in self._scorers.values()))

    async def score(self, meme: Meme) -> Result:
        """Score an uploaded meme in the worker for its kind. A meme that names a dataset is also kept in the store."""
        is_animated = await asyncio.to_thread(frames.has_frames, meme.content or b"")
        scorer = self._scorers[_UploadKind(is_animated=is_animated, is_kept=bool(meme.dataset))]
        return await scorer(meme)

    def _score(self, memes: Sequence[Meme], *, is_interruptible: bool = False) -> list[Result]:
        """Score a batch with the folder's latest model. With `is_interruptible`, others may encode in between."""
        self.watch.refresh()
        self.metrics.batches.observe(len(memes))
        if self.scoring.store:  # an id that was forgotten before this request may be used again
            self.scoring.store.since = time.time() - _LONGEST_WAIT
        return [scored.result for scored in self.scoring.run([memes], is_interruptible=is_interruptible)]

    def _call(self, calls: Sequence[Callable[[], Any]]) -> list[Any]:
        """Take up the model if it has changed, and then call each function and return the results."""
        self.watch.refresh()
        return [call() for call in calls]

    @property
    def store(self) -> Store:
        """Return the service's store, or raise `InputError` if it was started without one."""
        if self.scoring.store is None:
            raise InputError("This needs a store. Start the service with --store.")
        return self.scoring.store

    def close(self) -> None:
        """Stop all workers, once they have finished the work in hand."""
        for scorer in self._scorers.values():
            scorer.close()
        for worker in (self.reading, self.writing, self.encoding, self.masking, self.tasks):
            worker.close()
