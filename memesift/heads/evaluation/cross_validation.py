"""Fit a head together with its calibration, and cross-validate the two."""

from dataclasses import dataclass
from time import perf_counter

import numpy as np
from sklearn.base import clone

from memesift.heads.evaluation.calibration import Calibration
from memesift.heads.evaluation.folds import Folds, grouped_folds
from memesift.heads.evaluation.metrics import Predictions
from memesift.heads.fit_options import Course
from memesift.heads.head import Head, Inputs, take
from memesift.records import Array

FOLDS = 5
# From this many memes on, a head's own leave-one-out logits stand in for folds. With fewer they run low, since
# leaving a meme out tilts the others' base rate against its class.
_MANY = 1000


@dataclass(frozen=True)
class Fitted:
    head: Head
    calibration: Calibration | None  # None for `policy`, and where the labels are too few to hold any out
    held_out: Predictions | None  # for `rows`
    rows: Array  # the memes of the last stage; for a slow head, only those that it stopped by
    seconds: float  # of the head's own fit


def predictions(logits: Array, calibration: Calibration | None) -> Predictions:
    if calibration is None:
        return Predictions(logits)
    probabilities = calibration.probabilities(logits)
    return Predictions(logits, probabilities.argmax(axis=1), probabilities)


def _out_of_fold(
    head: Head, inputs: Inputs, codes: Array, groups: Array, folds: Folds, course: Course
) -> tuple[Array, float]:
    """(n, k) logits, each from a head that saw neither that meme nor its group. And the median fit's seconds."""
    logits, seconds = np.zeros((len(codes), codes.max() + 1)), []
    for training, held in folds:
        start = perf_counter()
        fitted = clone(head).fit(take(inputs, training), codes[training], groups[training], course.take(training))
        seconds.append(perf_counter() - start)
        logits[held] = fitted.logits(take(inputs, held))
    return logits, float(np.median(seconds))


def fit(head: Head, inputs: Inputs, codes: Array, groups: Array, course: Course = Course()) -> Fitted:
    start = perf_counter()
    fitted = clone(head).fit(inputs, codes, groups, course)
    seconds, rows = perf_counter() - start, np.flatnonzero(course.goal(len(codes)))
    if not head.learns:
        return Fitted(fitted, None, Predictions(fitted.logits(inputs)[rows]), rows, seconds)
    if head.slow:
        rows, logits = fitted.validation_, fitted.validation_logits_
    elif not (folds := staged_folds(codes, groups, FOLDS, 0, course)):
        return Fitted(fitted, None, None, rows, seconds)
    elif len(codes) >= _MANY and not course.balance and hasattr(fitted, "held_out_logits_"):
        logits = fitted.held_out_logits_
    else:
        logits = _out_of_fold(head, inputs, codes, groups, folds, course)[0][rows]
    calibration = Calibration.fit(logits, codes[rows])
    return Fitted(fitted, calibration, predictions(logits, calibration), rows, seconds)


def staged_folds(codes: Array, groups: Array, count: int, seed: int, course: Course) -> Folds:
    """Only the last stage's memes are held out. Their near-duplicates in other data sets leave with them."""
    rows = np.flatnonzero(course.goal(len(codes)))
    folds = grouped_folds(codes[rows], groups[rows], count, seed)
    return [(np.flatnonzero(~np.isin(groups, groups[rows[held]])), rows[held]) for _, held in folds]


def cross_validate(
    head: Head, inputs: Inputs, codes: Array, groups: Array, folds: Folds, course: Course = Course()
) -> tuple[Predictions, float]:
    """For the last stage's memes, with every choice made inside a fold. Each is calibrated on the others' scores."""
    logits, seconds = _out_of_fold(head, inputs, codes, groups, folds, course)
    goal = course.goal(len(codes))
    if not head.learns:
        return Predictions(logits[goal]), seconds
    probabilities = np.zeros_like(logits)
    for training, held in folds:
        others = training[goal[training]]
        probabilities[held] = Calibration.fit(logits[others], codes[others]).probabilities(logits[held])
    return Predictions(logits, probabilities.argmax(axis=1), probabilities).take(goal), seconds
