"""The log-odds from which a judge's answer counts as yes."""

import numpy as np

from memesift._core.records import Array

MIN_PER_CLASS = 20
_COST_OF_A_MISS = 2  # against a false alarm, which costs a moderator one look
_LEAST_GAIN = 0.02  # over the judge's own cut-off, which stays where labels show no clearly better one
_MAX_WEIGHT = 0.1  # the share of all answers that one label may stand for


def fit_cutoff(log_odds: Array, positive: Array, unlabelled: Array) -> float | None:
    """Return the log-odds from which a judge's answer best counts as yes, or None if the labels can't tell.

    `log_odds` (n,) are its answers on labelled memes, `positive` (n,) their labels, and `unlabelled` its other answers.
    Rates are weighed and not counts, so the labels' prevalence does not matter.
    """
    if min(positive.sum(), (~positive).sum()) < MIN_PER_CLASS:
        return None
    distinct, level_of_label = np.unique(log_odds, return_inverse=True)
    between = (distinct[:-1] + distinct[1:]) / 2
    # People mostly label what the judge has flagged, so each label also stands for the answers nearest to its own.
    nearest = np.bincount(np.searchsorted(between, unlabelled), minlength=len(distinct))
    weights = 1 + (nearest / np.bincount(level_of_label))[level_of_label]
    if weights.max() > _MAX_WEIGHT * weights.sum():
        return None
    cutoffs = np.r_[0, between]
    missed = _share_below(cutoffs, log_odds[positive], weights[positive])
    false_alarms = 1 - _share_below(cutoffs, log_odds[~positive], weights[~positive])
    costs = _COST_OF_A_MISS * missed + false_alarms
    costs[0] -= _LEAST_GAIN
    return round(float(cutoffs[costs.argmin()]), 4)


def _share_below(cutoffs: Array, log_odds: Array, weights: Array) -> Array:
    """Return, for each cutoff, the weighted share of the log-odds that lie below it."""
    order = np.argsort(log_odds)
    cumulative = np.r_[0, weights[order].cumsum() / weights.sum()]
    shares: Array = cumulative[np.searchsorted(log_odds[order], cutoffs)]
    return shares
