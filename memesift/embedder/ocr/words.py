"""A line's text, and where each of its words lies, from the steps of the recogniser."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from memesift._core.records import Array
from memesift.embedder.ocr.line_reading import LineReading
from memesift.embedder.ocr.text_boxes import TextBox, in_logical_order

_WORD_GAP = 5  # steps without a letter, which part two words
_VERTICAL_RATIO = 1.5  # the height, in widths, from which a box was turned on its side to be read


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
        """Return the characters' mean confidence, or 0 if there are none."""
        return round(sum(self.confidences) / len(self.confidences), 5) if self.confidences else 0.0


@lru_cache(8)
def characters_of(alphabet: str) -> list[str]:
    """Return a recogniser's characters by their numbers. The first is the blank, and the last a space."""
    return ["", *alphabet.split("\n"), " "]


def letters_of(reading: LineReading, characters: Sequence[str]) -> Letters:
    """Decode a reading with its recogniser's `characters`, leaving out blanks and repeats."""
    starts = reading.starts
    return Letters(
        characters=[characters[number] for number in reading.characters[starts].tolist()],
        steps=starts.tolist(),
        confidences=reading.confidences[starts].tolist(),
    )


def words_of(letters: Letters, reading: LineReading, corners: Array) -> list[TextBox]:
    """Place a line's words between its `corners`, from left to right. With Chinese, each character is a word."""
    words = _group_into_words(letters)
    if not words:
        return []
    step_length = 1 / reading.unpadded_steps  # as a share of the line's length
    half_letter = _letter_width(letters, words, step_length) / 2
    if any(map(_is_chinese, letters.characters)):
        words = [[index] for word in words for index in word]
    spans = []
    for word in words:
        start = (letters.steps[word[0]] + 0.5) * step_length - half_letter
        stop = (letters.steps[word[-1]] + 0.5) * step_length + half_letter
        spans.append([min(max(start, 0), 1), min(stop, 1)])
    for before, after in pairwise(spans):
        if before[1] > after[0]:
            before[1] = after[0] = (before[1] + after[0]) / 2
    placed = []
    for word, word_corners in zip(words, _corners_of_spans(corners, np.array(spans)), strict=True):
        text = "".join(letters.characters[index] for index in word)
        confidence = sum(letters.confidences[index] for index in word) / len(word)
        placed.append(TextBox(text=in_logical_order(text), confidence=confidence, corners=word_corners))
    return placed


def _letter_width(letters: Letters, words: Sequence[Sequence[int]], step_length: float) -> float:
    """Estimate a letter's width, as a share of the line's length, from the spacing within its words."""
    spacings = []
    for word in words:
        if len(word) > 1:
            steps = letters.steps[word[-1]] - letters.steps[word[0]]
            spacings.append(steps / (len(word) - 1))
    if not spacings:
        return 1 / len(letters.characters)
    return step_length * sum(spacings) / len(spacings)


def _group_into_words(letters: Letters) -> list[list[int]]:
    """Return the indices of each word's characters. A space, a wide gap or a change of script starts another."""
    words: list[list[int]] = []
    last = None
    for index, character in enumerate(letters.characters):
        if character.isspace():
            last = None
            continue
        is_near = last is not None and letters.steps[index] - letters.steps[last] <= _WORD_GAP
        if is_near and _is_chinese(character) == _is_chinese(letters.characters[index - 1]):
            words[-1].append(index)
        else:
            words.append([index])
        last = index
    return words


def _is_chinese(character: str) -> bool:
    """Tell whether a character is Chinese. Its punctuation and the full-width forms count too."""
    return "\u4e00" <= character <= "\u9fff" or "\u3000" <= character <= "\u303f" or "\uff00" <= character <= "\uffef"


def _corners_of_spans(corners: Array, spans: Array) -> Array:
    """Return the corners (n, 4, 2) of the parts of a line that lie between these shares (n, 2) of its length."""
    first, second, _, fourth = corners.tolist()
    if math.dist(first, fourth) >= _VERTICAL_RATIO * math.dist(first, second):
        corners = np.roll(corners, -1, axis=0)
    starts = corners[[0, 0, 3, 3]]
    lengths = corners[[1, 1, 2, 2]] - starts
    placed: Array = starts + lengths * spans[:, [0, 1, 1, 0], None]
    return placed
