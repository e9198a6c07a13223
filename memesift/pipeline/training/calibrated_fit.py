"""Fit and calibrate a head for each label, and keep their held-out scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from memesift._core.records import Array
from memesift.heads.classifier import Classifier, any_flagged, joint_scores
from memesift.heads.evaluation import cross_validation
from memesift.heads.evaluation.calibration import Calibration
from memesift.heads.evaluation.metrics import Metrics, Predictions, bootstrap, summarise_labels
from memesift.heads.evaluation.operating_points import HeldOut
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import Head
from memesift.heads.post_scale import Spread
from memesift.heads.target import Target
from memesift.pipeline.evidence import PostReading
from memesift.pipeline.training.examples import Examples


@dataclass(frozen=True)
class CalibratedFit:
    """It holds a fitted and calibrated head for each label, and their predictions for the held-out memes."""

    classifiers: list[Classifier]
    held_out: list[Predictions] | None  # for each label. None without labels, or with too few to hold any out
    ys: list[Array]  # of the held-out memes
    groups: Array
    rows: Array  # their places among all
    is_unread: Array  # booleans, of all the memes
    raw_spread: Spread  # of the first label's log-odds, before its calibration
    taught_logits: dict[int, Array]  # held-out, (k,) each, of the memes whose label is a judge's, by their rows

    @classmethod
    def of(cls, head: Head, data: Examples, targets: Sequence[Target], options: FitOptions, posts: PostReading) -> Self:
        """Fit and calibrate a copy of the head for each target. Each copy gets a checkpoint file of its own."""
        fits = []
        for number, (target, y) in enumerate(zip(targets, data.ys, strict=True)):
            file = options.checkpoint
            if file and number:
                file = file.with_stem(f"{file.stem}-{number + 1}")
            views = data.views.further(target, posts) if data.views else None
            label_options = replace(options, checkpoint=file, views=views)
            fits.append(cross_validation.fit(head, data.inputs, y, data.groups, label_options))
        classifiers = [Classifier(fit.head, target, fit.calibration) for fit, target in zip(fits, targets, strict=True)]
        rows = fits[0].rows
        for fit in fits[1:]:  # fine-tuned heads may each hold out their own
            rows = np.intersect1d(rows, fit.rows)
        held_out = [fit.held_out.take(np.isin(fit.rows, rows)) for fit in fits if fit.held_out]
        ys = [y[rows] for y in data.ys]
        is_usable = len(held_out) == len(fits) and all(len(set(y)) > 1 for y in ys)
        return cls(
            classifiers=classifiers,
            held_out=held_out if is_usable else None,
            ys=ys,
            groups=data.groups[rows],
            rows=rows,
            is_unread=data.views.unread if data.views else np.zeros(len(data.memes), dtype=bool),
            raw_spread=fits[0].spread,
            taught_logits=fits[0].of_taught,
        )

    @property
    def targets(self) -> list[Target]:
        return [classifier.target for classifier in self.classifiers]

    @property
    def spread(self) -> Spread:
        """How the first label's calibrated log-odds are spread."""
        return self.raw_spread.calibrated(self.classifiers[0].calibration)

    @property
    def positive(self) -> Array:
        """Which held-out memes should be flagged, by any of their labels."""
        return any_flagged(self.targets, self.ys)

    def recalibrated(self, weights: Array) -> Self:
        """Return the fit calibrated anew, with each held-out meme counted by its weight (n,).

        Only a fit of one label may have weights other than 1.
        """
        first = self.classifiers[0]
        if self.held_out is None or first.calibration is None or (weights == 1).all():
            return self
        logits = self.held_out[0].logits
        counted = weights > 0
        calibration = Calibration.fit(logits[counted], self.ys[0][counted], weights[counted])
        held_out = cross_validation.predictions(logits, calibration)
        return replace(self, classifiers=[replace(first, calibration=calibration)], held_out=[held_out])

    def labels(self) -> HeldOut | None:
        """Return each held-out meme's one score beside its one label, or None if no memes were held out."""
        if self.held_out is None:
            return None
        return HeldOut(joint_scores(self.targets, self.held_out), self.positive, self.is_unread[self.rows])

    def held_out_scores(self, count: int) -> list[float | None] | None:
        """Return each of the `count` memes' score by a head that was not trained on it, or None if none has one."""
        scores = self.taught_scores()
        if self.held_out is not None:
            held_out_scores = joint_scores(self.targets, self.held_out).round(6).tolist()
            scores |= zip(self.rows.tolist(), held_out_scores, strict=True)
        if not scores:
            return None
        return [scores.get(row) for row in range(count)]

    def taught_scores(self) -> dict[int, float]:
        """Return the held-out scores of the memes whose label is a judge's, by their places."""
        if not self.taught_logits:
            return {}
        logits = np.array(list(self.taught_logits.values()))
        run = cross_validation.predictions(logits, self.classifiers[0].calibration)
        scores = joint_scores(self.targets, [run]).round(6).tolist()
        return dict(zip(self.taught_logits, scores, strict=True))

    def metrics(self, weights: Array, *, calibrated: bool) -> Metrics | None:
        """Return the metrics on the held-out memes, or None if there are none.

        Only the calibration error uses the `weights` (n,), and so is of the memes that these stand for. A weighted
        AUROC would hang on the few misses that spot checks find, and a bootstrap can't show that.
        """
        if self.held_out is None:
            return None
        draws = {}
        for target, run, y in zip(self.targets, self.held_out, self.ys, strict=True):
            draws[target.name] = bootstrap([run], y, self.groups)
            if not calibrated:
                draws[target.name].pop("calibration_error", None)
            elif (weights != 1).any():
                draws[target.name]["calibration_error"] = bootstrap([run], y, self.groups, weights)["calibration_error"]
        return summarise_labels(draws, len(self.groups))
