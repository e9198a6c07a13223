"""From a stream of memes to their results. `score`, the `Scorer`, `explain` and the service all come through here."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from memesift._core.arguments import PathLike
from memesift._core.errors import InputError
from memesift._core.records import Meme, Problem, View
from memesift.embedder.protocols import fast_form, stored_form
from memesift.embedder.runner import Runner
from memesift.heads.model import Model
from memesift.moderation.banks.matcher import BankMatcher
from memesift.moderation.judges.cascade import Cascade
from memesift.moderation.judges.judge import JudgeOptions, JudgeSource, open_judge
from memesift.moderation.scoring.keep import keep_decided
from memesift.moderation.scoring.queue_model import claim_queue
from memesift.pipeline.attribution.explainer import Explainer, Explanation
from memesift.pipeline.decide import Evidence, decide
from memesift.pipeline.engine.batch import Batch, Item, memes_among
from memesift.pipeline.engine.engine import Engine, executor_named
from memesift.pipeline.engine.feature_specs import is_fast, ocr_identity
from memesift.pipeline.engine.timing import Stopwatch
from memesift.pipeline.evidence import ViewScorer
from memesift.pipeline.neighbours import labelled_near
from memesift.pipeline.results import CachedExplanation, Result, failed, reason_for, result_of
from memesift.store import Store

log = logging.getLogger(__name__)

Recall = Callable[[list[Meme]], list[Result | None]]  # the results that an earlier run of a job gave

_CAUSES = {"bank": "a bank", "unread": "unread text", "judge": "the judge"}


@dataclass(frozen=True, kw_only=True)
class ScoreOptions:
    keep: bool = False
    trust_text: bool = False
    explain: bool = False
    neighbours: int = 0
    ocr: PathLike | None = None
    fast: bool = False
    engine: str = "local"
    judge: JudgeOptions = field(default_factory=JudgeOptions)
    began: float = field(default_factory=time.time)


class Scored(NamedTuple):
    result: Result
    meme: Meme | None = None  # with its views. None if it failed before it had any, or if its result was recalled
    view: View | None = None  # the one that decided
    for_queue: Result | None = None  # in place of an error: the model's own `review`, where a bank or the judge failed


@contextmanager
def open_scoring(
    model: Model, store: PathLike | None, options: ScoreOptions, device: str
) -> Iterator["ScoringSession"]:
    if options.neighbours < 0 or (options.neighbours and store is None):
        raise InputError("--neighbours needs a count from 0, and a --store.")
    with (
        Store(Path(store), since=options.began) if store else nullcontext() as opened,
        open_judge(options.judge) as judge,
    ):
        yield ScoringSession(model, opened, Runner(device, remember=True), options, judge)


class _Gathered(NamedTuple):
    """What is known of a batch's memes."""

    batch: Batch
    evidence: list[list[Evidence]]
    examined: list[Sequence[View]]  # the further views that the banks looked at
    problems: dict[int, Problem]  # by the meme's place


class _InUse:
    """One model, with all that is made of it. A run holds on to it, so a new model takes over only between runs."""

    def __init__(
        self, trained: Model, options: ScoreOptions, store: Store | None, runner: Runner, judge: JudgeSource | None
    ) -> None:
        trained.move_to(runner.device)
        self.trained = trained
        self.model = trained
        if options.fast:
            fast = {name: fast_form(feature) for name, feature in trained.features.items()}
            self.model = replace(trained, features=fast)
        self.scorer = ViewScorer(self.model)
        self.cascade = Cascade(self.model, judge) if judge else None
        self._store = store
        self._runner = runner
        self._explainers: dict[bool, Explainer] = {}

    def explainer(self, view: View) -> Explainer:
        """It is made anew after a `forget`, since it holds some stored memes' vectors."""
        model = self.scorer.model_for(view)
        is_own = model is self.model
        explainer = self._explainers.get(is_own)
        if explainer is None or (self._store and self._store.forgotten.any_since(explainer.made)):
            explainer = Explainer(model, self._store, self._runner, self.trained if is_own else model)
            self._explainers[is_own] = explainer
        return explainer


