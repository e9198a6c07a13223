"""Options of a fit: its stages, class balancing, validation rows and device."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from memesift._core.errors import InputError
from memesift._core.records import Array
from memesift.heads.evaluation.further_views import FurtherViews


@dataclass(frozen=True)
class FitOptions:
    """How to fit a head on n memes, beyond its own settings."""

    then: Array | None = None  # (n,) booleans: the memes of a second stage, which the head is meant for
    balance: bool = False
    views: FurtherViews | None = None  # what held-out memes show beside the views that are trained on
    probabilities: Array | None = None  # (n,): a judge's, of which `y` is the likelier class. NaN for a person's
    # The rest is for fine-tuned heads.
    validation: Array | None = None  # (n,) booleans: memes for early stopping, never trained on
    checkpoint: Path | None = None  # a file to resume from, and to write after each epoch
    device: str = "cpu"
    bfloat16: bool = False
    progress: Callable[[int, int], None] | None = None  # steps done, and the most that there can be

    def take(self, rows: Array) -> Self:
        """Return the options for a fit on these rows alone."""
        return replace(
            self,
            then=None if self.then is None else self.then[rows],
            views=self.views.take(rows) if self.views else None,
            probabilities=None if self.probabilities is None else self.probabilities[rows],
            validation=None if self.validation is None else self.validation[rows],
        )

    def taught(self, count: int) -> Array:
        """Return a mask (count,) of the memes whose label is a judge's. Nothing is measured or calibrated on those."""
        return np.zeros(count, dtype=bool) if self.probabilities is None else ~np.isnan(self.probabilities)

    def last_stage(self, count: int) -> Array:
        """Return a mask (count,) of the memes of the last stage. With one stage, that is all of them."""
        return np.ones(count, dtype=bool) if self.then is None else self.then

    def stages(self, y: Array, among: Array | None = None, seed: int = 0) -> list[Array]:
        """Return the sorted rows that each stage trains on, out of the mask `among` (n,) or else out of all.

        With `balance`, every class is cut down at random to the size of the rarest.
        """
        if among is None:
            among = np.ones(len(y), dtype=bool)
        masks = [among]
        if self.then is not None:
            masks.append(among & self.then)

        random = np.random.default_rng(seed)
        stages = []
        for mask in masks:
            rows_by_class = [np.flatnonzero(mask & (y == code)) for code in range(y.max() + 1)]
            fewest = min(len(rows) for rows in rows_by_class)
            if not fewest:
                raise InputError("Each stage of training needs memes of every class.")
            if self.balance:
                rows_by_class = [random.choice(rows, fewest, replace=False) for rows in rows_by_class]
            stages.append(np.sort(np.concatenate(rows_by_class)))
        return stages
