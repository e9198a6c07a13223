"""`pdq`: Meta's perceptual hash, as 64 hex digits. It is empty for a picture too plain to hash."""

from collections.abc import Sequence

import numpy as np
import pdqhash
from PIL import ImageOps
from PIL.Image import Image

from memesift.records import Identity, Value


class Pdq:
    batch_size = 64

    def __init__(self, identity: Identity) -> None:
        self._side, self._least_quality = int(identity.options["max_side"]), int(identity.options["least_quality"])

    def prepare(self, item: Image) -> Value:
        if max(item.size) > self._side:
            item = ImageOps.contain(item, (self._side, self._side))
        bits, quality = pdqhash.compute(np.ascontiguousarray(item))  # it misreads an array that is not contiguous
        return Value(text=np.packbits(bits).tobytes().hex() if quality >= self._least_quality else "")

    def encode(self, batch: Sequence[Value]) -> list[Value]:
        return list(batch)
