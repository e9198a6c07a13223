"""`ocr`: the printed text, with a box and a confidence for each word, read by RapidOCR on the CPU."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from memesift.embedder.ocr_engine import Engine, extent
from memesift.embedder.threads import cores
from memesift.records import Array, Identity, Value

_MOST_WORKERS = 8  # a large picture takes each some hundred MB
_MOST_ASPECT = 4  # the detector scales the short side up, so a narrow picture is padded first
_UNREAD_SHARE = 0.4  # of all the print: one line of two is enough
_UNREAD_AREA = 0.003  # of the picture

Piece = tuple[str, float, Array]  # a text, its confidence, and its corners (4, 2)


@dataclass(frozen=True)
class Page:
    pixels: Image.Image
    scale: float  # from these pixels back to the picture's

    def box(self, corners: Any) -> list[int]:
        """Left, top, right and bottom, in the picture's own pixels."""
        points = np.array(corners) * self.scale  # (4, 2)
        return [round(edge) for edge in (*points.min(axis=0), *points.max(axis=0))]


class Ocr:
    """A value's details hold `words`, and `unsure`: the pieces of print too doubtful to go into the text.

    `unread` says that much of the print is like that. `folder` holds other models than RapidOCR's own.
    """

    def __init__(self, identity: Identity, folder: Path | None) -> None:
        self._max_side = int(identity.options["max_side"])
        self._least_confidence = float(identity.options["least_confidence"])
        # These networks are too small to keep several cores busy, so each core takes whole pictures.
        self._workers = min(cores(), _MOST_WORKERS)
        self._new_engine = partial(Engine, identity.options, folder, cores() // self._workers)
        self._idle = [self._new_engine()]
        self.batch_size = 8 * self._workers

    def prepare(self, item: Image.Image) -> Page:
        scale = max(1.0, max(item.size) / self._max_side)
        if scale > 1:
            item = item.resize((round(item.width / scale), round(item.height / scale)), Image.Resampling.LANCZOS)
        least = max(item.size) // _MOST_ASPECT
        border = (0, 0, max(0, least - item.width), max(0, least - item.height))
        return Page(ImageOps.expand(item, border, fill="grey"), scale)

    def encode(self, batch: Sequence[Page]) -> list[Value]:
        self._idle += [self._new_engine() for _ in range(min(self._workers, len(batch)) - len(self._idle))]
        with ThreadPoolExecutor(self._workers) as pool:
            return list(pool.map(self._read, batch))

    def _read(self, page: Page) -> Value:
        engine = self._idle.pop()
        try:
            result = engine(page.pixels)  # never a string, which RapidOCR would take for an address
            blank = [("", 0.0, corners) for corners in engine.blank]
        finally:
            self._idle.append(engine)
        if not getattr(result, "txts", None):
            return Value(text="", details={"words": [], "unsure": [], "unread": _is_unread(page, [], blank)})

        def described(word: str, confidence: float, corners: Any) -> dict[str, Any]:
            return {"word": word, "box": page.box(corners), "confidence": round(float(confidence), 3)}

        pieces = list(zip(result.txts, result.scores, result.boxes, strict=True))
        sure = [place for place, score in enumerate(result.scores) if score >= self._least_confidence]
        lines = [[sure[place] for place in line] for line in _reading_order(result.boxes[sure])]
        # RapidOCR's word boxes go out of step if it fails to place one piece's words.
        placed = len(result.word_results) == len(pieces) and all(isinstance(w, tuple) for w in result.word_results)
        words = result.word_results if placed else [[piece] for piece in pieces]
        unsure = [piece for place, piece in enumerate(pieces) if place not in sure]
        return Value(
            text="\n".join(" ".join(chain(*(result.txts[place].split() for place in line))) for line in lines),
            details={
                "words": [described(*word) for place in chain(*lines) for word in words[place]],
                "unsure": [described(*piece) for piece in unsure],
                "unread": _is_unread(page, [pieces[place] for place in sure], unsure + blank),
            },
        )


def _is_unread(page: Page, sure: Sequence[Piece], unsure: Sequence[Piece]) -> bool:
    """By the area of the lines that gave nothing, nonsense, or far fewer letters than they have room for."""
    read = lost = 0.0
    for place, (text, _, corners) in enumerate((*sure, *unsure)):
        length, height = extent(corners)
        if place < len(sure) and sum(map(str.isalnum, text)) >= 0.3 * length / height:
            read += length * height
        elif length >= 2.5 * height:  # a squat piece is more often a face or a pattern than a line
            lost += length * height
    return lost >= max(_UNREAD_SHARE * (read + lost), _UNREAD_AREA * page.pixels.width * page.pixels.height)


def _reading_order(boxes: Array) -> list[list[int]]:
    """Pieces of print (n, 4, 2) as lines. RapidOCR's own fixed tolerance shuffles the words of large print."""
    middles, heights = boxes[..., 1].mean(axis=1), np.ptp(boxes[..., 1], axis=1)
    lines: list[list[int]] = []
    for piece in np.argsort(middles, kind="stable").tolist():
        first = lines[-1][0] if lines else piece
        if lines and middles[piece] - middles[first] < 0.4 * min(heights[piece], heights[first]):
            lines[-1].append(piece)
        else:
            lines.append([piece])
    return [sorted(line, key=lambda piece: boxes[piece, :, 0].mean()) for line in lines]
