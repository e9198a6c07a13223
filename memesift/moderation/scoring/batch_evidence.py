"""Gather what the model, the banks and the judge know of a batch's memes, and make a result of it for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from memesift._core.records import Meme, Problem, View
from memesift.heads.model import Model
from memesift.moderation.banks.matcher import BankMatcher
from memesift.moderation.judges.cascade import Cascade
from memesift.pipeline.decide import Evidence, decide
from memesift.pipeline.engine.batch import Batch
from memesift.pipeline.evidence import ViewScorer
from memesift.pipeline.results import Result, failed, result_of


class Scored(NamedTuple):
    """This is a result, with what is needed to keep and to explain it."""

    result: Result
    meme: Meme | None = None  # with its views. None if it failed before it had any, or if its result was reused
    view: View | None = None  # the one that decided
    for_queue: Result | None = None  # in place of an error: the model's own `review`, where a bank or the judge failed


@dataclass
class BatchEvidence:
    """This holds what is known of a batch's memes so far. A row is a meme's position in `batch.memes`."""

    batch: Batch
    evidence: list[list[Evidence]]  # by row, and then by view
    examined: list[Sequence[View]]  # by row: the further views that the banks looked at
    problems: dict[int, Problem]  # by row, where a bank or the judge failed

    @classmethod
    def gather(cls, batch: Batch, scorer: ViewScorer, banks: BankMatcher | None) -> "BatchEvidence":
        """Score every view of the batch's memes with the model, and match it against the banks."""
        memes = batch.memes
        gathered = cls(batch=batch, evidence=scorer(memes, batch.cache), examined=[()] * len(memes), problems={})
        if banks is None:
            return gathered
        for row, from_banks in enumerate(banks(memes, batch.cache)):
            pairs = zip(gathered.evidence[row], from_banks.matches, strict=True)
            gathered.evidence[row] = [replace(view, match=match) if match else view for view, match in pairs]
            gathered.examined[row] = from_banks.examined
            if from_banks.error:
                gathered.problems[row] = memes[row].problem(from_banks.error)
        return gathered

    def ask_judge(self, cascade: Cascade) -> None:
        """Add the judge's answers about the memes that pass the gate, or a problem where it gave none."""
        for row, judged in enumerate(cascade(self.batch.memes, self.evidence, self.batch.cache)):
            if isinstance(judged, Problem):
                self.problems[row] = judged
            else:
                self.evidence[row] = judged

    def results(self, model: Model) -> list[Scored]:
        """Return a result for each item of the batch, in order: also for those that failed or were reused."""
        scored = []
        row = 0
        for item in self.batch.items:
            if isinstance(item, Result):
                scored.append(Scored(item))
            elif isinstance(item, Problem):
                scored.append(Scored(replace(failed(item), fingerprint=model.fingerprint)))
            elif isinstance(item, Meme):
                scored.append(self._decide(item, row, model))
                row += 1
        return scored

    def _decide(self, meme: Meme, row: int, model: Model) -> Scored:
        """Decide on one meme by its evidence. If a bank or the judge failed on it, its result is an error."""
        evidence = self.evidence[row]
        result = result_of(meme, evidence, model)
        for_queue = None
        if row in self.problems:
            if result.decision == "review":
                for_queue = with_origin(result, meme, model)
            result = failed(self.problems[row])
        view = None if result.error else meme.views[decide(evidence, model.thresholds).place]
        if self.examined[row]:  # a store keeps their values too
            meme = meme.changed(views=(*meme.views, *self.examined[row]))
        return Scored(result=with_origin(result, meme, model), meme=meme, view=view, for_queue=for_queue)


def with_origin(result: Result, meme: Meme, model: Model) -> Result:
    """Return the result with the model's fingerprint, and with the meme's dataset, post and columns."""
    columns = dict(meme.columns) or None
    return replace(result, fingerprint=model.fingerprint, dataset=meme.dataset or None, post=meme.post, columns=columns)
