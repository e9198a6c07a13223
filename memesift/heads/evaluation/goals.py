"""What a user asks of the thresholds, and the thresholds that meet it."""

import math
import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from memesift._core.errors import InputError
from memesift._core.spelling import argument
from memesift._core.wording import percentage
from memesift.heads.evaluation.operating_points import Measurements, OperatingPoint, ScoredTraffic, ThresholdCurve
from memesift.heads.evaluation.thresholds import Thresholds

MIN_PER_CLASS = 20
LOW_PREVALENCE = 0.1  # up to this prevalence, no default threshold flags more than `MAX_DEFAULT_BUDGET`
MAX_DEFAULT_BUDGET = 0.1
_DEFAULT_RECALL = 0.8
_DEFAULT_BUDGET = 0.05  # for scores that only rank
_LEFT_FOR_SCORES = 0.2  # of a budget, however many memes are unread
_RISK = 0.025  # that a block's precision falls short
_WEEKLY_RISK = 0.001  # on traffic, where every retraining tries all thresholds again
_PER_DAY = re.compile(r"(?:(?:budget|count)\s*=\s*)?(\d{1,9})\s*/\s*day")


@dataclass(frozen=True)
class Goal:
    """What one threshold should achieve, such as a recall of 0.8."""

    measure: str  # recall, precision, threshold, budget (the share of all memes that are flagged) or per day
    value: float

    def __str__(self) -> str:
        return f"{self.measure}={self.value:g}"

    @classmethod
    def for_review(cls, given: str | float) -> Self:
        """Parse the `review` argument, such as `recall=0.8`, `200/day` or a plain score."""
        text = str(given).strip()
        per_day = _PER_DAY.fullmatch(text)
        if per_day and int(per_day[1]):
            return cls(measure="per day", value=int(per_day[1]))
        if re.fullmatch(r"0?\.\d+|[01](\.0*)?", text):
            return cls(measure="threshold", value=float(text))
        forms = "recall=SHARE, precision=SHARE, budget=SHARE, a count such as 200/day, or a score such as 0.7"
        return cls._parse("review", text, measures=("recall", "precision", "budget", "threshold"), forms=forms)

    @classmethod
    def for_block(cls, text: str) -> Self:
        """Parse the `block` argument, such as `precision=0.99`."""
        return cls._parse("block", text, measures=("precision",), forms="precision=SHARE")

    @classmethod
    def _parse(cls, name: str, text: str, *, measures: tuple[str, ...], forms: str) -> Self:
        """Parse `MEASURE=SHARE`, given for the argument `name`. An error lists `forms` as what was expected."""
        measure, _, value = text.partition("=")
        measure = measure.strip()
        value = value.strip()
        if measure not in measures:
            raise InputError(f"{argument(name, text)}: expected {forms}")
        share = parse_share(value, spelled=argument(name, f"{measure}={value}"))
        return cls(measure=measure, value=share)


@dataclass(frozen=True)
class Goals:
    """What the user asks of both thresholds, and the prevalence at which they should be met."""

    prevalence: float | None = None
    review: Goal | None = None
    block: Goal | None = None

    @classmethod
    def parse(cls, prevalence: float | str | None, review: str | float | None, block: str | None) -> Self:
        """Parse these three arguments of `train`, of which any may be None."""
        if prevalence is not None:
            prevalence = parse_share(prevalence, spelled=argument("prevalence", prevalence))
        return cls(
            prevalence=prevalence,
            review=None if review is None else Goal.for_review(review),
            block=None if block is None else Goal.for_block(block),
        )

    @property
    def need_labels(self) -> bool:
        """Whether a goal is a recall or a precision, which can't be measured without labels."""
        if self.block:
            return True
        return self.review is not None and self.review.measure in ("recall", "precision")


def parse_share(given: str | float, *, spelled: str, may_be_zero: bool = False) -> float:
    """Read a share such as `0.005` or `0.5%`. An error starts with `spelled`, the argument as the user gave it."""
    text = str(given).strip()
    try:
        share = float(text.removesuffix("%"))
    except ValueError:
        share = math.nan
    if text.endswith("%"):
        share /= 100
    if not (0 < share <= 1 or (may_be_zero and share == 0)):
        limits = "from 0 to 1" if may_be_zero else "above 0 and up to 1"
        raise InputError(f"{spelled}: expected a share {limits}, such as 0.05 or 5%")
    return share


