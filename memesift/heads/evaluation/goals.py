"""What a user asks of the thresholds, and the thresholds that meet it."""

import math
import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from memesift._core.errors import InputError
from memesift.heads.evaluation.operating_points import Measurements, OperatingPoint, ScoredTraffic, ThresholdCurve
from memesift.heads.evaluation.thresholds import Thresholds

MIN_PER_CLASS = 20
LOW_PREVALENCE = 0.1  # up to this, no default flags more than the next
MAX_DEFAULT_BUDGET = 0.1
_DEFAULT_RECALL = 0.8
_DEFAULT_BUDGET = 0.05  # for scores that only rank
_LEFT_FOR_SCORES = 0.2  # of a budget, however many memes are unread
_RISK = 0.025  # that a block's precision falls short
_WEEKLY_RISK = 0.001  # on traffic, where every retraining tries all thresholds again
_PER_DAY = re.compile(r"(?:(?:budget|count)\s*=\s*)?(\d{1,9})\s*/\s*day")


@dataclass(frozen=True)
class Goal:
    measure: str  # recall, precision, threshold, budget (the share of all memes that are flagged) or per day
    value: float

    def __str__(self) -> str:
        return f"{self.measure}={self.value:g}"

    @classmethod
    def for_review(cls, given: str | float) -> Self:
        text = str(given).strip()
        per_day = _PER_DAY.fullmatch(text)
        if per_day and int(per_day[1]):
            return cls("per day", int(per_day[1]))
        if re.fullmatch(r"0?\.\d+|[01](\.0*)?", text):
            return cls("threshold", float(text))
        forms = "recall=SHARE, precision=SHARE, budget=SHARE, a count such as 200/day, or a score such as 0.7"
        return cls._named("--review", text, ("recall", "precision", "budget", "threshold"), forms)

    @classmethod
    def for_block(cls, text: str) -> Self:
        return cls._named("--block", text, ("precision",), "precision=SHARE")

    @classmethod
    def _named(cls, flag: str, text: str, measures: tuple[str, ...], forms: str) -> Self:
        measure, _, value = (part.strip() for part in text.partition("="))
        if measure not in measures:
            raise InputError(f"{flag} {text}: expected {forms}")
        return cls(measure, parse_share(f"{flag} {measure}=", value))


@dataclass(frozen=True)
class Goals:
    prevalence: float | None = None
    review: Goal | None = None
    block: Goal | None = None

    @classmethod
    def parse(cls, prevalence: float | str | None, review: str | float | None, block: str | None) -> Self:
        return cls(
            prevalence=None if prevalence is None else parse_share("--prevalence ", prevalence),
            review=None if review is None else Goal.for_review(review),
            block=None if block is None else Goal.for_block(block),
        )

    @property
    def need_labels(self) -> bool:
        return bool(self.block or (self.review and self.review.measure in ("recall", "precision")))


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
class Choice:
    thresholds: Thresholds
    points: list[OperatingPoint]  # of those thresholds
    alternatives: list[OperatingPoint]  # of review thresholds for some other budgets
    notes: list[str]


def review_everything(goals: Goals) -> Choice:
    """For a target that has no harmless class."""
    if goals != Goals():
        raise InputError("Thresholds need a class that is harmless. Name the others with --positive.")
    return Choice(
        Thresholds(0.0), [], [], ["no class is known to be harmless, so `score` allows nothing: see --positive"]
    )


def choose_thresholds(goals: Goals, measured: Measurements, *, calibrated: bool) -> Choice:
    chooser = _Chooser(measured)
    review = chooser.for_review(goals.review) if goals.review else chooser.by_default(calibrated=calibrated)
    block = chooser.for_block(goals.block) if goals.block else None
    notes = chooser.notes
    if block is not None and block <= review:
        block = review
        notes.append("all that reaches the review threshold is precise enough to block, so no score goes to review")
    thresholds = Thresholds(review, block, goals.prevalence)
    points = measured.points(thresholds)
    return Choice(
        thresholds=thresholds,
        points=points,
        alternatives=chooser.alternatives(),
        notes=notes + _notes_on_figures(goals, measured, points[0]),
    )


