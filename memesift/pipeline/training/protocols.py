"""Measure a candidate of a comparison: by cross-validation, or on held-out memes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from memesift._core import splits
from memesift._core.errors import InputError
from memesift._core.records import Array, Meme
from memesift._core.spelling import argument
from memesift.heads.evaluation import cross_validation
from memesift.heads.evaluation.metrics import Predictions
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import Head, Inputs, take
from memesift.pipeline.training import selection
from memesift.pipeline.training.initialisation import is_validation
from memesift.store import Store


@dataclass(frozen=True)
class Partition:
    """It divides a comparison's memes into those to train on, to stop early on, and to test on."""

    training: list[Meme]
    validation: list[Meme]
    test: list[Meme]
    description: str | None  # None for cross-validation on `training`

    @property
    def has_test(self) -> bool:
        """Whether the candidates are measured on `test`, and not by cross-validation."""
        return self.description is not None

    @property
    def memes(self) -> list[Meme]:
        """The training, the validation and the test memes, in that order."""
        return self.training + self.validation + self.test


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
    """Divide the memes for a test on `split` or on the datasets `test_on`, or without either for cross-validation."""
    both = set(datasets) & set(test_on)
    if both:
        raise InputError(
            f"{argument('test_on', both.pop())}: it is also trained on. "
            f"Test on one of its splits with {argument('split')}."
        )
    members = [meme for meme in selection.memes_of(store, datasets) if meme.dataset not in test_on]
    if not (split or test_on):
        return Partition(training=_outside_test(members), validation=[], test=[], description=None)

    if test_on:
        testable = selection.memes_of(store, test_on)
    elif then:
        testable = selection.memes_of(store, [then])
    else:
        testable = members
    if split:
        split_name, test = selection.in_split(testable, split)
    else:
        split_name = "all but any test split"
        test = _outside_test(testable)
    tested = {(meme.dataset, meme.id) for meme in test}
    untested = [meme for meme in members if (meme.dataset, meme.id) not in tested]
    training = [meme for meme in untested if not splits.held_out(meme.splits)]
    return Partition(
        training=training,
        validation=[meme for meme in untested if is_validation(meme)],
        test=test,
        description=f"trained on {dataset_names(training)}, tested on {dataset_names(test)} ({split_name})",
    )


def dataset_names(memes: Sequence[Meme]) -> str:
    """Return the names of these memes' datasets, in order and joined by commas."""
    return ", ".join(sorted({meme.dataset for meme in memes}))


def _outside_test(memes: Sequence[Meme]) -> list[Meme]:
    """Return the memes that are in no test split."""
    return [meme for meme in memes if "test" not in map(splits.role, meme.splits)]


def cross_validate(
    head: Head, inputs: Inputs, y: Array, groups: Array, options: FitOptions, count: int, seed: int
) -> Run:
    """Predict each meme by a head that was fitted on the other folds, of which there are up to `count` in all."""
    folds = cross_validation.staged_folds(y, groups, count, seed, options)
    if not folds:
        raise InputError(
            "There are too few memes for folds: each class needs at least two that are no near-duplicates. "
            f"Add labels, or merge rare classes with {argument('positive')}."
        )
    predictions, fits = cross_validation.cross_validate(head, inputs, y, groups, folds, options)
    fold_of = np.zeros(len(y), dtype=int)
    for number, (_, held_out) in enumerate(folds):
        fold_of[held_out] = number
    measured_folds = fold_of[options.last_stage(len(y))]
    return Run(predictions=predictions, seconds=fits.seconds, chosen=fits.chosen, folds=measured_folds)


def train_and_test(head: Head, inputs: Inputs, y: Array, groups: Array, options: FitOptions, parts: Partition) -> Run:
    """Fit the head as `train` does, and predict the test memes. The arrays have a row for each of `parts.memes`."""
    fitted_count = len(parts.training)
    if head.fine_tuned:
        fitted_count += len(parts.validation)
    rows = np.arange(fitted_count)
    tested = np.arange(len(y) - len(parts.test), len(y))
    training_options = replace(options.take(rows), validation=rows >= len(parts.training))
    fitted = cross_validation.fit(head, take(inputs, rows), y[rows], groups[rows], training_options)
    logits = fitted.head.logits(take(inputs, tested))
    logits = cross_validation.worst_logits(fitted.head, logits, options.take(tested).views, fitted.spread)
    return Run(
        predictions=cross_validation.predictions(logits, fitted.calibration),
        seconds=fitted.seconds,
        chosen=cross_validation.choices(fitted.head),
    )
