"""`layout` and `outlines`: the cheap tests of whether an image has more views than one, or hides a known meme."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from memesift._core.records import Identity, Meme, Value, digest
from memesift._core.view import AS_STORED, ON_DARK
from memesift.embedder.encoder import Encoded, Encoder
from memesift.embedder.encoders.pdq import Pdq, hex_of

if TYPE_CHECKING:
    from PIL import Image

# Without a revision, since they have no network. 1 is the image decoder's version.
LAYOUT = Identity("layout", "text", "image", "", "the image's edges", {"version": 1}, 1)
OUTLINES = Identity("outlines", "text", "image", "", "pdq", {"version": 1}, 1)

_HASHED_PANELS, _HASHED_PICTURES = 6, 16
_COARSE = 128, 128  # PDQ then takes a fraction of the time, and some 10 bits differ


def _layout(image: Image.Image) -> dict[str, Any]:
    from memesift.embedder.panels import find_panels, find_tiles

    panels = [vars(panel) | {"box": [*panel.box]} for panel in find_panels(image) if panel.is_picture]
    found = {"pictures": panels, "tiles": list(map(list, find_tiles(image))), "on_dark": ON_DARK in image.info}
    return {"size": [*image.size]} | {name: value for name, value in found.items() if value}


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


class Layout(Encoder):
    """A value's details hold the image's `size`, and any `pictures`, `tiles` and `on_dark`. Its text is their hash."""

    name = "layout"
    kind = "text"
    requestable = False
    trains_by_default = False
    batch_size = 512
    preprocess = staticmethod(_layout)

    def encode(self, batch: Sequence[dict[str, Any]]) -> Encoded:
        return Encoded(texts=[digest(repr(details)) for details in batch], details=batch)

    def given(self, meme: Meme) -> Value | None:
        return Value(text="") if meme.view else None  # a view has no views


class Outlines(Layout):
    """`turns` has rough PDQ hashes of the whole and of each panel, in PDQ's eight orientations."""

    name = "outlines"
    preprocess = staticmethod(_outlines)
