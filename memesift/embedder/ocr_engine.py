"""RapidOCR, set up for memes. One engine serves one thread at a time."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from rapidocr import RapidOCR
from rapidocr.main import RapidOCRError
from rapidocr.utils.process_img import map_boxes_to_original

from memesift.records import Array


class Engine(RapidOCR):  # type: ignore[misc]
    def __init__(self, options: Mapping[str, Any], folder: Path | None, threads: int) -> None:
        onnxruntime.disable_telemetry_events()  # in case it was imported before memesift could say so
        self._options = options
        self.blank: Any = ()  # after a call: the corners of the print that gave no letter
        # By default every line is padded to the longest of six, and to 320 pixels.
        quick = {
            "Rec.rec_batch_num": 1,
            "Rec.rec_img_shape": [3, 48, 64],
            "EngineConfig.onnxruntime.enable_cpu_mem_arena": True,
        }
        super().__init__(
            params={
                "Global.log_level": "error",
                "Global.use_cls": False,  # the check for upside-down lines costs time, and memes have few
                "Global.return_word_box": True,
                "Global.text_score": 0.0,
                "Det.limit_side_len": options["detect_side"],
                "EngineConfig.onnxruntime.intra_op_num_threads": threads,
                **(quick if "fast" in options else {}),
                **(_other_models(folder) if folder else {}),
            }
        )
        _favour_spaces(self._load_rec_model(), options["space_odds"])

    def detect_and_crop(self, picture: Array, steps: Any) -> Any:
        """With `fast`, a small copy is searched first, and a larger one only where the print is small."""
        if "fast" not in self._options:
            return super().detect_and_crop(picture, steps)
        side, steps["padding_1"] = (picture.shape[0] * picture.shape[1]) ** 0.5, {"top": 0, "left": 0}
        found = self._detect(picture, scale := self._options["first_side"] / side)
        wanted = 2.0  # where nothing was found
        if found.boxes is not None:
            needed = self._options["least_height"] / min(extent(box)[1] for box in found.boxes)
            wanted = 1.5 * needed if needed > scale else scale
        if (wanted := min(wanted, self._options["last_side"] / side, 2)) > 1.2 * scale:
            found = self._detect(picture, wanted)
        if found.boxes is None:
            raise RapidOCRError("no print")
        return self.crop_text_regions(picture, found.boxes), found

    def _detect(self, picture: Array, scale: float) -> Any:
        detector = self._load_det_model()
        detector.limit_type, side = ("max", max(picture.shape[:2])) if scale < 1 else ("min", min(picture.shape[:2]))
        detector.limit_side_len = side * scale
        return detector(picture)

    def build_final_output(self, picture: Array, found: Any, turned: Any, read: Any, crops: Any, steps: Any) -> Any:
        """RapidOCR drops the print that it can't read a letter of, which is how a foreign script shows."""
        self.blank = ()
        if found.boxes is not None and read.txts is not None:
            boxes = found.boxes[[not text.strip() for text in read.txts]]
            self.blank = map_boxes_to_original(boxes, steps, *picture.shape[:2])
        return super().build_final_output(picture, found, turned, read, crops, steps)


def extent(corners: Array) -> tuple[float, float]:
    """A piece's length and height, however it is turned."""
    height, length = sorted(float(np.linalg.norm(corners[0] - corners[other])) for other in (1, 3))
    return length, max(height, 1.0)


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


def _favour_spaces(recogniser: Any, odds: float) -> None:
    """Meme fonts set words so tight that the recogniser prefers "nothing" to "space", and runs them together."""
    decode = recogniser.postprocess_op

    def decode_with_spaces(steps: Array, *arguments: Any, **options: Any) -> Any:
        nothing, space = steps[..., 0], steps[..., -1]  # of (lines, steps, characters) probabilities
        steps[..., -1] = np.where(nothing + space > 0.5, (space * odds).clip(max=1), space)
        return decode(steps, *arguments, **options)

    recogniser.postprocess_op = decode_with_spaces
