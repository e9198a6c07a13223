"""Gather what a comparison's page shows: the curves, and the best head's worst errors with their images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from memesift._core import files
from memesift._core.records import Array, Meme
from memesift.explain import pages, plots
from memesift.heads.evaluation.metrics import Predictions
from memesift.heads.target import Target
from memesift.pipeline.attribution.cards import card_of
from memesift.pipeline.training.experiment import MeasuredMemes

_ERRORS = 6  # of each kind


def write_report(
    file: Path, comparison: Mapping[str, Any], runs: Mapping[str, Sequence[Predictions]], measured: MeasuredMemes
) -> None:
    """Write a comparison's HTML page, in whose curves all classes and labels are pooled.

    `runs` has each head's predictions for each label, with the best head first.
    """
    plotted = _plotted_classes(measured.targets)
    truth = np.concatenate([measured.ys[label] == index for label, index in plotted])
    series = [_pooled_series(name, by_label, plotted) for name, by_label in runs.items()]
    best = next(iter(runs.values()))
    errors = {}
    for target, y, run in zip(measured.targets, measured.ys, best, strict=True):
        prefix = f"{target.name}: " if len(measured.targets) > 1 else ""
        for title, cards in _worst_errors(measured.memes, target, y, run.class_scores).items():
            errors[prefix + title] = cards
    page = pages.comparison_page(comparison, plots.comparison_plots(truth, series), errors)
    files.write(file, page.encode())


def _plotted_classes(targets: Sequence[Target]) -> list[tuple[int, int]]:
    """Return the pairs of a label's index and a class's index to plot. Of two classes, only the second is plotted."""
    plotted = []
    for label, target in enumerate(targets):
        first = 1 if len(target.classes) == 2 else 0
        plotted += [(label, index) for index in range(first, len(target.classes))]
    return plotted


def _pooled_series(name: str, by_label: Sequence[Predictions], plotted: Sequence[tuple[int, int]]) -> plots.Series:
    """Join one head's scores for all the plotted classes into one series."""
    scores = np.concatenate([by_label[label].ranking(index) for label, index in plotted])
    probabilities = None
    if all(run.probabilities is not None for run in by_label):
        probabilities = np.concatenate([by_label[label].class_scores[:, index] for label, index in plotted])
    return plots.Series(name=name, scores=scores, probabilities=probabilities)


def _worst_errors(memes: Sequence[Meme], target: Target, y: Array, probabilities: Array) -> dict[str, list[pages.Card]]:
    """Return cards of the memes that were most confidently misclassified, by the heading of each kind of error."""
    of_true_class = probabilities[np.arange(len(y)), y]
    guesses = probabilities.argmax(axis=1)
    wrong = [row for row in np.argsort(of_true_class).tolist() if guesses[row] != y[row]]

    def card(row: int) -> pages.Card:
        said = f"score {probabilities[row, 1]:.2f}" if target.is_binary else f"taken for {target.classes[guesses[row]]}"
        return card_of(memes[row], f"label {target.classes[y[row]]}, {said}")

    if not target.is_binary:
        return {"Most confident mistakes": [card(row) for row in wrong[: 2 * _ERRORS]]}
    false_positives = [row for row in wrong if y[row] == 0]
    false_negatives = [row for row in wrong if y[row] == 1]
    return {
        "Negatives scored highest": [card(row) for row in false_positives[:_ERRORS]],
        "Positives scored lowest": [card(row) for row in false_negatives[:_ERRORS]],
    }
