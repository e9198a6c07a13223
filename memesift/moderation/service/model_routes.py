"""The page's routes for retraining. They are no part of the public API."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any, Literal

from fastapi import APIRouter

from memesift._core.errors import InputError, MemesiftError
from memesift.heads.model import Model
from memesift.heads.model_folder import CANDIDATE, PREVIOUS, fingerprint_in, model_in, put_in_use
from memesift.moderation import retraining
from memesift.moderation.review.review_queue import draw_more_spot_checks
from memesift.moderation.review.summaries import summaries_of
from memesift.moderation.service.bodies import Name
from memesift.moderation.service.workers import ServiceWorkers
from memesift.pipeline.training.misses import estimate_misses
from memesift.pipeline.training.population import MIN_SPOT_CHECKS
from memesift.pipeline.training.versus import Versus, versus
from memesift.store import Store

log = logging.getLogger(__name__)

TaskName = Literal["train", "compare", "rescore"]
_SHOWN_CHECKS = 24


@dataclass(frozen=True)
class TaskRequest:
    name: TaskName
    rater: Name


@dataclass(frozen=True)
class Choice:
    name: Literal["candidate", "previous"]
    fingerprint: str


@dataclass(frozen=True)
class _Task:
    request: TaskRequest
    started: float
    message: Future[str]

    def described(self) -> dict[str, Any]:
        is_running = not self.message.done()
        error = None if is_running else self.message.exception()
        message = None if is_running else str(error or self.message.result())
        return {
            **vars(self.request),
            "started": self.started,
            "running": is_running,
            "failed": bool(error),
            "message": message,
        }


@dataclass(frozen=True)
class _Comparison:
    found: Versus
    began: float


class ModelTasks:
    """Runs one long task at a time, which outlasts the request and the tab that started it."""

    def __init__(self, workers: ServiceWorkers) -> None:
        self._workers = workers
        self._lock = Lock()
        self._task: _Task | None = None
        self._comparison: _Comparison | None = None

    def start(self, request: TaskRequest) -> None:
        """While one runs, asking for another does nothing. The state then shows which runs."""
        work: Callable[[], str] = {"train": self._train, "compare": self._compare, "rescore": self._rescore}[
            request.name
        ]
        with self._lock:
            if self._task is None or self._task.message.done():
                self._task = _Task(request, time.time(), self._workers.tasks.submit(work))
                self._task.message.add_done_callback(_log_fault)

    def use(self, choice: Choice) -> None:
        with self._lock:
            if self._task and not self._task.message.done():
                raise InputError("Wait until the task that is running has ended.")
            if fingerprint_in(self._folder()) != choice.fingerprint:  # else a request is sent again
                if fingerprint_in(self._folder() / choice.name) != choice.fingerprint:
                    raise InputError(f"The {choice.name} model is not the one that was shown. Look again.")
                put_in_use(self._folder(), choice.name)
            self._task = None
        self._workers.watch.refresh()

    def state(self) -> dict[str, Any]:
        task = self._task.described() if self._task else None  # first, so that an ended task's result is in the rest
        store = self._workers.store
        scoring = self._workers.scoring
        in_use = scoring.trained
        candidate = self._beside(CANDIDATE)
        fingerprints = {in_use.fingerprint, scoring.model.fingerprint}
        comparison = self._current_comparison(in_use, candidate)
        is_queue_current = store.decisions.latest_fingerprint() in (None, *fingerprints)
        return {
            "in_use": self._described(in_use),
            "candidate": self._described(candidate),
            "previous": self._described(self._beside(PREVIOUS), counts_votes=False),
            "can_train": self._workers.watch.folder is not None,
            "is_queue_outdated": not is_queue_current or bool(store.decisions.open_by_other_models(fingerprints)),
            "comparison": comparison and comparison.found,
            "compared_at": comparison and comparison.began,
            "task": task,
        }

    def _current_comparison(self, in_use: Model, candidate: Model | None) -> _Comparison | None:
        """It holds memes' texts, so it also goes when any meme has been forgotten."""
        last = self._comparison
        if last is None:
            return None
        compared = last.found.old.fingerprint, last.found.new.fingerprint
        is_of_these = candidate is not None and compared == (in_use.fingerprint, candidate.fingerprint)
        if is_of_these and not self._workers.store.forgotten.any_since(last.began):
            return last
        if self._comparison is last:  # else a task has just made a new one
            self._comparison = None
        return None

    def _described(self, model: Model | None, *, counts_votes: bool = True) -> dict[str, Any] | None:
        if model is None:
            return None
        return {
            "fingerprint": model.fingerprint,
            "head": model.head.title,
            "labels": model.training.labels,
            "taught": model.training.taught,
            "new_votes": retraining.news_for(self._workers.store, model).contents if counts_votes else None,
        }

    def _folder(self) -> Path:
        if self._workers.watch.folder is None:
            raise InputError(
                "The built-in model has no folder to train into. Run `memesift train --store DIR --out MODEL` once, "
                "and serve that with --model."
            )
        return self._workers.watch.folder

    def _beside(self, name: str) -> Model | None:
        folder = self._workers.watch.folder
        return model_in(folder / name) if folder else None

    def _train(self) -> str:
        if retraining.train_candidate(self._workers.store, self._folder()) is None:
            return "There are no new verdicts, so nothing was trained."
        self._compare()
        return "A candidate is ready. The model in use is unchanged."

    def _compare(self) -> str:
        candidate = self._beside(CANDIDATE)
        if candidate is None:
            raise InputError("There is no candidate to compare.")
        store = self._workers.store
        scoring = self._workers.scoring
        began = time.time()
        found = versus(store, candidate, scoring.trained, store.memes.labelled(), (), scoring.runner)
        self._comparison = _Comparison(found, began)
        return "The comparison is up to date."

    def _rescore(self) -> str:
        scoring = self._workers.scoring
        scoring.claim_queue(by_force=True)
        counts = Counter(scored.result.decision for scored in scoring.run([self._workers.store.memes]))
        waiting = self._workers.store.decisions.open_items()
        message = f"Scored {counts.total() - counts['error']:,} memes again. The review queue now holds {waiting:,}."
        if counts["error"]:
            message += f" {counts['error']:,} memes could not be scored, and keep their decisions."
        return message


