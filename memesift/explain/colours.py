"""Values as colours: orange raises the score and blue lowers it. Colour-blind readers tell the two apart."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from memesift._core.records import Array
from memesift.explain.attributions import Attributions
from memesift.explain.segmentation import Area, label_map

RAISES = (230, 97, 0)
LOWERS = (0, 114, 178)
_STRONGEST = 0.6  # opacity: black text stays readable on it, and an image under it


def scale(values: Sequence[float]) -> float:
    """The value that gets the full colour. Where all are slight, none does."""
    return max([0.2, *map(abs, values)])


def tint(value: float, full: float) -> str:
    """On white, as `#rrggbb`."""
    share = _STRONGEST * min(1, abs(value) / full)
    return "#" + "".join(f"{round(255 + share * (c - 255)):02x}" for c in (RAISES if value > 0 else LOWERS))


def region_map(detail: Attributions, size: tuple[int, int], shown: tuple[int, int]) -> Array:
    """The place of each pixel's region, for a picture of `size` that is drawn at `shown`."""
    area_of_pixel = Image.fromarray(label_map(size, [Area(region.boxes, region.printed) for region in detail.regions]))
    return np.asarray(area_of_pixel.resize(shown, Image.Resampling.NEAREST))


def heat_map(image: Image.Image, detail: Attributions, side: int) -> Image.Image:
    """The image in grey, at most `side` wide and high, under the colours of its pixels or else of its regions."""
    shown = image.convert("L")
    shown.thumbnail((side, side))
    area_of_pixel = region_map(detail, image.size, shown.size)
    if detail.heat is not None:
        grid = np.array(detail.heat, dtype=np.float32)
        values = np.asarray(Image.fromarray(grid).resize(shown.size, Image.Resampling.BICUBIC))
        values = values / max(float(np.quantile(np.abs(grid), 0.99)), 1e-6)
    else:
        by_region = np.array([region.value for region in detail.regions])
        values = (by_region / scale(by_region.tolist()))[area_of_pixel]
    opacity = _STRONGEST * np.abs(values).clip(max=1)[..., None]
    grey = 60 + 0.75 * np.asarray(shown)[..., None]  # lightened, so that colours show on black too
    pixels = grey + opacity * (np.where(values[..., None] > 0, RAISES, LOWERS) - grey)
    borders = ndimage.maximum_filter(area_of_pixel, 2) != ndimage.minimum_filter(area_of_pixel, 2)
    pixels[borders] = 255
    return Image.fromarray(pixels.astype(np.uint8))
