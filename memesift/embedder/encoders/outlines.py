"""`outlines`: rough hashes of an image's parts, which say where a known meme may hide."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from memesift._core.records import Identity, digest
from memesift._core.regions import AS_STORED, Box
from memesift.embedder.encoder import Encoded, Encoder, Traits
from memesift.embedder.encoders.pdq import Pdq, hex_of

if TYPE_CHECKING:
    from PIL import Image

# It has no revision, since it has no network.
OUTLINES = Identity(
    encoder="outlines",
    kind="text",
    reads="image",
    revision="",
    checkpoint="pdq",
    options={"version": 1},
    decoder_version=1,
)

_HASHED_PANELS = 6
_HASHED_PICTURES = 16
_COARSE = 128, 128  # PDQ then takes a fraction of the time, and some 10 bits differ
_MIN_QUALITY = int(Pdq.options["least_quality"])


def _outlines(image: Image.Image) -> dict[str, Any]:
    """Return the details of an image's `outlines` value. The whole image has the box None."""
    from memesift.embedder.panels import find_panels

    boxes: list[Box | None] = [None]
    for rank, panel in enumerate(find_panels(image)[:_HASHED_PICTURES]):
        if panel.is_picture or rank < _HASHED_PANELS:
            boxes.append(panel.box)
    hashed_boxes = []
    for box in boxes:
        hashes = _coarse_hashes(image, box)
        if hashes:
            hashed_boxes.append([list(box) if box else None, hashes])
    as_stored = image.info.get(AS_STORED)
    return {"turns": hashed_boxes, "as_stored": [] if as_stored is None else _hashes_as_stored(as_stored)}


def _coarse_hashes(image: Image.Image, box: Box | None) -> list[str]:
    """Return rough PDQ hashes of a box or the whole image in all eight orientations, or none if it is too plain."""
    import numpy as np
    from PIL import Image

    from memesift.embedder.pdq_hash import dihedral_pdq

    small = image.resize(_COARSE, Image.Resampling.BILINEAR, box=box, reducing_gap=2)
    hashes, quality = dihedral_pdq(np.asarray(small))
    return [hex_of(bits) for bits in hashes] if quality >= _MIN_QUALITY else []


def _hashes_as_stored(image: Image.Image) -> list[str]:
    """Return the PDQ hashes that python-threatexchange would give an image in its file's own mode.

    It hashes a file's first three channels, and its older versions hash a palette's indices.
    """
    import numpy as np
    from PIL import Image

    from memesift.embedder.pdq_hash import pdq

    if max(image.size) > 512:
        image = image.resize((min(image.width, 512), min(image.height, 512)), Image.Resampling.NEAREST)
    arrays = []
    if image.mode not in ("L", "RGB", "RGBA", "CMYK"):
        arrays.append(np.asarray(image.convert("RGB")))
    if image.mode in ("L", "P"):
        arrays.append(np.atleast_3d(np.asarray(image)).repeat(3, axis=2))
    elif image.mode in ("RGB", "RGBA", "CMYK"):
        arrays.append(np.asarray(image)[..., :3])
    return [hex_of(bits) for bits, quality in map(pdq, arrays) if quality >= _MIN_QUALITY]


class Outlines(Encoder):
    """A value's details hold `turns`: rough PDQ hashes of the whole and of each panel, in PDQ's eight orientations."""

    name = "outlines"
    kind = "text"
    traits = Traits(requestable=False, trains_by_default=False)
    batch_size = 512
    preprocess = staticmethod(_outlines)

    def encode(self, batch: Sequence[dict[str, Any]]) -> Encoded:
        return Encoded(texts=[digest(repr(details)) for details in batch], details=batch)
