"""Fit and calibrate a head for each label, and set the thresholds on their held-out scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from memesift._core.records import Array
from memesift.heads.classifier import Classifier, any_flagged, joint_scores
from memesift.heads.evaluation import cross_validation, thresholds
from memesift.heads.evaluation.metrics import Metrics, Predictions, bootstrap, summarise_labels
from memesift.heads.evaluation.thresholds import Goals, OperatingPoint, Thresholds
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import Head, Inputs
from memesift.heads.target import Target
from memesift.pipeline.training.examples import Examples


@dataclass(frozen=True)
class CalibratedFit:
    classifiers: list[Classifier]
    held_out: list[Predictions] | None  # for each label. None without labels, or with too few to hold any out
    ys: list[Array]  # of the held-out memes
    groups: Array
    rows: Array  # their places among all

    @classmethod
    def of(cls, head: Head, data: Examples, targets: Sequence[Target], options: FitOptions) -> Self:
        fits = []
        for number, y in enumerate(data.ys):
            file = options.checkpoint
            own = (
                replace(options, checkpoint=file.with_stem(f"{file.stem}-{number + 1}")) if file and number else options
            )
            fits.append(cross_validation.fit(head, data.inputs, y, data.groups, own))
        classifiers = [Classifier(one.head, target, one.calibration) for one, target in zip(fits, targets, strict=True)]
        rows = reduce(np.intersect1d, (one.rows for one in fits))  # fine-tuned heads may each hold out their own
        held_out = [one.held_out.take(np.isin(one.rows, rows)) for one in fits if one.held_out]
        ys = [y[rows] for y in data.ys]
        is_usable = len(held_out) == len(fits) and all(len(set(y)) > 1 for y in ys)
        return cls(classifiers, held_out if is_usable else None, ys, data.groups[rows], rows)

    @property
    def targets(self) -> list[Target]:
        return [classifier.target for classifier in self.classifiers]

    def scores(self, inputs: Inputs) -> Array:
        return joint_scores(self.targets, [classifier.predictions(inputs) for classifier in self.classifiers])

    def held_out_scores(self, count: int) -> list[float | None] | None:
        """For each of all the memes: its score by a head that was not trained on it, if it has one."""
        if self.held_out is None:
            return None
        scores = dict(zip(self.rows.tolist(), joint_scores(self.targets, self.held_out).round(6).tolist(), strict=True))
        return list(map(scores.get, range(count)))

    def metrics(self) -> Metrics | None:
        if self.held_out is None:
            return None
        each = zip(self.targets, self.held_out, self.ys, strict=True)
        return summarise_labels({one.name: bootstrap([run], y, self.groups) for one, run, y in each}, len(self.groups))

    def thresholds(
        self, goals: Goals, sample_scores: Array | None
    ) -> tuple[Thresholds, list[OperatingPoint], list[str]]:
        """`sample_scores` are of memes drawn regardless of their labels. Without `held_out`, they are needed."""
        if not self.targets[0].allowed:
            return thresholds.review_everything(goals)
        if self.held_out is None:
            return thresholds.by_budget(goals, np.asarray(sample_scores))
        scores, positive = joint_scores(self.targets, self.held_out), any_flagged(self.targets, self.ys)
        calibrated = all(classifier.calibration for classifier in self.classifiers)
        return thresholds.choose_thresholds(goals, scores, positive, calibrated=calibrated, sample_scores=sample_scores)

    def quantiles(self, goals: Goals, sample_scores: Array | None) -> list[float]:
        """Of the scores that the model will give in use."""
        if sample_scores is not None or self.held_out is None:
            return thresholds.score_quantiles(np.asarray(sample_scores))
        scores, positive = joint_scores(self.targets, self.held_out), any_flagged(self.targets, self.ys)
        return thresholds.score_quantiles(scores, positive, goals.prevalence)
