"""Gather what a comparison's page shows: the curves, and the best head's worst errors with their images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from memesift import files
from memesift.explain import pages, plots
from memesift.heads.evaluation.metrics import Predictions
from memesift.heads.target import Target
from memesift.records import Array, Meme
from memesift.sources import image_decoding

_ERRORS = 6  # of each kind


def write_report(
    file: Path,
    comparison: Mapping[str, Any],
    runs: Mapping[str, Predictions],
    memes: Sequence[Meme],
    y: Array,
    target: Target,
) -> None:
    """`runs` has one run of each head, best first."""
    drawn = [1] if len(target.classes) == 2 else list(range(len(target.classes)))
    truth = np.concatenate([y == code for code in drawn])
    series = [
        plots.Series(
            name,
            np.concatenate([run.ranking(code) for code in drawn]),
            None if run.probabilities is None else run.probabilities[:, drawn].T.ravel(),
        )
        for name, run in runs.items()
    ]
    probabilities = next(iter(runs.values())).class_scores
    own, guesses = probabilities[np.arange(len(y)), y], probabilities.argmax(axis=1)
    wrong = [row for row in np.argsort(own).tolist() if guesses[row] != y[row]]
    kinds = {"Most confident mistakes": wrong[: 2 * _ERRORS]}
    if target.is_binary:
        titles = {"Negatives scored highest": 0, "Positives scored lowest": 1}
        kinds = {title: [row for row in wrong if y[row] == code][:_ERRORS] for title, code in titles.items()}

    def card(row: int) -> pages.Card:
        meme, guess = memes[row], guesses[row]
        verdict = f"score {probabilities[row, 1]:.2f}" if target.is_binary else f"taken for {target.classes[guess]}"
        return pages.Card(
            f"{meme.id} in {meme.dataset}",
            f"label {target.classes[y[row]]}, {verdict}",
            meme.text,
            pages.thumbnail(image_decoding.if_unchanged(meme.image, meme.image_hash)),
        )

    errors = {title: list(map(card, rows)) for title, rows in kinds.items()}
    files.write(file, pages.comparison_page(comparison, plots.comparison_plots(truth, series), errors).encode())
