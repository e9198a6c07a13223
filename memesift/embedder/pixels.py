"""One array of an image's pixels, which all its features share."""

import numpy as np
from PIL import Image

from memesift._core.records import Array


def pixels_of(image: Image.Image) -> Array:
    """Return an image as a read-only array. Its features share one, so it must not be drawn on afterwards."""
    if "memesift_pixels" not in vars(image):  # not in its `info`, which crops and copies would inherit
        vars(image)["memesift_pixels"] = np.asarray(image)
    pixels: Array = vars(image)["memesift_pixels"]
    return pixels
