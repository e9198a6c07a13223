"""The base class of all heads: what one declares, and what it does."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import ThreadpoolController

from memesift._core.errors import InputError
from memesift._core.records import Array, Identity, Kind, PolicyScore
from memesift.heads.fit_options import FitOptions

Inputs: TypeAlias = Mapping[str, Array]  # feature name -> (n, d) vectors, (n, t, d) tokens or (n,) texts
Weights: TypeAlias = dict[str, Array]
Tensors: TypeAlias = Mapping[str, Any]  # torch's
T = TypeVar("T")

POSITIVE = math.ulp(0)  # as a minimum

# NumPy and SciPy each bring a BLAS whose idle threads spin. On matrices this small they slow each other down.
_BLAS = ThreadpoolController().select(user_api="blas")


@dataclass(frozen=True)
class PolicyVectors:
    """The embeddings of a policy's lines, in one feature's space."""

    flag: Array  # (p, d)
    allow: Array  # (q, d)
    groups: Array | None = None  # (g, d): a line about each group that it protects, if it names any


@dataclass(frozen=True)
class FeatureContext:
    """What is known of the features beyond their values. A head that needs it has an argument `context`.

    It is handed over for training only: whatever the head needs later goes into its weights.
    """

    images: frozenset[str] = frozenset({"image"})  # the features that describe the image
    prompts: Mapping[str, PolicyVectors] = field(default_factory=dict)
    scores: Mapping[str, PolicyScore] = field(default_factory=dict)  # of features such as `stance`, in place of prompts
    pretrained: Mapping[str, Array] = field(default_factory=dict)  # the initial weights of a fine-tuned head
    start: Mapping[str, Array] = field(default_factory=dict)  # a built-in model's weights, if they suit these features

    @property
    def policy_features(self) -> set[str]:
        """The names of the features that can score a meme against the policy."""
        scored = [name for name, score in self.scores.items() if score.weight]
        return {*self.prompts, *scored}

    def __deepcopy__(self, memo: object) -> Self:
        return self  # nothing changes it, and scikit-learn's `clone` would copy a whole decoder


def take(inputs: Inputs, rows: Array) -> dict[str, Array]:
    """Return these rows of every feature."""
    return {name: array[rows] for name, array in inputs.items()}


def binary_logits(margin: Array) -> Array:
    """Turn a two-class model's log-odds, (n,) or (n, 1), into logits (n, 2). Logits of more classes pass through."""
    margin = margin.reshape(len(margin), -1)
    if margin.shape[1] != 1:
        return margin
    return np.hstack([np.zeros_like(margin), margin])


