"""`ocr`: the printed text, with a box and a confidence for each word, read by RapidOCR on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageOps
from rapidocr import RapidOCR
from rapidocr.utils.process_img import map_boxes_to_original

from memesift.records import Array, Identity, Value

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


class _Engine(RapidOCR):  # type: ignore[misc]
    """RapidOCR drops the print that it finds and can't read a letter of, which is how a foreign script shows."""

    blank: Any = ()

    def build_final_output(self, picture: Array, found: Any, turned: Any, read: Any, crops: Any, steps: Any) -> Any:
        self.blank = ()
        if found.boxes is not None and read.txts is not None:
            boxes = found.boxes[[not text.strip() for text in read.txts]]
            self.blank = map_boxes_to_original(boxes, steps, *picture.shape[:2])
        return super().build_final_output(picture, found, turned, read, crops, steps)


class Ocr:
    """A value's details hold `words`, and `unsure`: the pieces of print too doubtful to go into the text.

    `unread` says that much of the print is like that. `folder` holds other models than RapidOCR's own.
    """

    batch_size = 1

    def __init__(self, identity: Identity, folder: Path | None) -> None:
        onnxruntime.disable_telemetry_events()  # in case it was imported before memesift could say so
        self._max_side = int(identity.options["max_side"])
        self._least_confidence = float(identity.options["least_confidence"])
        self._engine = _Engine(
            params={
                "Global.log_level": "error",
                "Global.use_cls": False,  # the check for upside-down lines costs time, and memes have few
                "Global.return_word_box": True,
                "Global.text_score": 0.0,
                "Det.limit_side_len": int(identity.options["detect_side"]),
                **(_other_models(folder) if folder else {}),
            }
        )
        _favour_spaces(self._engine._load_rec_model(), float(identity.options["space_odds"]))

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
        blank = [("", 0.0, corners) for corners in self._engine.blank]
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


def _other_models(folder: Path) -> dict[str, Any]:
    """`*rec*.onnx`, with its characters inside or in a `.txt` file, and perhaps a `*det*.onnx`."""
    recognisers, detectors, keys = (sorted(folder.glob(name)) for name in ("*rec*.onnx", "*det*.onnx", "*.txt"))
    if len(recognisers) != 1 or len(detectors) > 1 or len(keys) > 1:
        raise ValueError("expected one *rec*.onnx, and at most one *det*.onnx and one .txt file of characters")
    if not keys and "character" not in onnxruntime.InferenceSession(recognisers[0]).get_modelmeta().custom_metadata_map:
        raise ValueError("it lacks the .txt file of its characters")  # RapidOCR would download some other one
    paths = {"Rec.model_path": recognisers, "Det.model_path": detectors, "Rec.rec_keys_path": keys}
    order = {"Rec.lang_type": "arabic"} if "arabic" in recognisers[0].name else {}  # read from right to left
    return {name: str(found[0]) for name, found in paths.items() if found} | order


def _is_unread(page: Page, sure: Sequence[Piece], unsure: Sequence[Piece]) -> bool:
    """By the area of the lines that gave nothing, nonsense, or far fewer letters than they have room for."""
    read = lost = 0.0
    for place, (text, _, corners) in enumerate((*sure, *unsure)):
        length, height = _extent(corners)
        if place < len(sure) and sum(map(str.isalnum, text)) >= 0.3 * length / height:
            read += length * height
        elif length >= 2.5 * height:  # a squat piece is more often a face or a pattern than a line
            lost += length * height
    return lost >= max(_UNREAD_SHARE * (read + lost), _UNREAD_AREA * page.pixels.width * page.pixels.height)


def _extent(corners: Array) -> tuple[float, float]:
    """A piece's length and height, however it is turned."""
    height, length = sorted(float(np.linalg.norm(corners[0] - corners[other])) for other in (1, 3))
    return length, max(height, 1.0)


def _favour_spaces(recogniser: Any, odds: float) -> None:
    """Meme fonts set words so tight that the recogniser prefers "nothing" to "space", and runs them together."""
    decode = recogniser.postprocess_op

    def decode_with_spaces(steps: Array, *arguments: Any, **options: Any) -> Any:
        nothing, space = steps[..., 0], steps[..., -1]  # of (lines, steps, characters) probabilities
        steps[..., -1] = np.where(nothing + space > 0.5, (space * odds).clip(max=1), space)
        return decode(steps, *arguments, **options)

    recogniser.postprocess_op = decode_with_spaces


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
