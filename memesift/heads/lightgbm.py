"""`lightgbm`: gradient-boosted trees."""

import sys
from typing import Any

import numpy as np

from memesift._core.errors import InputError, MemesiftError
from memesift._core.records import Array, text_to_array
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import POSITIVE, Head, Inputs, Weights, binary_logits
from memesift.heads.scaling import fit_scaling, scaled

_THREADS = 1 if sys.platform == "darwin" else 0  # its OpenMP runtime clashes with torch's on macOS


def _import_lightgbm() -> Any:
    """Import and return `lightgbm`, or raise with advice if its OpenMP runtime is missing."""
    try:
        import lightgbm
    except OSError as error:
        raise MemesiftError(
            f"LightGBM needs OpenMP: apt-get install libgomp1, or brew install libomp ({error})"
        ) from error
    return lightgbm


class LightGbm(Head):
    name = "lightgbm"
    minimums = {"trees": 1, "leaves": 2, "learning_rate": POSITIVE, "seed": 0}
    supports_stages = True

    def __init__(self, trees: int = 150, leaves: int = 7, learning_rate: float = 0.05, seed: int = 0) -> None:
        self.trees = trees
        self.leaves = leaves
        self.learning_rate = learning_rate
        self.seed = seed

    def fit_stages(self, inputs: Inputs, y: Array, groups: Array, options: FitOptions) -> Weights:
        """Boost `trees` trees in each stage, and return the booster's text with the features' scaling."""
        scaling = fit_scaling(inputs)
        classes = len(self.classes_)
        objective: dict[str, Any] = {"objective": "binary"}
        if classes > 2:
            objective = {"objective": "multiclass", "num_class": classes}
        settings = objective | {
            "num_leaves": self.leaves,
            "learning_rate": self.learning_rate,
            # An embedding spreads what it knows over all its values, so a few, coarsely binned, do for a tree.
            "feature_fraction": 0.1,
            "max_bin": 31,
            "seed": self.seed,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": _THREADS,
            "verbosity": -1,
        }
        lightgbm = _import_lightgbm()
        matrix = scaled(inputs, scaling)
        booster: Any = None
        try:
            for rows in options.stages(y, seed=self.seed):  # a later stage adds trees to the earlier one's
                data = lightgbm.Dataset(matrix[rows], y[rows])
                leaf_size = {"min_data_in_leaf": int(np.clip(len(rows) // 20, 1, 20))}
                booster = lightgbm.train(settings | leaf_size, data, self.trees, init_model=booster)
        except lightgbm.basic.LightGBMError as error:
            raise InputError(f"LightGBM refuses these settings or features: {error}") from error
        return scaling | {"trees": text_to_array(booster.model_to_string())}

    def library_estimator(self) -> Any:
        """Rebuild LightGBM's `Booster` from the saved weights."""
        return _import_lightgbm().Booster(model_str=self.weights_["trees"].tobytes().decode())

    def compute_logits(self, inputs: Inputs) -> Array:
        """Return the booster's raw scores as logits (n, k)."""
        booster = self.derived(self.library_estimator)
        margins = booster.predict(scaled(inputs, self.weights_), raw_score=True, num_threads=_THREADS)
        return binary_logits(margins)