def _log_fault(message: Future[str]) -> None:
    error = None if message.cancelled() else message.exception()
    if error and not isinstance(error, MemesiftError):
        log.error("A task of the page failed", exc_info=error)


def model_routes(workers: ServiceWorkers) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    tasks = ModelTasks(workers)

    @router.post("/page/model")
    async def model() -> Any:
        return await workers.reading(tasks.state)

    @router.post("/page/task")
    async def task(request: TaskRequest) -> None:
        await workers.reading(lambda: tasks.start(request))

    @router.post("/page/use")
    async def use(choice: Choice) -> None:
        await workers.writing(lambda: tasks.use(choice))

    @router.post("/page/spot-checks")
    async def more_spot_checks() -> Any:
        def draw() -> int:
            with Store(workers.store.folder) as own:  # it reads for a while, and the shared connection must not
                return draw_more_spot_checks(own)

        return await workers.writing(draw)

    @router.post("/page/misses")
    async def misses() -> Any:
        def read() -> Any:
            found = estimate_misses(workers.store)
            memes = workers.store.memes.by_keys(found.missed_keys[:_SHOWN_CHECKS])
            shown = summaries_of(workers.store, list(memes.values()))
            return {
                "share": found.share,
                "interval": found.interval,
                "checks": found.checks,
                "needed": MIN_SPOT_CHECKS,
                "missed": len(found.missed_keys),
                "some_missed": shown,
            }

        return await workers.reading(read)

    return router
