"""What a threshold does: the share of memes that it flags, and its recall and precision with their intervals."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import betaincinv

from memesift._core.records import Array
from memesift.heads.evaluation.metrics import Interval
from memesift.heads.evaluation.thresholds import Thresholds

_WIDEST_INTERVAL = 0.75  # a recall with a wider one is unknown, as is one of fewer positives than the next
_FEWEST_POSITIVES = 5
_WIDER = 3  # times as many memes
_TAIL = 0.025  # of a 95% interval
_ABOVE_ALL = 2.0  # as a score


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
    """Return thresholds midway between scores, so that a new meme on either side of a gap is like its neighbours."""
    distinct = np.unique(scores)
    levels: Array = np.r_[distinct[0] / 2, (distinct[:-1] + distinct[1:]) / 2]
    return levels


@dataclass(frozen=True)
class ScoredTraffic:
    """Memes that were drawn regardless of their labels, each scored by a head that was not fitted to it."""

    scores: Array  # (n,): the highest of each one's views
    is_forced: Array  # (n,) booleans: those that go to review at any score, as unread ones do

    def flagged(self, threshold: float, decision: str = "review") -> float:
        reached = self.scores >= threshold
        return float(np.mean(reached | self.is_forced if decision == "review" else reached))

    def threshold(self, budget: float) -> float:
        """Return the lowest that keeps to the budget, or else the highest."""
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
        """That of the label which stands for a meme drawn at random."""
        weight: Array = (self.squares + 1e-18) / (self.total + 1e-12)
        return weight

    def with_half_a_label(self, weight: Array) -> "_Tally":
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
    """Each end allows for half a label more against it: no miss among the checks does not mean none in the traffic."""
    low = _share_quantile(hits, misses.with_half_a_label(miss_weight), tail)
    high = _share_quantile(hits.with_half_a_label(hit_weight), misses, 1 - tail)
    return low, high


class _Side:
    """The labels of one class, in the order of their scores."""

    def __init__(self, scores: Array, weights: Array) -> None:
        order = np.argsort(scores)
        self._scores = scores[order]
        self._totals = np.r_[weights[order][::-1].cumsum()[::-1], 0]
        self._squares = np.r_[(weights[order][::-1] ** 2).cumsum()[::-1], 0]
        self.count = len(scores)
        self.all = _Tally(self._totals[:1], self._squares[:1])

    def above(self, thresholds: Array) -> _Tally:
        places = np.searchsorted(self._scores, thresholds)
        return _Tally(self._totals[places], self._squares[places])


@dataclass(frozen=True)
class HeldOut:
    """Labelled memes of both classes, each scored by a head that was not fitted to it."""

    scores: Array  # (n,)
    positive: Array  # (n,) booleans
    unread: Array  # (n,) booleans
    weights: Array | None = None  # (n,): how many memes each stands for. None if they are a fair sample

    def take(self, rows: Array) -> Self:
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
        self.positives = _Side(scores[labels.positive], weights[labels.positive])
        self.negatives = _Side(scores[~labels.positive], weights[~labels.positive])
        measured = float(np.average(labels.positive, weights=weights))
        self.prevalence = measured if prevalence is None or self.is_weighted else prevalence

    def rates(self, thresholds: Array, quantile: float | None = None) -> dict[str, Array]:
        """With a `quantile`, the false positive rate is at that quantile of its uncertainty."""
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
        if not self.is_weighted:
            return self.rates(thresholds, 1 - tail)["precision"], self.rates(thresholds, tail)["precision"]
        true = self.positives.above(thresholds)
        false = self.negatives.above(thresholds)
        # Unchecked memes lie above a threshold even if no check does. The checks just below it show what they weigh.
        by_level = self.positives.above(self.levels) + self.negatives.above(self.levels)
        wider = np.searchsorted(-by_level.total, -_WIDER * (true + false).total).clip(max=len(self.levels) - 1)
        weight = np.maximum((true + false).usual_weight, by_level.usual_weight[wider])
        return _share_bounds(true, false, weight, weight, tail)

    def recall_interval(self, threshold: float) -> Interval | None:
        at = np.array([threshold])
        caught = self.positives.above(at)
        flagged = caught + self.negatives.above(at)
        allowed = self.positives.all + self.negatives.all - flagged
        hit_weight, miss_weight = (side.usual_weight if self.is_weighted else np.ones(1) for side in (flagged, allowed))
        low, high = _as_interval(_share_bounds(caught, self.positives.all - caught, hit_weight, miss_weight))
        return (low, high) if high - low <= _WIDEST_INTERVAL and self.positives.count >= _FEWEST_POSITIVES else None

    def prevalence_interval(self) -> Interval | None:
        if not self.is_weighted:
            return None
        weight = (self.positives.all + self.negatives.all).usual_weight
        return _as_interval(_share_bounds(self.positives.all, self.negatives.all, weight, weight))

    def point(self, threshold: float) -> OperatingPoint:
        at = np.array([threshold])
        rates = {name: float(rate[0]) for name, rate in self.rates(at).items()}
        recall_interval = self.recall_interval(threshold)
        has_precision = rates["flagged"] > 0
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
            precision_interval=_as_interval(self.precision_bounds(at)) if has_precision else None,
        )


def _as_interval(bounds: tuple[Array, Array]) -> Interval:
    return float(bounds[0][0]), float(bounds[1][0])


@dataclass(frozen=True)
class Measurements:
    """All that is known of a model's scores on memes that it has not seen. It has labels, or traffic, or both."""

    labels: HeldOut | None
    traffic: ScoredTraffic | None
    is_representative: bool  # whether the labels, with their weights, stand for the memes that the figures are of
    prevalence: float | None = None  # as the user stated it

    def curve(self, decision: str) -> ThresholdCurve | None:
        return ThresholdCurve(self.labels, decision, self.prevalence) if self.labels else None

    def point(self, decision: str, threshold: float) -> OperatingPoint:
        curve = self.curve(decision)
        point = curve.point(threshold) if curve else OperatingPoint(decision, threshold, flagged=0)
        if not self.is_representative:
            point = OperatingPoint(decision, threshold, flagged=point.flagged)
        return replace(point, flagged=self.traffic.flagged(threshold, decision)) if self.traffic else point

    def points(self, thresholds: Thresholds) -> list[OperatingPoint]:
        points = [self.point("review", thresholds.review)]
        if thresholds.block is not None:
            points.append(self.point("block", thresholds.block))
        return points

    def in_use(self) -> tuple[Array, Array | None]:
        """Return the traffic's scores (n,), or else the labels', with their weights (n,) at a stated prevalence."""
        if self.labels is None or self.traffic:
            return self.traffic.scores if self.traffic else np.zeros(1), None
        positive = self.labels.positive
        if self.prevalence is None:
            return self.labels.scores, None
        weights = np.where(positive, self.prevalence / positive.sum(), (1 - self.prevalence) / (~positive).sum())
        return self.labels.scores, weights

    def quantiles(self) -> list[float]:
        """Return those of the scores that the model will give in use, at steps of a thousandth."""
        scores, weights = self.in_use()
        quantiles = np.quantile(scores, np.linspace(0, 1, 1001), weights=weights, method="inverted_cdf")
        return list(quantiles.round(7).tolist())
