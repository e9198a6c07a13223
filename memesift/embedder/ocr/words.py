"""A line's text, and where each of its words lies, from the steps of the recogniser."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from memesift._core.records import Array
from memesift.embedder.ocr.steps import Steps

_WORD_GAP = 5  # steps without a letter, which part two words
_STANDING = 1.5  # the height, in widths, from which a box was turned on its side to be read


class Letters(NamedTuple):
    """What a line says, from left to right, with its spaces."""

    characters: list[str]
    steps: list[int]  # where each character starts
    confidences: list[float]

    @property
    def text(self) -> str:
        return "".join(self.characters)

    @property
    def confidence(self) -> float:
        return round(sum(self.confidences) / len(self.confidences), 5) if self.confidences else 0.0


class Word(NamedTuple):
    text: str
    confidence: float
    corners: Array  # (4, 2), in the line's own coordinates


@lru_cache(8)
def characters_of(alphabet: str) -> list[str]:
    """Return a recogniser's characters by their numbers. The first is none, and the last a space."""
    return ["", *alphabet.split("\n"), " "]


def letters_of(steps: Steps, characters: Sequence[str]) -> Letters:
    starts = steps.starts
    return Letters(
        characters=[characters[number] for number in steps.characters[starts].tolist()],
        steps=starts.tolist(),
        confidences=steps.confidences[starts].tolist(),
    )


def words_of(letters: Letters, steps: Steps, corners: Array) -> list[Word]:
    """Place a line's words between its `corners`. In a line with Chinese, each character is a word."""
    words = _runs(letters)
    if not words:
        return []
    height, width = steps.shape
    step = 1 / (len(steps.characters) * width / height / steps.padded_ratio)  # as a share of the line's length
    spacings = [(letters.steps[word[-1]] - letters.steps[word[0]]) / (len(word) - 1) for word in words if len(word) > 1]
    half_letter = (step * sum(spacings) / len(spacings) if spacings else 1 / len(letters.characters)) / 2
    if any(map(_is_chinese, letters.characters)):
        words = [[place] for word in words for place in word]
    spans = []
    for word in words:
        start = (letters.steps[word[0]] + 0.5) * step - half_letter
        stop = (letters.steps[word[-1]] + 0.5) * step + half_letter
        spans.append([min(max(start, 0), 1), min(stop, 1)])
    for before, after in pairwise(spans):
        if before[1] > after[0]:
            before[1] = after[0] = (before[1] + after[0]) / 2
    placed = []
    for word, word_corners in zip(words, _along(corners, np.array(spans)), strict=True):
        text = "".join(letters.characters[place] for place in word)
        confidence = sum(letters.confidences[place] for place in word) / len(word)
        placed.append(Word(text, confidence, word_corners))
    return placed


def _runs(letters: Letters) -> list[list[int]]:
    """Return the places of each word's characters. A space, a wide gap or a change of script starts another."""
    words: list[list[int]] = []
    last = None
    for place, character in enumerate(letters.characters):
        if character.isspace():
            last = None
            continue
        is_near = last is not None and letters.steps[place] - letters.steps[last] <= _WORD_GAP
        if is_near and _is_chinese(character) == _is_chinese(letters.characters[place - 1]):
            words[-1].append(place)
        else:
            words.append([place])
        last = place
    return words


def _is_chinese(character: str) -> bool:
    """Its punctuation and the full-width forms count too."""
    return "\u4e00" <= character <= "\u9fff" or "\u3000" <= character <= "\u303f" or "\uff00" <= character <= "\uffef"


def _along(corners: Array, spans: Array) -> Array:
    """Return the corners (n, 4, 2) of the parts of a line that lie between these shares (n, 2) of its length."""
    first, second, _, fourth = corners.tolist()
    if math.dist(first, fourth) >= _STANDING * math.dist(first, second):
        corners = np.roll(corners, -1, axis=0)
    starts = corners[[0, 0, 3, 3]]
    lengths = corners[[1, 1, 2, 2]] - starts
    placed: Array = starts + lengths * spans[:, [0, 1, 1, 0], None]
    return placed
