"""Fit a head together with its calibration, and cross-validate the two.

Every held-out score is that of the meme's worst view, which is the one that decides in use.
"""

import math
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np
from sklearn.base import clone

from memesift._core.records import Array
from memesift.heads.evaluation.calibration import Calibration
from memesift.heads.evaluation.folds import Folds, grouped_folds
from memesift.heads.evaluation.further_views import FurtherViews
from memesift.heads.evaluation.metrics import Predictions
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import Head, Inputs, take
from memesift.heads.post_scale import Spread

FOLDS = 5
# From this many memes on, a head's own leave-one-out logits stand in for folds. With fewer they run low, since
# leaving a meme out tilts the others' base rate against its class.
MIN_FOR_LEAVE_ONE_OUT = 1000


@dataclass(frozen=True)
class Fitted:
    head: Head
    calibration: Calibration | None  # None for `policy`, and where the labels are too few to hold any out
    held_out: Predictions | None  # for `rows`
    rows: Array  # the memes of the last stage that people labelled; for a fine-tuned head, its validation memes
    seconds: float  # of the head's own fit
    spread: Spread  # of its log-odds before the calibration, held out where that is possible
    of_taught: dict[int, Array] = field(default_factory=dict)  # the held-out logits (k,) of a judge's rows


@dataclass(frozen=True)
class OutOfFold:
    logits: Array  # (n, k), each from a head that saw neither that meme nor its group
    seconds: float  # of the median fit
    chosen: list[int]  # by a grid search, in each fold
    spread: Spread


def predictions(logits: Array, calibration: Calibration | None) -> Predictions:
    if calibration is None:
        return Predictions(logits)
    probabilities = calibration.probabilities(logits)
    return Predictions(logits, probabilities.argmax(axis=1), probabilities)


def choices(fitted: Head) -> list[int]:
    return [fitted.chosen_] if hasattr(fitted, "chosen_") else []


def _spread(logits: Array) -> Spread:
    return Spread.of(logits[:, 1] - logits[:, 0])


def worst_logits(head: Head, logits: Array, views: FurtherViews | None, spread: Spread) -> Array:
    """`logits` are those of the memes' first views."""
    if views is None:
        return logits
    return views.with_posts(views.worst(head, logits), spread)


def out_of_fold(head: Head, inputs: Inputs, y: Array, groups: Array, folds: Folds, options: FitOptions) -> OutOfFold:
    firsts = np.zeros((len(y), y.max() + 1))
    worst = firsts.copy()
    seconds = []
    chosen = []
    for training, held in folds:
        start = perf_counter()
        fitted = clone(head).fit(take(inputs, training), y[training], groups[training], options.take(training))
        seconds.append(perf_counter() - start)
        firsts[held] = fitted.logits(take(inputs, held))
        worst[held] = options.views.take(held).worst(fitted, firsts[held]) if options.views else firsts[held]
        chosen += choices(fitted)
    spread = _spread(firsts[np.concatenate([held for _, held in folds])])
    if options.views:
        worst = options.views.with_posts(worst, spread)
    return OutOfFold(logits=worst, seconds=float(np.median(seconds)), chosen=chosen, spread=spread)


def fit(head: Head, inputs: Inputs, y: Array, groups: Array, options: FitOptions = FitOptions()) -> Fitted:
    start = perf_counter()
    fitted = clone(head).fit(inputs, y, groups, options)
    seconds = perf_counter() - start
    rows = np.flatnonzero(options.last_stage(len(y)))
    if head.fine_tuned or not head.supervised:
        rows = fitted.validation_ if head.fine_tuned else rows
        firsts = fitted.validation_logits_ if head.fine_tuned else fitted.logits(inputs)[rows]
        spread = _spread(firsts)
        logits = worst_logits(fitted, firsts, options.take(rows).views, spread)
    else:
        folds = staged_folds(y, groups, FOLDS, 0, options)
        if not folds:
            rows = rows[~options.taught(len(y))[rows]]
            return Fitted(fitted, None, None, rows, seconds, _spread(fitted.logits(inputs)))
        is_plain_fit = options.then is None and not options.balance
        if len(y) >= MIN_FOR_LEAVE_ONE_OUT and is_plain_fit and hasattr(fitted, "held_out_logits_"):
            spread = _spread(fitted.held_out_logits_)
            logits = _left_out(fitted, inputs, y, groups, options)
        else:
            found = out_of_fold(head, inputs, y, groups, folds, options)
            spread = found.spread
            logits = found.logits[rows]
    is_taught = options.taught(len(y))[rows]
    of_taught = dict(zip(rows[is_taught].tolist(), logits[is_taught], strict=True))
    rows = rows[~is_taught]
    logits = logits[~is_taught]
    if of_taught and len(set(y[rows])) < 2:
        return Fitted(fitted, None, None, rows, seconds, spread, of_taught)
    calibration = Calibration.fit(logits, y[rows]) if head.supervised else None
    return Fitted(fitted, calibration, predictions(logits, calibration), rows, seconds, spread, of_taught)


def _left_out(fitted: Head, inputs: Inputs, y: Array, groups: Array, options: FitOptions) -> Array:
    """A head's own held-out logits are of the first views. Only the memes that have others need it fitted again."""
    logits: Array = fitted.held_out_logits_.copy()
    views = options.views
    if views is None:
        return logits
    rows = np.flatnonzero(np.isin(groups, groups[views.memes]))
    # No fold is larger than a usual one, and each leaves at least half of such memes to learn from.
    count = max(2, math.ceil(FOLDS * len(rows) / len(y)))
    fold_of = np.unique(groups[rows], return_inverse=True)[1] % count
    for fold in np.unique(fold_of):
        held = rows[fold_of == fold]
        training = np.setdiff1d(np.arange(len(y)), held)
        if len(set(y[training])) < len(set(y)):
            return out_of_fold(fitted, inputs, y, groups, staged_folds(y, groups, FOLDS, 0, options), options).logits
        refitted = clone(fitted).fit(take(inputs, training), y[training], groups[training], options.take(training))
        logits[held] = views.take(held).worst(refitted, refitted.logits(take(inputs, held)))
    return views.with_posts(logits, _spread(fitted.held_out_logits_))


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
    logits = found.logits
    last_stage = options.last_stage(len(y))
    if not head.supervised:
        return Predictions(logits[last_stage]), found
    probabilities = np.zeros_like(logits)
    for training, held in folds:
        others = training[last_stage[training]]
        probabilities[held] = Calibration.fit(logits[others], y[others]).probabilities(logits[held])
    return Predictions(logits, probabilities.argmax(axis=1), probabilities).take(last_stage), found
