"""`knn`: a vote of the nearest labelled memes."""

import sys

import faiss
import numpy as np

from memesift._core.records import Array, l2_normalise
from memesift.heads.head import Head, Inputs, Weights
from memesift.heads.scaling import fit_scaling, scaled_features

if sys.platform == "darwin":
    faiss.omp_set_num_threads(1)  # its OpenMP runtime clashes with torch's there


class Knn(Head):
    """Nearer memes count for more, so one label on a repost outvotes many on loosely similar memes."""

    name = "knn"
    minimums = {"k": 1, "sharpness": 0}
    stores_vectors = True

    def __init__(self, k: int = 100, sharpness: float = 2.0) -> None:
        self.k = k
        self.sharpness = sharpness

    def fit_weights(self, inputs: Inputs, y: Array, groups: Array) -> Weights:
        """Return the training memes' vectors and classes, with the features' scaling, as the weights."""
        scaling = fit_scaling(inputs)
        return scaling | {"memes": _points(inputs, scaling).astype(np.float16), "codes": y}

    def compute_logits(self, inputs: Inputs) -> Array:
        """Return the log of each class's share (n, k) in a weighted vote of the nearest training memes."""
        memes = self.derived(lambda: self.weights_["memes"].astype(np.float32))
        y = self.weights_["codes"]
        points = _points(inputs, self.weights_)
        cosines, nearest = faiss.knn(points, memes, min(self.k, len(memes)), metric=faiss.METRIC_INNER_PRODUCT)
        weights = (1.01 - cosines.clip(max=1).astype(float)) ** -self.sharpness  # (n, k neighbours)
        by_class = [np.where(y[nearest] == code, weights, 0).sum(axis=1) for code in range(len(self.classes_))]
        votes = np.stack(by_class, axis=1)
        class_priors = np.bincount(y) / len(y)
        logits: Array = np.log(votes / weights.sum(axis=1, keepdims=True) + 0.05 * class_priors)  # never quite certain
        return logits


def _points(inputs: Inputs, weights: Weights) -> Array:
    """Join each meme's scaled features into one unit vector, so that an inner product is the mean of their cosines."""
    unit_vectors = [l2_normalise(array) for array in scaled_features(inputs, weights).values()]
    return l2_normalise(np.hstack(unit_vectors))
