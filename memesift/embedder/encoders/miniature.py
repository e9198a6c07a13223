"""`miniature`: a small copy of an image, by which a bank tells the same image from one with something added."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from memesift._core.records import Identity, Value, digest
from memesift._core.regions import Box
from memesift.embedder.encoder import Encoded, Encoder

if TYPE_CHECKING:
    from PIL import Image

# It has no revision, since it has no network.
MINIATURE = Identity(
    encoder="miniature",
    kind="text",
    reads="image",
    revision="",
    checkpoint="jpeg",
    options={"version": 1},
    decoder_version=1,
)

SIDE = 128
_SEARCHED_SIDE = 2048  # of the copy in which a border is looked for
_BORDER_TOLERANCE = 24  # levels of 255, by which a plain border may be off its colour
_BLEED = 8  # pixels, by which JPEG spreads an image's colours into its border


class Crop(NamedTuple):
    box: Box  # in the pixels of the full image
    pixels: Image.Image  # a square


def crops_of(value: Value) -> list[Crop]:
    """Return the whole image first, and then the image without any plain border."""
    from PIL import Image

    crops = []
    for box, encoded in (value.details or {})["crops"]:
        file = io.BytesIO(base64.b64decode(encoded))
        crops.append(Crop(tuple(box), Image.open(file, formats=["JPEG"]).convert("RGB")))
    return crops


def _content_box(image: Image.Image) -> Box:
    """Return the box around all that differs from the rim, in brightness or else in colour."""
    import numpy as np
    from PIL import Image, ImageChops

    pixels = np.asarray(image)
    rim = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    background = Image.new("RGB", image.size, tuple(np.median(rim, axis=0).astype(int).tolist()))
    difference = ImageChops.difference(image, background)
    whole = (0, 0, *image.size)
    by_colour = difference.point(lambda level: level > 2 * _BORDER_TOLERANCE).getbbox()
    by_brightness = difference.convert("L").point(lambda level: level > _BORDER_TOLERANCE).getbbox() or by_colour
    left, top, right, bottom = by_brightness or whole
    outer = by_colour or (left, top, right, bottom)
    return (
        outer[0] if outer[0] < left - _BLEED else left,
        outer[1] if outer[1] < top - _BLEED else top,
        outer[2] if outer[2] > right + _BLEED else right,
        outer[3] if outer[3] > bottom + _BLEED else bottom,
    )


def _boxes(image: Image.Image) -> list[Box]:
    """Return the whole, the box within equal margins, and the box around all that differs from the rim's colour.

    The second undoes a border exactly, even where one side of the meme has the border's colour.
    """
    step = -(-max(image.size) // _SEARCHED_SIDE)
    width, height = image.size
    left, top, right, bottom = (edge * step for edge in _content_box(image.reduce(step)))
    right = min(right, width)
    bottom = min(bottom, height)
    across = min(left, width - right)
    down = min(top, height - bottom)
    boxes = [(0, 0, width, height), (across, down, width - across, height - down), (left, top, right, bottom)]
    return list(dict.fromkeys(boxes))


def _miniature(image: Image.Image) -> dict[str, Any]:
    from PIL import Image

    crops = []
    for box in _boxes(image):
        file = io.BytesIO()
        small = image.crop(box).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        small.info = {}  # a file's comment must not come along
        small.save(file, "JPEG", quality=92, subsampling=0)
        crops.append([[*box], base64.b64encode(file.getvalue()).decode()])
    return {"crops": crops}


class Miniature(Encoder):
    """A value's details hold `crops`: each is a box, and that part of the image as a square JPEG in Base64."""

    name = "miniature"
    kind = "text"
    requestable = False
    trains_by_default = False
    batch_size = 128
    preprocess = staticmethod(_miniature)

    def encode(self, batch: Sequence[dict[str, Any]]) -> Encoded:
        return Encoded(texts=[digest(repr(details)) for details in batch], details=batch)
