"""From a stream of memes to their results: the session, which `Scorer`, `score` and the service share."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from memesift.arguments import PathLike
from memesift.embedder import registry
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
from memesift.pipeline.extraction.workers import Workers
from memesift.pipeline.scoring.bank_matcher import BankMatcher
from memesift.pipeline.scoring.cascade import Cascade
from memesift.pipeline.scoring.decisions import DecisionRule, worst
from memesift.pipeline.scoring.keep import keep
from memesift.pipeline.scoring.neighbours import labelled_near
from memesift.pipeline.scoring.results import CachedExplanation, Result
from memesift.pipeline.scoring.target_group import target_of
from memesift.records import Identity, Meme, Problem, digest
from memesift.store import Store

log = logging.getLogger(__name__)

Recall = Callable[[list[Meme]], list[Result | None]]

_CAUSES = {"bank": "a bank", "unread": "unread text", "judge": "the judge"}
_PLACEHOLDER = Problem("", None, None, "")  # keeps a finished input's place in the stream


@dataclass
class _Input:
    """One input on its way. It has an item for each frame that is scored, or else its result already."""

    meme: Meme | None = None
    result: Result | None = None
    items: list[Item] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)  # of the frames
    decided: list[tuple[Result, Meme | None]] = field(default_factory=list)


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
        self.ocr = runner.ocr = ocr_identity(named, options.ocr, fast=fast)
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
        """With the decision that `run` gives, where a bank, unread text or a later frame overrules the score."""
        found = self.explainer(meme, method, zero=zero, steps=steps)
        with suppress(ItemError):  # a stored meme can be explained without its file
            meme = replace(meme, image_hash=None, content=image_tasks.reread(meme)) if meme.image_hash else meme
        ((_, result),) = self.run([[meme]])
        if result.error and meme.image_hash:
            return replace(found, notes=[*found.notes, "its image is gone, so the banks were not checked"])
        if result.decision == "error":
            raise InputError(result.error)
        if result.decided_by in ("score", None) and not result.frame:
            return found
        cause = f"frame {result.frame}" if result.frame else _CAUSES[str(result.decided_by)]
        return replace(
            found,
            decision=result.decision,
            decided_by=result.decided_by or "score",
            reason=_reason(result, sentence(result.decision, "because of a later frame of its animation")),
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
        return [*model.features.values(), *(self._banks.refresh() if self._banks else ())]

    def run(
        self, bursts: Iterable[Iterable[Item]], recall: Recall | None = None, total: int = 0
    ) -> Iterator[tuple[Meme | None, Result]]:
        """Each result, with the meme as it was read if the result is new. `recall` gives those that are not.

        All of one burst is answered before the next is asked for.
        """
        rule, needs, waiting = DecisionRule(self.model, self.ocr), self._needs(self.model), deque[_Input]()
        job = Extractor(
            needs, self.store, self.runner, engine=self.options.engine, total=total, stopwatch=self.stopwatch
        )

        def admit(items: list[Item], animated: list[int]) -> Iterator[Item]:
            for one in _inputs(items, animated, recall, job.executor.workers):
                waiting.append(one)
                yield from one.items or (_PLACEHOLDER,)

        with job:
            for burst in bursts:
                for batch in job.run(map(_to_be_read, burst), admit, find_animations=True):
                    self.encoded, self.texts = job.encoded, job.texts
                    for decided in self._decide_batch(rule, needs, batch):
                        (one := waiting[0]).decided.append(decided)
                        if len(one.decided) >= len(one.items):
                            result = waiting.popleft().result or self._conclude(one)
                            yield None if one.result else one.meme, replace(result, fingerprint=rule.model.fingerprint)

    def _decide_batch(
        self, rule: DecisionRule, needs: list[Identity], batch: Batch
    ) -> list[tuple[Result, Meme | None]]:
        memes, features = batch.memes, [*needs, self.ocr]
        with self.stopwatch("score"):
            columns = {identity.key: batch.values(identity) for identity in features}
            rows = [
                {key: value for key, value in zip(columns, row, strict=True) if value}
                for row in zip(*columns.values(), strict=True)
            ]
            results, new = rule(pairs := list(zip(memes, rows, strict=True))), NewValues()
            if self._banks:
                results, new = self._banks(pairs, results)
        if self.cascade:
            with self.stopwatch("judge"):
                results, answers = self.cascade(memes, results, self.store, self.runner)
                new += answers
        decided = iter(zip(results, memes, self._kept(batch, features, new), strict=True))
        return [
            (_failed(item), None) if isinstance(item, Problem) else _with_id(*next(decided)) for item in batch.items
        ]

    def _kept(self, batch: Batch, features: list[Identity], new: NewValues) -> list[Meme | None]:
        firsts = [meme for meme in batch.memes if meme.dataset]  # later frames are in no dataset
        if not self._keep or not firsts:
            return [None] * len(batch.memes)
        with self.stopwatch("write"):
            kept = iter(keep(self._keep, firsts, batch.all_values(features) + new))
        with self.stopwatch("index"):
            self._keep.compact_if_due()
        return [next(kept) if meme.dataset else None for meme in batch.memes]

    def _conclude(self, one: _Input) -> Result:
        results = [result for result, _ in one.decided]
        result, meme = one.decided[place := worst(results)]
        result = replace(result, dataset=(one.meme and one.meme.dataset) or None, kept_as=results[0].kept_as)
        if len(results) > 1:
            result = replace(result, frame=one.numbers[place], unread=any(other.unread for other in results))
        if meme is None or result.error:
            return result
        if result.decision != "allow":
            result = replace(result, target=target_of(result.text))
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
            return replace(_failed(meme.problem(error)), dataset=result.dataset)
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


def _failed(problem: Problem) -> Result:
    return Result(problem.id, "error", error=str(problem))


def _with_id(result: Result, meme: Meme, stored: Meme | None) -> tuple[Result, Meme]:
    return replace(result, kept_as=stored.id) if stored else result, meme


def _to_be_read(item: Item) -> Item:
    """A stored meme's text is looked up again if OCR gave it, since only that value says whether it is `unread`."""
    return item.changed(text=None, text_source=None) if isinstance(item, Meme) and item.text_source == "ocr" else item