@dataclass(frozen=True)
class Choice:
    """The chosen thresholds, with what they and some others would do."""

    thresholds: Thresholds
    points: list[OperatingPoint]  # of those thresholds
    alternatives: list[OperatingPoint]  # of review thresholds for some other budgets
    notes: list[str]


def review_everything(goals: Goals) -> Choice:
    """Return thresholds that send every meme to review, for a target with no harmless class. Any goal is an error."""
    if goals != Goals():
        raise InputError(f"Thresholds need a class that is harmless. Name the others with {argument('positive')}.")
    note = f"no class is known to be harmless, so `score` allows nothing: see {argument('positive')}"
    return Choice(thresholds=Thresholds(review=0.0), points=[], alternatives=[], notes=[note])


def choose_thresholds(goals: Goals, measured: Measurements, *, calibrated: bool) -> Choice:
    """Choose the thresholds that meet the goals on these measurements. Notes say where a goal can't be met yet."""
    chooser = _Chooser(measured)
    review = chooser.review_threshold(goals.review) if goals.review else chooser.default_review(calibrated=calibrated)
    block = chooser.block_threshold(goals.block) if goals.block else None
    notes = chooser.notes
    if block is not None and block <= review:
        block = review
        notes.append("all that reaches the review threshold is precise enough to block, so no score goes to review")
    thresholds = Thresholds(review=review, block=block, prevalence=goals.prevalence)
    points = measured.points(thresholds)
    return Choice(
        thresholds=thresholds,
        points=points,
        alternatives=chooser.alternatives(),
        notes=notes + _notes_on_figures(goals, measured, points[0]),
    )


class _Chooser:
    """Finds thresholds on one model's measurements, and collects the notes that go with them."""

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

    def default_review(self, *, calibrated: bool) -> float:
        """Return the review threshold for a user who has set no goal."""
        if self._curve is None or not calibrated:
            return self._for_budget(_DEFAULT_BUDGET)
        # 0.5 alone would allow everything where positives are rare.
        for_recall = _threshold_for(self._curve, Goal("recall", _DEFAULT_RECALL))
        threshold = min(0.5, for_recall or 0)
        if self._may_be_rare:
            return max(threshold, self._lowest_within(MAX_DEFAULT_BUDGET))
        return threshold

    def review_threshold(self, goal: Goal) -> float:
        """Return the review threshold that meets the goal. While that can't be measured, keep to a default budget."""
        curve = self._curve
        if goal.measure == "threshold":
            return goal.value
        if goal.measure == "budget" and self._measured.traffic:
            return self._for_budget(goal.value)
        threshold = _threshold_for(curve, goal) if curve else None
        if curve and self._measured.is_representative:
            if threshold is None:
                raise InputError(f"{argument('review', str(goal))} is out of reach: {_shortfall(curve, goal)}.")
            if goal.measure != "recall" or curve.recall_interval(threshold):
                return threshold
        self.notes.append(
            f"{argument('review', str(goal))} can't be measured yet, so it may not be met. "
            f"Until it can, no more than {MAX_DEFAULT_BUDGET:.0%} of memes are flagged"
        )
        return max(threshold or 0, self._lowest_within(MAX_DEFAULT_BUDGET))

    def block_threshold(self, goal: Goal) -> float | None:
        """Return the lowest threshold whose precision surely meets the goal, or None if block must stay off.

        It is the lower end of the precision's interval that must reach the goal.
        """
        curve = self._measured.curve("block")
        if curve is None or not self._measured.is_representative:
            self.notes.append("block stays off: its precision can't be measured yet")
            return None
        risk = _WEEKLY_RISK if curve.is_weighted else _RISK
        lowest, _ = curve.precision_bounds(curve.levels, risk)
        if lowest.max() < goal.value:
            best = _describe_best(curve, "precision", lowest.max())
            self.notes.append(f"block stays off: {best}, allowing for chance")
            return None
        return float(curve.levels[lowest >= goal.value].min())

    def _for_budget(self, budget: float) -> float:
        """Return the threshold for this share of flagged memes, and note what keeps it from being met well."""
        traffic = self._measured.traffic
        if traffic:
            self._note_limits(traffic, budget)
        return self._lowest_within(budget)

    def _note_limits(self, traffic: ScoredTraffic, budget: float) -> None:
        """Add a note if the traffic is too little to place the budget, or if forced reviews alone use it up."""
        count = len(traffic.scores)
        if count * budget < 5:
            self.notes.append(f"{count:,} memes are too few to place a budget well")
        forced = float(traffic.is_forced.mean())
        if forced > (1 - _LEFT_FOR_SCORES) * budget:
            self.notes.append(
                f"the budget is exceeded: {forced:.1%} of memes go to review at any score, for unread words or a "
                f"bank's doubt. Add their languages with {argument('ocr')}, or raise the budget"
            )

    def _lowest_within(self, budget: float) -> float:
        """Return the lowest threshold that keeps to the budget, or else the highest."""
        traffic = self._measured.traffic
        if traffic:
            least_budget = traffic.is_forced.mean() + _LEFT_FOR_SCORES * budget
            return traffic.threshold(max(budget, least_budget))
        assert self._curve
        threshold = _threshold_for(self._curve, Goal("budget", budget))
        return float(self._curve.levels[-1]) if threshold is None else threshold

    def alternatives(self) -> list[OperatingPoint]:
        """Return what the review threshold would do at several other budgets."""
        budgets = (0.01, 0.02, 0.05, 0.1, 0.2) if self._may_be_rare else (0.1, 0.2, 0.3, 0.4, 0.6)
        thresholds = dict.fromkeys(self._lowest_within(budget) for budget in budgets)  # without repeats
        return [self._measured.point("review", threshold) for threshold in thresholds]


