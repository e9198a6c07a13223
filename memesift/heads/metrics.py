"""How good scores are, and how sure that is."""

from collections.abc import Iterator

import numpy as np

from memesift.records import Array

RESAMPLES = 1000

Interval = tuple[float, float]


def resamples(groups: Array, seed: int = 0) -> Iterator[Array]:
    """Bootstrap weights (n,). Whole groups are drawn, since near-duplicates are not independent evidence."""
    members = np.unique(groups, return_inverse=True)[1]
    count, random = members.max() + 1, np.random.default_rng(seed)
    for _ in range(RESAMPLES):
        yield np.bincount(random.integers(count, size=count), minlength=count)[members]


def interval(draws: Array) -> Interval:
    """The middle 95%."""
    low, high = np.nanpercentile(draws, [2.5, 97.5])
    return float(low), float(high)


class Ranking:
    """Scores sorted once, so that a thousand weighted AUROCs cost little."""

    def __init__(self, positive: Array, scores: Array) -> None:
        self._positive = positive.astype(float)
        self._rank = np.unique(scores, return_inverse=True)[1]

    def auroc(self, weights: Array | float = 1.0) -> float:
        positives = np.bincount(self._rank, self._positive * weights)
        negatives = np.bincount(self._rank, (1 - self._positive) * weights)
        pairs = positives.sum() * negatives.sum()
        return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else np.nan


def auroc_with_interval(positive: Array, scores: Array, groups: Array) -> tuple[float, Interval]:
    ranking = Ranking(positive, scores)
    return ranking.auroc(), interval(np.array([ranking.auroc(weights) for weights in resamples(groups)]))