def _inputs(items: list[Item], animated: list[int], recall: Recall | None, workers: Workers) -> Iterator[_Input]:
    memes = {row: item for row, item in enumerate(items) if isinstance(item, Meme)}
    earlier = dict(zip(memes, recall(list(memes.values())), strict=True)) if recall else {}
    to_split = [row for row in animated if not earlier.get(row)]
    frames: dict[int, list[tuple[int, bytes]] | ItemError] = {}
    for row, item in enumerate(items):
        if to_split[:1] == [row]:  # a few at a time, since their frames are large
            some, to_split = to_split[: 2 * workers.count], to_split[2 * workers.count :]
            files = [(image_tasks.file_of(memes[one]), memes[one].image_hash) for one in some]
            frames = dict(zip(some, workers.submit("decode", image_tasks.later_frames, files)(), strict=True))
        if isinstance(item, Problem):
            yield _Input(result=_failed(item))
        elif result := earlier.get(row):
            yield _Input(item, result)
        elif isinstance(others := frames.get(row, []), ItemError):
            yield _Input(item, _failed(item.problem(others)))
        else:
            later = [_frame(item, content) for _, content in others]
            yield _Input(item, None, [item, *later], [0, *(number for number, _ in others)])


def _frame(meme: Meme, content: bytes) -> Meme:
    """Each later frame is read by OCR, since a given text need not say what it shows."""
    bare = meme.changed(dataset="", text=None, text_source=None)
    return bare.changed(image_hash=digest(content), content=content, needs_copy=True)
