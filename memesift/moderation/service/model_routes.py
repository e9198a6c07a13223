"""These routes let the page retrain, compare and adopt models. They are no part of the public API."""

import logging
import time
from collections import Counter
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
from memesift.pipeline.training.model_comparison import ModelComparison, compare_models
from memesift.pipeline.training.population import MIN_SPOT_CHECKS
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

    def describe(self) -> dict[str, Any]:
        """Return what the page shows of this task: who started it and when, and its message once it has ended."""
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
    result: ModelComparison
    began: float


class ModelTasks:
    """This runs one long task at a time, which outlasts the request and the tab that started it."""

    def __init__(self, workers: ServiceWorkers) -> None:
        self._workers = workers
        self._lock = Lock()
        self._task: _Task | None = None
        self._comparison: _Comparison | None = None

    def start(self, request: TaskRequest) -> None:
        """Start a task in the background. While one is running, the request is ignored."""
        work_by_name = {"train": self._train, "compare": self._compare, "rescore": self._rescore}
        with self._lock:
            if self._task is None or self._task.message.done():
                started = time.time()
                message = self._workers.tasks.submit(work_by_name[request.name])
                self._task = _Task(request=request, started=started, message=message)
                message.add_done_callback(_log_unexpected_error)

    def use(self, choice: Choice) -> None:
        """Put the candidate or the previous model in use, provided that it still has the fingerprint that was shown."""
        with self._lock:
            if self._task and not self._task.message.done():
                raise InputError("Wait until the task that is running has ended.")
            folder = self._folder()
            if fingerprint_in(folder) != choice.fingerprint:  # else this request repeats one that was carried out
                if fingerprint_in(folder / choice.name) != choice.fingerprint:
                    raise InputError(f"The {choice.name} model is not the one that was shown. Look again.")
                put_in_use(folder, choice.name)
            self._task = None
        self._workers.watch.refresh()

    def state(self) -> dict[str, Any]:
        """Return what the page's Model view shows: the three models, their comparison, and the latest task."""
        task = self._task.describe() if self._task else None  # first, so that an ended task's result is in the rest
        store = self._workers.store
        scoring = self._workers.scoring
        in_use = scoring.trained
        candidate = self._saved_model(CANDIDATE)
        fingerprints = {in_use.fingerprint, scoring.model.fingerprint}
        comparison = self._current_comparison(in_use, candidate)
        is_queue_current = store.decisions.latest_fingerprint() in (None, *fingerprints)
        return {
            "in_use": self._describe_model(in_use),
            "candidate": self._describe_model(candidate),
            "previous": self._describe_model(self._saved_model(PREVIOUS), counts_votes=False),
            "can_train": self._workers.watch.folder is not None,
            "is_queue_outdated": not is_queue_current or bool(store.decisions.open_by_other_models(fingerprints)),
            "comparison": comparison.result if comparison else None,
            "compared_at": comparison.began if comparison else None,
            "task": task,
        }

    def _current_comparison(self, in_use: Model, candidate: Model | None) -> _Comparison | None:
        """Return the last comparison if it is of these two models, and otherwise drop it.

        It holds memes' texts, so it is also dropped once any meme has been forgotten.
        """
        last = self._comparison
        if last is None:
            return None
        compared = last.result.old.fingerprint, last.result.new.fingerprint
        is_of_these_models = candidate is not None and compared == (in_use.fingerprint, candidate.fingerprint)
        if is_of_these_models and not self._workers.store.forgotten.any_since(last.began):
            return last
        if self._comparison is last:  # else a task has just made a new one
            self._comparison = None
        return None

    def _describe_model(self, model: Model | None, *, counts_votes: bool = True) -> dict[str, Any] | None:
        """Return what the page shows of a model. With `counts_votes`, that includes how many verdicts are new to it."""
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
        """Return the served model's folder, or raise `InputError` if the model is the built-in one."""
        if self._workers.watch.folder is None:
            raise InputError(
                "The built-in model has no folder to train into. Run `memesift train --store DIR --out MODEL` once, "
                "and serve that with --model."
            )
        return self._workers.watch.folder

    def _saved_model(self, name: str) -> Model | None:
        """Load the candidate or the previous model from the subfolder `name`. Return None if there is none."""
        folder = self._workers.watch.folder
        return model_in(folder / name) if folder else None

    def _train(self) -> str:
        """Train a candidate on the new verdicts, compare it with the model in use, and return a message."""
        if retraining.train_candidate(self._workers.store, self._folder()) is None:
            return "There are no new verdicts, so nothing was trained."
        self._compare()
        return "A candidate is ready. The model in use is unchanged."

    def _compare(self) -> str:
        """Compare the candidate with the model in use, keep the result for `state`, and return a message."""
        candidate = self._saved_model(CANDIDATE)
        if candidate is None:
            raise InputError("There is no candidate to compare.")
        store = self._workers.store
        scoring = self._workers.scoring
        began = time.time()
        result = compare_models(store, candidate, scoring.trained, store.memes.labelled(), (), scoring.runner)
        self._comparison = _Comparison(result=result, began=began)
        return "The comparison is up to date."

    def _rescore(self) -> str:
        """Score all stored memes again, which remakes the review queue, and return a message for the page."""
        scoring = self._workers.scoring
        scoring.claim_queue(by_force=True)
        counts = Counter(scored.result.decision for scored in scoring.run([self._workers.store.memes]))
        waiting = self._workers.store.decisions.open_items()
        message = f"Scored {counts.total() - counts['error']:,} memes again. The review queue now holds {waiting:,}."
        if counts["error"]:
            message += f" {counts['error']:,} memes could not be scored, and keep their decisions."
        return message


