"""Score labelled memes as `score` would, and measure the model on any part of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from memesift._core.errors import MemesiftError
from memesift._core.records import Array, Meme
from memesift.heads.classifier import any_flagged, joint_scores
from memesift.heads.evaluation.metrics import Metrics, Predictions, bootstrap, summarise_labels
from memesift.heads.evaluation.operating_points import HeldOut
from memesift.heads.model import Model
from memesift.heads.target import Target
from memesift.pipeline.decide import Evidence, decide
from memesift.pipeline.training import examples


@dataclass(frozen=True)
class ScoredSplit:
    """It holds n labelled memes with what `score` would make of them, without banks or a judge."""

    model: Model
    memes: Sequence[Meme]
    ys: list[Array]  # (n,) for each label
    runs: list[Predictions]  # for each label, of each meme's worst view
    decisions: list[str]
    unread: Array  # (n,) booleans
    groups: Array  # (n,), shared by near-duplicates

    @classmethod
    def of(cls, model: Model, memes: Sequence[Meme], evidence: Sequence[Sequence[Evidence]], groups: Array) -> Self:
        """Decide each meme from the evidence of its views. Raise if the model gives one of them no finite score."""
        decisions: list[str] = []
        for meme, views in zip(memes, evidence, strict=True):
            decision = decide(views, model.thresholds).decision
            if decision == "error":
                raise MemesiftError(str(meme.problem("the model gave no finite score")))
            decisions.append(decision)
        return cls(
            model=model,
            memes=memes,
            ys=[examples.encode_labels(memes, target) for target in model.targets],
            runs=[_worst_view_predictions(model, target, evidence) for target in model.targets],
            decisions=decisions,
            unread=np.array([any(view.unread for view in views) for views in evidence]),
            groups=groups,
        )

    @property
    def positive(self) -> Array:
        """Which memes (n,) should be flagged, by any of their labels."""
        return any_flagged(self.model.targets, self.ys)

    def metrics(self, rows: Array) -> Metrics:
        """Return the metrics, with their intervals, on the memes that the booleans `rows` (n,) select."""
        draws = {}
        for target, y, run in zip(self.model.targets, self.ys, self.runs, strict=True):
            draws[target.name] = bootstrap([run.take(rows)], y[rows], self.groups[rows])
        return summarise_labels(draws, int(rows.sum()))

    def labels(self) -> HeldOut:
        """Return each meme's one score beside its one label, which is what thresholds are measured on."""
        return HeldOut(scores=joint_scores(self.model.targets, self.runs), positive=self.positive, unread=self.unread)


def _worst_view_predictions(model: Model, target: Target, evidence: Sequence[Sequence[Evidence]]) -> Predictions:
    """Return one label's predictions, each from the view that is worst by that label."""
    if target.is_binary:
        scores = [_highest_score(views, target) for views in evidence]
        probabilities = np.column_stack([1 - np.array(scores), scores])
    else:
        worst = [max(views, key=lambda view: view.score) for views in evidence]
        probabilities = np.array([list((view.classes or {}).values()) for view in worst])
    logits = np.log(probabilities.clip(min=1e-300))
    if model.calibrated:
        return Predictions(logits=logits, predicted=probabilities.argmax(axis=1), probabilities=probabilities)
    run = Predictions(logits)
    if not target.is_binary:
        return replace(run, predicted=logits.argmax(axis=1))
    # 0.5 means nothing to an uncalibrated score, so the review threshold decides.
    is_flagged = target.scores(run.class_scores) >= model.thresholds.review
    return replace(run, predicted=is_flagged.astype(int))


def _highest_score(views: Sequence[Evidence], target: Target) -> float:
    """Return the highest score that any of a meme's views has for this yes-or-no label."""
    return max((view.classes or {}).get(target.name, view.score) for view in views)
