"""Figures with their intervals. An array of draws holds the estimate first, and then its bootstrap's resamples."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from bench.report import Figure

Array = NDArray[Any]

RESAMPLES = 1000
WILSON = "Wilson's 95% intervals"
OVER_SEEDS = "95% intervals of the mean over seeds"


def bootstrap_weights(groups: Sequence[Hashable] | Array) -> Array:
    """Return (draws, n): how often each row counts when whole groups are resampled. The same groups give the same."""
    distinct, group_of_row = np.unique(groups, return_inverse=True)
    count = len(distinct)
    resampled = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), size=RESAMPLES)
    return np.vstack([np.ones(count), resampled])[:, group_of_row]


def auroc_draws(scores: ArrayLike, labels: ArrayLike, groups: Sequence[Hashable] | Array) -> Array:
    """Return the AUROC's draws. They are NaN where a resample lacks a class."""
    order = np.argsort(scores)
    weights = bootstrap_weights(groups)[:, order]
    is_positive = np.asarray(labels, dtype=bool)[order]
    _, first_of_each_score = np.unique(np.asarray(scores)[order], return_index=True)
    positives = np.add.reduceat(weights * is_positive, first_of_each_score, axis=1)
    negatives = np.add.reduceat(weights * ~is_positive, first_of_each_score, axis=1)
    outranked = negatives.cumsum(axis=1) - negatives / 2  # a tie counts half
    with np.errstate(invalid="ignore"):
        return (positives * outranked).sum(axis=1) / (positives.sum(axis=1) * negatives.sum(axis=1))


def of_draws(draws: Array, form: str = ".3f") -> Figure | None:
    """Return the estimate with the middle 95% of its resamples, or None if it is undefined."""
    if np.isnan(draws[0]):
        return None
    low, high = np.nanpercentile(draws[1:], [2.5, 97.5])
    return Figure(float(draws[0]), form, (float(low), float(high)))


def share(hits: Sequence[bool], groups: Sequence[Hashable] | None = None) -> Figure | None:
    """Return the share of hits, with Wilson's interval or with a bootstrap over `groups`. It is None of no rows."""
    if not hits:
        return None
    if groups is None or all(hits) or not any(hits):  # a bootstrap of equal rows has no width
        test = stats.binomtest(int(sum(hits)), len(hits))
        low, high = test.proportion_ci(method="wilson")
        return Figure(float(test.statistic), ".1%", (float(low), float(high)))
    weights = bootstrap_weights(groups)
    return of_draws(weights @ np.array(hits) / weights.sum(axis=1), ".1%")


def mean(values: Sequence[float], form: str = ".3f") -> Figure | None:
    """Return the mean of independent runs, with Student's interval if there are several."""
    if not values:
        return None
    middle = float(np.mean(values))
    if len(values) == 1:
        return Figure(middle, form)
    margin = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return Figure(middle, form, (middle - margin, middle + margin))


def median_and_range(values: ArrayLike, form: str = ".2f") -> Figure:
    low, middle, high = np.quantile(values, [0, 0.5, 1]).tolist()
    return Figure(middle, form, (low, high))


def of_metrics(metrics: Any, name: str = "auroc") -> Figure | None:
    """Return one measure of what `evaluate` or `compare` reported, with its own interval."""
    if metrics is None or getattr(metrics, name) is None:
        return None
    return Figure(getattr(metrics, name), ".3f", metrics.intervals.get(name))
