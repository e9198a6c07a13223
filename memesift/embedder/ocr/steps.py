"""What a recogniser made of one line, before it becomes text."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from memesift._core.records import Array

_CHANCE = 0.6  # about the confidence of a letter in nonsense


@dataclass(frozen=True)
class Steps:
    characters: Array  # (steps,): the likeliest of each, with 0 for none
    confidences: Array  # (steps,)
    shape: tuple[int, int]  # the line's height and width, as it was cut out
    padded_ratio: float  # its width over its height, as the recogniser saw it
    corners: Array  # (4, 2), on its page
    recogniser: int  # which one read it
    space: int  # that one's number for a space

    @cached_property
    def starts(self) -> Array:
        """The step at which each character starts. One that goes on over several steps counts once."""
        is_new = self.characters != 0
        is_new[1:] &= self.characters[1:] != self.characters[:-1]
        return is_new.nonzero()[0]  # type: ignore[no-any-return]

    @cached_property
    def _sureness(self) -> Array:
        """The confidence of each letter."""
        found: Array = self.confidences[self.starts[self.characters[self.starts] != self.space]]
        return found

    @property
    def letters(self) -> int:
        return len(self._sureness)

    @cached_property
    def confidence(self) -> float:
        return float(self._sureness.sum()) / self.letters if self.letters else 0.0

    @property
    def evidence(self) -> float:
        """Ranks readings of one line. A wrong turn or script gives fewer letters than the right one, or unsure ones."""
        return float((self._sureness - _CHANCE).sum())

    def split(self, share: float) -> tuple[Self, Self] | None:
        """In two at this share of its length, or None if a word lies there."""
        height, width = self.shape
        steps = len(self.characters) * width / height / self.padded_ratio
        own = self.characters[: int(steps)]
        starts = np.flatnonzero((own != np.r_[0, own[:-1]]) & (own != 0) & (own != self.space))
        gaps = np.diff(starts)
        middles = (starts[1:] + starts[:-1] + 1) / 2
        has_space = np.diff(np.cumsum(own == self.space)[starts]) > 0
        is_near = np.abs(middles - share * steps) < gaps / 2 + 0.3 * steps * height / width
        if not len(gaps) or not (found := is_near & (has_space | (gaps > 1.6 * np.median(gaps)))).any():
            return None
        cut = math.ceil(middles[found][np.abs(middles[found] - share * steps).argmin()])
        return self._part(0, cut, steps), self._part(cut, round(steps), steps)

    def _part(self, start: int, stop: int, steps: float) -> Self:
        first = self.corners[[0, 0, 3, 3]]
        along = self.corners[[1, 1, 2, 2]] - self.corners[[0, 0, 3, 3]]
        corners = (first + along * np.array([[start], [stop], [stop], [start]]) / steps).astype(np.float32)
        height = self.shape[0]
        width = max(1, round(self.shape[1] * (stop - start) / steps))
        own = replace(self, characters=self.characters[start:stop], confidences=self.confidences[start:stop])
        return replace(own, shape=(height, width), padded_ratio=width / height, corners=corners)
