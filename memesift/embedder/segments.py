"""`segments`: a CNN's vectors of a picture and of the three largest regions that excite it (Badour and Brown)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from timm.data import resolve_model_data_config
from torch import Tensor
from torchvision.transforms.functional import normalize, to_tensor

from memesift.embedder import devices
from memesift.records import Array, Identity, Value

_ZOOM = 4  # the activation map is enlarged, so that boxes are finer than its cells
_LEAST_AREA = 0.005  # of the picture

Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the picture's sides


@dataclass(frozen=True)
class Picture:
    whole: Tensor  # (3, h, w), as the network takes it
    for_crops: Image.Image
    size: tuple[int, int]  # of the original


class Segments:
    """A value is the whole picture's vector and then each region's, largest first: (4 * d,).

    Its details hold the regions' `boxes`. Where there are fewer than three, the whole picture stands in for the rest.
    In float32 everywhere, since rounding could move a region across the threshold.
    """

    def __init__(self, identity: Identity, network: Any, device: str) -> None:
        self._device = devices.choose(device)
        self._network = network.eval().to(self._device, memory_format=torch.channels_last)
        self._threshold, self._count = float(identity.options["threshold"]), int(identity.options["regions"])
        self._input = resolve_model_data_config(network)
        self.batch_size = devices.batch_size(self._device)
        with torch.no_grad():
            maps = self._maps([self._tensor(Image.new("RGB", (8, 8)))])
        if maps.ndim != 4 or maps.shape[1] != network.num_features:
            raise ValueError("it gives no activation map, so it is no CNN")

    def _tensor(self, picture: Image.Image) -> Tensor:
        """Stretched, and not cropped: a meme's edges matter, and a box must map back."""
        _, height, width = self._input["input_size"]
        resized = picture.resize((width, height), Image.Resampling.BICUBIC)
        pixels: Tensor = normalize(to_tensor(resized), self._input["mean"], self._input["std"])
        return pixels

    def _maps(self, pictures: list[Tensor]) -> Tensor:
        pixels = devices.send(torch.stack(pictures), self._device).contiguous(memory_format=torch.channels_last)
        maps: Tensor = self._network.forward_features(pixels)  # (n, channels, rows, columns)
        return maps

    def _vectors(self, maps: Tensor) -> Array:
        vectors: Array = self._network.forward_head(maps, pre_logits=True).cpu().numpy()
        return vectors

    def prepare(self, item: Image.Image) -> Picture:
        for_crops = item.reduce(max(1, max(item.size) // (2 * self._input["input_size"][1])))
        return Picture(self._tensor(item), for_crops, item.size)

    @torch.no_grad()
    def encode(self, batch: Sequence[Picture]) -> list[Value]:
        maps = self._maps([picture.whole for picture in batch])
        found = [regions(one, self._threshold)[: self._count] for one in maps.relu().mean(dim=1).cpu().numpy()]
        crops = [
            self._tensor(picture.for_crops.crop(_in_pixels(box, picture.for_crops.size)))
            for picture, boxes in zip(batch, found, strict=True)
            for box in boxes
        ]
        of_crops, values = iter(self._vectors(self._maps(crops)) if crops else ()), []
        for picture, whole, boxes in zip(batch, self._vectors(maps), found, strict=True):
            parts = [whole, *(next(of_crops) for _ in boxes), *[whole] * (self._count - len(boxes))]
            details = {"boxes": [list(_in_pixels(box, picture.size)) for box in boxes]}
            values.append(Value(np.concatenate(parts), details=details))
        return values


def regions(activation: Array, threshold: float) -> list[Box]:
    """The connected regions of a map (rows, columns) that lie `threshold` spreads above its mean, largest first."""
    fine = ndimage.zoom(activation, _ZOOM, order=1, mode="nearest", grid_mode=True)
    if fine.std() <= 1e-6 * abs(fine.mean()):
        return []
    labels, _ = ndimage.label(fine > fine.mean() + threshold * fine.std())
    shares, (height, width) = np.bincount(labels.ravel())[1:] / labels.size, labels.shape
    boxes = [
        (columns.start / width, rows.start / height, columns.stop / width, rows.stop / height)
        for rows, columns in ndimage.find_objects(labels)
    ]
    return [boxes[place] for place in np.argsort(-shares, kind="stable") if shares[place] >= _LEAST_AREA]


def _in_pixels(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    left, top, right, bottom = np.multiply(box, size * 2)
    return int(left), int(top), int(np.ceil(right)), int(np.ceil(bottom))
