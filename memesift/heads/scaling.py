"""Centre and scale each feature as a whole, so that its width and norm don't decide its weight."""

import numpy as np

from memesift.heads.head import Inputs, Weights
from memesift.records import Array, l2_normalise


def fit_scaling(inputs: Inputs) -> Weights:
    """Each feature is centred, with a mean squared length of 1."""
    weights = {}
    for name, array in inputs.items():
        vectors = l2_normalise(array)
        weights[f"mean.{name}"] = vectors.mean(axis=0)
        weights[f"spread.{name}"] = np.sqrt(vectors.var(axis=0).sum(keepdims=True)).clip(min=1e-3)
    return weights


def scaled_features(inputs: Inputs, weights: Weights) -> dict[str, Array]:
    return {name: (l2_normalise(x) - weights[f"mean.{name}"]) / weights[f"spread.{name}"] for name, x in inputs.items()}


def scaled(inputs: Inputs, weights: Weights) -> Array:
    """(n, sum of the widths)"""
    return np.hstack(list(scaled_features(inputs, weights).values()))
