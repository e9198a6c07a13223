"""`outlines`: rough hashes of an image's parts, which say where a known meme may hide."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from memesift._core.records import Identity, digest
from memesift._core.regions import AS_STORED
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


def _outlines(image: Image.Image) -> dict[str, Any]:
    import numpy as np

    from memesift.embedder.panels import find_panels
    from memesift.embedder.pdq_hash import dihedral_pdq

    def coarse(box: Any) -> list[str]:
        hashes, quality = dihedral_pdq(np.asarray(image.resize(_COARSE, 2, box, 2)))
        return [hex_of(bits) for bits in hashes] if quality >= int(Pdq.options["least_quality"]) else []

    panels = find_panels(image)[:_HASHED_PICTURES]
    boxes = [None, *(one.box for place, one in enumerate(panels) if one.is_picture or place < _HASHED_PANELS)]
    stored = image.info.get(AS_STORED)
    return {"turns": [[box and [*box], own] for box in boxes if (own := coarse(box))], "as_stored": _as_stored(stored)}


def _as_stored(stored: Image.Image | None) -> list[str]:
    """python-threatexchange hashes a file's first three channels, and its older versions a palette's indices."""
    import numpy as np

    from memesift.embedder.pdq_hash import pdq

    if stored is None:
        return []
    stored = stored.resize((min(stored.width, 512), min(stored.height, 512)), 0) if max(stored.size) > 512 else stored
    forms = [stored.convert("RGB")] * (stored.mode not in ("L", "RGB", "RGBA", "CMYK"))
    forms += [stored] * (stored.mode in ("L", "P", "RGB", "RGBA", "CMYK"))
    arrays = [np.atleast_3d(np.asarray(form)).repeat(3 if form.mode in "LP" else 1, axis=2)[..., :3] for form in forms]
    return [hex_of(bits) for bits, quality in map(pdq, arrays) if quality >= int(Pdq.options["least_quality"])]


class Outlines(Encoder):
    """A value's details hold `turns`: rough PDQ hashes of the whole and of each panel, in PDQ's eight orientations."""

    name = "outlines"
    kind = "text"
    traits = Traits(requestable=False, trains_by_default=False)
    batch_size = 512
    preprocess = staticmethod(_outlines)

    def encode(self, batch: Sequence[dict[str, Any]]) -> Encoded:
        return Encoded(texts=[digest(repr(details)) for details in batch], details=batch)
