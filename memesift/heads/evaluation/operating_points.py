"""What a threshold does: the share of memes that it flags, and its recall and precision with their intervals."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import betaincinv

from memesift._core.records import Array
from memesift.heads.evaluation.metrics import Interval
from memesift.heads.evaluation.thresholds import Thresholds

_WIDEST_INTERVAL = 0.75  # a recall with a wider interval counts as unknown
_FEWEST_POSITIVES = 5  # and so does a recall that rests on fewer positives
_WIDER = 3  # a label's usual weight is also read at a threshold that flags this many times as many memes
_TAIL = 0.025  # of a 95% interval
_ABOVE_ALL = 2.0  # as a score
_ROUNDING = 1e-5  # in log-odds: how far a network's score may move with the size of its batch
_NEGLIGIBLE = 1e-6  # an interval that starts below this share starts at 0


@dataclass(frozen=True)
class OperatingPoint:
    """What a threshold does to memes of which `prevalence` are positive. A figure that can't be estimated is None."""

    decision: str
    threshold: float
    flagged: float
    prevalence: float | None = None
    recall: float | None = None
    false_positive_rate: float | None = None
    precision: float | None = None
    precision_interval: Interval | None = None  # 95%, as are the next two
    recall_interval: Interval | None = None
    prevalence_interval: Interval | None = None  # where spot checks measured it


def levels_between(scores: Array) -> Array:
    """Return thresholds midway between scores, so that a new meme on either side of a gap is like its neighbours.

    Scores that differ by rounding alone get none between them, since such a meme's decision would depend on its batch.
    """
    distinct = np.unique(scores)
    middles = (distinct[:-1] + distinct[1:]) / 2
    is_gap = np.diff(distinct) > _ROUNDING * middles * (1 - middles)
    levels: Array = np.r_[distinct[0] / 2, middles[is_gap]]
    return levels


@dataclass(frozen=True)
class ScoredTraffic:
    """Memes that were drawn regardless of their labels, each scored by a head that was not fitted to it."""

    scores: Array  # (n,): the highest of each one's views
    is_forced: Array  # (n,) booleans: those that go to review at any score, as unread ones do

    def flagged(self, threshold: float, decision: str = "review") -> float:
        """Return the share of memes that reach the threshold. For `review`, the forced ones count too."""
        is_flagged = self.scores >= threshold
        if decision == "review":
            is_flagged = is_flagged | self.is_forced
        return float(np.mean(is_flagged))

    def threshold(self, budget: float) -> float:
        """Return the lowest threshold that flags no more than this share of the memes, or else the highest."""
        levels = levels_between(self.scores)
        free = np.sort(self.scores[~self.is_forced])
        flagged = 1 - np.searchsorted(free, levels) / len(self.scores)
        met = levels[flagged <= budget + 1e-9]
        return float(met[0] if len(met) else levels[-1])


@dataclass(frozen=True)
class _Tally:
    """Sums of labels' weights, and of their squares, one for each threshold."""

    total: Array
    squares: Array

    def __add__(self, other: "_Tally") -> "_Tally":
        return _Tally(self.total + other.total, self.squares + other.squares)

    def __sub__(self, other: "_Tally") -> "_Tally":
        return _Tally((self.total - other.total).clip(min=0), (self.squares - other.squares).clip(min=0))

    @property
    def usual_weight(self) -> Array:
        """The weight of the label that stands for a meme drawn at random."""
        weight: Array = (self.squares + 1e-18) / (self.total + 1e-12)
        return weight

    def with_half_a_label(self, weight: Array) -> "_Tally":
        """Return the tally with half a label of this weight added, as Jeffreys' prior adds half a count."""
        return _Tally(self.total + weight / 2, self.squares + weight**2 / 2)


def _share_quantile(hits: _Tally, misses: _Tally, quantile: float) -> Array:
    """Return a quantile of hits / (hits + misses).

    Each sum gets the gamma distribution that has its mean and variance (Fay and Feuer, 1997). With equal weights, their
    share has the usual beta distribution.
    """
    shapes = [(side.total / side.usual_weight).clip(min=1e-9) for side in (hits, misses)]
    beta = betaincinv(*shapes, quantile)
    scaled = beta * hits.usual_weight
    share: Array = scaled / (scaled + (1 - beta) * misses.usual_weight)
    return share


def _share_bounds(
    hits: _Tally, misses: _Tally, hit_weight: Array, miss_weight: Array, tail: float = _TAIL
) -> tuple[Array, Array]:
    """Return the lower and the upper bound of hits / (hits + misses), with the chance `tail` beyond each.

    Each end allows for half a label more against it: no miss among the checks does not mean none in the traffic.
    """
    low = _share_quantile(hits, misses.with_half_a_label(miss_weight), tail)
    high = _share_quantile(hits.with_half_a_label(hit_weight), misses, 1 - tail)
    return low, high


