"""OCR's detector and recogniser: their files, and the runtime for a device."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import onnx
import onnxruntime
import yaml

from memesift._core.records import Array
from memesift.embedder.ocr.pages import LINE_HEIGHT, Line
from memesift.embedder.runtime.cores import cores

log = logging.getLogger(__name__)

_MAX_THREADS = 8  # a large page takes each some hundred MB
_LEVELS = ((np.arange(256, dtype=np.float32) / 255 - 0.5) / 0.5).astype(np.float32)  # both networks take -1 to 1


@dataclass(frozen=True)
class ModelFiles:
    detector: Path
    recogniser: Path
    characters: Path | None  # unless the recogniser holds them

    @classmethod
    def find(cls, bundled: Path, own: Path | None) -> Self:
        """`own` has a recogniser, with its characters inside or in a file beside it, and perhaps a `*det*.onnx`."""
        detector = bundled / "PP-OCRv6_det_small.onnx"
        if own is None:
            return cls(detector, bundled / "PP-OCRv6_rec_small.onnx", None)
        if (own / "inference.onnx").exists() and not any(own.glob("*rec*.onnx")):  # as PaddleOCR publishes it
            return cls(detector, own / "inference.onnx", own / "inference.yml")
        recognisers, detectors, lists = (sorted(own.glob(name)) for name in ("*rec*.onnx", "*det*.onnx", "*.txt"))
        if len(recognisers) != 1 or len(detectors) > 1 or len(lists) > 1:
            raise ValueError("expected one *rec*.onnx, and at most one *det*.onnx and one .txt file of characters")
        return cls(next(iter(detectors), detector), recognisers[0], next(iter(lists), None))

    def alphabet(self) -> str:
        """One character on each line."""
        inside = {entry.key: entry.value for entry in onnx.load(self.recogniser).metadata_props}
        if "character" in inside:
            return "\n".join(inside["character"].splitlines())
        if self.characters is None:
            raise ValueError("it lacks the .txt file of its characters")
        text = self.characters.read_text(encoding="utf-8-sig")
        if self.characters.suffix == ".yml":
            return "\n".join(yaml.load(text, yaml.BaseLoader)["PostProcess"]["character_dict"])  # all as strings
        return text.removesuffix("\n")


class Networks(Protocol):
    """Each method takes several batches, so that a device can be given all of them before it is waited for."""

    threads: int  # that may call it at once
    pages_at_once: int  # for each thread
    max_pixels: int  # of one batch

    def in_float32(self) -> AbstractContextManager[object]:
        """The other methods are called inside it."""

    def batch_width(self, padded_width: int) -> int:
        """Lines for which this is the same can share a batch."""

    def detect(self, batches: Sequence[Sequence[Array]]) -> list[Array]:
        """Pages (h, w, 3) uint8, to each pixel's probability of text: (n, h, w) for each batch."""

    def recognise(self, batches: Sequence[Sequence[Line]], space_odds: float) -> list[list[tuple[Array, Array]]]:
        """For each line, the likeliest character of each step and its probability."""


def load(files: ModelFiles, device: str, *, fast: bool) -> Networks:
    """torch on a GPU. On a CPU, ONNX Runtime is the faster: see `bench.ocr_runtimes`."""
    if device != "cpu":
        from memesift.embedder.runtime import devices

        chosen = devices.choose(device)
        if chosen.type not in ("cpu", "mps"):
            from memesift.embedder.ocr.torch_networks import TorchNetworks

            try:
                return TorchNetworks(files, chosen)
            except NotImplementedError as error:
                log.warning("OCR runs on the CPU: %s", error)
    return OnnxNetworks(files, keep_memory=fast)


def favour_spaces(steps: Any, odds: float) -> None:
    """Meme fonts set words so tight that the recogniser prefers "nothing" to "space", and runs them together."""
    nothing, space = steps[..., 0], steps[..., -1]  # of (lines, steps, characters) probabilities, in NumPy or torch
    steps[..., -1] = (space * (1 + (odds - 1) * (nothing + space > 0.5))).clip(max=1)


class OnnxNetworks:
    """These networks are too small to keep several cores busy, so each core takes whole pages."""

    pages_at_once = 1
    max_pixels = 6 * LINE_HEIGHT * 1024

    def __init__(self, files: ModelFiles, *, keep_memory: bool = False) -> None:
        onnxruntime.disable_telemetry_events()  # in case it was imported before memesift could say so
        self.threads = min(cores(), _MAX_THREADS)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.enable_cpu_mem_arena = keep_memory
        options.intra_op_num_threads = 1 + cores() - self.threads  # the callers' threads, and the spare cores
        self._detector, self._recogniser = (
            onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
            for file in (files.detector, files.recogniser)
        )

    def in_float32(self) -> AbstractContextManager[object]:
        return nullcontext()

    def batch_width(self, padded_width: int) -> int:
        return padded_width

    def detect(self, batches: Sequence[Sequence[Array]]) -> list[Array]:
        return [_run(self._detector, _LEVELS[np.stack(pages).transpose(0, 3, 1, 2)])[:, 0] for pages in batches]

    def recognise(self, batches: Sequence[Sequence[Line]], space_odds: float) -> list[list[tuple[Array, Array]]]:
        found = []
        for lines in batches:
            inputs = np.zeros((len(lines), 3, LINE_HEIGHT, lines[0].padded_width), np.float32)
            for row, line in zip(inputs, lines, strict=True):
                row[..., : line.pixels.shape[1]] = _LEVELS[line.pixels.transpose(2, 0, 1)]
            favour_spaces(steps := _run(self._recogniser, inputs), space_odds)
            found.append(list(zip(steps.argmax(axis=2), steps.max(axis=2), strict=True)))
        return found


def _run(session: Any, inputs: Array) -> Array:
    outputs: Array = session.run(None, {session.get_inputs()[0].name: np.ascontiguousarray(inputs)})[0]
    return outputs