def _threshold_for(curve: ThresholdCurve, goal: Goal) -> float | None:
    """Return the threshold that just meets the goal, if any does."""
    rates = curve.rates(curve.levels)
    if goal.measure == "recall":
        return float(curve.levels[rates["recall"] >= goal.value - 1e-9].max())
    met = rates["flagged"] <= goal.value if goal.measure == "budget" else rates["precision"] >= goal.value
    return float(curve.levels[met].min()) if met.any() else None


def _shortfall(curve: ThresholdCurve, goal: Goal) -> str:
    """Say how near the best threshold comes to a budget or a precision that none meets."""
    rates = curve.rates(curve.levels)
    best = rates["flagged"].min() if goal.measure == "budget" else rates["precision"].max()
    return _describe_best(curve, goal.measure, best)


def _describe_best(curve: ThresholdCurve, measure: str, best: float) -> str:
    """Say which value of a measure the labels show at best, and on how many memes."""
    return (
        f"at a prevalence of {percentage(curve.prevalence)}%, {curve.positives.count:,} positive and "
        f"{curve.negatives.count:,} negative memes show a {measure} of {percentage(best)}% at best"
    )


def _notes_on_figures(goals: Goals, measured: Measurements, point: OperatingPoint) -> list[str]:
    """Return the caveats on an operating point's figures: too few labels, or another prevalence than in use."""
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
            f"precision is at the training memes' prevalence of {percentage(point.prevalence)}%. "
            f"Where positives are rarer it is far lower: state yours with {argument('prevalence')}"
        )
    if labels.weights is not None and goals.prevalence is not None:
        notes.append(
            f"the figures are at the prevalence that spot checks measured, and not at {argument('prevalence')}"
        )
    return notes


def with_daily_budget(goals: Goals, per_day: float) -> tuple[Goals, str]:
    """Turn a review goal such as 200/day into a share of `per_day` memes. Return the new goals, and a note."""
    assert goals.review
    budget = min(1, goals.review.value / per_day)
    traffic = f"the store gains {per_day:,.0f} new memes a day"
    note = f"{traffic}, so {goals.review.value:,.0f} a day are {percentage(budget)}%"
    return replace(goals, review=Goal("budget", budget)), note
