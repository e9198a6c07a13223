"""From the recogniser's steps to a page's text, its word boxes, and whether it was read. Runs in workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from rapidocr.cal_rec_boxes import CalRecBoxes
from rapidocr.ch_ppocr_rec import TextRecOutput
from rapidocr.ch_ppocr_rec.utils import CTCLabelDecode
from rapidocr.utils.utils import reorder_bidi_for_display

from memesift.embedder.ocr.pages import Frame, extent
from memesift.records import Array

_UNREAD_SHARE = 0.4  # of all the text: one line of two is enough
_UNREAD_AREA = 0.003  # of the image

Piece = tuple[str, float, Array]  # a text, its confidence, and its corners (4, 2)


@dataclass(frozen=True)
class Steps:
    """What the recogniser made of one line."""

    characters: Array  # (steps,): the likeliest of each
    confidences: Array  # (steps,)
    shape: tuple[int, int]  # the line's height and width, as it was cut out
    padded_ratio: float  # its width over its height, as the recogniser saw it


@cache
def _decoder(alphabet: str) -> Any:
    return CTCLabelDecode(alphabet.split("\n"))


def transcribe(
    alphabet: str, right_to_left: bool, min_confidence: float, page: tuple[Frame, Array, Sequence[Steps]]
) -> tuple[str, dict[str, Any]]:
    """The text and the details of a value. `page` has the corners of its lines (n, 4, 2), and their steps."""
    frame, corners, steps = page
    lines = [
        _line(_decoder(alphabet), right_to_left, frame, *line)
        for line in zip(frame.unscaled(corners), steps, strict=True)
    ]
    blank = [("", 0.0, piece[2]) for piece, _ in lines if not piece[0].strip()]  # which is how a foreign script shows
    sure = [(piece, words) for piece, words in lines if piece[0].strip() and piece[1] >= min_confidence]
    unsure = [piece for piece, _ in lines if piece[0].strip() and piece[1] < min_confidence]
    rows = [[sure[place] for place in row] for row in _reading_order([piece[2] for piece, _ in sure])]

    def described(word: str, confidence: float, corners: Any) -> dict[str, Any]:
        return {"word": word, "box": frame.box(corners), "confidence": round(float(confidence), 3)}

    return "\n".join(" ".join(word for piece, _ in row for word in piece[0].split()) for row in rows), {
        "words": [described(*word) for _, words in chain(*rows) for word in words],
        "unsure": [described(*piece) for piece in unsure],
        "unread": _is_unread(frame, [piece for piece, _ in sure], unsure + blank),
    }


def _line(decoder: Any, right_to_left: bool, frame: Frame, corners: Array, steps: Steps) -> tuple[Piece, list[Piece]]:
    """The line, and its words."""
    height, width = steps.shape
    ((text, confidence),), (columns,) = decoder.decode(
        steps.characters[None], steps.confidences[None], True, [width / height], steps.padded_ratio, True
    )
    piece = (reorder_bidi_for_display((text,))[0] if right_to_left else text), confidence, corners
    if not text.strip():
        return piece, []
    extent_only = np.broadcast_to(0, frame.unscaled_shape(height, width))
    placed = CalRecBoxes()([extent_only], [corners], TextRecOutput(txts=piece[:1], word_results=(columns,)))
    return piece, list(chain(*placed.word_results)) or [piece]


def _is_unread(frame: Frame, sure: Sequence[Piece], unsure: Sequence[Piece]) -> bool:
    """By the area of the lines that gave nothing, nonsense, or far fewer letters than they have room for."""
    read = lost = 0.0
    for place, (text, _, corners) in enumerate((*sure, *unsure)):
        length, height = extent(corners)
        if place < len(sure) and sum(map(str.isalnum, text)) >= 0.3 * length / height:
            read += length * height
        elif length >= 2.5 * height:  # a squat piece is more often a face or a pattern than a line
            lost += length * height
    return lost >= max(_UNREAD_SHARE * (read + lost), _UNREAD_AREA * frame.height * frame.width)


def _reading_order(corners: Sequence[Array]) -> list[list[int]]:
    """Pieces as rows. RapidOCR's own fixed tolerance shuffles the words of large text."""
    boxes = np.array(corners).reshape(-1, 4, 2)
    middles, heights = boxes[..., 1].mean(axis=1), np.ptp(boxes[..., 1], axis=1)
    lines: list[list[int]] = []
    for piece in np.argsort(middles, kind="stable").tolist():
        first = lines[-1][0] if lines else piece
        if lines and middles[piece] - middles[first] < 0.4 * min(heights[piece], heights[first]):
            lines[-1].append(piece)
        else:
            lines.append([piece])
    return [sorted(line, key=lambda piece: boxes[piece, :, 0].mean()) for line in lines]
