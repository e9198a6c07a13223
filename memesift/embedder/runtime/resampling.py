"""Antialiased resizing that gives torchvision's uint8 pixels bit for bit, without importing torch.

Checkpoints' processors resize with torchvision, and Pillow rounds a few pixels the other way. That is enough to move a
bfloat16 vector below a cosine of 0.999 to the stored one, and an int8 vector to 0.95.
"""

from functools import lru_cache

import numpy as np
from PIL import Image

from memesift._core.records import Array

BILINEAR, BICUBIC = 2, 3  # as Pillow numbers them
_CHUNK = 16  # output rows of one matrix product. Each draws on few input rows, so a whole matrix would be mostly zeros


def resize(image: Image.Image, height: int, width: int, kind: int) -> Array:
    """An RGB image to (height, width, 3) uint8: across first and then down, rounding after each."""
    narrow = Image.frombytes("RGB", (image.height, width), _resampled(image, width, kind))
    return _resampled(narrow, height, kind).reshape(height, width, 3)


def _resampled(image: Image.Image, count: int, kind: int) -> Array:
    """With `count` columns, and transposed: (count, 3 * image.height) uint8. Products along rows are the quicker."""
    rows = np.frombuffer(image.transpose(Image.Transpose.TRANSPOSE).tobytes(), np.uint8).reshape(image.width, -1)
    if len(rows) == count:
        return rows.copy()
    resized = np.empty((count, rows.shape[1]), np.uint8)
    for start, (first, weights) in zip(range(0, count, _CHUNK), _weights(len(rows), count, kind), strict=True):
        sums = weights @ rows[first : first + weights.shape[1]].astype(weights.dtype)
        sums += 0.5
        resized[start : start + _CHUNK] = sums if kind == BILINEAR else sums.clip(0, 255, out=sums)
    return resized


@lru_cache(256)
def _weights(size: int, count: int, kind: int) -> list[tuple[int, Array]]:
    """For each block of output rows: its first input row, and the weights (outputs, inputs), rounded to 15 bits."""
    scale = size / count
    stretch = max(scale, 1)
    chunks = []
    reach = stretch * (1 if kind == BILINEAR else 2)
    for start in range(0, count, _CHUNK):
        centres = scale * (np.arange(start, min(start + _CHUNK, count)) + 0.5)
        first = max(0, int(centres[0] - reach + 0.5))
        last = min(size, int(centres[-1] + reach + 0.5))
        x = np.abs((np.arange(first, last) - centres[:, None] + 0.5) * (1 / stretch))
        if kind == BILINEAR:
            weights = (1 - x).clip(min=0)
        else:
            weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2))
        chunks.append((first, weights / weights.sum(axis=1, keepdims=True)))
    largest = max(weights.max() for _, weights in chunks)
    bits = next((bits for bits in range(22) if int(0.5 + largest * 2 ** (bits + 1)) >= 2**15), 22)
    exact = np.float32 if bits + 8 + (kind == BICUBIC) <= 24 else np.float64  # every sum must fit its mantissa
    return [(first, (np.trunc(one * 2**bits + np.copysign(0.5, one)) / 2**bits).astype(exact)) for first, one in chunks]
