"""Choose the memes to label next: uncertainty sampling, weighted towards memes that resemble many others."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from memesift._core.records import Array, l2_normalise

RANDOM_EVERY = 10
_SHARED_VARIANCE = 0.7  # which all memes have in common
_IMAGE_VARIANCE = 0.3  # of the images' cosine
_TEXT_VARIANCE = 0.15  # of the texts' cosine
_NOISE = 4.0  # label noise. It is high, so that a dense region is sampled many times
_UNCERTAINTY_POWER = 1.5


def priority(scores: Array, *, calibrated: bool) -> Array:
    """Return how much each meme's label is wanted (n,), from 0 to 1.

    With calibrated scores, the most uncertain memes come first. Otherwise the highest scores do.
    """
    if calibrated:
        return np.asarray((4 * scores * (1 - scores)) ** _UNCERTAINTY_POWER)
    return np.asarray(rankdata(scores) / len(scores))


def next_to_label(
    images: Sequence[Array], texts: Sequence[Array], priorities: Array, count: int, rng: np.random.Generator
) -> list[tuple[int, bool]]:
    """Choose up to `count` of n candidates to label. Return each one's row, and whether it was drawn at random.

    Each feature's vectors are (n + m, d): the n candidates, and then m memes that have their labels. `priorities` (n,)
    are from `priority`. Under a linear Gaussian model, each next choice is the one whose label takes the most variance
    from the other candidates.
    """
    size = len(priorities)
    points = _prior_points(images, texts, size)
    labelled = points[size:]
    covariance = _posterior_covariance(points[:size], labelled)
    chosen: list[tuple[int, bool]] = []
    for number in range(1, min(count, size) + 1):
        variance = covariance.diagonal()
        at_random = (len(labelled) + number) % RANDOM_EVERY == 0
        if at_random:
            gain = rng.random(size)
        else:
            shared_with_others = np.einsum("ij,ij->i", covariance, covariance) - variance**2
            gain = priorities * shared_with_others.clip(min=0) / (variance + _NOISE)
        gain[[row for row, _ in chosen]] = -1
        row = int(gain.argmax())
        chosen.append((row, at_random))

        explained = covariance[row] / np.sqrt(variance[row] + _NOISE)
        covariance -= np.outer(explained, explained)
    return chosen


def _prior_points(images: Sequence[Array], texts: Sequence[Array], candidate_count: int) -> Array:
    """Return a vector for each meme, such that the inner product of two is their prior covariance."""
    blocks = []
    for features, variance in ((images, _IMAGE_VARIANCE), (texts, _TEXT_VARIANCE)):
        for array in features:
            vectors = l2_normalise(array)
            centred = l2_normalise(vectors - vectors.mean(axis=0))
            blocks.append(np.float32((variance / len(features)) ** 0.5) * centred)
    count = len(blocks[0]) if blocks else candidate_count
    shared = np.full((count, 1), _SHARED_VARIANCE**0.5, dtype=np.float32)
    return np.hstack([*blocks, shared])


def _posterior_covariance(candidates: Array, labelled: Array) -> Array:
    """Return the covariance (n, n) that is left among the candidates, given noisy labels of the labelled points."""
    across = candidates @ labelled.T
    among_labelled = labelled @ labelled.T + _NOISE * np.eye(len(labelled), dtype=np.float32)
    covariance: Array = candidates @ candidates.T - across @ np.linalg.solve(among_labelled, across.T)
    return covariance
