"""A user's own scikit-learn classifier, as a head in a comparison."""

from typing import Any

import numpy as np
from sklearn.base import clone

from memesift.heads.head import Head, Inputs, Weights, binary_logits
from memesift.heads.scaling import fit_scaling, scaled
from memesift.records import Array


class SklearnHead(Head):
    """It is handed the same scaled (n, d) matrix as `logreg`. It can't be saved, since that would take pickle."""

    def __init__(self, estimator: Any, seed: int = 0) -> None:
        self.estimator = estimator
        self.seed = seed

    def _fit(self, inputs: Inputs, y: Array, groups: Array) -> Weights:
        scaling, estimator = fit_scaling(inputs), clone(self.estimator)
        unseeded = [name for name, value in estimator.get_params().items() if "random_state" in name and value is None]
        self.fitted_ = estimator.set_params(**dict.fromkeys(unseeded, self.seed)).fit(scaled(inputs, scaling), y)
        return scaling

    def _logits(self, inputs: Inputs) -> Array:
        matrix = scaled(inputs, self.weights_)
        if hasattr(self.fitted_, "decision_function"):
            return binary_logits(self.fitted_.decision_function(matrix))
        logits: Array = np.log(self.fitted_.predict_proba(matrix).clip(min=1e-6))
        return logits
