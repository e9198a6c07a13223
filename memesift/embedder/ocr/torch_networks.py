"""OCR's networks as torch modules, in batches across pages. Only bytes go to the device, and little comes back."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from memesift._core.records import Array
from memesift.embedder.ocr.networks import ModelFiles, favour_spaces
from memesift.embedder.ocr.onnx_module import OnnxModule
from memesift.embedder.ocr.padding import PaddingMask
from memesift.embedder.ocr.pages import LINE_HEIGHT, Line
from memesift.embedder.runtime import devices

_WIDTH_STEP = 128


class TorchNetworks:
    """In float32, since the text must be that of ONNX Runtime."""

    threads = 3
    pages_at_once = 64

    def __init__(self, files: ModelFiles, device: torch.device) -> None:
        self._device = device
        self.max_pixels = 4_000_000 if device.type == "cuda" else 300_000  # a pixel takes up to 600 bytes on the way
        self.detector, self.recogniser = (OnnxModule(file).to(device) for file in (files.detector, files.recogniser))
        try:
            with self.in_float32():
                self._check()
        except (TypeError, AttributeError, KeyError) as error:
            raise NotImplementedError(f"a network uses an operator in an unknown way: {error}") from error

    @torch.no_grad()
    def _check(self) -> None:
        """Someone's own recogniser may look across its width in a way that the mask does not know."""
        pixels = self._inputs(list(np.random.default_rng(0).integers(256, size=(1, 64, 192, 3), dtype=np.uint8)))
        self.detector(pixels)
        lines = pixels[:, :, :LINE_HEIGHT]
        alone = self.recogniser(lines[..., :101])
        masked = self.recogniser(lines, mask := PaddingMask([101], lines))
        if mask.widths[0] != alone.shape[1] or (masked[:, : alone.shape[1]] - alone).abs().max() > 0.02:
            raise NotImplementedError("padding changes what this recogniser reads")

    def in_float32(self) -> AbstractContextManager[object]:
        return devices.full_float32()

    def batch_width(self, padded_width: int) -> int:
        return -(-padded_width // _WIDTH_STEP) * _WIDTH_STEP

    def _inputs(self, images: Sequence[Array]) -> Tensor:
        """(n, h, w, 3) uint8 to (n, 3, h, w) from -1 to 1, with the channels last in memory."""
        return (devices.stack(images, self._device).permute(0, 3, 1, 2) / 255 - 0.5) / 0.5

    @torch.no_grad()
    def detect(self, batches: Sequence[Sequence[Array]]) -> list[Array]:
        queued = [devices.fetch(self.detector(self._inputs(pages))[:, 0].half()) for pages in batches]
        return [maps() for maps in queued]

    @torch.no_grad()
    def recognise(self, batches: Sequence[Sequence[Line]], space_odds: float) -> list[list[tuple[Array, Array]]]:
        queued = [self._queue(lines, space_odds) for lines in batches]
        found = []
        for characters, confidences, lengths in queued:
            rows = zip(characters(), confidences(), lengths, strict=True)
            found.append([(likeliest[:length], sureness[:length]) for likeliest, sureness, length in rows])
        return found

    def _queue(
        self, lines: Sequence[Line], space_odds: float
    ) -> tuple[Callable[[], Array], Callable[[], Array], Array]:
        width = self.batch_width(lines[0].padded_width)
        pixels = np.zeros((len(lines), LINE_HEIGHT, width, 3), np.uint8)
        for row, line in zip(pixels, lines, strict=True):
            row[:, : line.pixels.shape[1]] = line.pixels
        filled = devices.send(torch.tensor([line.pixels.shape[1] for line in lines]), self._device)
        inputs = self._inputs(list(pixels)) * (torch.arange(width, device=self._device) < filled[:, None, None, None])
        mask = PaddingMask([line.padded_width for line in lines], inputs)
        steps = self.recogniser(inputs, mask)  # (lines, steps, characters): too large to fetch
        favour_spaces(steps, space_odds)
        confidences, characters = steps.max(dim=2)
        return devices.fetch(characters), devices.fetch(confidences), mask.widths
