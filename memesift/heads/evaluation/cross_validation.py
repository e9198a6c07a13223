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
    """A head that is fitted on all the memes, with its calibration and its held-out predictions."""

    head: Head
    calibration: Calibration | None  # None for `policy`, and where the labels are too few to hold any out
    held_out: Predictions | None  # for `rows`
    rows: Array  # the memes of the last stage that people labelled; for a fine-tuned head, its validation memes
    seconds: float  # of the head's own fit
    spread: Spread  # of its log-odds before the calibration, held out where that is possible
    of_taught: dict[int, Array] = field(default_factory=dict)  # the held-out logits (k,) of a judge's rows


@dataclass(frozen=True)
class OutOfFold:
    """The result of fitting a head once for each fold."""

    logits: Array  # (n, k), each from a head that saw neither that meme nor its group
    seconds: float  # of the median fit
    chosen: list[int]  # by a grid search, in each fold
    spread: Spread


@dataclass(frozen=True)
class _HeldOutLogits:
    rows: Array  # (m,)
    logits: Array  # (m, k), of each meme's worst view
    spread: Spread  # of the first views


def predictions(logits: Array, calibration: Calibration | None) -> Predictions:
    """Turn logits (n, k) into predictions. Without a calibration they have no classes or probabilities."""
    if calibration is None:
        return Predictions(logits)
    probabilities = calibration.probabilities(logits)
    return Predictions(logits=logits, predicted=probabilities.argmax(axis=1), probabilities=probabilities)


def choices(fitted: Head) -> list[int]:
    """Return the index of the candidate that a fitted grid search chose, in a list. Other heads give an empty one."""
    return [fitted.chosen_] if hasattr(fitted, "chosen_") else []


def _spread(logits: Array) -> Spread:
    """Measure the spread of the log-odds of class 1 against class 0, from logits (n, k)."""
    return Spread.of(logits[:, 1] - logits[:, 0])


def worst_logits(head: Head, logits: Array, views: FurtherViews | None, spread: Spread) -> Array:
    """From the logits (n, k) of the memes' first views, return those of each meme's highest-scoring view or post."""
    return _with_posts(_worst_views(head, logits, views), views, spread)


def _worst_views(head: Head, logits: Array, views: FurtherViews | None) -> Array:
    """From the logits (n, k) of the memes' first views, return those of each meme's highest-scoring view."""
    if views is None:
        return logits
    return views.worst(logits, head.logits)


def _with_posts(logits: Array, views: FurtherViews | None, spread: Spread) -> Array:
    """Return the logits, raised for each meme whose post scores higher on a head with this spread."""
    if views is None:
        return logits
    return views.with_posts(logits, spread.model_log_odds(views.attacks))


def _fit_on_rows(head: Head, inputs: Inputs, y: Array, groups: Array, options: FitOptions, rows: Array) -> Head:
    """Return a copy of the head that is fitted on these rows alone."""
    copy: Head = clone(head)
    return copy.fit(take(inputs, rows), y[rows], groups[rows], options.take(rows))


def out_of_fold(head: Head, inputs: Inputs, y: Array, groups: Array, folds: Folds, options: FitOptions) -> OutOfFold:
    """Fit a copy of the head for each fold, and score the memes that the fold holds out. Other rows stay zero."""
    first_views = np.zeros((len(y), y.max() + 1))
    worst_views = first_views.copy()
    seconds = []
    chosen = []
    for training, held in folds:
        start = perf_counter()
        fitted = _fit_on_rows(head, inputs, y, groups, options, training)
        seconds.append(perf_counter() - start)
        first_views[held] = fitted.logits(take(inputs, held))
        worst_views[held] = _worst_views(fitted, first_views[held], options.take(held).views)
        chosen += choices(fitted)
    all_held = np.concatenate([held for _, held in folds])
    spread = _spread(first_views[all_held])
    logits = _with_posts(worst_views, options.views, spread)
    return OutOfFold(logits=logits, seconds=float(np.median(seconds)), chosen=chosen, spread=spread)


