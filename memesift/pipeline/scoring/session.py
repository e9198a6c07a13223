"""From a stream of memes to their results: the session, which `Scorer`, `score` and the service share."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from memesift.arguments import PathLike
from memesift.embedder import registry
from memesift.embedder.encoders.layout import LAYOUT
from memesift.embedder.runner import Runner
from memesift.errors import InputError, ItemError
from memesift.explain.attributions import sentence
from memesift.heads.model import Model
from memesift.pipeline.attribution.explainer import Explainer, Explanation
from memesift.pipeline.extraction import image_tasks
from memesift.pipeline.extraction.batch import Batch, Item, NewValues
from memesift.pipeline.extraction.extractor import Extractor, executor_named
from memesift.pipeline.extraction.feature_specs import is_fast, ocr_identity
from memesift.pipeline.extraction.languages import TextSample
from memesift.pipeline.extraction.timing import Stopwatch
from memesift.pipeline.scoring.bank_matcher import BankMatcher, Found
from memesift.pipeline.scoring.cascade import Cascade
from memesift.pipeline.scoring.decisions import DecisionRule
from memesift.pipeline.scoring.inputs import Decided, Input, Recall, failed, inputs_of
from memesift.pipeline.scoring.keep import keep
from memesift.pipeline.scoring.neighbours import labelled_near
from memesift.pipeline.scoring.results import CachedExplanation, Result
from memesift.pipeline.scoring.stills import Seen, Still, seen_in
from memesift.pipeline.scoring.target_group import target_of
from memesift.pipeline.scoring.views import MAX_VIEWS
from memesift.records import Identity, Meme, Problem, View
from memesift.store import Store

log = logging.getLogger(__name__)

_CAUSES = {"bank": "a bank", "unread": "unread text", "judge": "the judge"}
_PLACEHOLDER = Problem("", None, None, "")  # keeps a finished input's place in the stream


class _Started(NamedTuple):
    """A batch whose stills' further views are on their way."""

    batch: Batch
    stills: list[Still]
    views: list[Future[Batch]]


@dataclass(frozen=True)
class ScoreOptions:
    keep: bool = False
    explain: bool = False
    neighbours: int = 0
    ocr: PathLike | None = None
    fast: bool = False
    engine: str = "local"
    judge: PathLike | None = None
    judge_share: float | str | None = None
    began: float = field(default_factory=time.time)


@contextmanager
def open_scoring(
    model: Model, store: PathLike | None, options: ScoreOptions, device: str
) -> Iterator["ScoringSession"]:
    if options.neighbours < 0 or (options.neighbours and store is None):
        raise InputError("--neighbours needs a count from 0, and a --store.")
    if options.judge_share is not None and options.judge is None:
        raise InputError("--judge-share needs a --judge, such as facebook/bart-large-mnli.")
    with Store(Path(store), since=options.began) if store else nullcontext() as opened:
        yield ScoringSession(model, opened, Runner(device, remember=True), options)


