"""A recogniser's output for one line, before it becomes text.

A recogniser moves along a line in steps, a few to each letter, and gives each step a probability for every character.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from memesift._core.records import Array

_CHANCE = 0.6  # about the confidence of a letter in nonsense


def favour_spaces(probabilities: Any, odds: float) -> None:
    """Multiply the probability of a space by `odds`, in place, at the steps that are likely to be blank or a space.

    Meme fonts set words so tight that the recogniser prefers a blank to a space, and runs them together.
    `probabilities` is (lines, steps, characters), in NumPy or torch.
    """
    blank = probabilities[..., 0]
    space = probabilities[..., -1]
    is_gap = blank + space > 0.5
    probabilities[..., -1] = (space * (1 + (odds - 1) * is_gap)).clip(max=1)


@dataclass(frozen=True)
class LineReading:
    """The likeliest character at each step along one line, and where that line lies."""

    characters: Array  # (steps,): the likeliest character's number, with 0 for a blank
    confidences: Array  # (steps,)
    shape: tuple[int, int]  # the line's height and width, as it was cut out
    padded_ratio: float  # its width over its height, as the recogniser saw it
    corners: Array  # (4, 2), on its page
    recogniser: int  # the index of the recogniser that read it
    space: int  # that recogniser's number for a space

    @cached_property
    def starts(self) -> Array:
        """Return the step at which each character starts. A character that lasts several steps counts once."""
        is_new = self.characters != 0
        is_new[1:] &= self.characters[1:] != self.characters[:-1]
        return is_new.nonzero()[0]  # type: ignore[no-any-return]

    @cached_property
    def _letter_confidences(self) -> Array:
        is_letter = self.characters[self.starts] != self.space
        confidences: Array = self.confidences[self.starts[is_letter]]
        return confidences

    @property
    def letter_count(self) -> int:
        return len(self._letter_confidences)

    @cached_property
    def confidence(self) -> float:
        """Return the mean confidence of the letters, or 0 if there are none."""
        if not self.letter_count:
            return 0.0
        return float(self._letter_confidences.sum()) / self.letter_count

    @property
    def evidence(self) -> float:
        """Return the letters' summed confidence above chance, which ranks several readings of one line.

        A wrong orientation or script gives fewer letters than the right one, or unsure ones.
        """
        return float((self._letter_confidences - _CHANCE).sum())

    @property
    def unpadded_steps(self) -> float:
        """Return how many of the steps lie on the line itself, and not on its padding."""
        height, width = self.shape
        return len(self.characters) * width / height / self.padded_ratio

    def split(self, share: float) -> tuple[Self, Self] | None:
        """Split the line between two words, near this share of its length. Return None if a word lies there."""
        height, width = self.shape
        steps = self.unpadded_steps
        characters = self.characters[: int(steps)]
        is_new = characters != np.r_[0, characters[:-1]]
        letter_starts = np.flatnonzero(is_new & (characters != 0) & (characters != self.space))
        gaps = np.diff(letter_starts)
        if not len(gaps):
            return None
        spaces_so_far = np.cumsum(characters == self.space)
        has_space = np.diff(spaces_so_far[letter_starts]) > 0
        is_between_words = has_space | (gaps > 1.6 * np.median(gaps))
        middles = (letter_starts[1:] + letter_starts[:-1] + 1) / 2
        distances = np.abs(middles - share * steps)
        is_near = distances < gaps / 2 + 0.3 * steps * height / width
        can_cut = is_near & is_between_words
        if not can_cut.any():
            return None
        nearest = distances[can_cut].argmin()
        cut = math.ceil(middles[can_cut][nearest])
        return self._part(0, cut), self._part(cut, round(steps))

    def _part(self, start: int, stop: int) -> Self:
        """Return the steps from `start` to `stop` as a line of their own."""
        steps = self.unpadded_steps
        origins = self.corners[[0, 0, 3, 3]]
        edges = self.corners[[1, 1, 2, 2]] - origins
        corners = origins + edges * np.array([[start], [stop], [stop], [start]]) / steps
        height = self.shape[0]
        width = max(1, round(self.shape[1] * (stop - start) / steps))
        return replace(
            self,
            characters=self.characters[start:stop],
            confidences=self.confidences[start:stop],
            shape=(height, width),
            padded_ratio=width / height,
            corners=corners.astype(np.float32),
        )
