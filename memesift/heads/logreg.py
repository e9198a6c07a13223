"""`logreg`: logistic regression."""

from typing import Any

from sklearn.linear_model import LogisticRegression

from memesift._core.records import Array
from memesift.heads.head import POSITIVE, Head, Inputs, Tensors, Weights
from memesift.heads.scaling import fit_scaling, scaled, scaled_tensor


class LogReg(Head):
    name = "logreg"
    minimums = {"c": POSITIVE}

    def __init__(self, c: float = 0.2) -> None:
        self.c = c

    def fit_weights(self, inputs: Inputs, y: Array, groups: Array) -> Weights:
        """Fit a logistic regression on the scaled features, and return its coefficients with the scaling."""
        scaling = fit_scaling(inputs)
        fitted = LogisticRegression(C=self.c, max_iter=1000).fit(scaled(inputs, scaling), y)
        return scaling | {"coef": fitted.coef_, "intercept": fitted.intercept_}

    def compute_logits(self, inputs: Inputs) -> Array:
        logits: Array = scaled(inputs, self.weights_) @ self.weights_["coef"].T + self.weights_["intercept"]
        return logits

    def library_estimator(self) -> LogisticRegression:
        """Rebuild scikit-learn's fitted `LogisticRegression` from the saved weights."""
        estimator = LogisticRegression(C=self.c, max_iter=1000)
        estimator.coef_ = self.weights_["coef"].copy()
        estimator.intercept_ = self.weights_["intercept"].copy()
        estimator.classes_ = self.classes_
        estimator.n_features_in_ = estimator.coef_.shape[1]
        return estimator

    def torch_logits(self, weights: Tensors, vectors: Tensors) -> Any:
        return scaled_tensor(vectors, weights) @ weights["coef"].T + weights["intercept"]
