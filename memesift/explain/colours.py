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
    """Return the size of value that gets the full colour. It is at least 0.2, so that slight values stay pale."""
    return max([0.2, *(abs(value) for value in values)])


def tint(value: float, full: float) -> str:
    """Return a value's colour on white, as `#rrggbb`. A value of the size `full` gets the strongest."""
    opacity = _STRONGEST * min(1, abs(value) / full)
    colour = RAISES if value > 0 else LOWERS
    red, green, blue = (round(255 + opacity * (channel - 255)) for channel in colour)
    return f"#{red:02x}{green:02x}{blue:02x}"


def region_map(detail: Attributions, size: tuple[int, int], shown: tuple[int, int]) -> Array:
    """Return the index of each pixel's region (height, width), for an image of `size` that is drawn at `shown`."""
    areas = [Area(boxes=region.boxes, printed=region.printed) for region in detail.regions]
    area_of_pixel = Image.fromarray(label_map(size, areas))
    return np.asarray(area_of_pixel.resize(shown, Image.Resampling.NEAREST))


def heat_map(image: Image.Image, detail: Attributions, side: int) -> Image.Image:
    """Draw the image in grey, at most `side` wide and high, tinted by its pixels' values or else its regions'."""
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
