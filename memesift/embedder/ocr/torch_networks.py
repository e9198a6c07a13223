"""OCR's networks as torch modules, in batches across pages. Only bytes go to the device, and little comes back."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from memesift._core.records import Array
from memesift.embedder.ocr.line_reading import favour_spaces
from memesift.embedder.ocr.model_files import ModelFiles
from memesift.embedder.ocr.onnx_module import OnnxModule
from memesift.embedder.ocr.padding import PaddingMask
from memesift.embedder.ocr.pages import LINE_HEIGHT, Line
from memesift.embedder.runtime import devices

_WIDTH_STEP = 128


class _QueuedBatch(NamedTuple):
    """A batch of lines that the device may still be reading. The two functions wait for their arrays."""

    characters: Callable[[], Array]  # (lines, steps)
    confidences: Callable[[], Array]  # (lines, steps)
    step_counts: Array  # (lines,): how many of the steps belong to each line


class TorchNetworks:
    """The networks in torch. They run in float32, since the text must be that of ONNX Runtime."""

    threads = 3
    pages_at_once = 64

    def __init__(self, files: ModelFiles, device: torch.device) -> None:
        self._device = device
        self.max_pixels = 4_000_000 if device.type == "cuda" else 300_000  # a pixel takes up to 600 bytes on the way
        self.detector = OnnxModule(files.detector).to(device)
        self.recogniser = OnnxModule(files.recogniser).to(device)
        try:
            with self.in_float32():
                self._check()
        except (TypeError, AttributeError, KeyError) as error:
            raise NotImplementedError(f"a network uses an operator in an unknown way: {error}") from error

    @torch.no_grad()
    def _check(self) -> None:
        """Try both networks on noise, and raise `NotImplementedError` if padding changes the recogniser's output.

        A custom recogniser may look across its width in a way that the mask does not know.
        """
        noise = np.random.default_rng(0).integers(256, size=(64, 192, 3), dtype=np.uint8)
        pixels = self._inputs([noise])
        self.detector(pixels)
        lines = pixels[:, :, :LINE_HEIGHT]
        alone = self.recogniser(lines[..., :101])
        step_count = alone.shape[1]
        mask = PaddingMask([101], lines)
        padded = self.recogniser(lines, mask)
        if mask.widths[0] != step_count or (padded[:, :step_count] - alone).abs().max() > 0.02:
            raise NotImplementedError("padding changes what this recogniser reads")

    def in_float32(self) -> AbstractContextManager[object]:
        return devices.full_float32()

    def batch_width(self, padded_width: int) -> int:
        return math.ceil(padded_width / _WIDTH_STEP) * _WIDTH_STEP

    def _inputs(self, images: Sequence[Array]) -> Tensor:
        """Send images (h, w, 3) uint8 to the device as (n, 3, h, w) from -1 to 1, with the channels last in memory."""
        return (devices.stack(images, self._device).permute(0, 3, 1, 2) / 255 - 0.5) / 0.5

    @torch.no_grad()
    def detect(self, batches: Sequence[Sequence[Array]]) -> list[Array]:
        queued = []
        for pages in batches:
            maps = self.detector(self._inputs(pages))[:, 0]
            queued.append(devices.fetch(maps.half()))
        return [wait_for_maps() for wait_for_maps in queued]

    @torch.no_grad()
    def recognise(self, batches: Sequence[Sequence[Line]], space_odds: float) -> list[list[tuple[Array, Array]]]:
        queued = [self._queue(lines, space_odds) for lines in batches]
        readings = []
        for batch in queued:
            rows = zip(batch.characters(), batch.confidences(), batch.step_counts, strict=True)
            readings.append([(characters[:count], confidences[:count]) for characters, confidences, count in rows])
        return readings

    def _queue(self, lines: Sequence[Line], space_odds: float) -> _QueuedBatch:
        """Pad lines to one width and give them to the recogniser, without waiting for the device."""
        width = self.batch_width(lines[0].padded_width)
        pixels = np.zeros((len(lines), LINE_HEIGHT, width, 3), np.uint8)
        for row, line in zip(pixels, lines, strict=True):
            row[:, : line.pixels.shape[1]] = line.pixels
        filled_widths = devices.send(torch.tensor([line.pixels.shape[1] for line in lines]), self._device)
        is_filled = torch.arange(width, device=self._device) < filled_widths[:, None, None, None]
        inputs = self._inputs(list(pixels)) * is_filled
        mask = PaddingMask([line.padded_width for line in lines], inputs)
        probabilities = self.recogniser(inputs, mask)  # (lines, steps, characters): too large to fetch
        favour_spaces(probabilities, space_odds)
        confidences, characters = probabilities.max(dim=2)
        return _QueuedBatch(
            characters=devices.fetch(characters), confidences=devices.fetch(confidences), step_counts=mask.widths
        )
