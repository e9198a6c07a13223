"""Fit and calibrate a head for each label, and set the thresholds on their held-out scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self, cast

import numpy as np

from memesift._core.records import Array
from memesift.heads.classifier import Classifier, any_flagged, joint_scores
from memesift.heads.evaluation import cross_validation, thresholds
from memesift.heads.evaluation.metrics import Metrics, Predictions, bootstrap, summarise_labels
from memesift.heads.evaluation.thresholds import Goals, OperatingPoint, ThresholdCurve, Thresholds
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import Head
from memesift.heads.post_scale import Spread
from memesift.heads.target import Target
from memesift.pipeline.decide import Evidence
from memesift.pipeline.evidence import PostReading
from memesift.pipeline.training.examples import Examples


@dataclass(frozen=True)
class ScoredSample:
    """Memes that were drawn regardless of their labels."""

    scores: Array  # (n,): the highest of each one's views
    unread: Array  # (n,) booleans

    @classmethod
    def of(cls, evidence: Sequence[Sequence[Evidence]]) -> Self:
        scores = [max(view.score for view in views) for views in evidence]
        return cls(np.array(scores), np.array([any(view.unread for view in views) for views in evidence]))


@dataclass(frozen=True)
class CalibratedFit:
    classifiers: list[Classifier]
    held_out: list[Predictions] | None  # for each label. None without labels, or with too few to hold any out
    ys: list[Array]  # of the held-out memes
    groups: Array
    rows: Array  # their places among all
    unread: Array  # (n,) booleans
    spread: Spread  # of the first label's log-odds, as its scores have them

    @classmethod
    def of(cls, head: Head, data: Examples, targets: Sequence[Target], options: FitOptions, posts: PostReading) -> Self:
        fits = []
        for number, (target, y) in enumerate(zip(targets, data.ys, strict=True)):
            file = options.checkpoint
            if file and number:
                file = file.with_stem(f"{file.stem}-{number + 1}")
            views = data.views.further(target, posts) if data.views else None
            own = replace(options, checkpoint=file, views=views)
            fits.append(cross_validation.fit(head, data.inputs, y, data.groups, own))
        classifiers = [Classifier(fit.head, target, fit.calibration) for fit, target in zip(fits, targets, strict=True)]
        rows = reduce(np.intersect1d, (fit.rows for fit in fits))  # fine-tuned heads may each hold out their own
        held_out = [fit.held_out.take(np.isin(fit.rows, rows)) for fit in fits if fit.held_out]
        ys = [y[rows] for y in data.ys]
        is_usable = len(held_out) == len(fits) and all(len(set(y)) > 1 for y in ys)
        return cls(
            classifiers=classifiers,
            held_out=held_out if is_usable else None,
            ys=ys,
            groups=data.groups[rows],
            rows=rows,
            unread=data.views.unread[rows] if data.views else np.zeros(len(rows), dtype=bool),
            spread=fits[0].spread.calibrated(fits[0].calibration),
        )

    @property
    def targets(self) -> list[Target]:
        return [classifier.target for classifier in self.classifiers]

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
        self, goals: Goals, sample: ScoredSample | None
    ) -> tuple[Thresholds, list[OperatingPoint], list[str]]:
        """Without `held_out`, it needs a `sample`. The operating points also count the memes that are unread."""
        if not self.targets[0].allowed:
            return thresholds.review_everything(goals)
        if self.held_out is None:
            drawn = cast(ScoredSample, sample)
            chosen, (point,), notes = thresholds.by_budget(goals, drawn.scores)
            flagged = float(np.mean((drawn.scores >= chosen.review) | drawn.unread))
            return chosen, [replace(point, flagged=flagged)], notes
        scores = joint_scores(self.targets, self.held_out)
        positive = any_flagged(self.targets, self.ys)
        calibrated = all(classifier.calibration for classifier in self.classifiers)
        sample_scores = sample.scores if sample else None
        chosen, _, notes = thresholds.choose_thresholds(
            goals, scores, positive, calibrated=calibrated, sample_scores=sample_scores
        )
        curve = ThresholdCurve(thresholds.with_unread(scores, self.unread, chosen), positive, goals.prevalence)
        return chosen, curve.operating_points(chosen), notes

    def quantiles(self, goals: Goals, sample: ScoredSample | None) -> list[float]:
        """Return those of the scores that the model will give in use."""
        if sample is not None or self.held_out is None:
            return thresholds.score_quantiles(cast(ScoredSample, sample).scores)
        scores = joint_scores(self.targets, self.held_out)
        return thresholds.score_quantiles(scores, any_flagged(self.targets, self.ys), goals.prevalence)
