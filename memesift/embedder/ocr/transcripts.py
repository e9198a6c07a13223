"""Turn the recognisers' readings into an image's text, its word boxes, and whether it was read. Runs in workers."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz import fuzz

from memesift._core.regions import ORIENTATIONS, Box
from memesift.embedder.ocr.line_reading import LineReading
from memesift.embedder.ocr.orientation import needs_second_look, orientation_of
from memesift.embedder.ocr.pages import Placement, Scan
from memesift.embedder.ocr.panel_text import panels_with_own_text, split_by_panel
from memesift.embedder.ocr.reading_order import Rows, reading_order, rows_of
from memesift.embedder.ocr.text_boxes import TextBox, bounding_box, corners_of, in_logical_order, is_right_to_left
from memesift.embedder.ocr.unread import UnreadChecks
from memesift.embedder.ocr.words import characters_of, letters_of, words_of

Transcript = tuple[str, dict[str, Any]]  # the text and the details of a value

_MAX_LINES = 900  # of a page: the detector gives no more than 1,000
_ORIENTATION_NAMES = list(ORIENTATIONS)
_ORIENTATIONS = np.array([orientation.axes for orientation in ORIENTATIONS.values()]).reshape(-1, 4)


class ScanReading(NamedTuple):
    """What the networks read of one image."""

    scan: Scan
    pages: Sequence[list[LineReading]]  # each page's lines
    first_reading: Sequence[LineReading]  # the first page's lines as they were found, before any was set upright


@dataclass(frozen=True)
class Transcriber:
    alphabets: Sequence[str]  # each recogniser's characters, one on a line
    min_confidence: float
    counts_each_line: bool  # False for the first version of `unread`, which older stores name

    def transcribe_plain(self, page: tuple[Placement, Sequence[LineReading]]) -> Transcript:
        """Transcribe an image as a single upright page, with its rows running across any panels."""
        placement, readings = page
        lines = [self._decode(placement, reading) for reading in readings]
        sure_lines = self._sure(lines)
        rows = rows_of(corners_of(sure_lines))
        is_unread = UnreadChecks(self.min_confidence).is_page_unread(placement, lines)
        return _text(sure_lines, rows), self._details(lines, rows, is_unread=is_unread)

    def transcribe_unless_doubtful(self, reading: ScanReading) -> Transcript | None:
        """Transcribe an image, or return None if some of its lines may be rotated or mirrored."""
        for placement, lines in zip(reading.scan.placements, reading.pages, strict=True):
            if needs_second_look(placement, lines):
                return None
        return self.transcribe(reading)

    def transcribe(self, reading: ScanReading) -> Transcript:
        """Merge the lines of an image's pages into one text, in reading order.

        The details have the text of `transcribe_plain` as "plain", where that differs.
        """
        panels = _panels_of(reading)
        lines = self._lines_of(reading, panels)
        sure_lines = self._sure(lines)
        right_to_left = np.array([is_right_to_left(line.text) for line in sure_lines], bool)
        rows = reading_order(corners_of(sure_lines), right_to_left, panels)
        text = _text(sure_lines, rows)
        details = self._details(lines, rows, is_unread=self._is_unread(reading, lines, panels))
        if rows:
            details["lines"] = [_row_details(sure_lines, row) for row in rows]
        plain_text = self._plain_text(reading, lines)
        if plain_text != text:
            details["plain"] = plain_text
        return text, details

    def _lines_of(self, reading: ScanReading, panels: Sequence[Box]) -> list[TextBox]:
        """Return the lines of all pages as text, split at the panels' edges, and with each line only once."""
        lines: list[TextBox] = []
        for placement, page in zip(reading.scan.placements, reading.pages, strict=True):
            parts = [part for line in page for part in split_by_panel(placement, line, panels)]
            lines = self._merge(lines, [self._decode(placement, part) for part in parts])
        return lines

    def _is_unread(self, reading: ScanReading, lines: Sequence[TextBox], panels: Sequence[Box]) -> bool:
        """Tell whether the image has text that is missing from its transcript."""
        if any(len(page) > _MAX_LINES for page in reading.pages):
            return True
        checks = UnreadChecks(self.min_confidence)
        if checks.has_lost_text(reading.scan, lines, panels):
            return True
        return self.counts_each_line and checks.has_lost_line(reading.scan, lines)

    def _plain_text(self, reading: ScanReading, lines: Sequence[TextBox]) -> str:
        """Return the text of the first reading, row by row. The final `lines` are reused if they are the same."""
        first = reading.first_reading
        is_unchanged = len(reading.pages) == 1 and reading.pages[0] is first and len(lines) == len(first)
        if not is_unchanged:
            lines = [self._decode(reading.scan.placements[0], line, with_words=False) for line in first]
        sure_lines = self._sure(lines)
        return _text(sure_lines, rows_of(corners_of(sure_lines)))

    def _sure(self, lines: Sequence[TextBox]) -> list[TextBox]:
        """Return the lines that are confident enough to go into the text."""
        return [line for line in lines if line.is_sure(self.min_confidence)]

    def _details(self, lines: Sequence[TextBox], rows: Rows, *, is_unread: bool) -> dict[str, Any]:
        """Return what is stored beside the text: its words, and the unsure lines. `rows` index the sure lines."""
        sure_lines = self._sure(lines)
        words: list[TextBox] = []
        for index in chain(*rows):
            line = sure_lines[index]
            words += line.words or [line]
        unsure = [line for line in lines if line.text.strip() and not line.is_sure(self.min_confidence)]
        return {
            "words": [word.to_json() for word in words],
            "unsure": [line.to_json() for line in unsure],
            "unread": is_unread,
        }

    def _decode(self, placement: Placement, reading: LineReading, *, with_words: bool = True) -> TextBox:
        """Turn a line's reading into text, and place it and its words in the image."""
        letters = letters_of(reading, characters_of(self.alphabets[reading.recogniser]))
        corners = placement.in_image(reading.corners)
        text = in_logical_order(letters.text)
        words = words_of(letters, reading, corners) if with_words else []
        if is_right_to_left(text):
            words.reverse()
        return TextBox(text=text, confidence=letters.confidence, corners=corners, words=words)

    def _merge(self, old_lines: list[TextBox], new_lines: list[TextBox]) -> list[TextBox]:
        """Join the lines of two pages, and keep only the fuller of two lines in one place.

        Both stay if they say different things, as they may on a light and on a dark background.
        """
        lines = old_lines + new_lines
        if not old_lines or not new_lines:
            return lines
        texts = ["".join(line.text.split()).casefold() for line in lines]
        fullness = [len(text) * (line.confidence - 0.7) for text, line in zip(texts, lines, strict=True)]
        dropped = set()
        for old_index, new_index in _overlapping_pairs(old_lines, new_lines):
            worse, better = sorted([old_index, len(old_lines) + new_index], key=lambda index: fullness[index])
            is_scrap = not lines[worse].is_sure(self.min_confidence) or len(texts[worse]) < 3
            is_read_backwards = texts[worse][::-1] in texts[better]  # as letters such as T, W and O can be
            if is_scrap or is_read_backwards or fuzz.partial_ratio(texts[worse], texts[better]) > 50:
                dropped.add(worse)
        return [line for index, line in enumerate(lines) if index not in dropped]


