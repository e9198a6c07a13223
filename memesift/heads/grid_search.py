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
    """A head that fits the candidate with the best mean AUROC on inner folds.

    Each candidate in `grid` is a head and its features' names, and `chosen_` is the winner's index. Its logits are
    calibrated on the inner folds, so that outer folds with different winners can be pooled.
    """

    name = "grid_search"
    supports_stages = True

    def __init__(self, grid: Sequence[tuple[Head, list[str]]], seed: int = 0) -> None:
        self.grid = grid
        self.seed = seed

    def fit_stages(self, inputs: Inputs, y: Array, groups: Array, options: FitOptions) -> Weights:
        """Cross-validate every candidate, and fit the best on all memes as `fitted_`. It returns no weights."""
        candidates = []
        for head, names in self.grid:
            features = {name: inputs[name] for name in names}
            candidates.append((clone_with(head, seed=self.seed), features))

        self.chosen_ = 0
        self.calibration_ = Calibration(slope=1.0, biases=[0.0] * len(self.classes_))
        folds = staged_folds(y, groups, INNER_FOLDS, self.seed, options)
        if folds:
            all_logits = []
            aurocs = []  # (candidates, folds)
            for head, features in candidates:
                logits = out_of_fold(head, features, y, groups, folds, options).logits
                all_logits.append(logits)
                aurocs.append([auroc(Predictions(logits[held]), y[held]) for _, held in folds])
            self.chosen_ = int(np.nansum(aurocs, axis=1).argmax())
            last_stage = options.last_stage(len(y))
            best_logits = all_logits[self.chosen_][last_stage]
            self.calibration_ = Calibration.fit(best_logits, y[last_stage])
            self.held_out_logits_ = self.calibration_.logits(best_logits)

        head, features = candidates[self.chosen_]
        self.fitted_ = head.fit(features, y, groups, options)
        return {}

    def compute_logits(self, inputs: Inputs) -> Array:
        """Return the winning head's logits (n, k), calibrated on the inner folds."""
        return self.calibration_.logits(self.fitted_.logits(inputs))
