"""Fit a head together with its calibration, and cross-validate the two."""

from dataclasses import dataclass
from time import perf_counter

import numpy as np
from sklearn.base import clone

from memesift._core.records import Array
from memesift.heads.evaluation.calibration import Calibration
from memesift.heads.evaluation.folds import Folds, grouped_folds
from memesift.heads.evaluation.metrics import Predictions
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import Head, Inputs, take

FOLDS = 5
# From this many memes on, a head's own leave-one-out logits stand in for folds. With fewer they run low, since
# leaving a meme out tilts the others' base rate against its class.
MIN_FOR_LEAVE_ONE_OUT = 1000


@dataclass(frozen=True)
class Fitted:
    head: Head
    calibration: Calibration | None  # None for `policy`, and where the labels are too few to hold any out
    held_out: Predictions | None  # for `rows`
    rows: Array  # the memes of the last stage; for a fine-tuned head, its validation memes
    seconds: float  # of the head's own fit


@dataclass(frozen=True)
class OutOfFold:
    logits: Array  # (n, k), each from a head that saw neither that meme nor its group
    seconds: float  # of the median fit
    chosen: list[int]  # by a grid search, in each fold


def predictions(logits: Array, calibration: Calibration | None) -> Predictions:
    if calibration is None:
        return Predictions(logits)
    probabilities = calibration.probabilities(logits)
    return Predictions(logits, probabilities.argmax(axis=1), probabilities)


def choices(fitted: Head) -> list[int]:
    return [fitted.chosen_] if hasattr(fitted, "chosen_") else []


def out_of_fold(head: Head, inputs: Inputs, y: Array, groups: Array, folds: Folds, options: FitOptions) -> OutOfFold:
    logits, seconds, chosen = np.zeros((len(y), y.max() + 1)), [], []
    for training, held in folds:
        start = perf_counter()
        fitted = clone(head).fit(take(inputs, training), y[training], groups[training], options.take(training))
        seconds.append(perf_counter() - start)
        logits[held] = fitted.logits(take(inputs, held))
        chosen += choices(fitted)
    return OutOfFold(logits, float(np.median(seconds)), chosen)


def fit(head: Head, inputs: Inputs, y: Array, groups: Array, options: FitOptions = FitOptions()) -> Fitted:
    start = perf_counter()
    fitted = clone(head).fit(inputs, y, groups, options)
    seconds, rows = perf_counter() - start, np.flatnonzero(options.last_stage(len(y)))
    if not head.supervised:
        return Fitted(fitted, None, Predictions(fitted.logits(inputs)[rows]), rows, seconds)
    if head.fine_tuned:
        rows, logits = fitted.validation_, fitted.validation_logits_
    elif not (folds := staged_folds(y, groups, FOLDS, 0, options)):
        return Fitted(fitted, None, None, rows, seconds)
    elif len(y) >= MIN_FOR_LEAVE_ONE_OUT and not options.balance and hasattr(fitted, "held_out_logits_"):
        logits = fitted.held_out_logits_
    else:
        logits = out_of_fold(head, inputs, y, groups, folds, options).logits[rows]
    calibration = Calibration.fit(logits, y[rows])
    return Fitted(fitted, calibration, predictions(logits, calibration), rows, seconds)


def staged_folds(y: Array, groups: Array, count: int, seed: int, options: FitOptions) -> Folds:
    """Only the last stage's memes are held out. Their near-duplicates in other datasets leave with them."""
    rows = np.flatnonzero(options.last_stage(len(y)))
    folds = grouped_folds(y[rows], groups[rows], count, seed)
    return [(np.flatnonzero(~np.isin(groups, groups[rows[held]])), rows[held]) for _, held in folds]


def cross_validate(
    head: Head, inputs: Inputs, y: Array, groups: Array, folds: Folds, options: FitOptions = FitOptions()
) -> tuple[Predictions, OutOfFold]:
    """For the last stage's memes, with every choice made inside a fold. Each is calibrated on the others' scores."""
    found = out_of_fold(head, inputs, y, groups, folds, options)
    logits, last_stage = found.logits, options.last_stage(len(y))
    if not head.supervised:
        return Predictions(logits[last_stage]), found
    probabilities = np.zeros_like(logits)
    for training, held in folds:
        others = training[last_stage[training]]
        probabilities[held] = Calibration.fit(logits[others], y[others]).probabilities(logits[held])
    return Predictions(logits, probabilities.argmax(axis=1), probabilities).take(last_stage), found
