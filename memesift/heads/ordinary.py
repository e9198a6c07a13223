"""Ordinary memes in brief: their main axes in one feature, and where some hundreds of them lie on those.

They set the scale and the threshold of a policy that has no store to be measured on. No meme can be rebuilt from them.
"""

import numpy as np

from memesift._core.records import Array, l2_normalise
from memesift.heads.head import Weights


def summarise(vectors: Array, max_axes: int) -> Weights:
    """`vectors` are (n, d)."""
    vectors = l2_normalise(vectors)
    mean = vectors.mean(axis=0)
    axes = np.linalg.svd(vectors - mean, full_matrices=False).Vh[:max_axes]
    coordinates = (vectors - mean) @ axes.T
    rest = (vectors - mean - coordinates @ axes).std(axis=0)
    parts = {"mean": mean, "axes": axes, "coordinates": coordinates, "rest": rest}
    return {name: np.ascontiguousarray(array, dtype=np.float16) for name, array in parts.items()}


def look_alikes(summary: Weights) -> Array:
    """Return (n, d), always the same. What the axes leave out is filled in with noise of its size."""
    mean, axes, coordinates, rest = (
        summary[name].astype(np.float32) for name in ("mean", "axes", "coordinates", "rest")
    )
    noise = np.random.RandomState(0).standard_normal((len(coordinates), len(mean)))  # NumPy never changes this stream
    return l2_normalise(mean + coordinates @ axes + noise * rest)
