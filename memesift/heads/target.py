"""What a model predicts."""

from dataclasses import dataclass

import numpy as np

from memesift._core.records import Array


@dataclass(frozen=True)
class Target:
    column: str | None  # None: the label that `embed` mapped
    classes: list[str]  # `y` indexes this
    allowed: list[int]  # the indices of the classes that need no review; empty if that is not known
    positive: list[str]  # the values that the user named as positive, if any

    @property
    def name(self) -> str:
        return self.column or "label"

    @property
    def is_binary(self) -> bool:
        return self.classes == ["0", "1"]

    def scores(self, probabilities: Array) -> Array:
        """(n,): the probability of a class that is not allowed, or else of the likeliest class."""
        flagged: Array = np.delete(probabilities, self.allowed, axis=1).sum(axis=1).clip(max=1)
        return flagged if self.allowed else probabilities.max(axis=1)

    def flagged(self, y: Array) -> Array:
        return ~np.isin(y, self.allowed)
