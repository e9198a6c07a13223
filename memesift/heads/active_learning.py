"""Which memes to label next: those that the model doubts, and that stand for many others."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from memesift.records import Array, unit

RANDOM_EVERY = 10
_SHARED, _PICTURE, _TEXT = 0.7, 0.3, 0.15  # the variance that all memes share, and that of each side's cosine
_NOISE = 4.0  # a label says little beside it, so that a crowded spot is asked about many times
_DOUBT_POWER = 1.5


def interest(scores: Array, *, calibrated: bool) -> Array:
    """Highest where the model is unsure. Scores that only rank send the search for positives to the top."""
    weights: Array = (4 * scores * (1 - scores)) ** _DOUBT_POWER if calibrated else rankdata(scores) / len(scores)
    return weights


def next_to_label(
    pictures: Sequence[Array], texts: Sequence[Array], wanted: Array, count: int, rng: np.random.Generator
) -> list[tuple[int, bool]]:
    """Rows, each with whether it was drawn at random. `wanted` (n,) is the candidates' `interest`.

    Each feature's vectors are (n + m, d): the n candidates, and then m memes that have their labels. Under a linear
    Gaussian model, each next choice is the one whose label takes the most variance from the other candidates.
    """
    size = len(wanted)
    sides = [(block, share / len(side)) for side, share in ((pictures, _PICTURE), (texts, _TEXT)) for block in side]
    blocks = [np.float32(share**0.5) * unit(unit(block) - unit(block).mean(axis=0)) for block, share in sides]
    points = np.hstack([*blocks, np.full((len(blocks[0]) if blocks else size, 1), _SHARED**0.5, dtype=np.float32)])
    free, known = points[:size], points[size:]
    across = free @ known.T
    own = known @ known.T + _NOISE * np.eye(len(known), dtype=np.float32)
    covariance = free @ free.T - across @ np.linalg.solve(own, across.T)  # (n, n), given the labels so far
    chosen: list[tuple[int, bool]] = []
    for place in range(1, min(count, size) + 1):
        variance = covariance.diagonal()
        gain = wanted * (np.einsum("ij,ij->i", covariance, covariance) - variance**2).clip(min=0) / (variance + _NOISE)
        if at_random := (len(known) + place) % RANDOM_EVERY == 0:
            gain = rng.random(size)
        gain[[row for row, _ in chosen]] = -1
        chosen.append((row := int(gain.argmax()), at_random))
        column = covariance[row] / np.sqrt(variance[row] + _NOISE)
        covariance -= np.outer(column, column)
    return chosen
