"""A user's own scikit-learn classifier as a head. It is saved with skops, which needs no pickle."""

import os
import pkgutil
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import sklearn.metrics
from sklearn.base import clone, is_classifier

from memesift._core.errors import InputError, PluginError
from memesift._core.records import Array
from memesift.heads.head import Head, Inputs, Weights
from memesift.heads.scaling import fit_scaling, scaled

TRUST_VARIABLE = "MEMESIFT_TRUSTED_TYPES"
_OWN_LIBRARIES = ("sklearn", "lightgbm")  # the built-in heads run these anyway
_CONTAINERS = ("collections.OrderedDict", "collections.defaultdict")


class SklearnHead(Head):
    """The estimator is handed the same scaled (n, d) matrix as `logreg`."""

    name = "sklearn"
    stores_vectors = True  # it may, as support vectors or neighbours

    def __init__(self, estimator: Any = None, seed: int = 0) -> None:
        self.estimator = estimator
        self.seed = seed

    @classmethod
    def wrapping(cls, estimator: Any) -> Self:
        """Return a head around this scikit-learn classifier, and raise if it is no classifier."""
        if isinstance(estimator, type) or not all(hasattr(estimator, method) for method in ("fit", "get_params")):
            raise InputError(f"Expected a head's name, or an estimator such as SVC(), and got {estimator!r}.")
        has_scores = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
        if not (has_scores or is_classifier(estimator)):
            raise InputError(f"{estimator!r} is no classifier: it has neither predict_proba nor decision_function.")
        return cls(estimator)

    @property
    def title(self) -> str:
        return type(self.estimator).__name__

    @property
    def settings(self) -> dict[str, Any]:
        return {"seed": self.seed}

    def fit_weights(self, inputs: Inputs, y: Array, groups: Array) -> Weights:
        """Fit a copy of the estimator on the scaled features as `fitted_`, and return the scaling alone."""
        scaling = fit_scaling(inputs)
        estimator = clone(self.estimator)
        for name, value in estimator.get_params().items():
            if name.endswith("random_state") and value is None:
                estimator.set_params(**{name: self.seed})
            elif name.endswith("decision_function_shape"):
                estimator.set_params(**{name: "ovr"})  # a column for each class
        try:
            estimator.fit(scaled(inputs, scaling), y)
        except ValueError as error:
            raise InputError(f"{self.title} can't be fitted on these features: {error}") from error
        self.fitted_ = estimator
        self.untrusted_ = list[str]()
        return scaling

    def compute_logits(self, inputs: Inputs) -> Array:
        """Return the estimator's decision function, or else its log-probabilities, or else its one-hot predictions."""
        matrix = scaled(inputs, self.weights_)
        if hasattr(self.fitted_, "decision_function"):
            return np.asarray(self.fitted_.decision_function(matrix))
        if hasattr(self.fitted_, "predict_proba"):
            return np.asarray(np.log(self.fitted_.predict_proba(matrix).clip(min=1e-6)))
        return np.asarray(np.eye(len(self.classes_))[self.fitted_.predict(matrix)])

    def library_estimator(self) -> Any:
        return self.fitted_

    def saved_weights(self) -> Weights:
        """Return the scaling, and the serialised estimator under `estimator`."""
        if "estimator" in self.weights_:  # it was loaded, and so holds its saved form
            return self.weights_
        return self.weights_ | {"estimator": self.derived(self._dump)}

    def _dump(self) -> Array:
        """Serialise the fitted estimator with skops, as an array of bytes, and record its types in `untrusted_`."""
        import skops.io

        try:
            content = skops.io.dumps(self.fitted_)
            types = skops.io.get_untrusted_types(data=content)
            skops.io.loads(content, trusted=types)  # so that a model that can't be loaded is never saved
        except Exception as error:  # someone's estimator can hold anything
            raise InputError(f"{self.title} can't be saved without pickle, as a lambda can't: {error}") from error
        self.untrusted_ = [name for name in types if not _is_own(name)]
        return np.frombuffer(content, dtype=np.uint8)

    def notes(self) -> list[str]:
        """Return a remark that names the types to trust on loading, if the estimator has any from other libraries."""
        if not self.untrusted_:
            return []
        return [f"loading this model needs {TRUST_VARIABLE}={','.join(self.untrusted_)}"]

    def restore(self, classes: list[Any], shapes: Mapping[str, list[int]], weights: Weights) -> Self:
        """Load the saved estimator. Nothing outside scikit-learn is imported or run, unless the user has named it."""
        import skops.io

        content = weights["estimator"].tobytes()
        types = skops.io.get_untrusted_types(data=content)
        allowed = [name.strip() for name in os.environ.get(TRUST_VARIABLE, "").split(",")]
        self.untrusted_ = [name for name in types if not _is_own(name)]
        if not set(self.untrusted_) <= set(allowed):
            raise PluginError(
                "This model's estimator would run code from outside scikit-learn. If you trust that code, set "
                f"{TRUST_VARIABLE}={','.join(self.untrusted_)}"
            )
        try:
            self.fitted_ = self.estimator = skops.io.loads(content, trusted=types)
        except (ImportError, AttributeError) as error:
            raise PluginError(f"This model's estimator needs {', '.join(types)}. One is absent: {error}") from error
        return super().restore(classes, shapes, weights)


def _is_own(name: str) -> bool:
    """Say whether a saved estimator may name this object without the user's consent.

    That holds for a class that scikit-learn or LightGBM defines, and for scikit-learn's public metrics, which a grid
    search keeps. It holds for no other function, and for nothing that those libraries only import.
    """
    module, _, attribute = name.rpartition(".")
    parts = module.split(".")
    if parts[0] not in _OWN_LIBRARIES or {"externals", "tests", "conftest", "__main__"} & set(parts):
        return name in _CONTAINERS
    try:
        resolved = pkgutil.resolve_name(f"{module}:{attribute}")
    except (ImportError, AttributeError, ValueError):
        return False
    if isinstance(resolved, type):
        return resolved.__module__ == module
    is_metric = attribute in sklearn.metrics.__all__ and attribute.endswith(("_score", "_loss", "_error"))
    return is_metric and resolved is getattr(sklearn.metrics, attribute)
