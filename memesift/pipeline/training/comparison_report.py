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

_ERRORS = 6  # of each kind


def write_report(
    file: Path,
    comparison: Mapping[str, Any],
    runs: Mapping[str, Sequence[Predictions]],
    memes: Sequence[Meme],
    ys: Sequence[Array],
    targets: Sequence[Target],
) -> None:
    """`runs` has one run of each head for each label, the best head first. Classes and labels are pooled."""
    drawn = [
        (label, index)
        for label, target in enumerate(targets)
        for index in ([1] if len(target.classes) == 2 else range(len(target.classes)))
    ]
    truth = np.concatenate([ys[label] == index for label, index in drawn])
    series = [
        plots.Series(
            name,
            np.concatenate([own[label].ranking(index) for label, index in drawn]),
            np.concatenate([own[label].class_scores[:, index] for label, index in drawn])
            if all(run.probabilities is not None for run in own)
            else None,
        )
        for name, own in runs.items()
    ]
    errors = {
        f"{target.name}: " * (len(targets) > 1) + title: cards
        for target, y, run in zip(targets, ys, next(iter(runs.values())), strict=True)
        for title, cards in _worst_errors(memes, target, y, run.class_scores).items()
    }
    files.write(file, pages.comparison_page(comparison, plots.comparison_plots(truth, series), errors).encode())


def _worst_errors(memes: Sequence[Meme], target: Target, y: Array, probabilities: Array) -> dict[str, list[pages.Card]]:
    own = probabilities[np.arange(len(y)), y]
    guesses = probabilities.argmax(axis=1)
    wrong = [row for row in np.argsort(own).tolist() if guesses[row] != y[row]]
    kinds = {"Most confident mistakes": wrong[: 2 * _ERRORS]}
    if target.is_binary:
        titles = {"Negatives scored highest": 0, "Positives scored lowest": 1}
        kinds = {title: [row for row in wrong if y[row] == label][:_ERRORS] for title, label in titles.items()}

    def remark(row: int) -> str:
        said = f"score {probabilities[row, 1]:.2f}" if target.is_binary else f"taken for {target.classes[guesses[row]]}"
        return f"label {target.classes[y[row]]}, {said}"

    return {title: [card_of(memes[row], remark(row)) for row in rows] for title, rows in kinds.items()}
