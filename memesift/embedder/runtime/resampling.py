"""Antialiased resizing that gives torchvision's uint8 pixels bit for bit, without importing torch.

Checkpoints' processors resize with torchvision, and Pillow rounds a few pixels the other way. That is enough to move a
bfloat16 vector below a cosine of 0.999 to the stored one, and an int8 vector to 0.95.
"""

from functools import lru_cache

import numpy as np
from PIL import Image

from memesift._core.records import Array
from memesift.embedder.pixels import pixels_of

# As Pillow numbers them.
BILINEAR = 2
BICUBIC = 3
_CHUNK = 16  # output rows of one matrix product. Each draws on few input rows, so a whole matrix would be mostly zeros


def resize(image: Image.Image, height: int, width: int, kind: int) -> Array:
    """Resize an RGB image to (height, width, 3) uint8: across first and then down, rounding after each."""
    import cv2

    narrow = _resampled(cv2.transpose(pixels_of(image)), width, kind)  # products along rows are the quicker
    return _resampled(cv2.transpose(narrow), height, kind)


def _resampled(pixels: Array, count: int, kind: int) -> Array:
    """Resize (rows, columns, 3) to `count` rows."""
    if len(pixels) == count:
        return pixels
    rows = pixels.reshape(len(pixels), -1)
    firsts, weights = _weights(len(rows), count, kind)
    span = weights.shape[2]
    resized = np.empty((len(firsts), _CHUNK, rows.shape[1]), np.uint8)
    window = np.empty((span, rows.shape[1]), weights.dtype)
    sums = np.empty(resized.shape[1:], weights.dtype)
    for chunk, first in enumerate(firsts):
        window[...] = rows[first : first + span]
        np.dot(weights[chunk], window, out=sums)
        sums += 0.5
        resized[chunk] = sums if kind == BILINEAR else sums.clip(0, 255, out=sums)
    return resized.reshape(-1, *pixels.shape[1:])[:count]


@lru_cache(1024)
def _weights(size: int, count: int, kind: int) -> tuple[list[int], Array]:
    """Return each chunk's first input row, and the weights (chunks, outputs, inputs), which are rounded to 15 bits."""
    scale = size / count
    stretch = max(scale, 1)
    reach = stretch * (1 if kind == BILINEAR else 2)
    padded_count = count + -count % _CHUNK  # the last chunk repeats the last row
    outputs = np.minimum(np.arange(padded_count), count - 1).reshape(-1, _CHUNK)
    centres = scale * (outputs + 0.5)
    firsts = np.maximum(0, (centres[:, 0] - reach + 0.5).astype(int))
    stops = np.minimum(size, (centres[:, -1] + reach + 0.5).astype(int))
    span = int((stops - firsts).max())
    firsts = np.minimum(firsts, size - span)
    inputs = firsts[:, None, None] + np.arange(span)
    distances = np.abs((inputs - centres[..., None] + 0.5) * (1 / stretch))
    weights = _kernel(distances, kind)
    weights /= weights.sum(axis=2, keepdims=True)
    return firsts.tolist(), _to_fixed_point(weights, kind)


def _kernel(x: Array, kind: int) -> Array:
    """Return the bilinear or the bicubic filter's weight at each distance `x`."""
    if kind == BILINEAR:
        return np.asarray(np.maximum(1 - x, 0))
    near = (1.5 * x - 2.5) * x * x + 1
    far = ((2.5 - 0.5 * x) * x - 4) * x + 2
    return np.select([x < 1, x < 2], [near, far], default=0)


def _to_fixed_point(weights: Array, kind: int) -> Array:
    """Round weights to torchvision's 15 bits, and return them in a float type whose sums of pixels are exact."""
    largest = float(weights.max())
    bits = 0
    while bits < 22 and int(0.5 + largest * 2 ** (bits + 1)) < 2**15:
        bits += 1
    rounded: Array = np.trunc(weights * 2**bits + np.copysign(0.5, weights)) / 2**bits
    sum_bits = bits + 8
    if kind == BICUBIC:  # which overshoots
        sum_bits += 1
    return rounded.astype(np.float32 if sum_bits <= 24 else np.float64)
