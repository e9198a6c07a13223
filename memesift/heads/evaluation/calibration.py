"""Platt scaling of a head's logits."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from memesift._core.records import Array

_SLOPE_PRIOR = 1.0  # the standard deviation of the prior on the log of the slope


@dataclass(frozen=True)
class Calibration:
    """One slope, and a bias for each class. The slope stays positive, so with two classes the ranking is kept."""

    slope: float
    biases: list[float]

    @classmethod
    def fit(cls, logits: Array, y: Array, weights: Array | None = None) -> Self:
        """Fit the slope and the biases that make these logits (n, k), which must be out of fold, predict `y` best.

        `y` (n,) counts the classes from 0, and `weights` (n,) say how much each meme counts against the others.
        """
        count = logits.shape[1]
        # Platt's soft targets: a few memes that happen to be separable must not give certainty.
        sizes = np.bincount(y, minlength=count)[y, None]
        targets = (np.eye(count)[y] * sizes + 1) / (sizes + count)

        shares = np.ones((len(y), 1)) if weights is None else weights[:, None] / weights.mean()

        def loss(parameters: Array) -> tuple[float, Array]:
            """Return the penalised cross-entropy and its gradient, at the log of the slope and the biases."""
            slope = np.exp(parameters[0])
            logs = log_softmax(slope * logits + parameters[1:], axis=1)
            errors = shares * (np.exp(logs) - targets)
            by_slope = slope * np.sum(errors * logits) + parameters[0] / _SLOPE_PRIOR**2
            penalty = (parameters[0] / _SLOPE_PRIOR) ** 2 / 2
            gradient = np.r_[by_slope, errors.sum(axis=0)]
            return penalty - np.sum(shares * targets * logs), gradient

        bounds = [(-7, 7)] + [(None, None)] * count
        best = minimize(loss, np.zeros(count + 1), jac=True, method="L-BFGS-B", bounds=bounds).x
        return cls(slope=float(np.exp(best[0])), biases=best[1:].tolist())

    def logits(self, logits: Array) -> Array:
        """Turn a head's logits (n, k) into calibrated logits."""
        return np.asarray(self.slope * logits + self.biases)

    def probabilities(self, logits: Array) -> Array:
        """Turn a head's logits (n, k) into calibrated probabilities."""
        probabilities: Array = softmax(self.logits(logits), axis=1)
        return probabilities
