"""How a comparison measures a candidate: by cross-validation, or on held-out memes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from memesift._core import splits
from memesift._core.errors import InputError
from memesift._core.records import Array, Meme
from memesift.heads.evaluation import cross_validation
from memesift.heads.evaluation.metrics import Predictions
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import Head, Inputs, take
from memesift.pipeline.training import selection
from memesift.pipeline.training.initialisation import is_validation
from memesift.store import Store


@dataclass(frozen=True)
class Partition:
    training: list[Meme]
    validation: list[Meme]
    test: list[Meme]
    description: str | None  # None for cross-validation on `training`


@dataclass(frozen=True)
class Run:
    """One seed's predictions for one label."""

    predictions: Predictions
    seconds: float  # of one fit
    chosen: list[int]  # by a grid search
    folds: Array | None = None  # (n,): the fold that held each meme out


def partition(
    store: Store, datasets: Sequence[str], split: str | None, test_on: Sequence[str], then: str | None
) -> Partition:
    both = set(datasets) & set(test_on)
    if both:
        raise InputError(f"--test-on {both.pop()}: it is also trained on. Test on one of its splits with --split.")
    own = [meme for meme in selection.memes_of(store, datasets) if meme.dataset not in test_on]
    if not (split or test_on):
        return Partition(_outside_test(own), [], [], None)
    others = selection.memes_of(store, test_on or [then or ""]) if test_on or then else own
    name, test = selection.in_split(others, split) if split else ("all but any test split", _outside_test(others))
    taken = {(meme.dataset, meme.id) for meme in test}
    rest = [meme for meme in own if (meme.dataset, meme.id) not in taken]
    training = [meme for meme in rest if not splits.held_out(meme.splits)]
    description = f"trained on {dataset_names(training)}, tested on {dataset_names(test)} ({name})"
    return Partition(training, list(filter(is_validation, rest)), test, description)


def dataset_names(memes: Sequence[Meme]) -> str:
    return ", ".join(sorted({meme.dataset for meme in memes}))


def _outside_test(memes: Sequence[Meme]) -> list[Meme]:
    return [meme for meme in memes if "test" not in map(splits.role, meme.splits)]


def cross_validate(
    head: Head, inputs: Inputs, y: Array, groups: Array, options: FitOptions, count: int, seed: int
) -> Run:
    folds = cross_validation.staged_folds(y, groups, count, seed, options)
    if not folds:
        raise InputError(
            "There are too few memes for folds: each class needs at least two that are no near-duplicates. "
            "Add labels, or merge rare classes with --positive."
        )
    predictions, found = cross_validation.cross_validate(head, inputs, y, groups, folds, options)
    fold_of = np.zeros(len(y), dtype=int)
    for number, (_, held) in enumerate(folds):
        fold_of[held] = number
    return Run(predictions, found.seconds, found.chosen, fold_of[options.last_stage(len(y))])


def train_and_test(head: Head, inputs: Inputs, y: Array, groups: Array, options: FitOptions, parts: Partition) -> Run:
    """The rows are the training, the validation and the test memes, in that order."""
    rows = np.arange(len(parts.training) + len(parts.validation) * head.fine_tuned)
    tested = np.arange(len(y) - len(parts.test), len(y))
    of_training = replace(options.take(rows), validation=rows >= len(parts.training))
    fitted = cross_validation.fit(head, take(inputs, rows), y[rows], groups[rows], of_training)
    logits = fitted.head.logits(take(inputs, tested))
    logits = cross_validation.worst_logits(fitted.head, logits, options.take(tested).views, fitted.spread)
    chosen = cross_validation.choices(fitted.head)
    return Run(cross_validation.predictions(logits, fitted.calibration), fitted.seconds, chosen)
