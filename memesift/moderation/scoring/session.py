"""Turn a stream of memes into results. `score`, the `Scorer`, `explain` and the service all come through here."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from memesift._core.arguments import PathLike
from memesift._core.errors import InputError
from memesift._core.records import Meme, Problem
from memesift._core.spelling import argument
from memesift.embedder.protocols import stored_form
from memesift.embedder.runner import Runner
from memesift.heads.model import Model
from memesift.moderation.banks.matcher import BankMatcher
from memesift.moderation.judges.cascade import Cascade
from memesift.moderation.judges.judge import JudgeOptions, JudgeSource, open_judge
from memesift.moderation.scoring.batch_evidence import BatchEvidence, Scored, with_origin
from memesift.moderation.scoring.explanations import cached_explanation, full_explanation
from memesift.moderation.scoring.keep import keep_scored
from memesift.moderation.scoring.loaded_model import LoadedModel
from memesift.moderation.scoring.queue_model import claim_queue
from memesift.pipeline.attribution.explainer import Explanation
from memesift.pipeline.engine.batch import Batch, Item, memes_among
from memesift.pipeline.engine.engine import Engine, executor_named
from memesift.pipeline.engine.feature_specs import is_fast, ocr_identity
from memesift.pipeline.engine.timing import Stopwatch
from memesift.pipeline.neighbours import labelled_near
from memesift.pipeline.results import Result, failed
from memesift.store import Store

log = logging.getLogger(__name__)

EarlierResults = Callable[[list[Meme]], list[Result | None]]  # the results that an earlier run of a job gave


@dataclass(frozen=True, kw_only=True)
class ScoreOptions:
    """These settings hold for all runs of a session. They mean what the arguments of `score` do."""

    keep: bool = False
    trust_text: bool = False
    explain: bool = False
    neighbours: int = 0
    ocr: PathLike | None = None
    fast: bool = False
    engine: str = "local"
    judge: JudgeOptions = field(default_factory=JudgeOptions)
    began: float = field(default_factory=time.time)


@contextmanager
def open_scoring(
    model: Model, store: PathLike | None, options: ScoreOptions, device: str
) -> Iterator["ScoringSession"]:
    """Open the store and the judge, if there are any, and yield a session that scores with this model."""
    if options.neighbours < 0 or (options.neighbours and store is None):
        raise InputError(f"{argument('neighbours')} needs a count from 0, and a {argument('store')}.")
    with (
        Store(Path(store), since=options.began) if store else nullcontext() as opened,
        open_judge(options.judge) as judge,
    ):
        yield ScoringSession(model, opened, Runner(device, remember=True), options, judge)


class ScoringSession:
    """A session scores memes with a model, a store's cache and banks, and perhaps a judge."""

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
        self.kept_judge_flags = 0  # memes that its results allow, but that a judge's earlier flag holds in the queue
        self.encoded = 0  # inputs that the last run has encoded
        self.notes: Callable[[], list[str]] = list  # on the last run
        features = dict(model.features)
        if store:
            features |= store.features.named()
        fast = options.fast or any(map(is_fast, model.features.values()))
        self.ocr = ocr_identity(features, options.ocr or model.ocr, fast=fast)
        runner.ocr = self.ocr
        self._kept_in: Store | None = None  # the store, if new memes are to be added to it
        if options.keep and store:
            if store.catalog.is_writable:
                self._kept_in = store
            else:
                log.warning("%s is read-only, so new memes are not kept in it", store.folder)
        self._banks = BankMatcher(store, lambda: self.ocr, fast=options.fast) if store else None
        self.use(model)

    @property
    def model(self) -> Model:
        """Return the model in use, with the fast features if the session takes those."""
        return self._loaded.model

    @property
    def trained(self) -> Model:
        """Return the model in use as it was saved, before any `fast`."""
        return self._loaded.trained

    @property
    def keeps(self) -> bool:
        """Tell whether new memes and decisions are written to the store."""
        return self._kept_in is not None

    @property
    def cascade(self) -> Cascade | None:
        """Return the cascade that asks the judge, or None without a judge."""
        return self._loaded.cascade

    def use(self, model: Model, *, load: bool = False) -> None:
        """Score with this model from the next run on.

        With `load`, the encoders don't wait for the first meme that needs them, and the model stays out if one fails.
        """
        loaded = LoadedModel(model, self.store, self.runner, self.judge, fast=self.options.fast)
        if load:
            bank_features = self._banks.refresh() if self._banks else []
            for feature in (*loaded.model.features.values(), *bank_features, self.ocr):
                if feature.revision:
                    self.runner.encoder(stored_form(feature))
        self._loaded = loaded

    def run(
        self,
        bursts: Iterable[Iterable[Item]],
        earlier_results: EarlierResults | None = None,
        total: int = 0,
        *,
        is_interruptible: bool = False,
    ) -> Iterator[Scored]:
        """Yield one result for each item, in order. Memes may come from files, from requests or from the store.

        All of one burst is answered before the next is asked for. `earlier_results` gives the results that need
        no scoring again, and `total` is the number of items, or 0 if that is unknown. With `is_interruptible`, other
        runs may encode in between.
        """
        loaded = self._loaded
        bursts = (map(self._with_trust, burst) for burst in bursts)
        batches = self._score_batches(
            loaded, bursts, earlier_results=earlier_results, total=total, is_interruptible=is_interruptible
        )
        for batch, scored in batches:
            if self._kept_in:
                scored = self._keep_batch(self._kept_in, batch, scored)
            for item in scored:
                yield item._replace(result=self._with_extras(loaded, item))

    def preview(self, memes: Sequence[Meme]) -> list[Result]:
        """Return what the model and the banks would decide of these now. No judge is asked, and nothing is kept."""
        results = []
        for _, scored in self._score_batches(self._loaded, [memes], asks_judge=False):
            results += [item.result for item in scored]
        return results

    def explain(
        self, meme: Meme, method: str, *, zero: bool = False, steps: int = 256, asks_judge: bool = True
    ) -> Explanation:
        """Explain the score of the view that decides in `run`. A bank, unread text or a judge may overrule it there."""
        loaded = self._loaded
        [(_, scored)] = self._score_batches(loaded, [[meme]], asks_judge=asks_judge)
        return full_explanation(loaded, scored[0], method, zero=zero, steps=steps)

    def claim_queue(self, *, by_force: bool = False) -> bool:
        """Tell whether this model makes the review queue. It takes over a free queue, and `by_force` any."""
        if self._kept_in is None:
            return False
        return claim_queue(self._kept_in, self.queue_folder, self.trained.fingerprint, by_force=by_force)

    def finish(self) -> None:
        """Compact the store at the end of a job that has written to it."""
        if self._kept_in:
            with self.stopwatch("index"):
                self._kept_in.compact()

    def _with_trust(self, item: Item) -> Item:
        """Mark whether a meme's given text may take the place of OCR.

        A text that comes with an upload is the uploader's. A stored meme remembers where its text came from.
        """
        if isinstance(item, Problem) or item.text_source != "given":
            return item
        return item.changed(text_is_trusted=self.options.trust_text or (item.is_stored and item.text_is_trusted))

    def _score_batches(
        self,
        loaded: LoadedModel,
        bursts: Iterable[Iterable[Item]],
        *,
        earlier_results: EarlierResults | None = None,
        total: int = 0,
        is_interruptible: bool = False,
        asks_judge: bool = True,
    ) -> Iterator[tuple[Batch, list[Scored]]]:
        """Encode the items in batches, and yield each batch with its results. Nothing is written to the store."""
        bank_features = self._banks.refresh() if self._banks else []
        viewer = loaded.scorer.viewer(self.store, lambda: self.ocr, bank_features)
        admit = _with_earlier_results(earlier_results) if earlier_results else None
        with Engine(
            self.store, self.runner, executor=self.options.engine, total=total, stopwatch=self.stopwatch
        ) as engine:
            engine.executor.is_interruptible = is_interruptible
            self.notes = lambda: viewer.notes(engine.job) + engine.texts.notes(loaded.model.features)
            for burst in bursts:
                batches = engine.run(burst, viewer, admit)
                gathered: Iterator[BatchEvidence] = (self._gather_evidence(loaded, batch) for batch in batches)
                if loaded.cascade and asks_judge:
                    gathered = loaded.cascade.judge.map(partial(self._ask_judge, loaded.cascade), gathered)
                for evidence in gathered:
                    self.encoded = engine.encoded
                    yield evidence.batch, evidence.results(loaded.model)

    def _gather_evidence(self, loaded: LoadedModel, batch: Batch) -> BatchEvidence:
        """Gather the evidence of the model and the banks, and time that."""
        with self.stopwatch("score"):
            return BatchEvidence.gather(batch, loaded.scorer, self._banks)

    def _ask_judge(self, cascade: Cascade, evidence: BatchEvidence) -> BatchEvidence:
        """Add the judge's answers to a batch's evidence, and time that."""
        with self.stopwatch("judge"):
            evidence.ask_judge(cascade)
        return evidence

    def _keep_batch(self, store: Store, batch: Batch, scored: list[Scored]) -> list[Scored]:
        """Commit a batch's memes, values and decisions, and return its results with the ids that new memes got."""
        memes = [item.meme for item in scored if item.meme and item.meme.dataset]
        if not memes:  # an upload is in a dataset only if it is to be kept
            return scored
        has_new_memes = not all(meme.is_stored for meme in memes)
        values = batch.cache.to_commit(with_stored=has_new_memes)
        with self.stopwatch("write"), store.catalog.writing():
            self.is_on_trial = not self.claim_queue()
            kept = keep_scored(store, scored, values, self.model, updates_queue=not self.is_on_trial)
            self.kept_judge_flags += kept.kept_judge_flags
        with self.stopwatch("index"):
            store.compact_if_due()
        return kept.scored

    def _with_extras(self, loaded: LoadedModel, scored: Scored) -> Result:
        """Return the result with the explanation and neighbours that the options ask for, or else an error."""
        result, meme, view, _ = scored
        if meme is None or view is None:
            return result
        try:
            if self.options.explain:
                result = replace(result, explanation=cached_explanation(loaded, result, view))
            if self.options.neighbours and self.store:
                as_stored = meme.changed(id=result.kept_as or meme.id)
                nearest = labelled_near(self.store, as_stored, self.options.neighbours, self.runner)
                result = replace(result, neighbours=nearest)
        except InputError as error:
            return with_origin(failed(meme.problem(error)), meme, loaded.model)
        return result


def _with_earlier_results(earlier_results: EarlierResults) -> Callable[[list[Item]], list[object]]:
    """Return a function for the engine that swaps each meme for its earlier result, if it has one.

    Such a result passes through the engine untouched, and so keeps its position.
    """

    def admit(items: list[Item]) -> list[object]:
        earlier = iter(earlier_results(memes_among(items)))
        return [(next(earlier) or item) if isinstance(item, Meme) else item for item in items]

    return admit
