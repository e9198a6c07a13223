"""Centre and scale each feature as a whole, so that its width and norm don't decide its weight."""

from typing import Any

import numpy as np

from memesift._core.records import Array, l2_normalise
from memesift.heads.head import Inputs, Tensors, Weights


def fit_scaling(inputs: Inputs) -> Weights:
    """Return the mean and the spread that centre each feature's unit vectors, with a mean squared length of 1."""
    weights = {}
    for name, array in inputs.items():
        vectors = l2_normalise(array)
        weights[f"mean.{name}"] = vectors.mean(axis=0)
        weights[f"spread.{name}"] = np.sqrt(vectors.var(axis=0).sum(keepdims=True)).clip(min=1e-3)
    return weights


def scaled_features(inputs: Inputs, weights: Weights) -> dict[str, Array]:
    """Normalise, centre and scale each feature with the weights that `fit_scaling` gave."""
    features = {}
    for name, array in inputs.items():
        centred = l2_normalise(array) - weights[f"mean.{name}"]
        features[name] = centred / weights[f"spread.{name}"]
    return features


def scaled(inputs: Inputs, weights: Weights) -> Array:
    """Return the scaled features side by side, as one matrix (n, sum of their widths)."""
    return np.hstack(list(scaled_features(inputs, weights).values()))


def unit_tensor(vectors: Any) -> Any:
    """Scale torch vectors to a length of 1, as `l2_normalise` does for arrays."""
    return vectors / vectors.norm(dim=-1, keepdim=True).clamp(min=1e-12)


def scaled_tensor(vectors: Tensors, weights: Tensors) -> Any:
    """Return the scaled features side by side, as `scaled` does, but in torch."""
    import torch

    centred = {name: unit_tensor(x) - weights[f"mean.{name}"] for name, x in vectors.items()}
    return torch.cat([x / weights[f"spread.{name}"] for name, x in centred.items()], dim=1)
