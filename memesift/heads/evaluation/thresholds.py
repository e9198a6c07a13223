"""Choose the review and block thresholds, and say what they will do at the user's prevalence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.special import betaincinv

from memesift._core.errors import InputError
from memesift._core.records import Array


@dataclass(frozen=True)
class Goal:
    measure: str  # recall, precision, or budget: the share of all memes that are flagged
    value: float

    def __str__(self) -> str:
        return f"{self.measure}={self.value:g}"

    @classmethod
    def parse(cls, flag: str, text: str, measures: tuple[str, ...]) -> Self:
        measure, _, value = (part.strip() for part in str(text).partition("="))
        if measure not in measures:
            raise InputError(f"{flag} {text}: expected {' or '.join(f'{name}=SHARE' for name in measures)}")
        return cls(measure, parse_share(f"{flag} {measure}=", value))


MIN_PER_CLASS = 20
_DEFAULT_RECALL = Goal("recall", 0.8)
_DEFAULT_BUDGET = Goal("budget", 0.05)  # for scores that only rank


@dataclass(frozen=True)
class Goals:
    prevalence: float | None = None
    review: Goal | None = None
    block: Goal | None = None

    @classmethod
    def parse(cls, prevalence: float | str | None, review: str | None, block: str | None) -> Self:
        return cls(
            None if prevalence is None else parse_share("--prevalence ", prevalence),
            None if review is None else Goal.parse("--review", review, ("recall", "precision", "budget")),
            None if block is None else Goal.parse("--block", block, ("precision",)),
        )


def parse_share(flag: str, given: str | float, *, may_be_zero: bool = False) -> float:
    """`0.005` or `0.5%`."""
    text = str(given).strip()
    try:
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        fraction = math.nan
    if not (0 < fraction <= 1 or (may_be_zero and fraction == 0)):
        raise InputError(f"{flag}{given}: expected a share above 0 and up to 1, such as 0.05 or 5%")
    return fraction


@dataclass(frozen=True)
class Thresholds:
    """The least score for each decision."""

    review: float
    block: float | None = None
    prevalence: float | None = None  # as the user stated it

    def __post_init__(self) -> None:
        if not 0 <= self.review <= (1 if self.block is None else self.block) <= 1:
            raise ValueError("thresholds must rise from 0 to 1")

    def decide(self, score: float) -> Literal["allow", "review", "block"]:
        if self.block is not None and score >= self.block:
            return "block"
        return "allow" if score < self.review else "review"  # so that NaN is never allowed


@dataclass(frozen=True)
class OperatingPoint:
    """What a threshold does to memes of which `prevalence` are positive. Without labels, only `flagged` is known."""

    decision: str
    threshold: float
    flagged: float
    prevalence: float | None = None
    recall: float | None = None
    false_positive_rate: float | None = None
    precision: float | None = None
    precision_interval: tuple[float, float] | None = None  # 95%, from the uncertainty of the false positive rate


class ThresholdCurve:
    """Held-out scores, reweighted to a prevalence."""

    def __init__(self, scores: Array, positive: Array, prevalence: float | None) -> None:
        self.prevalence = float(positive.mean()) if prevalence is None else prevalence
        self._positives = np.sort(scores[positive])
        self._negatives = np.sort(scores[~positive])
        # Midway between scores, so that a new meme on either side of a gap is treated like its neighbours.
        levels = np.unique(scores)
        self._levels = np.r_[levels[0] / 2, (levels[:-1] + levels[1:]) / 2]

    def _rates(self, thresholds: Array, quantile: float | None = None) -> dict[str, Array]:
        true_positives, false_positives = (
            len(side) - np.searchsorted(side, thresholds) for side in (self._positives, self._negatives)
        )
        # Jeffreys' half a count: no false positive among 2,000 does not mean none among a million.
        a = false_positives + 0.5
        b = len(self._negatives) - false_positives + 0.5
        false_rate = a / (a + b) if quantile is None else betaincinv(a, b, quantile)
        recall = true_positives / len(self._positives)
        flagged = self.prevalence * recall + (1 - self.prevalence) * false_rate
        precision = self.prevalence * recall / flagged.clip(min=1e-12)
        return {"recall": recall, "false_positive_rate": false_rate, "flagged": flagged, "precision": precision}

    def threshold(self, goal: Goal, *, lower_bound: bool = False) -> float | None:
        """None if no threshold meets the goal. `lower_bound` asks that of the lower end of the interval."""
        rates = self._rates(self._levels, 0.975 if lower_bound else None)
        if goal.measure == "recall":
            return float(self._levels[rates["recall"] >= goal.value].max())
        met = rates["flagged"] <= goal.value if goal.measure == "budget" else rates["precision"] >= goal.value
        return float(self._levels[met].min()) if met.any() else None

    def shortfall(self, goal: Goal, *, lower_bound: bool = False) -> str:
        rates = self._rates(self._levels, 0.975 if lower_bound else None)
        best = rates["flagged"].min() if goal.measure == "budget" else rates["precision"].max()
        return (
            f"at a prevalence of {100 * self.prevalence:.3g}%, {len(self._positives):,} positive and "
            f"{len(self._negatives):,} negative memes show a {goal.measure} of {100 * best:.3g}% at best"
        )

    def operating_points(self, thresholds: Thresholds) -> list[OperatingPoint]:
        points = []
        for decision, threshold in (("review", thresholds.review), ("block", thresholds.block)):
            if threshold is not None:
                rates, low, high = (self._rates(np.array([threshold]), q) for q in (None, 0.975, 0.025))
                span = float(low["precision"][0]), float(high["precision"][0])
                values = {name: float(rate[0]) for name, rate in rates.items()}
                points.append(
                    OperatingPoint(decision, threshold, prevalence=self.prevalence, precision_interval=span, **values)
                )
        return points


def with_unread(scores: Array, unread: Array, thresholds: Thresholds) -> Array:
    """Lift the scores of unread memes to the review threshold, so that they count as flagged."""
    if thresholds.block is not None and thresholds.block <= thresholds.review:
        return scores
    return np.where(unread, np.maximum(scores, thresholds.review), scores)


def choose_thresholds(
    goals: Goals, scores: Array, positive: Array, *, calibrated: bool, sample_scores: Array | None = None
) -> tuple[Thresholds, list[OperatingPoint], list[str]]:
    """Thresholds from held-out scores (n,) and their labels (n,), with notes.

    `sample_scores` are the scores of memes drawn regardless of their labels, on which a review budget is then placed.
    """
    curve = ThresholdCurve(scores, positive, goals.prevalence)
    notes = []
    review = curve.threshold(goals.review or (_DEFAULT_RECALL if calibrated else _DEFAULT_BUDGET))
    if goals.review and goals.review.measure == "budget" and sample_scores is not None:
        review = float(np.quantile(sample_scores, 1 - goals.review.value))
        notes.append(
            f"the budget is a share of the store's memes, labelled or not ({len(sample_scores):,} were scored)"
        )
    if review is None:
        if goals.review:
            raise InputError(f"--review {goals.review} is out of reach: {curve.shortfall(goals.review)}.")
        review = float(scores.max())
    if calibrated and not goals.review:
        review = min(review, 0.5)  # 0.5 alone would allow everything where positives are rare
    block = curve.threshold(goals.block, lower_bound=True) if goals.block else None
    if goals.block and block is None:
        notes.append(f"block stays off: {curve.shortfall(goals.block, lower_bound=True)}, allowing for chance")
    if block is not None and block <= review:
        notes.append("all that reaches the review threshold is precise enough to block, so nothing goes to review")
    fewest = min(positive.sum(), (~positive).sum())
    if fewest < MIN_PER_CLASS:
        notes.append(f"with {fewest} memes of a class, these thresholds and their figures are rough")
    if goals.prevalence is None:
        notes.append(
            f"precision is at the training memes' prevalence of {100 * curve.prevalence:.3g}%. "
            "Where positives are rarer it is far lower: state yours with --prevalence"
        )
    thresholds = Thresholds(review, None if block is None else max(block, review), goals.prevalence)
    return thresholds, curve.operating_points(thresholds), notes


def review_everything(goals: Goals) -> tuple[Thresholds, list[OperatingPoint], list[str]]:
    """For a target that has no harmless class."""
    if goals != Goals():
        raise InputError("Thresholds need a class that is harmless. Name the others with --positive.")
    return Thresholds(0.0), [], ["no class is known to be harmless, so `score` allows nothing: see --positive"]


def by_budget(goals: Goals, scores: Array) -> tuple[Thresholds, list[OperatingPoint], list[str]]:
    """For scores without labels."""
    budget = goals.review or _DEFAULT_BUDGET
    if budget.measure != "budget" or goals.block:
        raise InputError("Recall and precision need two labels of each class. Until then, use --review budget=SHARE.")
    review = float(np.quantile(scores, 1 - budget.value))
    notes = [f"{len(scores)} memes are too few to place a budget well"] * (len(scores) * budget.value < 5)
    return (
        Thresholds(review, None, goals.prevalence),
        [OperatingPoint("review", review, float(np.mean(scores >= review)))],
        notes,
    )


def score_quantiles(scores: Array, positive: Array | None = None, prevalence: float | None = None) -> list[float]:
    """At steps of a thousandth. With a `prevalence`, the positives are weighted to make up that share."""
    weights = np.ones(len(scores))
    if positive is not None and prevalence is not None:
        weights = np.where(positive, prevalence / positive.sum(), (1 - prevalence) / (~positive).sum())
    return list(np.quantile(scores, np.linspace(0, 1, 1001), weights=weights, method="inverted_cdf").round(7).tolist())


def band_around_review(thresholds: Thresholds, quantiles: Sequence[float], share: float) -> tuple[float, float]:
    """The scores from the first up to the second are that share of all, half on each side where there is room."""
    levels = np.linspace(0, 1, len(quantiles))
    review, top = np.interp([thresholds.review, thresholds.block or 2], quantiles, levels)
    start = max(0, min(review - share / 2, top - share))
    low = 0.0 if start <= 0 else float(np.interp(start, levels, quantiles))
    high = 1.0 if start + share >= 1 else float(np.interp(start + share, levels, quantiles))
    return float(min(low, thresholds.review)), float(np.clip(high, thresholds.review, thresholds.block or 1))