def _log_unexpected_error(message: Future[str]) -> None:
    """Log the traceback of a task that failed with anything but one of memesift's own errors."""
    error = None if message.cancelled() else message.exception()
    if error and not isinstance(error, MemesiftError):
        log.error("A task of the page failed", exc_info=error)


def model_routes(workers: ServiceWorkers) -> APIRouter:
    """Return the routes of the page's Model view."""
    router = APIRouter(include_in_schema=False)
    tasks = ModelTasks(workers)

    @router.post("/page/model")
    async def model() -> Any:
        """Return the models, their comparison and the latest task."""
        return await workers.reading(tasks.state)

    @router.post("/page/task")
    async def task(request: TaskRequest) -> None:
        """Start to train, compare or rescore in the background."""
        await workers.reading(lambda: tasks.start(request))

    @router.post("/page/use")
    async def use(choice: Choice) -> None:
        """Adopt the candidate, or go back to the previous model."""
        await workers.writing(lambda: tasks.use(choice))

    @router.post("/page/spot-checks")
    async def more_spot_checks() -> Any:
        """Draw more spot checks, and return how many are waiting."""

        def draw() -> int:
            with Store(workers.store.folder) as store:  # a draw would hold up the shared connection
                return draw_more_spot_checks(store)

        return await workers.writing(draw)

    @router.post("/page/misses")
    async def misses() -> Any:
        """Estimate the share of the memes to remove that the model misses."""
        return await workers.reading(lambda: _misses(workers.store))

    return router


def _misses(store: Store) -> dict[str, Any]:
    """Return the share of memes to remove that the spot checks show to be missed, with some of the missed memes."""
    estimate = estimate_misses(store)
    memes = store.memes.by_keys(estimate.missed_keys[:_SHOWN_CHECKS])
    return {
        "share": estimate.share,
        "interval": estimate.interval,
        "checks": estimate.checks,
        "needed": MIN_SPOT_CHECKS,
        "missed": len(estimate.missed_keys),
        "some_missed": summaries_of(store, list(memes.values())),
    }
