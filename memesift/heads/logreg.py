"""`logreg`: logistic regression."""

from sklearn.linear_model import LogisticRegression

from memesift.heads.head import Head, Inputs, Weights, binary_logits
from memesift.heads.scaling import fit_scaling, scaled
from memesift.records import Array


class LogReg(Head):
    def __init__(self, c: float = 0.2) -> None:
        self.c = c

    def _fit(self, inputs: Inputs, y: Array, groups: Array) -> Weights:
        scaling = fit_scaling(inputs)
        fitted = LogisticRegression(C=self.c, max_iter=1000).fit(scaled(inputs, scaling), y)
        return scaling | {"coef": fitted.coef_, "intercept": fitted.intercept_}

    def _logits(self, inputs: Inputs) -> Array:
        return binary_logits(scaled(inputs, self.weights_) @ self.weights_["coef"].T + self.weights_["intercept"])
