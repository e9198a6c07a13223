"""`miniature`: a small copy of an image, by which a bank tells the same image from one with something added."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from memesift._core.records import Array, Identity, Value, digest
from memesift._core.regions import Box
from memesift.embedder.encoder import Encoded, Encoder, Traits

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
_RINGING = 4  # pixels, within which the true edge is looked for
_BLEED = 8  # pixels, by which JPEG spreads an image's colours into its border


class Crop(NamedTuple):
    box: Box  # in the pixels of the full image
    pixels: Image.Image  # a square


def crops_of(value: Value) -> list[Crop]:
    """Decode a `miniature` value: the whole image first, and then the image without any plain border."""
    from PIL import Image

    crops = []
    for box, encoded in (value.details or {})["crops"]:
        file = io.BytesIO(base64.b64decode(encoded))
        crops.append(Crop(tuple(box), Image.open(file, formats=["JPEG"]).convert("RGB")))
    return crops


def _margins(image: Image.Image) -> list[int]:
    """Return the widths of the plain border on the left, at the top, on the right and at the bottom."""
    import numpy as np
    from PIL import Image, ImageChops

    pixels = np.asarray(image)
    rim = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    background = Image.new("RGB", image.size, tuple(np.median(rim, axis=0).astype(int).tolist()))
    brightness = np.asarray(ImageChops.difference(image.convert("L"), background.convert("L")))
    colour = np.asarray(ImageChops.difference(image, background))
    differs = brightness > _BORDER_TOLERANCE
    is_coloured = (colour > 2 * _BORDER_TOLERANCE).any(axis=2)
    margins = []
    for quarters in (3, 0, 1, 2):  # which bring each side to the top
        margin = _first_row(np.rot90(differs, quarters))
        # JPEG rings beside an edge, and keeps colour less sharp than brightness.
        strengths = np.rot90(brightness, quarters)[margin : margin + _RINGING].mean(axis=1)
        if margin:
            margin += int((strengths >= strengths.max() / 2).argmax())
        by_colour = _first_row(np.rot90(is_coloured, quarters))
        if is_coloured.any() and by_colour < margin - _BLEED:
            margin = by_colour
        margins.append(margin)
    return margins


def _first_row(marked: Array) -> int:
    """Return the index of the first row of a mask that has a marked pixel, or 0 if none has."""
    return int(marked.any(axis=1).argmax())


def _boxes(image: Image.Image) -> list[Box]:
    """Return the whole, the box within equal margins, and the box around all that differs from the rim's colour.

    The second undoes a border exactly, even where one side of the meme has the border's colour.
    """
    step = -(-max(image.size) // _SEARCHED_SIDE)
    width, height = image.size
    left, top, right, bottom = (margin * step for margin in _margins(image.reduce(step)))
    across = min(left, right)
    down = min(top, bottom)
    boxes = [
        (0, 0, width, height),
        (across, down, width - across, height - down),
        (left, top, width - right, height - bottom),
    ]
    return [box for box in dict.fromkeys(boxes) if box[0] < box[2] and box[1] < box[3]]


def _miniature(image: Image.Image) -> dict[str, Any]:
    """Return the details of an image's `miniature` value: small JPEGs of it, with and without its border."""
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
    traits = Traits(requestable=False, trains_by_default=False)
    batch_size = 128
    preprocess = staticmethod(_miniature)

    def encode(self, batch: Sequence[dict[str, Any]]) -> Encoded:
        return Encoded(texts=[digest(repr(details)) for details in batch], details=batch)
