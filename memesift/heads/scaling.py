"""Give each feature an equal say, whatever its width and scale."""

import numpy as np

from memesift.heads.head import Inputs, Weights
from memesift.records import Array, unit


def fit_scaling(inputs: Inputs) -> Weights:
    """Each feature as one block: centred, with a mean squared length of 1."""
    weights = {}
    for name, block in inputs.items():
        vectors = unit(block)
        weights[f"mean.{name}"] = vectors.mean(axis=0)
        weights[f"spread.{name}"] = np.sqrt(vectors.var(axis=0).sum(keepdims=True)).clip(min=1e-3)
    return weights


def scaled_blocks(inputs: Inputs, weights: Weights) -> dict[str, Array]:
    return {name: (unit(x) - weights[f"mean.{name}"]) / weights[f"spread.{name}"] for name, x in inputs.items()}


def scaled(inputs: Inputs, weights: Weights) -> Array:
    """(n, sum of the widths)"""
    return np.hstack(list(scaled_blocks(inputs, weights).values()))
