"""From a stream of memes to their results: the session, which `Scorer`, `score` and the service share."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from memesift._core.arguments import PathLike
from memesift._core.errors import InputError, ItemError
from memesift._core.records import Identity, Meme
from memesift._core.view import View
from memesift.embedder import registry
from memesift.embedder.encoders.layout import LAYOUT
from memesift.embedder.runner import Runner
from memesift.heads.model import Model
from memesift.moderation.scoring.bank_matcher import BankMatcher
from memesift.moderation.scoring.cascade import Cascade
from memesift.moderation.scoring.decider import Decider
from memesift.moderation.scoring.inputs import Decided, Input, Recall, failed
from memesift.moderation.scoring.keep import keep_decided, record
from memesift.moderation.scoring.rescoring import Rescoring
from memesift.moderation.scoring.stream import Stream
from memesift.moderation.scoring.target_group import target_of
from memesift.pipeline.attribution.explainer import Explainer, Explanation
from memesift.pipeline.engine import image_tasks
from memesift.pipeline.engine.batch import Item, NewValues
from memesift.pipeline.engine.extractor import Extractor, executor_named
from memesift.pipeline.engine.feature_specs import is_fast, ocr_identity
from memesift.pipeline.engine.garbage import rare_collections
from memesift.pipeline.engine.languages import TextSample
from memesift.pipeline.engine.timing import Stopwatch
from memesift.pipeline.neighbours import labelled_near
from memesift.pipeline.posts import PostCheck
from memesift.pipeline.results import CachedExplanation, Result, reason_for
from memesift.store import Store

log = logging.getLogger(__name__)

_CAUSES = {"bank": "a bank", "unread": "unread text", "judge": "the judge", "post": "the check of its post"}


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
        named = {**model.features, **(store.features.named() if store else {})}
        fast = options.fast or any(map(is_fast, model.features.values()))
        self.ocr = runner.ocr = ocr_identity(named, options.ocr or model.ocr, fast=fast)
        self._keep = store if options.keep and store and store.catalog.is_writable else None
        if options.keep and store and not self._keep:
            log.warning("%s is read-only, so new memes are not kept in it", store.folder)
        self._banks = BankMatcher(store, runner, self.ocr, fast=options.fast) if store else None
        self.notes: list[str] = []  # of the last rescoring
        self.use(model)

    def use(self, model: Model, *, load: bool = False) -> None:
        """Each run takes the model, and the banks' new entries, as they are at its start.

        With `load`, the encoders don't wait for the first meme that needs them, and the model stays out if one fails.
        """
        quick = {name: registry.encoder_of(identity).fast() for name, identity in model.features.items()}
        used, judge = replace(model, features=quick) if self.options.fast else model, self.options.judge
        for identity in (*self._needs(used), self.ocr) if load else ():
            if identity.revision:
                self.runner.encoder(registry.encoder_of(identity).source)
        cascade = None if judge is None else Cascade(model, judge, self.options.judge_share)
        self._decider = Decider(used, PostCheck(used), cascade, self._banks, self.store, self.runner, self.stopwatch)
        self.model, self.trained, self.cascade = used, model, cascade
        self._explainer: Explainer | None = None

    @property
    def explainer(self) -> Explainer:
        """Made anew after a `forget` too, since it holds some stored memes' vectors."""
        explainer = self._explainer
        if explainer is None or (self.store and self.store.forgotten.any_since(explainer.made)):
            explainer = self._explainer = Explainer(self.model, self.store, self.runner, self.trained)
        return explainer

    def explain(self, meme: Meme, method: str, *, zero: bool = False, steps: int = 256) -> Explanation:
        """Of the view that decides in `run`. A bank, unread text or a judge may overrule its score there."""
        try:
            asked = replace(meme, image_hash=None, content=image_tasks.reread(meme)) if meme.image_hash else meme
        except ItemError:
            asked = replace(meme, view=View())  # a stored meme can be explained without its file
        ((one,), _), *_ = (done for done in self._decided(self._decider, [[asked]], None, 0, keeps=False) if done[0])
        result, seen = one.conclude()
        if result.error and not asked.view:
            raise InputError(result.error)
        found = self.explainer(replace(seen, dataset=meme.dataset) if seen else meme, method, zero=zero, steps=steps)
        if result.decision == "error":
            return replace(found, notes=[*found.notes, "its image is gone, so the banks were not checked"])
        view = (seen and seen.view and seen.view.name) or None
        found = replace(found, image_hash=(one.meme and one.meme.image_hash) or "", frame=result.frame, view=view)
        if view == "post":
            found = replace(found, reason=reason_for(vars(result), found.reason))
        if result.decided_by in ("score", None):
            return found
        cause = _CAUSES[str(result.decided_by)]
        return replace(
            found,
            decision=result.decision,
            decided_by=result.decided_by or "score",
            reason=reason_for(vars(result), found.reason),
            notes=[*found.notes, f"{cause} decided, and not the score that is explained here"],
        )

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
        self,
        bursts: Iterable[Iterable[Item]],
        recall: Recall | None = None,
        total: int = 0,
        *,
        one_by_one: bool = False,
    ) -> Iterator[tuple[Meme | None, Result]]:
        """Each result, with the meme as it was read if the result is new. `recall` gives those that are not.

        All of one burst is answered before the next is asked for. `one_by_one` lets other runs encode in between.
        """
        decider = self._decider
        for done, values in self._decided(
            decider, bursts, recall, total, keeps=bool(self._keep), one_by_one=one_by_one
        ):
            results, kept = [self._result(decider, one) for one in done], {}
            if self._keep and (new := [n for n, one in enumerate(done) if one.is_to_keep]):
                with self.stopwatch("write"):
                    stored = keep_decided(self._keep, [(done[n], results[n][0]) for n in new], values)
                kept = {n: meme.id for n, meme in zip(new, stored, strict=True) if meme}
                with self.stopwatch("index"):
                    self._keep.compact_if_due()
            for n, (one, (result, seen)) in enumerate(zip(done, results, strict=True)):
                result = replace(result, kept_as=kept[n]) if n in kept else result
                yield None if one.result else one.meme, self._with_extras(result, seen)

    def rescore(self, pages: Iterable[list[Meme]]) -> Iterator[tuple[Meme | None, Result]]:
        """Of the store's own memes. One that a bank matched is read again if its file is there, for all its views."""
        decider = self._decider
        self._needs(decider.model)
        rescoring = Rescoring(cast(Store, self.store), decider, self.ocr)
        size = 128 if decider.model.head.fine_tuned else 2500  # tokens are large
        with rare_collections():
            for page in pages:
                for start in range(0, len(page), size):
                    yield from self._rescored(decider, rescoring, page[start : start + size])
        self.notes = rescoring.notes

    def _rescored(self, decider: Decider, rescoring: Rescoring, memes: list[Meme]) -> list[tuple[Meme | None, Result]]:
        inputs, was_matched, values = rescoring(memes)
        cached = {n: one for n, one in enumerate(inputs) if one and not (was_matched[n] and _has_file(memes[n]))}
        results = {n: self._result(decider, one) for n, one in cached.items()}
        if self._keep:
            with self.stopwatch("write"):
                record(self._keep, [(memes[n], one, results[n][0]) for n, one in cached.items()], values)
        others = [meme.changed(image_hash=None) for n, meme in enumerate(memes) if n not in cached]
        read = iter(list(self.run([others])) if others else ())
        return [(meme, self._with_extras(*results[n])) if n in cached else next(read) for n, meme in enumerate(memes)]

    def _decided(
        self,
        decider: Decider,
        bursts: Iterable[Iterable[Item]],
        recall: Recall | None,
        total: int,
        *,
        keeps: bool,
        one_by_one: bool = False,
    ) -> Iterator[tuple[list[Input], NewValues]]:
        needs, engine = self._needs(decider.model), self.options.engine
        with Extractor(needs, self.store, self.runner, engine=engine, total=total, stopwatch=self.stopwatch) as job:
            if one_by_one:
                job.go_one_by_one()
            stream = Stream(job, decider, needs, self.ocr, keeps=keeps)
            for burst in bursts:
                for done in stream(burst, recall):
                    self.encoded, self.texts = job.encoded, job.texts
                    yield done

    def _result(self, decider: Decider, one: Input) -> Decided:
        result, seen = one.conclude()
        fields: dict[str, Any] = {"fingerprint": decider.model.fingerprint}
        if meme := one.meme:
            fields |= {"dataset": meme.dataset or None, "post": meme.post, "columns": dict(meme.columns) or None}
        if seen and result.decision in ("review", "block"):
            fields["target"] = target_of(seen.text)
        return replace(result, **fields), seen

    def _with_extras(self, result: Result, meme: Meme | None) -> Result:
        if meme is None or result.error:
            return result
        try:
            if self.options.explain:
                found = self.explainer(meme, "cached", neighbours=0)
                result = replace(
                    result,
                    explanation=CachedExplanation(reason_for(vars(result), found.reason), found.base, found.modalities),
                )
            if self.options.neighbours and self.store:
                itself = replace(meme, dataset=result.dataset or "", id=result.kept_as or meme.id)
                result = replace(
                    result, neighbours=labelled_near(self.store, itself, self.options.neighbours, self.runner)
                )
        except InputError as error:
            own = {name: getattr(result, name) for name in ("dataset", "fingerprint", "post", "columns")}
            return replace(failed(meme.problem(error)), **own)
        return result


def _has_file(meme: Meme) -> bool:
    try:
        return bool(image_tasks.reread(meme))
    except ItemError:
        return False