class ScoringSession:
    def __init__(
        self, model: Model, store: Store | None, runner: Runner, options: ScoreOptions, judge: JudgeSource | None = None
    ) -> None:
        executor_named(options.engine)  # a wrong name is refused at once
        self.store = store
        self.runner = runner
        self.options = options
        self.judge = judge
        self.stopwatch = Stopwatch()
        self.queue_folder: Path | None = None  # of its model, unless that is built in
        self.is_on_trial = False  # whether it has kept memes while another model makes the queue
        self.encoded = 0  # inputs that the last run has encoded
        self.notes: Callable[[], list[str]] = list  # on the last run
        named = {**model.features, **(store.features.named() if store else {})}
        fast = options.fast or any(map(is_fast, model.features.values()))
        self.ocr = runner.ocr = ocr_identity(named, options.ocr or model.ocr, fast=fast)
        self._keep = store if options.keep and store and store.catalog.is_writable else None
        if options.keep and store and not self._keep:
            log.warning("%s is read-only, so new memes are not kept in it", store.folder)
        self._banks = BankMatcher(store, lambda: self.ocr, fast=options.fast) if store else None
        self.use(model)

    @property
    def model(self) -> Model:
        return self._in_use.model

    @property
    def trained(self) -> Model:
        """The model as it was saved, before any `fast`."""
        return self._in_use.trained

    @property
    def keeps(self) -> bool:
        return self._keep is not None

    @property
    def cascade(self) -> Cascade | None:
        return self._in_use.cascade

    def use(self, model: Model, *, load: bool = False) -> None:
        """Each run takes the model, and the banks' new entries, as they are at its start.

        With `load`, the encoders don't wait for the first meme that needs them, and the model stays out if one fails.
        """
        in_use = _InUse(model, self.options, self.store, self.runner, self.judge)
        if load:
            of_banks = self._banks.refresh() if self._banks else []
            for feature in (*in_use.model.features.values(), *of_banks, self.ocr):
                if feature.revision:
                    self.runner.encoder(stored_form(feature))
        self._in_use = in_use

    def run(
        self,
        bursts: Iterable[Iterable[Item]],
        recall: Recall | None = None,
        total: int = 0,
        *,
        takes_turns: bool = False,
    ) -> Iterator[Scored]:
        """Give one result for each item, in order. Memes may come from files, from requests or from the store.

        All of one burst is answered before the next is asked for. `takes_turns` lets other runs encode in between.
        """
        in_use = self._in_use
        bursts = (map(self._with_trust, burst) for burst in bursts)
        for batch, scored in self._scored(in_use, bursts, recall, total, takes_turns=takes_turns):
            if self._keep:
                scored = self._kept(self._keep, batch, scored)
            for one in scored:
                yield one._replace(result=self._with_extras(in_use, one))

    def preview(self, memes: Sequence[Meme]) -> list[Result]:
        """Return what the model and the banks would decide of these now. No judge is asked, and nothing is kept."""
        batches = self._scored(self._in_use, [memes], None, 0, asks_judge=False)
        return [one.result for _, scored in batches for one in scored]

    def explain(
        self, meme: Meme, method: str, *, zero: bool = False, steps: int = 256, asks_judge: bool = True
    ) -> Explanation:
        """Explain the score of the view that decides in `run`. A bank, unread text or a judge may overrule it there."""
        in_use = self._in_use
        ((_, (scored,)),) = self._scored(in_use, [[meme]], None, 0, asks_judge=asks_judge)
        result, viewed, view, _ = scored
        if viewed is None or view is None:
            raise InputError(result.error)
        found = in_use.explainer(view)(view._replace(meme=viewed), method, zero=zero, steps=steps)
        notes = list(found.notes)
        if result.decided_by in _CAUSES:
            notes.append(f"{_CAUSES[result.decided_by]} decided, and not the score that is explained here")
        return replace(
            found,
            head=in_use.model.head.title,
            fingerprint=in_use.model.fingerprint,
            decision=found.decision if result.decision == "error" else result.decision,
            decided_by=result.decided_by or "score",
            reason=reason_for(vars(result), found.reason),
            frame=result.frame,
            view=result.view,
            notes=notes,
        )

    def claim_queue(self, *, by_force: bool = False) -> bool:
        """Tell whether its model makes the store's review queue."""
        if self._keep is None:
            return False
        return claim_queue(self._keep, self.queue_folder, self.trained.fingerprint, by_force=by_force)

    def finish(self) -> None:
        if self._keep:
            with self.stopwatch("index"):
                self._keep.compact()

    def _with_trust(self, item: Item) -> Item:
        """A text that comes with an upload is the uploader's. A stored meme remembers where its text came from."""
        if isinstance(item, Problem) or item.text_source != "given":
            return item
        return item.changed(text_is_trusted=self.options.trust_text or (item.is_stored and item.text_is_trusted))

    def _scored(
        self,
        in_use: _InUse,
        bursts: Iterable[Iterable[Item]],
        recall: Recall | None,
        total: int,
        *,
        takes_turns: bool = False,
        asks_judge: bool = True,
    ) -> Iterator[tuple[Batch, list[Scored]]]:
        of_banks = self._banks.refresh() if self._banks else []
        viewer = in_use.scorer.viewer(self.store, lambda: self.ocr, of_banks)
        with Engine(
            self.store, self.runner, executor=self.options.engine, total=total, stopwatch=self.stopwatch
        ) as engine:
            engine.executor.takes_turns = takes_turns
            self.notes = lambda: viewer.notes(engine.job) + engine.texts.notes(in_use.model.features)
            for burst in bursts:
                batches = engine.run(burst, viewer, _recalling(recall) if recall else None)
                gathered: Iterator[_Gathered] = map(partial(self._gathered, in_use), batches)
                if in_use.cascade and asks_judge:
                    gathered = in_use.cascade.judge.map(partial(self._judged, in_use.cascade), gathered)
                for known in gathered:
                    self.encoded = engine.encoded
                    yield known.batch, _decided(in_use.model, known)

    def _gathered(self, in_use: _InUse, batch: Batch) -> _Gathered:
        """Gather the evidence of the model and the banks."""
        memes = batch.memes
        problems: dict[int, Problem] = {}
        examined: list[Sequence[View]] = [()] * len(memes)
        with self.stopwatch("score"):
            evidence = in_use.scorer(memes, batch.cache)
            found = self._banks(memes, batch.cache) if self._banks else []
            for row, banks in enumerate(found):
                pairs = zip(evidence[row], banks.matches, strict=True)
                evidence[row] = [replace(view, match=match) if match else view for view, match in pairs]
                examined[row] = banks.examined
                if banks.error:
                    problems[row] = memes[row].problem(banks.error)
        return _Gathered(batch, evidence, examined, problems)

    def _judged(self, cascade: Cascade, known: _Gathered) -> _Gathered:
        with self.stopwatch("judge"):
            for row, judged in enumerate(cascade(known.batch.memes, known.evidence, known.batch.cache)):
                if isinstance(judged, Problem):
                    known.problems[row] = judged
                else:
                    known.evidence[row] = judged
        return known

    def _kept(self, store: Store, batch: Batch, scored: list[Scored]) -> list[Scored]:
        """An upload is in a dataset only if it is to be kept."""
        kept = {}
        for row, (result, meme, _, for_queue) in enumerate(scored):
            if meme and meme.dataset:
                kept[row] = meme, for_queue or result
        if not kept:
            return scored
        has_new_memes = not all(meme.is_stored for meme, _ in kept.values())
        values = batch.cache.to_commit(with_stored=has_new_memes)
        with self.stopwatch("write"), store.catalog.writing():
            self.is_on_trial = not self.claim_queue()
            ids = keep_decided(store, list(kept.values()), values, self.model, updates_queue=not self.is_on_trial)
        for (row, (meme, _)), id in zip(kept.items(), ids, strict=True):
            if not meme.is_stored:
                scored[row] = scored[row]._replace(result=replace(scored[row].result, kept_as=id))
        with self.stopwatch("index"):
            store.compact_if_due()
        return scored

    def _with_extras(self, in_use: _InUse, scored: Scored) -> Result:
        result, meme, view, _ = scored
        if meme is None or view is None:
            return result
        try:
            if self.options.explain:
                found = in_use.explainer(view)(view, "cached", neighbours=0)
                reason = reason_for(vars(result), found.reason)
                result = replace(result, explanation=CachedExplanation(reason, found.base, found.modalities))
            if self.options.neighbours and self.store:
                itself = meme.changed(id=result.kept_as or meme.id)
                nearest = labelled_near(self.store, itself, self.options.neighbours, self.runner)
                result = replace(result, neighbours=nearest)
        except InputError as error:
            return _with_origin(failed(meme.problem(error)), meme, in_use.model)
        return result


