"""The way from a stream of memes to their results, which `Scorer`, `score` and the service share."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from memesift.embedder import registry
from memesift.embedder.runner import Runner
from memesift.errors import InputError, ItemError
from memesift.explain.findings import sentence
from memesift.heads.model import Model
from memesift.pipeline import similar
from memesift.pipeline.arguments import PathLike
from memesift.pipeline.choose import is_fast, ocr_identity
from memesift.pipeline.engines import engine_named
from memesift.pipeline.explainer import Explainer, Explanation
from memesift.pipeline.featurise import Featuriser, Fresh, Item, Window, in_threads, read_pictures, reread
from memesift.pipeline.judge import Judge, Values, worst
from memesift.pipeline.keep import keep
from memesift.pipeline.results import Grounds, Result
from memesift.records import Meme, Problem, digest
from memesift.sources import frames
from memesift.store import Store

log = logging.getLogger(__name__)

Recall = Callable[[Meme], Result | None]

_PLACEHOLDER = Problem("", None, None, "")  # keeps a finished input's place in the stream


@dataclass
class _Input:
    """One input on its way. It has an item for each frame that is judged, or else its result already."""

    meme: Meme | None = None
    result: Result | None = None
    items: list[Item] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)  # of the frames
    judged: list[tuple[Result, Meme | None]] = field(default_factory=list)


@dataclass(frozen=True)
class Wishes:
    keep: bool = False
    explain: bool = False
    neighbours: int = 0
    ocr: PathLike | None = None
    fast: bool = False
    engine: str = "local"
    began: float = field(default_factory=time.time)


@contextmanager
def open_scoring(model: Model, store: PathLike | None, wishes: Wishes, device: str) -> Iterator["Scoring"]:
    if wishes.neighbours < 0 or (wishes.neighbours and store is None):
        raise InputError("--neighbours needs a count from 0, and a --store.")
    with Store(Path(store), since=wishes.began) if store else nullcontext() as opened:
        yield Scoring(model, opened, Runner(device, remember=True), wishes)


class Scoring:
    def __init__(self, model: Model, store: Store | None, runner: Runner, wishes: Wishes) -> None:
        self.store, self.runner, self.wishes = store, runner, wishes
        self._featuriser = engine_named(wishes.engine)
        self.use(model)
        named = {**model.features, **(store.features.named() if store else {})}
        fast = wishes.fast or any(map(is_fast, model.features.values()))
        self.ocr = runner.ocr = ocr_identity(named, wishes.ocr, fast=fast)
        self._keep = store if wishes.keep and store and store.catalog.is_writable else None
        if wishes.keep and store and not self._keep:
            log.warning("%s is read-only, so new memes are not kept in it", store.folder)
        self._judge: Judge | None = None

    def use(self, model: Model) -> None:
        """Each run takes the model, and the banks, as they are at its start."""
        quick = {name: registry.fast(identity) for name, identity in model.features.items()}
        self.model = replace(model, features=quick) if self.wishes.fast else model
        self._trained = model
        self._explainer: Explainer | None = None

    @property
    def explainer(self) -> Explainer:
        """Made anew after a `forget` too, since it holds some stored memes' vectors."""
        explainer = self._explainer
        if explainer is None or (self.store and self.store.forgotten.any_since(explainer.made)):
            explainer = self._explainer = Explainer(self.model, self.store, self.runner, self._trained)
        return explainer

    def explain(self, meme: Meme, method: str, *, zero: bool = False, steps: int = 256) -> Explanation:
        """With the decision that `run` gives, where a bank, unread print or a later frame overrules the score."""
        found = self.explainer(meme, method, zero=zero, steps=steps)
        with suppress(ItemError):  # a stored meme can be explained without its file
            meme = replace(meme, picture_hash=None, content=reread(meme)) if meme.picture_hash else meme
        ((_, result),) = self.run([meme])
        if result.error and meme.picture_hash:
            return replace(found, notes=[*found.notes, "its picture is gone, so the banks were not checked"])
        if result.decision == "error":
            raise InputError(result.error)
        if result.decided_by in ("score", None) and not result.frame:
            return found
        cause = f"frame {result.frame}" if result.frame else "a bank" if result.decided_by == "bank" else "unread print"
        return replace(
            found,
            decision=result.decision,
            decided_by=result.decided_by or "score",
            reason=_reason(result, sentence(result.decision, "because of a later frame of its animation")),
            notes=[*found.notes, f"{cause} decided, and not the score that is explained here"],
        )

    def load(self) -> None:
        """The encoders, which otherwise wait for the first meme that needs them."""
        for identity in (*self._current_judge().needs, self.ocr):
            if identity.revision:
                self.runner.encoder(identity.source)

    def finish(self) -> None:
        if self._keep:
            self._keep.tidy()

    def _current_judge(self) -> Judge:
        judge, banks = self._judge, self.store.banks.version() if self.store else (0, None)
        if judge is None or judge.model is not self.model or judge.banks != banks:
            judge = self._judge = Judge(self.model, self.store, self.ocr, fast=self.wishes.fast)
        return judge

    def run(
        self, memes: Iterable[Meme | Problem], recall: Recall = lambda meme: None
    ) -> Iterator[tuple[Meme | None, Result]]:
        """Each result, with the meme as it was read if the result is new. `recall` gives those that are not."""
        judge, waiting = self._current_judge(), deque[_Input]()
        featuriser = self._featuriser(judge.needs, self.store, self.runner)

        def items() -> Iterator[Item | Problem]:
            for one in in_threads(lambda item: _plan(item, recall), read_pictures(memes)):
                waiting.append(one)
                yield from one.items if one.items else (_PLACEHOLDER,)

        for window in featuriser.windows(items()):
            for judged in self._judge_window(judge, featuriser, window):
                (one := waiting[0]).judged.append(judged)
                if len(one.judged) >= len(one.items):
                    result = waiting.popleft().result or self._conclude(one)
                    yield None if one.result else one.meme, replace(result, fingerprint=judge.model.fingerprint)

    def _judge_window(self, judge: Judge, featuriser: Featuriser, window: Window) -> list[tuple[Result, Meme | None]]:
        found = self._values(judge, featuriser, window)
        whole = [pair for pair in found if not isinstance(pair, Problem)]
        kept = self._kept(judge, whole, window.fresh)
        results = iter(zip(judge(whole), whole, kept, strict=True))
        judged: list[tuple[Result, Meme | None]] = []
        for pair in found:
            if isinstance(pair, Problem):
                judged.append((_failed(pair), None))
            else:
                result, (meme, _), stored = next(results)
                judged.append((replace(result, kept_as=stored.id if stored else None), meme))
        return judged

    def _values(
        self, judge: Judge, featuriser: Featuriser, window: Window, *, again: bool = True
    ) -> list[tuple[Meme, Values] | Problem]:
        columns = {one.key: featuriser.values(window, one) for one in (*judge.needs, self.ocr)}
        rows = iter(zip(*columns.values(), strict=True))
        found: list[tuple[Meme, Values] | Problem] = []
        for meme in window.results:
            if isinstance(meme, Problem):
                found.append(meme)
                continue
            values = {key: value for key, value in zip(columns, next(rows), strict=True) if value}
            read = meme.text_source == "ocr"
            if all(one.key in values for one in (*judge.needs, *[self.ocr] * read)):
                found.append((meme, values))
            elif again:  # `forget` has just taken a value that was cached
                (anew,) = featuriser.windows([Item(replace(meme, text=None, text_source=None) if read else meme)])
                found += self._values(judge, featuriser, anew, again=False)
            else:
                found.append(meme.problem("its features left the store while this job ran. Score it again."))
        return found

    def _kept(self, judge: Judge, whole: list[tuple[Meme, Values]], fresh: Fresh) -> list[Meme | None]:
        if not self._keep or not whole:
            return [None] * len(whole)
        firsts = [(meme, values) for meme, values in whole if meme.dataset]  # later frames are in no data set
        # All the values, and not only the fresh ones: the store may never have had, or may have lost, the others.
        sources = [(one.source, one.key) for one in (*judge.needs, self.ocr)]
        values = [
            (one, {m.address(one.reads) or "": own[key] for m, own in firsts if key in own and not m.given(one)})
            for one, key in sources
        ]
        values = [(one, some) for one, some in (*fresh, *values) if some and one.encoder != "pixels"]
        kept = iter(keep(self._keep, [meme for meme, _ in firsts], values))
        self._keep.tidy_if_due()
        return [next(kept) if meme.dataset else None for meme, _ in whole]

    def _conclude(self, one: _Input) -> Result:
        results = [result for result, _ in one.judged]
        result, meme = one.judged[place := worst(results)]
        result = replace(result, dataset=(one.meme and one.meme.dataset) or None, kept_as=results[0].kept_as)
        if len(results) > 1:
            result = replace(result, frame=one.numbers[place], unread=any(other.unread for other in results))
        if meme is None or result.error:
            return result
        try:
            if self.wishes.explain:
                found = self.explainer(meme, "cached", neighbours=0)
                result = replace(
                    result, explanation=Grounds(_reason(result, found.reason), found.base, found.modalities)
                )
            if self.wishes.neighbours and self.store:
                itself = replace(meme, dataset=result.dataset or "", id=result.kept_as or meme.id)
                result = replace(
                    result, neighbours=similar.labelled_near(self.store, itself, self.wishes.neighbours, self.runner)
                )
        except InputError as error:
            return replace(_failed(meme.problem(error)), dataset=result.dataset)
        return result


def _reason(result: Result, of_score: str) -> str:
    if result.decided_by == "unread":
        return sentence(result.decision, "because it could not read its text")
    if result.decided_by == "bank":
        return sentence(result.decision, "because it matches one that has been judged before")
    return of_score


def _failed(problem: Problem) -> Result:
    return Result(problem.id, "error", error=str(problem))


def _plan(item: Item | Problem, recall: Recall) -> _Input:
    if isinstance(item, Problem):
        return _Input(result=_failed(item))
    if result := recall(meme := item.meme):
        return _Input(meme, result)
    try:
        others = frames.other_frames(item.content) if item.content else []
    except ItemError as error:
        return _Input(meme, _failed(meme.problem(error)))
    # Each later frame is read by OCR, since a given text need not say what it shows.
    bare = replace(meme, dataset="", text=None, text_source=None, fleeting=True)
    later = [Item(replace(bare, picture_hash=digest(content), content=content)) for _, content in others]
    return _Input(meme, None, [item, *later], [0, *(number for number, _ in others)])