def fit(head: Head, inputs: Inputs, y: Array, groups: Array, options: FitOptions = FitOptions()) -> Fitted:
    """Fit a copy of the head on all the memes, and calibrate it on held-out scores of those that people labelled."""
    start = perf_counter()
    fitted = clone(head).fit(inputs, y, groups, options)
    seconds = perf_counter() - start
    is_taught = options.taught(len(y))

    held = _held_out_logits(head, fitted, inputs, y, groups, options)
    if held is None:
        rows = np.flatnonzero(options.last_stage(len(y)) & ~is_taught)
        spread = _spread(fitted.logits(inputs))
        return Fitted(head=fitted, calibration=None, held_out=None, rows=rows, seconds=seconds, spread=spread)

    by_judge = is_taught[held.rows]
    of_taught = dict(zip(held.rows[by_judge].tolist(), held.logits[by_judge], strict=True))
    rows = held.rows[~by_judge]
    logits = held.logits[~by_judge]
    calibration = None
    held_out = None
    people_lack_a_class = bool(of_taught) and len(set(y[rows])) < 2
    if not people_lack_a_class:
        if head.supervised:
            calibration = Calibration.fit(logits, y[rows])
        held_out = predictions(logits, calibration)
    return Fitted(
        head=fitted,
        calibration=calibration,
        held_out=held_out,
        rows=rows,
        seconds=seconds,
        spread=held.spread,
        of_taught=of_taught,
    )


def _held_out_logits(
    head: Head, fitted: Head, inputs: Inputs, y: Array, groups: Array, options: FitOptions
) -> _HeldOutLogits | None:
    """Score the last stage's memes without their own labels, in the cheapest way that the head allows.

    `fitted` is the copy of `head` that has learned from all memes. Return None if they are too few to hold any out.
    """
    if head.fine_tuned:
        return _without_refitting(fitted, fitted.validation_, fitted.validation_logits_, options)
    rows = np.flatnonzero(options.last_stage(len(y)))
    if not head.supervised:
        return _without_refitting(fitted, rows, fitted.logits(inputs)[rows], options)

    folds = staged_folds(y, groups, FOLDS, 0, options)
    if not folds:
        return None
    is_plain_fit = options.then is None and not options.balance
    if len(y) >= MIN_FOR_LEAVE_ONE_OUT and is_plain_fit and hasattr(fitted, "held_out_logits_"):
        logits = _leave_one_out_logits(fitted, inputs, y, groups, options)
        return _HeldOutLogits(rows=rows, logits=logits, spread=_spread(fitted.held_out_logits_))
    scored = out_of_fold(head, inputs, y, groups, folds, options)
    return _HeldOutLogits(rows=rows, logits=scored.logits[rows], spread=scored.spread)


def _without_refitting(fitted: Head, rows: Array, first_views: Array, options: FitOptions) -> _HeldOutLogits:
    """Score rows whose labels the fitted head never learned from, given the logits of their first views."""
    spread = _spread(first_views)
    logits = worst_logits(fitted, first_views, options.take(rows).views, spread)
    return _HeldOutLogits(rows=rows, logits=logits, spread=spread)


def _leave_one_out_logits(fitted: Head, inputs: Inputs, y: Array, groups: Array, options: FitOptions) -> Array:
    """Return the head's own leave-one-group-out logits (n, k), extended to each meme's worst view.

    The head has them for first views alone, so it is fitted again without the memes that have further views.
    """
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
            folds = staged_folds(y, groups, FOLDS, 0, options)
            return out_of_fold(fitted, inputs, y, groups, folds, options).logits
        refitted = _fit_on_rows(fitted, inputs, y, groups, options, training)
        first_views = refitted.logits(take(inputs, held))
        logits[held] = _worst_views(refitted, first_views, views.take(held))
    return _with_posts(logits, views, _spread(fitted.held_out_logits_))


def staged_folds(y: Array, groups: Array, count: int, seed: int, options: FitOptions) -> Folds:
    """Return up to `count` folds that hold out only memes of the last stage.

    Their near-duplicates in other datasets leave the training rows with them.
    """
    rows = np.flatnonzero(options.last_stage(len(y)))
    folds = []
    for _, held in grouped_folds(y[rows], groups[rows], count, seed):
        held_rows = rows[held]
        training_rows = np.flatnonzero(~np.isin(groups, groups[held_rows]))
        folds.append((training_rows, held_rows))
    return folds


def cross_validate(
    head: Head, inputs: Inputs, y: Array, groups: Array, folds: Folds, options: FitOptions = FitOptions()
) -> tuple[Predictions, OutOfFold]:
    """Return out-of-fold predictions for the last stage's memes, and the details of the folds' fits.

    Every choice is made inside a fold, and each fold is calibrated on the others' scores.
    """
    scored = out_of_fold(head, inputs, y, groups, folds, options)
    logits = scored.logits
    last_stage = options.last_stage(len(y))
    if not head.supervised:
        return Predictions(logits[last_stage]), scored
    probabilities = np.zeros_like(logits)
    for training, held in folds:
        others = training[last_stage[training]]
        calibration = Calibration.fit(logits[others], y[others])
        probabilities[held] = calibration.probabilities(logits[held])
    calibrated = Predictions(logits=logits, predicted=probabilities.argmax(axis=1), probabilities=probabilities)
    return calibrated.take(last_stage), scored