def _sums_to_end(values: Array) -> Array:
    """Return the sum of `values[i:]` for each i from 0 to n, of which the last is 0."""
    sums: Array = np.r_[values[::-1].cumsum()[::-1], 0]
    return sums


class _ClassTally:
    """The labels of one class, in the order of their scores."""

    def __init__(self, scores: Array, weights: Array) -> None:
        order = np.argsort(scores)
        self._scores = scores[order]
        self._totals = _sums_to_end(weights[order])
        self._squares = _sums_to_end(weights[order] ** 2)
        self.count = len(scores)
        self.all = _Tally(self._totals[:1], self._squares[:1])

    def above(self, thresholds: Array) -> _Tally:
        """Return, for each threshold, the tally of the labels whose score reaches it."""
        firsts = np.searchsorted(self._scores, thresholds)
        return _Tally(self._totals[firsts], self._squares[firsts])


@dataclass(frozen=True)
class HeldOut:
    """Labelled memes of both classes, each scored by a head that was not fitted to it."""

    scores: Array  # (n,)
    positive: Array  # (n,) booleans
    unread: Array  # (n,) booleans
    weights: Array | None = None  # (n,): how many memes each stands for. None if they are a fair sample

    def take(self, rows: Array) -> Self:
        """Return the labels in these rows alone."""
        weights = None if self.weights is None else self.weights[rows]
        return replace(
            self, scores=self.scores[rows], positive=self.positive[rows], unread=self.unread[rows], weights=weights
        )


class ThresholdCurve:
    """The figures of one decision at any threshold. A fair sample may be reweighted to a stated prevalence."""

    def __init__(self, labels: HeldOut, decision: str, prevalence: float | None = None) -> None:
        self.decision = decision
        self.levels = levels_between(labels.scores)
        self.is_weighted = labels.weights is not None
        weights = np.ones(len(labels.scores)) if labels.weights is None else labels.weights
        scores = np.where(labels.unread, _ABOVE_ALL, labels.scores) if decision == "review" else labels.scores
        self.positives = _ClassTally(scores[labels.positive], weights[labels.positive])
        self.negatives = _ClassTally(scores[~labels.positive], weights[~labels.positive])
        measured = float(np.average(labels.positive, weights=weights))
        self.prevalence = measured if prevalence is None or self.is_weighted else prevalence

    def rates(self, thresholds: Array, quantile: float | None = None) -> dict[str, Array]:
        """Return the `recall`, `false_positive_rate`, `flagged` share and `precision` at each threshold.

        With a `quantile`, a fair sample's false positive rate is at that quantile of its uncertainty.
        """
        recall = self.positives.above(thresholds).total / self.positives.all.total
        false_positives = self.negatives.above(thresholds).total
        false_rate = false_positives / self.negatives.all.total
        if not self.is_weighted:  # Jeffreys' half a count: no false positive among 2,000 is not none among a million
            a = false_positives + 0.5
            b = self.negatives.count - false_positives + 0.5
            false_rate = a / (a + b) if quantile is None else betaincinv(a, b, quantile)
        flagged = self.prevalence * recall + (1 - self.prevalence) * false_rate
        precision = self.prevalence * recall / flagged.clip(min=1e-12)
        return {"recall": recall, "false_positive_rate": false_rate, "flagged": flagged, "precision": precision}

    def precision_bounds(self, thresholds: Array, tail: float = _TAIL) -> tuple[Array, Array]:
        """Return the precision's lower and upper bounds at each threshold, with the chance `tail` beyond each."""
        if not self.is_weighted:
            low = self.rates(thresholds, 1 - tail)["precision"]
            return low, self._highest_precision(thresholds, tail)
        true = self.positives.above(thresholds)
        false = self.negatives.above(thresholds)
        # Unchecked memes lie above a threshold even if no check does. The checks just below it show what they weigh.
        by_level = self.positives.above(self.levels) + self.negatives.above(self.levels)
        wider = np.searchsorted(-by_level.total, -_WIDER * (true + false).total).clip(max=len(self.levels) - 1)
        weight = np.maximum((true + false).usual_weight, by_level.usual_weight[wider])
        return _share_bounds(true, false, weight, weight, tail)

    def _highest_precision(self, thresholds: Array, tail: float) -> Array:
        """Return the upper bound of a fair sample's precision at each threshold."""
        rates = self.rates(thresholds, tail)
        # A threshold that catches none of n positives may still have this recall, so its precision need not be 0.
        unnoticed_recall = betaincinv(0.5, self.positives.count, 1 - tail)
        true_share = self.prevalence * np.maximum(rates["recall"], unnoticed_recall)
        flagged = true_share + (1 - self.prevalence) * rates["false_positive_rate"]
        precision: Array = true_share / flagged.clip(min=1e-12)
        return precision

    def recall_interval(self, threshold: float) -> Interval | None:
        """Return the recall's 95% interval at this threshold, or None if the labels say too little."""
        thresholds = np.array([threshold])
        caught = self.positives.above(thresholds)
        missed = self.positives.all - caught
        if self.is_weighted:
            flagged = caught + self.negatives.above(thresholds)
            everything = self.positives.all + self.negatives.all
            allowed = everything - flagged
            # A side without any label has no weight of its own, and a weight of 0 would leave no doubt.
            hit_weight = (flagged if flagged.total[0] > _NEGLIGIBLE else everything).usual_weight
            miss_weight = (allowed if allowed.total[0] > _NEGLIGIBLE else everything).usual_weight
            bounds = _share_bounds(caught, missed, hit_weight=hit_weight, miss_weight=miss_weight)
        else:
            bounds = _share_bounds(caught, missed, hit_weight=np.ones(1), miss_weight=np.ones(1))
        low, high = _as_interval(bounds)
        if high - low <= _WIDEST_INTERVAL and self.positives.count >= _FEWEST_POSITIVES:
            return low, high
        return None

    def prevalence_interval(self) -> Interval | None:
        """Return the prevalence's 95% interval, or None unless weighted spot checks measured it."""
        if not self.is_weighted:
            return None
        weight = (self.positives.all + self.negatives.all).usual_weight
        return _as_interval(_share_bounds(self.positives.all, self.negatives.all, weight, weight))

    def point(self, threshold: float) -> OperatingPoint:
        """Return all the figures of this threshold, with their intervals."""
        thresholds = np.array([threshold])
        rates = {name: float(rate[0]) for name, rate in self.rates(thresholds).items()}
        recall_interval = self.recall_interval(threshold)
        flagged_labels = self.positives.above(thresholds) + self.negatives.above(thresholds)
        has_precision = flagged_labels.total[0] > 0
        return OperatingPoint(
            decision=self.decision,
            threshold=threshold,
            flagged=rates["flagged"],
            prevalence=self.prevalence,
            prevalence_interval=self.prevalence_interval(),
            recall=rates["recall"] if recall_interval else None,
            recall_interval=recall_interval,
            false_positive_rate=rates["false_positive_rate"],
            precision=rates["precision"] if has_precision else None,
            precision_interval=_as_interval(self.precision_bounds(thresholds)) if has_precision else None,
        )