def _panels_of(reading: ScanReading) -> list[Box]:
    """Return the image's panels whose text is read by itself."""
    scan = reading.scan
    if not scan.panels:
        return []
    placed_lines = []
    for placement, page in zip(scan.placements, reading.pages, strict=True):
        placed_lines += [(placement.in_image(line.corners), line) for line in page]
    return panels_with_own_text(scan.panels, scan.size, placed_lines)


def _overlapping_pairs(first_lines: Sequence[TextBox], second_lines: Sequence[TextBox]) -> list[list[int]]:
    """Return an index into each list for all the pairs whose boxes share over half of the smaller one's area."""
    split = len(first_lines)
    corners = corners_of([*first_lines, *second_lines])
    low = corners.min(axis=1)
    high = corners.max(axis=1)
    areas = (high - low).prod(axis=1)
    shared_sides = np.minimum(high[:split, None], high[split:]) - np.maximum(low[:split, None], low[split:])
    shared_areas = shared_sides.clip(min=0).prod(axis=2)
    smaller_areas = np.minimum(areas[:split, None], areas[split:])
    return list(np.argwhere(shared_areas > 0.5 * smaller_areas).tolist())


def _text(lines: Sequence[TextBox], rows: Rows) -> str:
    """Join the lines into one text, with single spaces within a row and a line break between rows."""
    row_texts = []
    for row in rows:
        words = [word for index in row for word in lines[index].text.split()]
        row_texts.append(" ".join(words))
    return "\n".join(row_texts)


def _row_details(lines: Sequence[TextBox], row: Sequence[int]) -> dict[str, Any]:
    """Return a row's box and, unless it is upright, the name of the turn that sets the image upright for it."""
    members = [lines[index] for index in row]
    details: dict[str, Any] = {"box": [*bounding_box(corners_of(members).reshape(-1, 2))]}
    longest = max(members, key=lambda line: len(line.text))
    agreements = _ORIENTATIONS @ orientation_of(longest.corners).ravel()
    name = _ORIENTATION_NAMES[int(agreements.argmax())]
    middle_letter = longest.text[len(longest.text) // 2]
    # Chinese and Japanese are also written downwards.
    is_column = name == "turned right" and unicodedata.east_asian_width(middle_letter) == "W"
    if name and not is_column:
        details["turn"] = name
    return details
