"""The contract that every head keeps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import ThreadpoolController

from memesift.errors import InputError
from memesift.heads.fit_options import FitOptions
from memesift.records import Array, Kind

Inputs: TypeAlias = Mapping[str, Array]  # feature name -> (n, d) vectors, (n, t, d) tokens or (n,) texts
Weights: TypeAlias = dict[str, Array]

# NumPy and SciPy each bring a BLAS whose idle threads spin. On matrices this small they slow each other down.
_BLAS = ThreadpoolController().select(user_api="blas")


@dataclass(frozen=True)
class PolicyVectors:
    """A policy's lines in one feature's space."""

    flag: Array  # (p, d)
    allow: Array  # (q, d)


@dataclass(frozen=True)
class FeatureContext:
    """What is known of the features beyond their values. A head that needs it has an argument `context`.

    It is handed over for training only: whatever the head needs later goes into its weights.
    """

    images: frozenset[str] = frozenset({"image"})  # the features that describe the image
    prompts: Mapping[str, PolicyVectors] = field(default_factory=dict)
    start: Mapping[str, Array] = field(default_factory=dict)  # what a fine-tuned head starts from

    def __deepcopy__(self, memo: object) -> Self:
        return self  # nothing changes it, and scikit-learn's `clone` would copy a whole decoder


def take(inputs: Inputs, rows: Array) -> dict[str, Array]:
    return {name: array[rows] for name, array in inputs.items()}


def binary_logits(margin: Array) -> Array:
    """A two-class model's (n,) or (n, 1) log-odds as (n, 2) logits. More classes pass through."""
    margin = margin.reshape(len(margin), -1)
    return np.hstack([np.zeros_like(margin), margin]) if margin.shape[1] == 1 else margin


class Head(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A constructor only records settings. All that is learned is plain arrays, so nothing needs pickle.

    After `fit`: `classes_` (k,), `shapes_` (feature name -> the shape of one row) and `weights_`.
    """

    takes: ClassVar[tuple[Kind, ...]] = ("vector",)
    supervised: ClassVar[bool] = True  # from labels
    uses_policy: ClassVar[bool] = False
    supports_stages: ClassVar[bool] = False  # whether it can go on learning in a second stage
    stores_vectors: ClassVar[bool] = False  # whether its weights hold the training memes' vectors
    fine_tuned: ClassVar[bool] = False  # too slow to be fitted again for its calibration, or to be compared by default

    @property
    def settings(self) -> dict[str, Any]:
        """The options that a user may set, and that a model saves."""
        return {name: value for name, value in self.get_params().items() if name != "context"}

    def fit(self, inputs: Inputs, y: Array, groups: Array | None = None, options: FitOptions = FitOptions()) -> Self:
        """`y` is (n,). Memes with the same value in `groups` (n,) stay on one side of any inner split."""
        self.classes_, y = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("Training needs memes of at least two classes.")
        self.shapes_ = {name: tuple(inputs[name].shape[1:]) for name in sorted(inputs)}
        groups = np.arange(len(y)) if groups is None else groups
        with _BLAS.limit(limits=1):
            self.weights_ = self._learn(self._checked(inputs), y, groups, options)
        return self

    def logits(self, inputs: Inputs) -> Array:
        """(n, k): log-probabilities, up to a constant for each meme."""
        check_is_fitted(self, "weights_")
        return self._logits(self._checked(inputs)).astype(np.float64)

    def predict_proba(self, inputs: Inputs) -> Array:
        """(n, k), in the order of `classes_`."""
        probabilities: Array = softmax(self.logits(inputs), axis=1)
        return probabilities

    def predict(self, inputs: Inputs) -> Array:
        """(n,)"""
        best = self.logits(inputs).argmax(axis=1)
        predicted: Array = self.classes_[best]
        return predicted

    def restore(self, classes: list[Any], shapes: Mapping[str, list[int]], weights: Weights) -> Self:
        self.classes_, self.weights_ = np.array(classes), weights
        self.shapes_ = {name: tuple(shape) for name, shape in shapes.items()}
        return self

    def _checked(self, inputs: Inputs) -> Inputs:
        for name, shape in self.shapes_.items():
            if name not in inputs or inputs[name].shape[1:] != shape:
                raise InputError(f"This head needs the feature `{name}`, with rows of shape {shape}.")
        return {name: inputs[name] for name in self.shapes_}

    def _learn(self, inputs: Inputs, y: Array, groups: Array, options: FitOptions) -> Weights:
        """`y` (n,) counts the classes from 0. A `supports_stages` head overrides this, and any other `_fit`."""
        rows, *later = options.stages(y, seed=self.settings.get("seed", 0))
        if later:
            raise InputError("This head can't be trained in stages.")
        return self._fit(take(inputs, rows) if options.balance else inputs, y[rows], groups[rows])

    def _fit(self, inputs: Inputs, y: Array, groups: Array) -> Weights:
        raise NotImplementedError

    def _logits(self, inputs: Inputs) -> Array:
        raise NotImplementedError
