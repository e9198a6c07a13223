"""Steps from an RGB image to uint8 pixels. They run in worker processes, and import no torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from memesift._core.errors import EncodingError
from memesift._core.records import Array

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from PIL import Image


@dataclass(frozen=True)
class Resize:
    """Resizes an image to a (height, width, 3) array."""

    height: int
    width: int
    resample: int = 2  # 2 for bilinear or 3 for bicubic, as Pillow numbers them
    short_side: int | None = None  # scale the short side to this and crop the centre, instead of stretching

    def geometry(self, height: int, width: int) -> tuple[int, int, int, int]:
        """Return the height and width to scale an image of this size to, and the top and left of the crop."""
        if self.short_side is None:
            return self.height, self.width, 0, 0
        long_side = int(self.short_side * max(height, width) / min(height, width))
        if width <= height:
            height = long_side
            width = self.short_side
        else:
            height = self.short_side
            width = long_side
        return height, width, (height - self.height) // 2, (width - self.width) // 2

    def __call__(self, image: Image.Image) -> Array:
        from memesift.embedder.runtime.resampling import resize

        height, width, top, left = self.geometry(image.height, image.width)
        pixels = resize(image, height, width, self.resample)
        if self.short_side is None:
            return pixels
        return pixels[top : top + self.height, left : left + self.width].copy()


@dataclass(frozen=True)
class Shrink:
    """Turns an image into an (h, w, 3) array in its own proportions, with no side above `max_side`."""

    max_side: int

    def __call__(self, image: Image.Image) -> Array:
        import numpy as np
        from PIL import ImageOps

        too_large = max(image.size) > self.max_side
        return np.asarray(ImageOps.contain(image, (self.max_side, self.max_side)) if too_large else image)


def prepare(preprocess: Callable[[Image.Image], Any], image: Image.Image, ocr: Mapping[str, Any] | None) -> Any:
    """Preprocess an image. If `ocr` holds boxes of text, as for a feature with +inpaint, paint those out first."""
    if ocr is not None:
        from memesift.embedder.inpaint import inpaint

        image = inpaint(image, ocr)
    return preprocess(image)


def failure(encoder: str, error: Exception) -> EncodingError:
    """Make the error for one meme on which the encoder of this name raised an exception."""
    return EncodingError(f"`{encoder}` failed on it: {cause(error)}")


def cause(error: Exception) -> str:
    """Describe an exception by its type and the start of its message."""
    return f"{type(error).__name__}: {str(error)[:300]}"