class _Chooser:
    def __init__(self, measured: Measurements) -> None:
        self._measured = measured
        self._curve = measured.curve("review")
        self.notes: list[str] = []

    @property
    def _may_be_rare(self) -> bool:
        """Whether positives are rare, or nobody knows."""
        if self._curve is None or not self._measured.is_representative:
            return True
        return self._curve.prevalence <= LOW_PREVALENCE

    def by_default(self, *, calibrated: bool) -> float:
        if self._curve is None or not calibrated:
            return self._for_budget(_DEFAULT_BUDGET)
        # 0.5 alone would allow everything where positives are rare.
        threshold = min(0.5, _meeting(self._curve, Goal("recall", _DEFAULT_RECALL)) or 0)
        return max(threshold, self._within(MAX_DEFAULT_BUDGET)) if self._may_be_rare else threshold

    def for_review(self, goal: Goal) -> float:
        curve = self._curve
        if goal.measure == "threshold":
            return goal.value
        if goal.measure == "budget" and self._measured.traffic:
            return self._for_budget(goal.value)
        threshold = _meeting(curve, goal) if curve else None
        if curve and self._measured.is_representative:
            if threshold is None:
                raise InputError(f"--review {goal} is out of reach: {_shortfall(curve, goal)}.")
            if goal.measure != "recall" or curve.recall_interval(threshold):
                return threshold
        self.notes.append(
            f"--review {goal} can't be measured yet, so it may not be met. "
            f"Until it can, no more than {MAX_DEFAULT_BUDGET:.0%} of memes are flagged"
        )
        return max(threshold or 0, self._within(MAX_DEFAULT_BUDGET))

    def for_block(self, goal: Goal) -> float | None:
        """The lower end of the precision's interval must reach the goal."""
        curve = self._measured.curve("block")
        if curve is None or not self._measured.is_representative:
            self.notes.append("block stays off: its precision can't be measured yet")
            return None
        lowest = curve.precision_bounds(curve.levels, _WEEKLY_RISK if curve.is_weighted else _RISK)[0]
        if lowest.max() < goal.value:
            self.notes.append(f"block stays off: {_shown(curve, 'precision', lowest.max())}, allowing for chance")
            return None
        return float(curve.levels[lowest >= goal.value].min())

    def _for_budget(self, budget: float) -> float:
        traffic = self._measured.traffic
        if traffic:
            self._note_limits(traffic, budget)
        return self._within(budget)

    def _note_limits(self, traffic: ScoredTraffic, budget: float) -> None:
        count = len(traffic.scores)
        if count * budget < 5:
            self.notes.append(f"{count:,} memes are too few to place a budget well")
        forced = float(traffic.is_forced.mean())
        if forced > (1 - _LEFT_FOR_SCORES) * budget:
            self.notes.append(
                f"the budget is exceeded: {forced:.1%} of memes go to review at any score, for unread words or a "
                "bank's doubt. Add their languages with --ocr, or raise the budget"
            )

    def _within(self, budget: float) -> float:
        """Return the lowest threshold that keeps to the budget, or else the highest."""
        traffic = self._measured.traffic
        if traffic:
            return traffic.threshold(max(budget, traffic.is_forced.mean() + _LEFT_FOR_SCORES * budget))
        assert self._curve
        threshold = _meeting(self._curve, Goal("budget", budget))
        return float(self._curve.levels[-1]) if threshold is None else threshold

    def alternatives(self) -> list[OperatingPoint]:
        budgets = (0.01, 0.02, 0.05, 0.1, 0.2) if self._may_be_rare else (0.1, 0.2, 0.3, 0.4, 0.6)
        thresholds = dict.fromkeys(map(self._within, budgets))
        return [self._measured.point("review", threshold) for threshold in thresholds]


def _meeting(curve: ThresholdCurve, goal: Goal) -> float | None:
    """Return the threshold that just meets the goal, if any does."""
    rates = curve.rates(curve.levels)
    if goal.measure == "recall":
        return float(curve.levels[rates["recall"] >= goal.value - 1e-9].max())
    met = rates["flagged"] <= goal.value if goal.measure == "budget" else rates["precision"] >= goal.value
    return float(curve.levels[met].min()) if met.any() else None


def _shortfall(curve: ThresholdCurve, goal: Goal) -> str:
    rates = curve.rates(curve.levels)
    return _shown(curve, goal.measure, rates["flagged"].min() if goal.measure == "budget" else rates["precision"].max())


def _shown(curve: ThresholdCurve, measure: str, best: float) -> str:
    return (
        f"at a prevalence of {100 * curve.prevalence:.3g}%, {curve.positives.count:,} positive and "
        f"{curve.negatives.count:,} negative memes show a {measure} of {100 * best:.3g}% at best"
    )


def _notes_on_figures(goals: Goals, measured: Measurements, point: OperatingPoint) -> list[str]:
    labels = measured.labels
    if labels is None or point.prevalence is None:
        return []
    notes = []
    fewest = np.bincount(labels.positive).min()
    if fewest < MIN_PER_CLASS:
        notes.append(f"with {fewest} memes of a class, these thresholds and their figures are rough")
    if point.recall is None:
        more = "positives" if labels.weights is None else "spot checks"
        notes.append(f"recall is unknown, since its interval would be too wide to say anything. Label more {more}")
    if labels.weights is None and goals.prevalence is None:
        notes.append(
            f"precision is at the training memes' prevalence of {100 * point.prevalence:.3g}%. "
            "Where positives are rarer it is far lower: state yours with --prevalence"
        )
    if labels.weights is not None and goals.prevalence is not None:
        notes.append("the figures are at the prevalence that spot checks measured, and not at --prevalence")
    return notes


def with_daily_budget(goals: Goals, per_day: float) -> tuple[Goals, str]:
    """Turn a count a day into a share of this many memes a day. Also returns a note."""
    assert goals.review
    budget = min(1, goals.review.value / per_day)
    note = f"the store gains {per_day:,.0f} new memes a day, so {goals.review.value:,.0f} a day are {100 * budget:.3g}%"
    return replace(goals, review=Goal("budget", budget)), note
