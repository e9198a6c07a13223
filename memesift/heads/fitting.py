"""Fit a head together with its calibration, and cross-validate the two."""

from dataclasses import dataclass
from time import perf_counter

import numpy as np
from sklearn.base import clone

from memesift.heads.calibration import Calibration
from memesift.heads.folds import Folds, grouped_folds
from memesift.heads.head import Head, Inputs, take
from memesift.heads.metrics import Predictions
from memesift.records import Array

FOLDS = 5
# From this many memes on, a head's own leave-one-out logits stand in for folds. With fewer they run low, since
# leaving a meme out tilts the others' base rate against its class.
_MANY = 1000


@dataclass(frozen=True)
class Fitted:
    head: Head
    calibration: Calibration | None  # None for `policy`, and where the labels are too few to hold any out
    held_out: Predictions | None  # for the training memes
    seconds: float  # of the head's own fit


def predictions(logits: Array, calibration: Calibration | None) -> Predictions:
    if calibration is None:
        return Predictions(logits)
    probabilities = calibration.probabilities(logits)
    return Predictions(logits, probabilities.argmax(axis=1), probabilities)


def _out_of_fold(head: Head, inputs: Inputs, codes: Array, groups: Array, folds: Folds) -> tuple[Array, float]:
    """(n, k) logits, each from a head that saw neither that meme nor its group. And the median fit's seconds."""
    logits, seconds = np.zeros((len(codes), codes.max() + 1)), []
    for training, held in folds:
        start = perf_counter()
        fitted = clone(head).fit(take(inputs, training), codes[training], groups[training])
        seconds.append(perf_counter() - start)
        logits[held] = fitted.logits(take(inputs, held))
    return logits, float(np.median(seconds))


def fit(head: Head, inputs: Inputs, codes: Array, groups: Array) -> Fitted:
    start = perf_counter()
    fitted = clone(head).fit(inputs, codes, groups)
    seconds = perf_counter() - start
    if not head.learns:
        return Fitted(fitted, None, Predictions(fitted.logits(inputs)), seconds)
    if not (folds := grouped_folds(codes, groups, FOLDS, seed=0)):
        return Fitted(fitted, None, None, seconds)
    logits = getattr(fitted, "held_out_logits_", None)
    if logits is None or len(codes) < _MANY:
        logits, _ = _out_of_fold(head, inputs, codes, groups, folds)
    calibration = Calibration.fit(logits, codes)
    return Fitted(fitted, calibration, predictions(logits, calibration), seconds)


def cross_validate(head: Head, inputs: Inputs, codes: Array, groups: Array, folds: Folds) -> tuple[Predictions, float]:
    """Every choice that a head makes is made inside a fold. Each fold is calibrated on the others' scores."""
    logits, seconds = _out_of_fold(head, inputs, codes, groups, folds)
    if not head.learns:
        return Predictions(logits), seconds
    probabilities = np.zeros_like(logits)
    for training, held in folds:
        probabilities[held] = Calibration.fit(logits[training], codes[training]).probabilities(logits[held])
    return Predictions(logits, probabilities.argmax(axis=1), probabilities), seconds