def _as_interval(bounds: tuple[Array, Array]) -> Interval:
    """Turn the lower and the upper bounds at a single threshold, (1,) each, into two floats."""
    low = float(bounds[0][0])
    high = float(bounds[1][0])
    if low < _NEGLIGIBLE:
        low = 0.0
    return low, high


@dataclass(frozen=True)
class Measurements:
    """All that is known of a model's scores on memes that it has not seen. It has labels, or traffic, or both."""

    labels: HeldOut | None
    traffic: ScoredTraffic | None
    is_representative: bool  # whether the labels, with their weights, stand for the memes that the figures are of
    prevalence: float | None = None  # as the user stated it

    def curve(self, decision: str) -> ThresholdCurve | None:
        """Return the figures of `review` or of `block` at any threshold, or None without labels."""
        return ThresholdCurve(self.labels, decision, self.prevalence) if self.labels else None

    def point(self, decision: str, threshold: float) -> OperatingPoint:
        """Return what a threshold does.

        The flagged share is the traffic's, if there is any. The other figures need representative labels.
        """
        curve = self.curve(decision)
        point = curve.point(threshold) if curve else OperatingPoint(decision=decision, threshold=threshold, flagged=0)
        if not self.is_representative:
            point = OperatingPoint(decision=decision, threshold=threshold, flagged=point.flagged)
        if self.traffic:
            point = replace(point, flagged=self.traffic.flagged(threshold, decision))
        return point

    def points(self, thresholds: Thresholds) -> list[OperatingPoint]:
        """Return the operating point of the review threshold, and then that of the block threshold if it is set."""
        points = [self.point("review", thresholds.review)]
        if thresholds.block is not None:
            points.append(self.point("block", thresholds.block))
        return points

    def in_use(self) -> tuple[Array, Array | None]:
        """Return scores (n,) like those that the model will give in use, and their weights (n,) if they need any.

        They are the traffic's, or else the labels', weighted to a stated prevalence.
        """
        if self.traffic:
            return self.traffic.scores, None
        if self.labels is None:
            return np.zeros(1), None
        positive = self.labels.positive
        if self.prevalence is None:
            return self.labels.scores, None
        weights = np.where(positive, self.prevalence / positive.sum(), (1 - self.prevalence) / (~positive).sum())
        return self.labels.scores, weights

    def quantiles(self) -> list[float]:
        """Return the quantiles of the scores that the model will give in use, at steps of a thousandth."""
        scores, weights = self.in_use()
        quantiles = np.quantile(scores, np.linspace(0, 1, 1001), weights=weights, method="inverted_cdf")
        return list(quantiles.round(7).tolist())
