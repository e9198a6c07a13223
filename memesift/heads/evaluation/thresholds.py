"""The least scores for review and for block."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Thresholds:
    """The least score for each decision."""

    review: float
    block: float | None = None
    prevalence: float | None = None  # as the user stated it

    def __post_init__(self) -> None:
        if not 0 <= self.review <= (1 if self.block is None else self.block) <= 1:
            raise ValueError("thresholds must rise from 0 to 1")

    def decide(self, score: float) -> Literal["allow", "review", "block"]:
        if self.block is not None and score >= self.block:
            return "block"
        return "allow" if score < self.review else "review"  # so that NaN is never allowed


def band_around_review(thresholds: Thresholds, quantiles: Sequence[float], share: float) -> tuple[float, float]:
    """The scores from the first up to the second are that share of all, half on each side where there is room."""
    levels = np.linspace(0, 1, len(quantiles))
    review, top = np.interp([thresholds.review, thresholds.block or 2], quantiles, levels)
    start = max(0, min(review - share / 2, top - share))
    low = 0.0 if start <= 0 else float(np.interp(start, levels, quantiles))
    high = 1.0 if start + share >= 1 else float(np.interp(start + share, levels, quantiles))
    return float(min(low, thresholds.review)), float(np.clip(high, thresholds.review, thresholds.block or 1))