class Head(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier over cached features. A subclass sets `name`, and writes `fit_weights` and `compute_logits`.

    As in scikit-learn, the constructor only records its arguments. They are the settings that `--set` changes and a
    model saves as JSON; one called `seed` follows the seeds of `compare`. All that is learned is a dict of arrays,
    so nothing needs pickle. After `fit`: `classes_` (k,), `shapes_` (feature -> the shape of a row) and `weights_`.
    """

    # The other members serve the built-in heads, and may change.
    _PUBLIC = "name takes minimums stores_vectors fit_weights compute_logits torch_logits fit predict_proba predict"

    name: ClassVar[str]  # as `--head` and saved models spell it
    takes: ClassVar[tuple[Kind, ...]] = ("vector",)  # the kinds of feature that it is handed: vector, tokens or text
    minimums: ClassVar[Mapping[str, float]] = {}  # the least value of each numeric setting that has one
    stores_vectors: ClassVar[bool] = False  # whether its weights hold training memes' vectors, which `forget` reports

    supervised: ClassVar[bool] = True
    uses_policy: ClassVar[bool] = False
    supports_stages: ClassVar[bool] = False  # whether it can go on training in a second stage
    fine_tuned: ClassVar[bool] = False  # too slow to be fitted again for its calibration, or to be compared by default
    sequential: ClassVar[bool] = False  # whether an explanation gives its score after each word

    _derived: tuple[Weights, Any] | None = None

    def suits(self, features: Mapping[str, Identity], context: FeatureContext) -> bool:
        """Tell whether a comparison of all heads on these features should include this one."""
        return True

    def initial_weights(self, features: dict[str, Identity], stored: Mapping[str, Identity]) -> Weights:
        """Return the pretrained weights to start from, which become `FeatureContext.pretrained`.

        `features` are those to train on, and the head may swap one of them in place. `stored` are all of the store's.
        """
        return {}

    def notes(self) -> list[str]:
        """Return the remarks to show to someone who saves the fitted head."""
        return []

    @property
    def title(self) -> str:
        """The head's name in reports and messages."""
        return self.name

    @property
    def settings(self) -> dict[str, Any]:
        """The options that a user may set, and that a model saves."""
        return {name: value for name, value in self.get_params(deep=False).items() if name != "context"}

    def fit(self, inputs: Inputs, y: Array, groups: Array | None = None, options: FitOptions = FitOptions()) -> Self:
        """Train on the features and their labels `y` (n,), and return the head.

        Memes with the same value in `groups` (n,) stay on one side of any inner split.
        """
        self.classes_, y = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("Training needs memes of at least two classes.")
        self.shapes_ = {name: tuple(inputs[name].shape[1:]) for name in sorted(inputs)}
        groups = np.arange(len(y)) if groups is None else groups
        with _BLAS.limit(limits=1):
            weights = self.fit_stages(self._select_features(inputs), y, groups, options)
        self.weights_ = {name: np.asarray(array) for name, array in weights.items()}
        return self

    def logits(self, inputs: Inputs) -> Array:
        """Return each class's log-probability (n, k), up to a constant for each meme."""
        check_is_fitted(self, "weights_")
        return binary_logits(np.asarray(self.compute_logits(self._select_features(inputs)), dtype=np.float64))

    def predict_proba(self, inputs: Inputs) -> Array:
        """Return each class's probability (n, k), in the order of `classes_`."""
        probabilities: Array = softmax(self.logits(inputs), axis=1)
        return probabilities

    def predict(self, inputs: Inputs) -> Array:
        """Return each meme's likeliest class (n,)."""
        best = self.logits(inputs).argmax(axis=1)
        predicted: Array = self.classes_[best]
        return predicted

    def derived(self, make: Callable[[], T]) -> T:
        """Return what `make` builds from the weights, and cache it until they change. A head caches one such object."""
        if self._derived is None or self._derived[0] is not self.weights_:
            self._derived = self.weights_, make()
        made: T = self._derived[1]
        return made

    def move_to(self, device: str) -> None:
        """Predict on this device from now on. Only a head with a large network gains by that."""

    def library_estimator(self) -> Any:
        """Return this head as another library's fitted estimator over `scaling.scaled`, or None if it is not one."""
        return None

    def saved_weights(self) -> Weights:
        """Return the arrays that a model's file holds for this head."""
        return self.weights_

    def restore(self, classes: list[Any], shapes: Mapping[str, list[int]], weights: Weights) -> Self:
        """Put the head into its fitted state from saved classes, feature shapes and weights, and return it."""
        self.classes_ = np.array(classes)
        self.weights_ = weights
        self.shapes_ = {name: tuple(shape) for name, shape in shapes.items()}
        return self

    def _select_features(self, inputs: Inputs) -> Inputs:
        """Return the features that the head was fitted on, and raise if one is missing or has another shape."""
        for name, shape in self.shapes_.items():
            if name not in inputs or inputs[name].shape[1:] != shape:
                raise InputError(f"This head needs the feature `{name}`, with rows of shape {shape}.")
        return {name: inputs[name] for name in self.shapes_}

    def fit_stages(self, inputs: Inputs, y: Array, groups: Array, options: FitOptions) -> Weights:
        """Learn from the rows that `options` select, and return the weights.

        This default allows one stage. A head that `supports_stages` overrides it, in place of `fit_weights`.
        """
        rows, *later_stages = options.stages(y, seed=self.settings.get("seed", 0))
        if later_stages:
            raise InputError("This head can't be trained in stages.")
        chosen = take(inputs, rows) if options.balance else inputs
        if options.probabilities is None:
            return self.fit_weights(chosen, y[rows], groups[rows])
        return self.fit_taught(chosen, y[rows], groups[rows], options.probabilities[rows])

    def fit_taught(self, inputs: Inputs, y: Array, groups: Array, probabilities: Array) -> Weights:
        """Learn from labels of which some are a judge's, and return the weights.

        `probabilities` (n,) are the judge's, and NaN for a person's label. By default, the judge's likelier class
        counts as a label like any other.
        """
        return self.fit_weights(inputs, y, groups)

    def fit_weights(self, inputs: Inputs, y: Array, groups: Array) -> Weights:
        """Learn, and return numeric arrays by name.

        `inputs` maps each feature's name, in sorted order, to its values: (n, d) float32 for a vector. `y` (n,) counts
        the classes from 0. Rows with the same value in `groups` (n,) are near-duplicates.
        """
        raise NotImplementedError

    def compute_logits(self, inputs: Inputs) -> Array:
        """Return scores (n, k) from `self.weights_`, or (n,) for two classes.

        Any scale will do, since memesift calibrates them.
        """
        raise NotImplementedError

    def torch_logits(self, weights: Tensors, vectors: Tensors) -> Any:
        """Do what `compute_logits` does, in torch. It is optional, and Integrated Gradients needs it.

        Text features are left out of `vectors`.
        """
        raise NotImplementedError

    @property
    def differentiable(self) -> bool:
        """Whether the head implements `torch_logits`."""
        return type(self).torch_logits is not Head.torch_logits

    def in_torch(self) -> Callable[[Tensors], Any]:
        """Return the fitted head as a torch function from vectors (n, d), by feature name, to logits (n, k)."""
        import torch

        weights = {name: torch.tensor(array, dtype=torch.float32) for name, array in self.weights_.items()}

        def forward(vectors: Tensors) -> Any:
            logits = self.torch_logits(weights, dict(sorted(vectors.items())))
            logits = logits.reshape(len(logits), -1)
            if logits.shape[1] > 1:
                return logits
            return torch.cat([torch.zeros_like(logits), logits], dim=1)

        return forward
