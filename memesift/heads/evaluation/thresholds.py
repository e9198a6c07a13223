"""The least scores for review and for block."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Thresholds:
    """The least score for each decision."""

    review: float
    block: float | None = None
    prevalence: float | None = None  # as the user stated it

    def __post_init__(self) -> None:
        block = 1 if self.block is None else self.block
        if not 0 <= self.review <= block <= 1:
            raise ValueError("thresholds must rise from 0 to 1")

    def decide(self, score: float) -> Literal["allow", "review", "block"]:
        """Return the strictest decision whose threshold the score reaches, or `allow` if it reaches none."""
        if self.block is not None and score >= self.block:
            return "block"
        return "allow" if score < self.review else "review"  # so that NaN is never allowed
