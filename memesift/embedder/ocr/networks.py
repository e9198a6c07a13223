"""Run OCR's detector and recogniser: choose the runtime for a device, and use ONNX Runtime on a CPU."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np
import onnxruntime

from memesift._core.records import Array
from memesift.embedder.ocr.line_reading import favour_spaces
from memesift.embedder.ocr.model_files import ModelFiles
from memesift.embedder.ocr.pages import LINE_HEIGHT, Line
from memesift.embedder.runtime.cores import cores

__all__ = ["ModelFiles", "Networks", "OnnxNetworks", "load"]

log = logging.getLogger(__name__)

_MAX_THREADS = 8  # a large page takes each some hundred MB
_LEVELS = ((np.arange(256, dtype=np.float32) / 255 - 0.5) / 0.5).astype(np.float32)  # both networks take -1 to 1


class Networks(Protocol):
    """A detector and a recogniser on some runtime.

    Each method takes several batches, so that a device can be given all of them before it is waited for.
    """

    threads: int  # that may call it at once
    pages_at_once: int  # for each thread
    max_pixels: int  # of one batch

    def in_float32(self) -> AbstractContextManager[object]:
        """Return a context that keeps the networks in full float32. Call the other methods inside it."""

    def batch_width(self, padded_width: int) -> int:
        """Return the width that a line has in a batch. Lines for which it is the same can share one."""

    def detect(self, batches: Sequence[Sequence[Array]]) -> list[Array]:
        """Return each pixel's probability of text, as (n, h, w) for each batch of pages (h, w, 3) uint8."""

    def recognise(self, batches: Sequence[Sequence[Line]], space_odds: float) -> list[list[tuple[Array, Array]]]:
        """Return, for each line of each batch, the likeliest character at each step and its probability."""


def load(files: ModelFiles, device: str, *, fast: bool) -> Networks:
    """Load the networks in torch for a GPU, and otherwise in ONNX Runtime, which is the faster on a CPU."""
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


class OnnxNetworks:
    """The networks in ONNX Runtime. They are too small to keep several cores busy, so each core takes whole pages."""

    pages_at_once = 1
    max_pixels = 6 * LINE_HEIGHT * 1024

    def __init__(self, files: ModelFiles, *, keep_memory: bool = False) -> None:
        onnxruntime.disable_telemetry_events()  # in case it was imported before memesift could say so
        self.threads = min(cores(), _MAX_THREADS)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.enable_cpu_mem_arena = keep_memory
        options.intra_op_num_threads = 1 + cores() - self.threads  # the callers' threads, and the spare cores
        providers = ["CPUExecutionProvider"]
        self._detector = onnxruntime.InferenceSession(files.detector, options, providers=providers)
        self._recogniser = onnxruntime.InferenceSession(files.recogniser, options, providers=providers)

    def in_float32(self) -> AbstractContextManager[object]:
        return nullcontext()

    def batch_width(self, padded_width: int) -> int:
        return padded_width

    def detect(self, batches: Sequence[Sequence[Array]]) -> list[Array]:
        maps = []
        for pages in batches:
            inputs = _LEVELS[np.stack(pages).transpose(0, 3, 1, 2)]
            maps.append(_run(self._detector, inputs)[:, 0])
        return maps

    def recognise(self, batches: Sequence[Sequence[Line]], space_odds: float) -> list[list[tuple[Array, Array]]]:
        readings = []
        for lines in batches:
            inputs = np.zeros((len(lines), 3, LINE_HEIGHT, lines[0].padded_width), np.float32)
            for row, line in zip(inputs, lines, strict=True):
                row[..., : line.pixels.shape[1]] = _LEVELS[line.pixels.transpose(2, 0, 1)]
            probabilities = _run(self._recogniser, inputs)
            favour_spaces(probabilities, space_odds)
            characters = probabilities.argmax(axis=2)
            confidences = probabilities.max(axis=2)
            readings.append(list(zip(characters, confidences, strict=True)))
        return readings


def _run(session: Any, inputs: Array) -> Array:
    """Run an ONNX Runtime session that has one input, and return its first output."""
    outputs: Array = session.run(None, {session.get_inputs()[0].name: np.ascontiguousarray(inputs)})[0]
    return outputs