def _recalling(recall: Recall) -> Callable[[list[Item]], list[object]]:
    """A result of an earlier run takes its meme's place, and so passes through the engine."""

    def admit(items: list[Item]) -> list[object]:
        earlier = iter(recall(memes_among(items)))
        return [(next(earlier) or item) if isinstance(item, Meme) else item for item in items]

    return admit


def _decided(model: Model, known: _Gathered) -> list[Scored]:
    scored = []
    rows = count()
    for item in known.batch.items:
        if isinstance(item, Result):
            scored.append(Scored(item))
        elif isinstance(item, Problem):
            scored.append(Scored(replace(failed(item), fingerprint=model.fingerprint)))
        elif isinstance(item, Meme):
            row = next(rows)
            scored.append(_concluded(model, item, known.evidence[row], known.examined[row], known.problems.get(row)))
    return scored


def _concluded(
    model: Model, meme: Meme, evidence: list[Evidence], examined: Sequence[View], problem: Problem | None
) -> Scored:
    unaided = result_of(meme, evidence, model)
    result = failed(problem) if problem else unaided
    for_queue = _with_origin(unaided, meme, model) if problem and unaided.decision == "review" else None
    view = None if result.error else meme.views[decide(evidence, model.thresholds).place]
    if examined:  # a store keeps their values too
        meme = meme.changed(views=(*meme.views, *examined))
    return Scored(_with_origin(result, meme, model), meme, view, for_queue)


def _with_origin(result: Result, meme: Meme, model: Model) -> Result:
    columns = dict(meme.columns) or None
    return replace(result, fingerprint=model.fingerprint, dataset=meme.dataset or None, post=meme.post, columns=columns)
