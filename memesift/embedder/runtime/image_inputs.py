"""A network's way from images to tensors, split in two: uint8 pixels in the workers, and the rest on the device."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from memesift.embedder.checkpoints.loading import load_image_processor
from memesift.embedder.preprocessing import Resize
from memesift.embedder.runtime import devices
from memesift.embedder.runtime.resampling import BICUBIC, BILINEAR
from memesift.embedder.runtime.tower import Tensors

Numbers = Sequence[float]


class ImageInputs:
    """Pixels stay bytes until they are on the device, which makes them a quarter of the size on the way.

    `preprocess` gives (h, w, 3) uint8, for `mean` and `std` to normalise. Without those, it gives finished arrays
    by name.
    """

    def __init__(
        self, preprocess: Callable[[Image.Image], Any], mean: Numbers | None = None, std: Numbers | None = None
    ) -> None:
        self.preprocess = preprocess
        self._moments = None if mean is None else 255 * torch.tensor([mean, std]).reshape(2, -1, 1, 1)

    @classmethod
    def from_folder(cls, folder: Path) -> Self:
        """As a checkpoint's transformers processor does it. One that does more than resize and crop runs itself."""
        processor = load_image_processor(folder)
        resize = _as_resize(processor)
        if resize:
            plain = cls(resize, processor.image_mean, processor.image_std)
            if all(plain._equals(processor, size) for size in ((97, 41), (300, 451))):
                return plain
        return cls(partial(_processed, processor))

    def _equals(self, processor: Any, size: tuple[int, int]) -> bool:
        """Within the rounding of two resizers, which is a few levels of 255."""
        image = Image.fromarray(np.random.default_rng(0).integers(64, 192, (9, 9, 3), np.uint8)).resize(size, 0)
        theirs = processor(images=image, return_tensors="pt")
        ours = self.tensors([self.preprocess(image)])
        if set(theirs) != set(ours) or theirs.pixel_values.shape != ours["pixel_values"].shape:
            return False
        return bool((theirs.pixel_values - self.normalised(ours)["pixel_values"]).abs().max() < 0.05)

    def tensors(self, inputs: Sequence[Any], device: torch.device | None = None) -> Tensors:
        if self._moments is None:
            return {name: torch.from_numpy(np.concatenate([one[name] for one in inputs])) for name in inputs[0]}
        device = device or torch.device("cpu")
        self._moments = self._moments.to(device)
        return {"pixel_values": devices.stack(inputs, device).permute(0, 3, 1, 2)}  # (n, 3, h, w)

    def normalised(self, batch: Tensors) -> Tensors:
        if self._moments is None:
            return batch
        mean, std = self._moments.to(batch["pixel_values"].device)
        # In the order that transformers uses: a change in the last bit can move an int8 vector to a cosine of 0.97.
        return {**batch, "pixel_values": (batch["pixel_values"].contiguous().float() - mean) / std}

    def blank(self, width: int, height: int) -> Tensors:
        """A batch of one black image, normalised, to try a network on."""
        return self.normalised(self.tensors([self.preprocess(Image.new("RGB", (width, height)))]))

    def batch_size(self, device: torch.device) -> int:
        """On a CPU, as many pixels as the usual batch of 224 x 224 has."""
        usual = devices.batch_size(device)
        if device.type != "cpu" or not isinstance(self.preprocess, Resize):
            return usual
        return min(128, usual * max(1, 224**2 // (self.preprocess.height * self.preprocess.width)))


def _as_resize(processor: Any) -> Resize | None:
    size, crop = (dict(getattr(processor, name, None) or {}) for name in ("size", "crop_size"))
    if any(getattr(processor, name, None) is None for name in ("resample", "image_mean", "image_std")):
        return None
    if processor.resample not in (BILINEAR, BICUBIC):
        return None
    if size.get("shortest_edge") and getattr(processor, "do_center_crop", False) and crop.get("height"):
        return Resize(crop["height"], crop["width"], int(processor.resample), size["shortest_edge"])
    return Resize(size["height"], size["width"], int(processor.resample)) if size.get("height") else None


def _processed(processor: Any, image: Image.Image) -> dict[str, Any]:
    return dict(processor(images=image, return_tensors="np"))
