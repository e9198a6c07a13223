"""Choose among settings and feature sets by cross-validation on the training memes alone."""

from collections.abc import Sequence

import numpy as np

from memesift._core.records import Array
from memesift.heads.evaluation.calibration import Calibration
from memesift.heads.evaluation.cross_validation import out_of_fold, staged_folds
from memesift.heads.evaluation.metrics import Predictions, auroc
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import Head, Inputs, Weights
from memesift.heads.registry import clone_with

INNER_FOLDS = 3


class GridSearch(Head):
    """Each of `grid` is a head and its features' names. The best mean AUROC wins, and `chosen_` is its place.

    The winner's logits are calibrated on the inner folds, so that outer folds with different winners can be pooled.
    """

    name = "grid_search"
    supports_stages = True

    def __init__(self, grid: Sequence[tuple[Head, list[str]]], seed: int = 0) -> None:
        self.grid = grid
        self.seed = seed

    def fit_stages(self, inputs: Inputs, y: Array, groups: Array, options: FitOptions) -> Weights:
        folds = staged_folds(y, groups, INNER_FOLDS, self.seed, options)
        rows = options.last_stage(len(y))
        heads = [
            (clone_with(head, seed=self.seed), {name: inputs[name] for name in names}) for head, names in self.grid
        ]
        self.chosen_, self.calibration_ = 0, Calibration(1.0, [0.0] * len(self.classes_))
        if folds:
            logits = [out_of_fold(head, own, y, groups, folds, options).logits for head, own in heads]
            scores = [[auroc(Predictions(one[held]), y[held]) for _, held in folds] for one in logits]
            self.chosen_ = int(np.nansum(scores, axis=1).argmax())
            self.calibration_ = Calibration.fit(logits[self.chosen_][rows], y[rows])
            self.held_out_logits_ = self.calibration_.logits(logits[self.chosen_][rows])
        head, own = heads[self.chosen_]
        self.fitted_ = head.fit(own, y, groups, options)
        return {}

    def compute_logits(self, inputs: Inputs) -> Array:
        return self.calibration_.logits(self.fitted_.logits(inputs))
