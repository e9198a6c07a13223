"""Ordinary memes in brief: their main axes in one feature, and where each of them lies on those.

They set the scale and the threshold of a policy that has no store to be measured on. No meme can be rebuilt from them.
"""

import numpy as np

from memesift._core.records import Array, l2_normalise
from memesift.heads.head import Weights

_STEPS = 127  # a coordinate takes one byte


def summarise(vectors: Array, directions: Array, max_axes: int) -> Weights:
    """Compress ordinary memes' vectors (n, d) into a mean, some axes and one byte for each coordinate.

    The axes span `directions` (k, d), and then up to `max_axes` main axes of what is left. Few memes lie far along a
    policy's lines, so the main axes alone would lose those that set its threshold.
    """
    vectors = l2_normalise(vectors)
    mean = vectors.mean(axis=0)
    centred = vectors - mean
    given_axes = np.linalg.qr(directions.T).Q.T
    remainder = centred - centred @ given_axes.T @ given_axes
    main_axes = np.linalg.svd(remainder, full_matrices=False).Vh
    main_count = min(max_axes, len(mean) - len(given_axes))
    axes = np.vstack([given_axes, main_axes[:main_count]])
    coordinates = centred @ axes.T
    steps = abs(coordinates).max(axis=0).clip(min=1e-6) / _STEPS
    parts = {"mean": mean, "axes": axes * steps[:, None], "rest": (centred - coordinates @ axes).std(axis=0)}
    summary = {name: np.ascontiguousarray(array, dtype=np.float16) for name, array in parts.items()}
    return summary | {"coordinates": np.ascontiguousarray((coordinates / steps).round(), dtype=np.int8)}


def look_alikes(summary: Weights) -> Array:
    """Return unit vectors (n, d) that stand in for the summarised memes, and are always the same.

    What the axes leave out is filled in with noise of its size.
    """
    mean = summary["mean"].astype(np.float32)
    axes = summary["axes"].astype(np.float32)
    coordinates = summary["coordinates"].astype(np.float32)
    noise = np.random.RandomState(0).standard_normal((len(coordinates), len(mean)))  # NumPy never changes this stream
    noise = noise * summary["rest"].astype(np.float32)
    unit_axes = l2_normalise(axes)
    return l2_normalise(mean + coordinates @ axes + noise - noise @ unit_axes.T @ unit_axes)