class ScoringSession:
    def __init__(self, model: Model, store: Store | None, runner: Runner, options: ScoreOptions) -> None:
        self.store, self.runner, self.options = store, runner, options
        executor_named(options.engine)  # a wrong name is refused at once
        self.stopwatch, self.encoded = Stopwatch(), 0  # inputs that the last run has encoded
        self.texts = TextSample()  # of the last run
        self.use(model)
        named = {**model.features, **(store.features.named() if store else {})}
        fast = options.fast or any(map(is_fast, model.features.values()))
        self.ocr = runner.ocr = ocr_identity(named, options.ocr or model.ocr, fast=fast)
        self._keep = store if options.keep and store and store.catalog.is_writable else None
        if options.keep and store and not self._keep:
            log.warning("%s is read-only, so new memes are not kept in it", store.folder)
        self._banks = store and BankMatcher(store, runner, self.ocr, fast=options.fast)

    def use(self, model: Model) -> None:
        """Each run takes the model, and the banks' new entries, as they are at its start."""
        quick = {name: registry.encoder_of(identity).fast() for name, identity in model.features.items()}
        self.model = replace(model, features=quick) if self.options.fast else model
        self._trained, judge = model, self.options.judge
        self.cascade = None if judge is None else Cascade(model, judge, self.options.judge_share)
        self._explainer: Explainer | None = None

    @property
    def explainer(self) -> Explainer:
        """Made anew after a `forget` too, since it holds some stored memes' vectors."""
        explainer = self._explainer
        if explainer is None or (self.store and self.store.forgotten.any_since(explainer.made)):
            explainer = self._explainer = Explainer(self.model, self.store, self.runner, self._trained)
        return explainer

    def explain(self, meme: Meme, method: str, *, zero: bool = False, steps: int = 256) -> Explanation:
        """Of the view that decides in `run`. A bank, unread text or a judge may overrule its score there."""
        try:
            asked = replace(meme, image_hash=None, content=image_tasks.reread(meme)) if meme.image_hash else meme
        except ItemError:
            asked = replace(meme, view=View())  # a stored meme can be explained without its file
        (one,) = self._inputs([[asked]], None, 0)
        result, seen = one.conclude()
        if result.error and not asked.view:
            raise InputError(result.error)
        found = self.explainer(replace(seen, dataset=meme.dataset) if seen else meme, method, zero=zero, steps=steps)
        if result.decision == "error":
            return replace(found, notes=[*found.notes, "its image is gone, so the banks were not checked"])
        view = (seen and seen.view and seen.view.name) or None
        found = replace(found, picture_hash=(one.meme and one.meme.image_hash) or "", frame=result.frame, view=view)
        if result.decided_by in ("score", None):
            return found
        cause = _CAUSES[str(result.decided_by)]
        return replace(
            found,
            decision=result.decision,
            decided_by=result.decided_by or "score",
            reason=_reason(result, found.reason),
            notes=[*found.notes, f"{cause} decided, and not the score that is explained here"],
        )

    def load(self) -> None:
        """The encoders, which otherwise wait for the first meme that needs them."""
        for identity in (*self._needs(self.model), self.ocr):
            if identity.revision:
                self.runner.encoder(registry.encoder_of(identity).source)

    def finish(self) -> None:
        if self._keep:
            with self.stopwatch("index"):
                self._keep.compact()

    def _needs(self, model: Model) -> list[Identity]:
        # Vectors that were imported, or whose plug-in is gone, can't be made for a view.
        makers = [registry.ENCODERS.get(identity.encoder) for identity in model.features.values()]
        layout = [LAYOUT] * all(maker and maker.computed for maker in makers)
        return [*model.features.values(), *layout, *(self._banks.refresh() if self._banks else ())]

    def run(
        self, bursts: Iterable[Iterable[Item]], recall: Recall | None = None, total: int = 0
    ) -> Iterator[tuple[Meme | None, Result]]:
        """Each result, with the meme as it was read if the result is new. `recall` gives those that are not.

        All of one burst is answered before the next is asked for.
        """
        fingerprint = self.model.fingerprint
        for one in self._inputs(bursts, recall, total):
            result = self._with_extras(*one.conclude())
            yield None if one.result else one.meme, replace(result, fingerprint=fingerprint)

    def _inputs(self, bursts: Iterable[Iterable[Item]], recall: Recall | None, total: int) -> Iterator[Input]:
        """Each once all its stills are decided. A batch's views are encoded among the batches that follow it."""
        rule, needs = DecisionRule(self.model), self._needs(self.model)
        waiting, rooms, started = deque[Input](), deque[int](), deque[_Started]()
        job = Extractor(
            needs, self.store, self.runner, engine=self.options.engine, total=total, stopwatch=self.stopwatch
        )

        def admit(items: list[Item], animated: list[int]) -> Iterator[Item]:
            for one in inputs_of(items, animated, recall, job.executor.workers):
                waiting.append(one)
                rooms.extend([MAX_VIEWS // len(one.items) - 1 for _ in one.items] or [0])
                yield from one.items or (_PLACEHOLDER,)

        def finish(ahead: int) -> Iterator[Input]:
            while started and (len(started) > ahead or all(future.done() for future in started[0].views)):
                decisions = self._decide_batch(rule, needs, started.popleft())
                self.encoded, self.texts = job.encoded, job.texts
                for decided in decisions:
                    waiting[0].decided.append(decided)
                    if len(waiting[0].decided) >= len(waiting[0].items):
                        yield waiting.popleft()

        with job:
            for burst in bursts:
                for batch in job.run(map(_to_be_read, burst), admit, find_animations=True):
                    with self.stopwatch("score"):
                        found = [(one, rooms.popleft()) for one in seen_in([batch], [*needs, self.ocr])]
                        stills = [Still.of(one, self.ocr, rule.model, n) for one, n in found if isinstance(one, Seen)]
                    started.append(_Started(batch, stills, job.start(one for still in stills for one in still.wanted)))
                    yield from finish(job.executor.batches_ahead)
                yield from finish(0)

    def _decide_batch(self, rule: DecisionRule, needs: list[Identity], started: _Started) -> list[Decided]:
        batch, stills, views = started
        encoded, new = seen_in([future.result() for future in views], needs), NewValues()
        with self.stopwatch("score"):
            for still in stills:
                still.take(encoded)
            matches, new = self._banks(stills) if self._banks else ([None] * len(stills), new)
            each = [match for still, match in zip(stills, matches, strict=True) for _ in still.views]
            results = [
                match.applied(result) if isinstance(match, Found) and not result.error else result
                for result, match in zip(rule(stills), each, strict=True)
            ]
        if self.cascade:
            with self.stopwatch("judge"):
                memes = [seen.meme for still in stills for seen in still.views]
                results, answers = self.cascade(memes, results, self.store, self.runner)
                new += answers
        rest, decided = iter(results), list[Decided]()
        for still, match, stored in zip(stills, matches, self._kept(batch, [*needs, self.ocr], new), strict=True):
            own, problem = list(islice(rest, len(still.views))), still.problem or match
            result, meme = (failed(problem), None) if isinstance(problem, Problem) else still.conclude(own, rule.model)
            decided.append((replace(result, kept_as=stored.id) if stored else result, meme))
        in_order = iter(decided)
        return [(failed(item), None) if isinstance(item, Problem) else next(in_order) for item in batch.items]

    def _kept(self, batch: Batch, features: list[Identity], new: NewValues) -> list[Meme | None]:
        firsts = [meme for meme in batch.memes if meme.dataset]  # later frames are in no dataset
        if not self._keep or not firsts:
            return [None] * len(batch.memes)
        with self.stopwatch("write"):
            kept = iter(keep(self._keep, firsts, batch.all_values(features) + new))
        with self.stopwatch("index"):
            self._keep.compact_if_due()
        return [next(kept) if meme.dataset else None for meme in batch.memes]

    def _with_extras(self, result: Result, meme: Meme | None) -> Result:
        if meme is None or result.error:
            return result
        if result.decision != "allow":
            result = replace(result, target=target_of(meme.text))
        try:
            if self.options.explain:
                found = self.explainer(meme, "cached", neighbours=0)
                result = replace(
                    result, explanation=CachedExplanation(_reason(result, found.reason), found.base, found.modalities)
                )
            if self.options.neighbours and self.store:
                itself = replace(meme, dataset=result.dataset or "", id=result.kept_as or meme.id)
                result = replace(
                    result, neighbours=labelled_near(self.store, itself, self.options.neighbours, self.runner)
                )
        except InputError as error:
            return replace(failed(meme.problem(error)), dataset=result.dataset)
        return result


def _reason(result: Result, of_score: str) -> str:
    if result.decided_by == "unread":
        return sentence(result.decision, "because it could not read its text")
    if result.decided_by == "bank":
        return sentence(result.decision, "because it matches one that has been judged before")
    if result.decided_by == "judge":
        return sentence(
            result.decision, f"because a second model found that it breaks the rule \u201c{result.rule}\u201d"
        )
    return of_score


def _to_be_read(item: Item) -> Item:
    """A stored meme's text is looked up again if OCR gave it, since only that value says whether it is `unread`."""
    return item.changed(text=None, text_source=None) if isinstance(item, Meme) and item.text_source == "ocr" else item
