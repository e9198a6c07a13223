"""Options of a fit: its stages, class balancing, validation rows and device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from memesift._core.errors import InputError
from memesift._core.records import Array

if TYPE_CHECKING:
    from memesift.heads.evaluation.further_views import FurtherViews


@dataclass(frozen=True)
class FitOptions:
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
        return replace(
            self,
            then=None if self.then is None else self.then[rows],
            views=self.views.take(rows) if self.views else None,
            probabilities=None if self.probabilities is None else self.probabilities[rows],
            validation=None if self.validation is None else self.validation[rows],
        )

    def taught(self, count: int) -> Array:
        """(n,) booleans: the memes whose label is a judge's. Nothing is measured or calibrated on those."""
        return np.zeros(count, dtype=bool) if self.probabilities is None else ~np.isnan(self.probabilities)

    def last_stage(self, count: int) -> Array:
        """(n,) booleans: the memes of the last stage."""
        return np.ones(count, dtype=bool) if self.then is None else self.then

    def stages(self, y: Array, among: Array | None = None, seed: int = 0) -> list[Array]:
        """The rows of each stage. Balanced, every class is cut down at random to the size of the rarest."""
        among = np.ones(len(y), dtype=bool) if among is None else among
        random = np.random.default_rng(seed)
        stages = []
        for mask in [among] if self.then is None else [among, among & self.then]:
            classes = [np.flatnonzero(mask & (y == code)) for code in range(y.max() + 1)]
            fewest = min(map(len, classes))
            if not fewest:
                raise InputError("Each stage of training needs memes of every class.")
            kept = [random.choice(rows, fewest, replace=False) for rows in classes] if self.balance else classes
            stages.append(np.sort(np.concatenate(kept)))
        return stages
