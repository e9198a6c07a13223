"""What a model predicts."""

from dataclasses import dataclass

import numpy as np

from memesift._core.records import Array


@dataclass(frozen=True)
class Target:
    """The column that a head predicts, with its classes and which of them are harmless."""

    column: str | None  # None: the label that `embed` mapped
    classes: list[str]  # `y` indexes this
    allowed: list[int]  # the indices of the classes that need no review; empty if that is not known
    positive: list[str]  # the values that the user named as positive, if any

    @property
    def name(self) -> str:
        return self.column or "label"

    @property
    def is_binary(self) -> bool:
        """Whether it is a yes-or-no label, with the classes 0 and 1."""
        return self.classes == ["0", "1"]

    def scores(self, probabilities: Array) -> Array:
        """Return each meme's score (n,): the summed probability of the classes that are not allowed.

        If no class is known to be allowed, the score is the probability of the likeliest class.
        """
        flagged: Array = np.delete(probabilities, self.allowed, axis=1).sum(axis=1).clip(max=1)
        return flagged if self.allowed else probabilities.max(axis=1)

    def flagged(self, y: Array) -> Array:
        """Return a mask (n,) of the labels whose class is not allowed."""
        return ~np.isin(y, self.allowed)
