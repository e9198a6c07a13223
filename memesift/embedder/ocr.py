"""`ocr`: the printed text, with a box and a confidence for each word, read by RapidOCR on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import onnxruntime
from PIL import Image, ImageOps
from rapidocr import RapidOCR

from memesift.records import Array, Identity, Value

_MOST_ASPECT = 4  # the detector scales the short side up, so a narrow picture is padded first


@dataclass(frozen=True)
class Page:
    pixels: Image.Image
    scale: float  # from these pixels back to the picture's


class Ocr:
    batch_size = 1

    def __init__(self, identity: Identity) -> None:
        onnxruntime.disable_telemetry_events()  # in case it was imported before memesift could say so
        self._max_side = int(identity.options["max_side"])
        self._engine = RapidOCR(
            params={
                "Global.log_level": "error",
                "Global.use_cls": False,  # the check for upside-down lines costs time, and memes have few
                "Global.return_word_box": True,
                "Det.limit_side_len": int(identity.options["detect_side"]),
            }
        )

    def prepare(self, item: Image.Image) -> Page:
        scale = max(1.0, max(item.size) / self._max_side)
        if scale > 1:
            item = item.resize((round(item.width / scale), round(item.height / scale)), Image.Resampling.LANCZOS)
        least = max(item.size) // _MOST_ASPECT
        border = (0, 0, max(0, least - item.width), max(0, least - item.height))
        return Page(ImageOps.expand(item, border, fill="grey"), scale)

    def encode(self, batch: Sequence[Page]) -> list[Value]:
        return [self._read(page) for page in batch]

    def _read(self, page: Page) -> Value:
        result = self._engine(page.pixels)  # never a string, which RapidOCR would take for an address
        if not getattr(result, "txts", None):
            return Value(text="", details={"words": []})
        lines = _reading_order(result.boxes)
        words = []
        # RapidOCR gives no word boxes at all if it fails to place one piece's words.
        pieces = result.word_results if len(result.word_results) == len(result.txts) else None
        for piece in chain(*lines):
            whole = [(result.txts[piece], result.scores[piece], result.boxes[piece])]
            for word, confidence, corners in pieces[piece] if pieces and isinstance(pieces[piece], tuple) else whole:
                points = np.array(corners) * page.scale  # (4, 2)
                box = [round(edge) for edge in (*points.min(axis=0), *points.max(axis=0))]
                words.append({"word": word, "box": box, "confidence": round(float(confidence), 3)})
        text = "\n".join(" ".join(result.txts[piece] for piece in line) for line in lines)
        return Value(text=text, details={"words": words})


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
