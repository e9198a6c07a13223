"""`colours`: an image's colour histogram."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

import memesift

LEVELS = 4  # of each channel


class Colours(memesift.Encoder):
    name = "colours"
    reads = "image"
    version = 1  # raise it when the values change

    @staticmethod
    def preprocess(image: Image.Image) -> np.ndarray:
        """Shrink an image to (64, 64, 3). This runs in worker processes."""
        return np.asarray(image.resize((64, 64)))

    def encode(self, batch: Sequence[np.ndarray]) -> np.ndarray:
        levels = np.array(batch, dtype=int) * LEVELS // 256  # (n, 64, 64, 3)
        bins = (levels @ [LEVELS**2, LEVELS, 1]).reshape(len(batch), -1)
        return np.sqrt([np.bincount(row, minlength=LEVELS**3) / len(row) for row in bins])
