"""From the recognisers' steps to an image's text, its word boxes, and whether it was read. Runs in workers."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from bidi.algorithm import get_display
from rapidfuzz import fuzz

from memesift._core.records import Array
from memesift._core.regions import TURNS, Box
from memesift.embedder import boxes
from memesift.embedder.ocr.pages import Frame, Scan, extent
from memesift.embedder.ocr.panel_text import ordering_panels, split_by_panel
from memesift.embedder.ocr.reading_order import Rows, reading_order, rows_of
from memesift.embedder.ocr.steps import Steps
from memesift.embedder.ocr.turns import axes, needs_second_look
from memesift.embedder.ocr.words import characters_of, letters_of, words_of

Transcript = tuple[str, dict[str, Any]]  # the text and the details of a value

_UNREAD_SHARE = 0.4  # of all the text: one line of two is enough
_UNREAD_AREA = 0.003  # of the image
_UNREAD_PANEL = 0.04  # of a panel's area, where the rest of the image is read
# A line of real size: its least height in pixels and as a share of the image's short side, and its length in heights.
_REAL_HEIGHT = 14
_REAL_SHARE = 0.025
_REAL_LENGTH = 3.5
_COVERED = 0.6  # of a curve, by lines that were read. Straight lines that touch look like one curve
_MAX_LINES = 900  # of a page: the detector gives no more than 1,000
_MIN_HEIGHT = 9  # pixels, of a thumbnail's lines
_TURN_NAMES = list(TURNS)
_TURN_AXES = np.array([turn.axes for turn in TURNS.values()]).reshape(-1, 4)


@dataclass(frozen=True)
class Piece:
    text: str
    confidence: float
    corners: Array  # (4, 2), in the image's own pixels
    words: Sequence["Piece"] = ()

    @cached_property
    def box(self) -> Box:
        across, down = self.corners.T.tolist()
        return round(min(across)), round(min(down)), round(max(across)), round(max(down))

    @property
    def is_steep(self) -> bool:
        left, top, right, bottom = self.box
        return bottom - top > right - left

    def to_json(self) -> dict[str, Any]:
        return {"word": self.text, "box": [*self.box], "confidence": round(float(self.confidence), 3)}


@dataclass(frozen=True)
class Transcriber:
    alphabets: Sequence[str]  # each recogniser's characters, one on a line
    min_confidence: float
    counts_each_line: bool  # False for the first version of `unread`, which older stores name

    def plain(self, page: tuple[Frame, Sequence[Steps]]) -> Transcript:
        """The whole image as one page, upright, with its rows running across."""
        frame, lines = page
        pieces = [self._piece(frame, line) for line in lines]
        sure = list(filter(self._is_sure, pieces))
        unread = self._is_unread(pieces, _UNREAD_AREA * frame.height * frame.width * frame.scale**2)
        return self._transcript(pieces, sure, rows_of(_corners(sure)), unread)

    def unless_doubtful(self, read: tuple[Scan, Sequence[Sequence[Steps]]]) -> Transcript | None:
        """Transcribe each page's lines as they were found. Return None if some may be turned or mirrored."""
        scan, pages = read
        if any(map(needs_second_look, scan.frames, pages)):
            return None
        return self((scan, pages[0], pages))

    def __call__(self, read: tuple[Scan, Sequence[Steps], Sequence[Sequence[Steps]]]) -> Transcript:
        """`read` has the first page's lines as they were found, and then each page's lines upright."""
        scan, first, pages = read
        placed = ((at.in_image(line.corners), line) for at, own in zip(scan.frames, pages, strict=True) for line in own)
        panels = ordering_panels(scan.panels, scan.size, list(placed)) if scan.panels else []
        pieces: list[Piece] = []
        for frame, lines in zip(scan.frames, pages, strict=True):
            parts = [part for line in lines for part in split_by_panel(frame, line, panels)]
            pieces = self._merged(pieces, [self._piece(frame, part) for part in parts])
        sure = list(filter(self._is_sure, pieces))
        rows = reading_order(_corners(sure), np.array([_is_right_to_left(one.text) for one in sure], bool), panels)
        unread = max(map(len, pages)) > _MAX_LINES or self._has_lost_text(scan, pieces, panels)
        unread = unread or (self.counts_each_line and self._has_lost_line(scan, pieces))
        text, details = self._transcript(pieces, sure, rows, unread)
        if rows:
            details["lines"] = [_line([sure[place] for place in row]) for row in rows]
        if len(pages) == 1 and pages[0] is first and len(pieces) == len(first):  # so they are those very lines
            plain = _text(sure, rows_of(_corners(sure)))
        else:
            plain = self._plain_text(scan.frames[0], first)
        if plain != text:
            details["plain"] = plain
        return text, details

    def _plain_text(self, frame: Frame, lines: Sequence[Steps]) -> str:
        sure = list(filter(self._is_sure, (self._piece(frame, line, words=False) for line in lines)))
        return _text(sure, rows_of(_corners(sure)))

    def _is_sure(self, piece: Piece) -> bool:
        return bool(piece.text.strip()) and piece.confidence >= self.min_confidence

    def _transcript(self, pieces: Sequence[Piece], sure: Sequence[Piece], rows: Rows, unread: bool) -> Transcript:
        return _text(sure, rows), {
            "words": [word.to_json() for place in chain(*rows) for word in sure[place].words or [sure[place]]],
            "unsure": [piece.to_json() for piece in pieces if piece.text.strip() and not self._is_sure(piece)],
            "unread": unread,
        }

    def _piece(self, frame: Frame, steps: Steps, *, words: bool = True) -> Piece:
        letters = letters_of(steps, characters_of(self.alphabets[steps.recogniser]))
        corners = frame.in_image(steps.corners)
        text = _as_written(letters.text)
        if not words:
            return Piece(text, letters.confidence, corners)
        own = [Piece(_as_written(w.text), w.confidence, w.corners) for w in words_of(letters, steps, corners)]
        return Piece(text, letters.confidence, corners, own[::-1] if _is_right_to_left(text) else own)

    def _merged(self, known: list[Piece], new: list[Piece]) -> list[Piece]:
        """Of two readings of one place the fuller stays. Both do if they say different things, as two grounds may."""
        if not known or not new:
            return known + new
        pieces = known + new
        split = len(known)
        low = _corners(pieces).min(axis=1)
        high = _corners(pieces).max(axis=1)
        common = np.minimum(high[:split, None], high[split:]) - np.maximum(low[:split, None], low[split:])
        sizes = (high - low).prod(axis=1)
        dropped = set()
        overlaps = common.clip(min=0).prod(axis=2) > 0.5 * np.minimum(sizes[:split, None], sizes[split:])
        texts = ["".join(piece.text.split()).casefold() for piece in pieces]
        for pair in (np.argwhere(overlaps) + np.array([0, split])).tolist():
            worse, better = sorted(pair, key=lambda n: len(texts[n]) * (pieces[n].confidence - 0.7))
            is_scrap = not self._is_sure(pieces[worse]) or len(texts[worse]) < 3
            if is_scrap or fuzz.partial_ratio(texts[worse], texts[better]) > 50:
                dropped.add(worse)
        return [piece for place, piece in enumerate(pieces) if place not in dropped]

    def _has_lost_text(self, scan: Scan, pieces: Sequence[Piece], panels: Sequence[Box]) -> bool:
        heights = [extent(piece.corners)[1] for piece in pieces if self._is_sure(piece)]
        if scan.is_thumbnail and (len(heights) < max(1, len(pieces)) or min(heights) < _MIN_HEIGHT):
            return True
        if not heights and any(length >= 4 * height for length, height in (extent(one.corners) for one in pieces)):
            return True  # however small, it is all the text that there is
        short, long = sorted(scan.size)
        return self._is_unread(pieces, _UNREAD_AREA * short * min(long, 3 * short)) or any(
            self._is_unread([one for one in pieces if boxes.share_inside(one.box, box) > 0.5], least)
            for box in panels
            if (least := _UNREAD_PANEL * boxes.area(box)) and boxes.area(box) >= boxes.MIN_PICTURE**2
        )

    def _has_lost_line(self, scan: Scan, pieces: Sequence[Piece]) -> bool:
        """Tell whether any one line of real size was seen and not read, be it straight or curved."""
        # A large arch may give one wide box with a single letter.
        read = [piece.box for piece in pieces if self._is_read(piece) and len(piece.text.strip()) > 2]
        lost = [extent(piece.corners) for piece in pieces if not self._is_read(piece)]
        steep = [piece for piece in pieces if piece.box in read and piece.is_steep]
        for frame, curves in zip(scan.frames, scan.curves, strict=True):
            for curve in curves:
                box = Piece("", 0, frame.in_image(curve.corners)).box
                if sum(boxes.share_inside(box, other) for other in read) >= _COVERED:
                    continue
                # The sides of a deep arch are read as steep lines, and its top is the rest of the same line.
                sides = sum(extent(piece.corners)[0] for piece in steep if boxes.share_inside(box, piece.box))
                lost.append((curve.length * frame.scale + sides, curve.height * frame.scale))
        least_height = max(_REAL_HEIGHT, _REAL_SHARE * min(scan.size))
        # A deep arch gives a squat box with a few letters of nonsense.
        unsure = [extent(piece.corners) for piece in pieces if not self._is_sure(piece) and len(piece.text.strip()) > 5]
        if any(height >= 4 * least_height for _, height in unsure):
            return True
        return any(height >= least_height and length >= _REAL_LENGTH * height for length, height in lost)

    def _is_read(self, piece: Piece) -> bool:
        """A line that gave far fewer letters than it has room for was not read."""
        length, height = extent(piece.corners)
        return self._is_sure(piece) and sum(map(str.isalnum, piece.text)) >= 0.3 * length / height

    def _is_unread(self, pieces: Sequence[Piece], min_area: float) -> bool:
        """By the area of the lines that gave nothing, nonsense, or far fewer letters than they have room for."""
        read = lost = 0.0
        for piece in pieces:
            length, height = extent(piece.corners)
            if self._is_read(piece):
                read += length * height
            elif length >= 2.5 * height:  # a squat piece is more often a face or a pattern than a line
                lost += length * height
        return lost >= max(_UNREAD_SHARE * (read + lost), min_area)


