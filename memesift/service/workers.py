"""Work leaves the event loop through workers: one thread each, with a bounded queue."""

import asyncio
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class OverloadError(Exception):
    pass


class Worker(Generic[T, R]):
    """`work` gets all that is waiting, up to `batch`, and gives one answer for each."""

    def __init__(self, work: Callable[[Sequence[T]], Sequence[R]], *, max_waiting: int, batch: int = 1) -> None:
        self._work, self._batch = work, batch
        self._queue: queue.Queue[tuple[T, Future[R]] | None] = queue.Queue(max_waiting)
        self._thread = threading.Thread(target=self._serve, name="memesift-worker", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        return self._queue.qsize()

    async def __call__(self, item: T) -> R:
        answer: Future[R] = Future()
        try:
            self._queue.put_nowait((item, answer))
        except queue.Full:
            raise OverloadError from None
        return await asyncio.wrap_future(answer)

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while True:
            taken = [self._queue.get()]
            with suppress(queue.Empty):
                while len(taken) < self._batch:
                    taken.append(self._queue.get_nowait())
            if jobs := [job for job in taken if job and job[1].set_running_or_notify_cancel()]:
                self._answer(jobs)
            if None in taken:
                return

    def _answer(self, jobs: list[tuple[T, Future[R]]]) -> None:
        try:
            answers = list(zip(jobs, self._work([item for item, _ in jobs]), strict=True))
        except Exception as error:  # it is raised again in each request
            for _, future in jobs:
                future.set_exception(error)
        else:
            for (_, future), answer in answers:
                future.set_result(answer)


def tasks(max_waiting: int) -> Worker[Callable[[], Any], Any]:
    """A worker that calls what it is handed."""
    return Worker(lambda calls: [call() for call in calls], max_waiting=max_waiting)
