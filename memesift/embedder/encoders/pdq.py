"""`pdq`: Meta's perceptual hash, as 64 hex digits. It is empty for an image too plain to hash."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from memesift._core.errors import InputError
from memesift._core.records import Array, Value
from memesift.embedder.encoder import Encoded, Encoder, Traits
from memesift.embedder.preprocessing import Shrink
from memesift.embedder.protocols import PerceptualHash

if TYPE_CHECKING:
    from PIL import Image


class Pdq(Encoder, PerceptualHash):
    name = "pdq"
    kind = "text"
    checkpoint = "pdq"
    options = {"max_side": 1024, "least_quality": 50}
    traits = Traits(trains_by_default=False)
    batch_size = 128

    @classmethod
    def resolve(cls, checkpoint: str) -> tuple[str, str]:
        if checkpoint != cls.checkpoint:
            raise InputError(f"pdq={checkpoint}: `pdq` is a hash, and takes no checkpoint")
        return checkpoint, "1"

    def load(self, device: str) -> None:
        options = self.identity.options
        self.preprocess = partial(_hash, Shrink(int(options["max_side"])), int(options["least_quality"]))

    def encode(self, batch: Sequence[str]) -> Encoded:
        return Encoded(texts=batch)

    def as_vectors(self, values: Sequence[Value]) -> tuple[Array, float]:
        """Return the bits as +1 and -1, and the cosine of a distance of 31 bits. An empty hash is near no other."""
        import numpy as np

        signs = np.zeros((len(values), 256), np.float32)
        for row, value in zip(signs, values, strict=True):
            if value.text:
                row[:] = 2.0 * np.unpackbits(np.frombuffer(bytes.fromhex(value.text), np.uint8)) - 1
        return signs, 1 - 2 * 31.5 / 256


def _hash(shrink: Shrink, min_quality: int, image: Image.Image) -> str:
    """Return an image's PDQ hash in hex, or "" if its quality is below `min_quality`."""
    from memesift.embedder.pdq_hash import pdq

    bits, quality = pdq(shrink(image))
    return hex_of(bits) if quality >= min_quality else ""


def hex_of(bits: Array) -> str:
    """Spell an array of bits as hex digits."""
    import numpy as np

    return np.packbits(bits).tobytes().hex()
