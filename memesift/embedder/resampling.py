"""Antialiased resizing that gives torchvision's uint8 pixels bit for bit, without importing torch.

Checkpoints' processors resize with torchvision, and Pillow rounds a few pixels the other way. That is enough to move a
bfloat16 vector below a cosine of 0.999 to the stored one, and an int8 vector to 0.95.
"""

from functools import lru_cache

import numpy as np
from PIL import Image

from memesift.records import Array

BILINEAR, BICUBIC = 2, 3  # as Pillow numbers them
_BLOCK = 16  # output rows of one matrix product. Each draws on few input rows, so a whole matrix would be mostly zeros


def resize(image: Image.Image, height: int, width: int, kind: int) -> Array:
    """An RGB image to (height, width, 3) uint8: across first and then down, rounding after each."""
    planes = [np.frombuffer(image.tobytes("raw", channel), np.uint8) for channel in "RGB"]
    rows = _resampled(np.concatenate(planes).reshape(-1, image.width).T, width, kind)  # (width, 3 * image.height)
    resized = _resampled(rows.reshape(-1, image.height).T, height, kind)  # (height, width * 3)
    return np.ascontiguousarray(resized.reshape(height, width, 3))


def _resampled(rows: Array, count: int, kind: int) -> Array:
    """(n, m) uint8 to (count, m)."""
    if len(rows) == count:
        return rows
    resized = np.empty((count, rows.shape[1]), np.uint8)
    for start, (first, weights) in zip(range(0, count, _BLOCK), _weights(len(rows), count, kind), strict=True):
        sums = weights @ rows[first : first + weights.shape[1]].astype(weights.dtype)
        sums += 0.5
        resized[start : start + _BLOCK] = sums if kind == BILINEAR else sums.clip(0, 255, out=sums)
    return resized


@lru_cache(256)
def _weights(size: int, count: int, kind: int) -> list[tuple[int, Array]]:
    """For each block of output rows: its first input row, and the weights (outputs, inputs), rounded to 15 bits."""
    scale = size / count
    stretch, blocks = max(scale, 1), []
    reach = stretch * (1 if kind == BILINEAR else 2)
    for start in range(0, count, _BLOCK):
        centres = scale * (np.arange(start, min(start + _BLOCK, count)) + 0.5)
        first, last = max(0, int(centres[0] - reach + 0.5)), min(size, int(centres[-1] + reach + 0.5))
        x = np.abs((np.arange(first, last) - centres[:, None] + 0.5) * (1 / stretch))
        if kind == BILINEAR:
            weights = (1 - x).clip(min=0)
        else:
            weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2))
        blocks.append((first, weights / weights.sum(axis=1, keepdims=True)))
    largest = max(weights.max() for _, weights in blocks)
    bits = next((bits for bits in range(22) if int(0.5 + largest * 2 ** (bits + 1)) >= 2**15), 22)
    exact = np.float32 if bits + 8 + (kind == BICUBIC) <= 24 else np.float64  # every sum must fit its mantissa
    return [(first, (np.trunc(one * 2**bits + np.copysign(0.5, one)) / 2**bits).astype(exact)) for first, one in blocks]
