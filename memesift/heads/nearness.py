"""How near memes are to each of some lines of text, over several features at once, in standard deviations.

The weights of a set of k lines called NAME are a matrix `NAME.FEATURE` (d, k) for each feature, and an offset `NAME`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from memesift._core.records import Array, l2_normalise
from memesift.heads.head import Inputs, Tensors, Weights

_PRIOR_MEMES = 5  # with fewer memes than this, a random direction's spread counts more than theirs


def mean_and_deviation(values: Array, prior_variance: float) -> tuple[Array, Array]:
    """Return the mean and the standard deviation along the first axis, shrunk towards 0 and the prior variance."""
    count = len(values) + _PRIOR_MEMES
    mean = values.sum(axis=0) / count
    variance = (((values - mean) ** 2).sum(axis=0) + _PRIOR_MEMES * prior_variance) / count
    return mean, np.sqrt(variance)


def fit_nearness(name: str, directions: Mapping[str, Array], shares: Mapping[str, float], inputs: Inputs) -> Weights:
    """Return the weights with which `nearness` scores memes against k lines, under this name.

    `directions` has the lines' vectors (k, d) in each feature, and `shares` how much each feature counts. The memes in
    `inputs` set the scale.
    """
    matrices = {}
    total = np.zeros(())
    for feature, lines in directions.items():
        unit_lines = l2_normalise(lines).T  # (d, k)
        along = l2_normalise(inputs[feature]) @ unit_lines
        mean, deviation = mean_and_deviation(along, prior_variance=1 / len(unit_lines))
        matrices[feature] = unit_lines * shares[feature] / deviation
        total = total + (along - mean) * shares[feature] / deviation
    prior_variance = sum(shares[feature] ** 2 for feature in directions)
    _, deviation = mean_and_deviation(total, prior_variance)
    weights = {
        f"{name}.{feature}": np.ascontiguousarray(matrix / deviation, np.float16)
        for feature, matrix in matrices.items()
    }
    without_offset = nearness(weights | {name: np.zeros(1)}, name, inputs)
    mean, _ = mean_and_deviation(without_offset, prior_variance=1)
    return weights | {name: -mean}


def features_of(weights: Tensors, name: str) -> list[str]:
    """Return the features in which the set of lines with this name has a matrix."""
    return [key.removeprefix(f"{name}.") for key in weights if key.startswith(f"{name}.")]


def weights_of(weights: Mapping[str, Array], name: str) -> Weights:
    """Return the matrices and the offset of the set of lines that has this name."""
    return {key: array for key, array in weights.items() if key.partition(".")[0] == name}


def project(weights: Tensors, name: str, unit_vectors: Tensors) -> Any:
    """Apply the named matrices to each feature's unit vectors, and return their sum plus the offset (n, k).

    It takes arrays or tensors.
    """
    parts = [unit_vectors[feature] @ weights[f"{name}.{feature}"] for feature in sorted(features_of(weights, name))]
    return sum(parts) + weights[name]


def nearness(weights: Weights, name: str, inputs: Inputs) -> Array:
    """Return how near each meme is to each of the named lines (n, k), in standard deviations."""
    unit_vectors = {feature: l2_normalise(inputs[feature]) for feature in features_of(weights, name)}
    return np.asarray(project(weights, name, unit_vectors))
