"""`centroid`: the nearest class mean, in standardised features."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import memesift


class Centroid(memesift.Head):
    name = "centroid"

    def __init__(self, shrinkage: float = 0.0) -> None:
        self.shrinkage = shrinkage  # moves each class mean this far towards the overall one

    def fit_weights(self, inputs: Mapping[str, np.ndarray], y: np.ndarray, groups: np.ndarray) -> dict[str, np.ndarray]:
        x = np.hstack(list(inputs.values()))
        mean = x.mean(axis=0)
        scale = x.std(axis=0) + 1e-3
        means = np.array([((x[y == label] - mean) / scale).mean(axis=0) for label in range(y.max() + 1)])
        return {"mean": mean, "scale": scale, "means": np.sign(means) * (np.abs(means) - self.shrinkage).clip(min=0)}

    def compute_logits(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        return _closeness(np.hstack(list(inputs.values())), self.weights_)

    def torch_logits(self, weights: Mapping[str, Any], vectors: Mapping[str, Any]) -> Any:
        """Compute the same logits in torch. This is optional, and lets Integrated Gradients through."""
        import torch

        return _closeness(torch.hstack(list(vectors.values())), weights)


def _closeness(x: Any, weights: Mapping[str, Any]) -> Any:
    """Return logits (n, classes) that rise as a row nears a class mean, in NumPy or in torch."""
    x = (x - weights["mean"]) / weights["scale"]
    means = weights["means"]
    return (x @ means.T - (means**2).sum(1) / 2) / x.shape[1] ** 0.5