def _corners(pieces: Sequence[Piece]) -> Array:
    return np.array([piece.corners for piece in pieces]).reshape(-1, 4, 2)


def _text(pieces: Sequence[Piece], rows: Rows) -> str:
    return "\n".join(" ".join(word for place in row for word in pieces[place].text.split()) for row in rows)


def _as_written(seen: str) -> str:
    """A recogniser gives the letters from left to right. The bidirectional algorithm undoes itself."""
    if seen.isascii() or not any(unicodedata.bidirectional(letter) in ("AL", "R") for letter in seen):
        return seen
    return str(get_display(seen, base_dir="R" if _is_right_to_left(seen) else "L"))


def _is_right_to_left(text: str) -> bool:
    if text.isascii():
        return False
    kinds = list(map(unicodedata.bidirectional, text))
    return kinds.count("AL") + kinds.count("R") > kinds.count("L")


def _line(row: Sequence[Piece]) -> dict[str, Any]:
    """Its box, and the turn that sets the image upright for it. Chinese and Japanese are also written downwards."""
    longest = max(row, key=lambda piece: len(piece.text))
    turn = _TURN_NAMES[int((_TURN_AXES @ axes(longest.corners).ravel()).argmax())]
    is_column = turn == "turned right" and unicodedata.east_asian_width(longest.text[len(longest.text) // 2]) == "W"
    box = Piece("", 0, _corners(row).reshape(-1, 2)).box
    return {"box": [*box]} | ({"turn": turn} if turn and not is_column else {})
