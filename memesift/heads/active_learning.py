"""Choose the memes to label next: uncertainty sampling, weighted towards memes that resemble many others."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from memesift._core.records import Array, l2_normalise

RANDOM_EVERY = 10
_SHARED, _IMAGE, _TEXT = 0.7, 0.3, 0.15  # the variance that all memes share, and that of each side's cosine
_NOISE = 4.0  # label noise. It is high, so that a dense region is sampled many times
_UNCERTAINTY_POWER = 1.5


def priority(scores: Array, *, calibrated: bool) -> Array:
    """Uncertainty, for calibrated scores. With no labels, the highest scores come first."""
    weights: Array = (4 * scores * (1 - scores)) ** _UNCERTAINTY_POWER if calibrated else rankdata(scores) / len(scores)
    return weights


def next_to_label(
    images: Sequence[Array], texts: Sequence[Array], priorities: Array, count: int, rng: np.random.Generator
) -> list[tuple[int, bool]]:
    """Rows, each with whether it was drawn at random. `priorities` (n,) is the candidates' `priority`.

    Each feature's vectors are (n + m, d): the n candidates, and then m memes that have their labels. Under a linear
    Gaussian model, each next choice is the one whose label takes the most variance from the other candidates.
    """
    size = len(priorities)
    sides = [(array, variance / len(side)) for side, variance in ((images, _IMAGE), (texts, _TEXT)) for array in side]
    arrays = [
        np.float32(variance**0.5) * l2_normalise(l2_normalise(array) - l2_normalise(array).mean(axis=0))
        for array, variance in sides
    ]
    points = np.hstack([*arrays, np.full((len(arrays[0]) if arrays else size, 1), _SHARED**0.5, dtype=np.float32)])
    candidates = points[:size]
    labelled = points[size:]
    across = candidates @ labelled.T
    own = labelled @ labelled.T + _NOISE * np.eye(len(labelled), dtype=np.float32)
    covariance = candidates @ candidates.T - across @ np.linalg.solve(own, across.T)  # (n, n), given the labels so far
    chosen: list[tuple[int, bool]] = []
    for place in range(1, min(count, size) + 1):
        variance = covariance.diagonal()
        gain = (
            priorities * (np.einsum("ij,ij->i", covariance, covariance) - variance**2).clip(min=0) / (variance + _NOISE)
        )
        at_random = (len(labelled) + place) % RANDOM_EVERY == 0
        if at_random:
            gain = rng.random(size)
        gain[[row for row, _ in chosen]] = -1
        chosen.append((row := int(gain.argmax()), at_random))
        column = covariance[row] / np.sqrt(variance[row] + _NOISE)
        covariance -= np.outer(column, column)
    return chosen
