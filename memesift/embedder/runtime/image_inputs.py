"""Turn images into a network's tensors in two parts: uint8 pixels in the workers, and the rest on the device."""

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
    """Prepares images for a network. Pixels stay bytes until they are on the device, which is a quarter to copy.

    `preprocess` gives (h, w, 3) uint8, for `mean` and `std` to normalise. Without those, it gives finished arrays
    by name.
    """

    def __init__(
        self, preprocess: Callable[[Image.Image], Any], mean: Numbers | None = None, std: Numbers | None = None
    ) -> None:
        self.preprocess = preprocess
        self._moments: torch.Tensor | None = None  # (2, 3, 1, 1): the mean and the deviation, from 0 to 255
        if mean is not None:
            self._moments = 255 * torch.tensor([mean, std]).reshape(2, -1, 1, 1)

    @classmethod
    def from_folder(cls, folder: Path) -> Self:
        """Prepare images as a checkpoint's transformers processor does.

        A processor that only resizes and crops is replaced by a quicker equal. Any other is run as it is.
        """
        processor = load_image_processor(folder)
        resize = _as_resize(processor)
        if resize:
            plain = cls(resize, processor.image_mean, processor.image_std)
            if all(plain._matches(processor, size) for size in ((97, 41), (300, 451))):
                return plain
        return cls(partial(_run_processor, processor))

    def _matches(self, processor: Any, size: tuple[int, int]) -> bool:
        """Tell whether this gives the processor's pixels for an image of this size, within a few levels of 255."""
        noise = np.random.default_rng(0).integers(64, 192, (9, 9, 3), np.uint8)
        image = Image.fromarray(noise).resize(size, Image.Resampling.NEAREST)
        theirs = processor(images=image, return_tensors="pt")
        ours = self.tensors([self.preprocess(image)])
        if set(theirs) != set(ours) or theirs.pixel_values.shape != ours["pixel_values"].shape:
            return False
        difference = theirs.pixel_values - self.normalised(ours)["pixel_values"]
        return bool(difference.abs().max() < 0.05)

    def tensors(self, inputs: Sequence[Any], device: torch.device | None = None) -> Tensors:
        """Stack the outputs of `preprocess` into a batch. Pixels that are still bytes go to `device` at once."""
        if self._moments is None:
            arrays = {name: np.concatenate([item[name] for item in inputs]) for name in inputs[0]}
            return {name: torch.from_numpy(array) for name, array in arrays.items()}
        device = device or torch.device("cpu")
        self._moments = self._moments.to(device)
        return {"pixel_values": devices.stack(inputs, device).permute(0, 3, 1, 2)}  # (n, 3, h, w)

    def normalised(self, batch: Tensors) -> Tensors:
        """Return a batch from `tensors` with its pixels normalised, as the network takes them."""
        if self._moments is None:
            return batch
        mean, std = self._moments.to(batch["pixel_values"].device)
        # In the order that transformers uses: a change in the last bit can move an int8 vector to a cosine of 0.97.
        return {**batch, "pixel_values": (batch["pixel_values"].contiguous().float() - mean) / std}

    def blank(self, width: int, height: int) -> Tensors:
        """Return a normalised batch of one black image, to try a network on."""
        black = self.preprocess(Image.new("RGB", (width, height)))
        return self.normalised(self.tensors([black]))

    def batch_size(self, device: torch.device) -> int:
        """Return the number of images in a batch. On a CPU, small ones fill it to the pixels of 224 x 224 images."""
        usual = devices.batch_size(device)
        if device.type != "cpu" or not isinstance(self.preprocess, Resize):
            return usual
        pixels = self.preprocess.height * self.preprocess.width
        return min(128, usual * max(1, 224**2 // pixels))


def _as_resize(processor: Any) -> Resize | None:
    """Return the resize and crop that a transformers processor's settings describe, or None if they are unusual."""
    size = dict(getattr(processor, "size", None) or {})
    crop = dict(getattr(processor, "crop_size", None) or {})
    if any(getattr(processor, name, None) is None for name in ("resample", "image_mean", "image_std")):
        return None
    if processor.resample not in (BILINEAR, BICUBIC):
        return None
    if size.get("shortest_edge") and getattr(processor, "do_center_crop", False) and crop.get("height"):
        return Resize(crop["height"], crop["width"], int(processor.resample), size["shortest_edge"])
    if size.get("height"):
        return Resize(size["height"], size["width"], int(processor.resample))
    return None


def _run_processor(processor: Any, image: Image.Image) -> dict[str, Any]:
    return dict(processor(images=image, return_tensors="np"))
