"""`segments`: a CNN's vectors of an image and of the three largest regions that excite it (Badour and Brown)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from memesift._core.records import IMAGE_MODALITY, Array
from memesift.embedder.encoder import Encoded, Encoder, Traits
from memesift.embedder.protocols import Part, SplitsIntoParts

if TYPE_CHECKING:
    from PIL import Image
    from torch import Tensor

_ZOOM = 4  # the activation map is enlarged, so that boxes are finer than its cells
MIN_AREA = 0.005  # of the image

Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the image's sides


@dataclass(frozen=True)
class Scene:
    """An image as `Segments.encode` takes it."""

    whole: Array  # (h, w, 3), at the network's size
    for_crops: Array  # about twice as large
    size: tuple[int, int]  # of the original


def _stretched(size: tuple[int, int], image: Image.Image) -> Array:
    """Resize an image to (width, height) without cropping, since a meme's edges matter and a box must map back."""
    import numpy as np
    from PIL import Image

    return np.asarray(image.resize(size, Image.Resampling.BICUBIC))


def _scene(size: tuple[int, int], image: Image.Image) -> Scene:
    """Preprocess an image for a network whose input has this (width, height)."""
    import numpy as np

    for_crops = image.reduce(max(1, max(image.size) // (2 * size[1])))
    return Scene(whole=_stretched(size, image), for_crops=np.asarray(for_crops), size=image.size)


class Segments(Encoder, SplitsIntoParts):
    """A value is the whole image's vector and then each region's, largest first: (4 * d,).

    A region is connected, and there the last activation map's mean over channels lies a standard deviation above
    its mean. The checkpoint is any timm CNN: its name, a hub name or a folder.
    Its details hold the regions' `boxes`. Where there are fewer than three, the whole image stands in for the rest.
    In float32 everywhere, since rounding could move a region across the threshold.
    """

    name = "segments"
    checkpoint = "legacy_xception.tf_in1k"
    options = {"regions": 3, "threshold": 1.0}
    traits = Traits(modifiers=("inpaint",), batches_at_once=1)  # a scene takes up to 4 MB

    @classmethod
    def resolve(cls, checkpoint: str) -> tuple[str, str]:
        from memesift.embedder.checkpoints import timm_models

        return timm_models.resolve(checkpoint)

    def load(self, device: str) -> None:
        import torch
        from PIL import Image
        from timm.data import resolve_model_data_config

        from memesift.embedder.checkpoints import timm_models
        from memesift.embedder.runtime import devices
        from memesift.embedder.runtime.image_inputs import ImageInputs

        self._device = devices.choose(device)
        network = timm_models.load(self.identity)
        self._network = network.eval().requires_grad_(False).to(self._device, memory_format=torch.channels_last)
        config = resolve_model_data_config(network)
        _, height, width = config["input_size"]
        self._resize = partial(_stretched, (width, height))
        self._inputs = ImageInputs(self._resize, config["mean"], config["std"])
        self.preprocess = partial(_scene, (width, height))
        self.batch_size = devices.batch_size(self._device)
        maps = self._maps([self._resize(Image.new("RGB", (8, 8)))])
        if maps.ndim != 4 or maps.shape[1] != network.num_features:
            raise ValueError("it gives no activation map, so it is no CNN")

    def _maps(self, images: list[Array]) -> Tensor:
        """Return the CNN's last activation maps (n, channels, rows, columns) for images of its input size."""
        import torch

        from memesift.embedder.runtime import devices

        pixels = self._inputs.normalised(self._inputs.tensors(images, self._device))["pixel_values"]
        with devices.full_float32():
            maps: Tensor = self._network.forward_features(pixels.contiguous(memory_format=torch.channels_last))
        return maps

    def _vectors(self, maps: Tensor) -> Array:
        """Pool activation maps into one vector (d,) for each image."""
        vectors: Array = self._network.forward_head(maps, pre_logits=True).cpu().numpy()
        return vectors

    def encode(self, batch: Sequence[Scene]) -> Encoded:
        import numpy as np
        from PIL import Image

        threshold = float(self.identity.options["threshold"])
        count = int(self.identity.options["regions"])
        maps = self._maps([scene.whole for scene in batch])
        activations = maps.relu().mean(dim=1).cpu().numpy()
        boxes_by_scene = [regions(activation, threshold)[:count] for activation in activations]
        crops = []
        for scene, boxes in zip(batch, boxes_by_scene, strict=True):
            image = Image.fromarray(scene.for_crops)
            crops += [self._resize(image.crop(_in_pixels(box, image.size))) for box in boxes]
        crop_vectors = iter(self._vectors(self._maps(crops)) if crops else ())
        vectors = []
        details = []
        for scene, whole, boxes in zip(batch, self._vectors(maps), boxes_by_scene, strict=True):
            of_regions = [next(crop_vectors) for _ in boxes]
            padding = [whole] * (count - len(boxes))
            vectors.append(np.concatenate([whole, *of_regions, *padding]))
            details.append({"boxes": [list(_in_pixels(box, scene.size)) for box in boxes]})
        return Encoded(vectors, details=details)

    def parts(self, value: Array, *, detailed: bool) -> list[Part]:
        """Return one part for the whole image's vector, and one for each region's."""
        import numpy as np

        whole, *crops = np.split(np.arange(len(value)), 1 + int(self.identity.options["regions"]))
        return [Part(IMAGE_MODALITY, whole), *(Part(f"segment {number}", crop) for number, crop in enumerate(crops, 1))]


def regions(activation: Array, threshold: float) -> list[Box]:
    """Return the boxes of a map's connected regions that lie `threshold` standard deviations above its mean.

    The map is (rows, columns), and the largest region comes first.
    """
    import numpy as np
    from scipy import ndimage

    fine = ndimage.zoom(activation, _ZOOM, order=1, mode="nearest", grid_mode=True)
    if fine.std() <= 1e-6 * abs(fine.mean()):
        return []
    labels, _ = ndimage.label(fine > fine.mean() + threshold * fine.std())
    shares = np.bincount(labels.ravel())[1:] / labels.size
    height, width = labels.shape
    boxes = [
        (columns.start / width, rows.start / height, columns.stop / width, rows.stop / height)
        for rows, columns in ndimage.find_objects(labels)
    ]
    return [boxes[place] for place in np.argsort(-shares, kind="stable") if shares[place] >= MIN_AREA]


def _in_pixels(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Convert a box from shares of an image's (width, height) to whole pixels, rounding outwards."""
    left, top, right, bottom = box
    width, height = size
    return int(left * width), int(top * height), math.ceil(right * width), math.ceil(bottom * height)
