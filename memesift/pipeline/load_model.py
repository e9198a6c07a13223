"""`load_model` opens a saved model as a fitted classifier of the arrays that `load` gives."""

from pathlib import Path
from typing import Any

import numpy as np

from memesift._core.arguments import PathLike, checked
from memesift._core.errors import InputError
from memesift._core.records import Array, Identity
from memesift._core.wording import counted
from memesift.embedder.protocols import for_heads, given_values
from memesift.explain import shap_objects
from memesift.heads.model import Model
from memesift.heads.scaling import scaled
from memesift.pipeline.engine import stand_ins
from memesift.pipeline.engine.cache import as_input
from memesift.pipeline.load import Collection


class FittedModel:
    """This is a saved model. It sees a meme as `load` gives it: the whole image with its text, and no other view."""

    _PUBLIC = "features classes estimator predict_proba matrix to_shap"

    def __init__(self, model: Model) -> None:
        self._model = model

    def __repr__(self) -> str:
        return f"FittedModel({self._model.head.title}, features={self.features}, classes={self.classes})"

    @property
    def features(self) -> list[str]:
        """Name the features that the model reads."""
        return sorted(self._model.features)

    @property
    def classes(self) -> list[str]:
        """Name the columns of `predict_proba`: the classes, or the labels where there are several."""
        targets = self._model.targets
        return list(targets[0].classes) if len(targets) == 1 else [target.name for target in targets]

    @property
    def estimator(self) -> Any:
        """Return the fitted scikit-learn estimator or LightGBM booster. It takes `matrix(data)` and is not calibrated.

        It is None for the other heads. With several labels, it is a dict with one for each.
        """
        by_label = {
            classifier.target.name: classifier.head.library_estimator() for classifier in self._model.classifiers
        }
        first = next(iter(by_label.values()))
        return by_label if len(by_label) > 1 and first is not None else first

    def predict_proba(self, data: Collection) -> Array:
        """Return (n, k) probabilities, in the order of `classes`. Those of an uncalibrated model only rank."""
        inputs = self._inputs(data)
        scores = [classifier.predictions(inputs).class_scores for classifier in self._model.classifiers]
        if len(scores) == 1:
            return scores[0]
        return np.column_stack([label_scores[:, 1] for label_scores in scores])

    def matrix(self, data: Collection) -> Array:
        """Return the (n, d) array that `estimator` takes: the features in their order, each centred and scaled."""
        head = self._model.head
        if head.library_estimator() is None:
            raise InputError(f"`{head.title}` has no estimator that takes a matrix. Train with head='logreg' for one.")
        return scaled(self._inputs(data), head.weights_)

    def to_shap(self, data: Collection) -> Any:
        """Return a `shap.Explanation` with an exact value for each meme and each column of `matrix(data)`.

        The values add up to the log-odds of `predict_proba`. It needs a `logreg` or `lightgbm` head with two classes.
        """
        classifier, *others = self._model.classifiers
        head = classifier.head
        if head.name not in ("logreg", "lightgbm") or others or len(head.classes_) != 2:
            raise InputError(
                "Values for each column need a `logreg` or `lightgbm` head with one label of two classes. "
                "`explain` and `explain_split` work with every head."
            )
        names = [f"{name}[{column}]" for name in self.features for column in range(head.shapes_[name][0])]
        explanation = shap_objects.of_columns(head.library_estimator(), self.matrix(data), names)
        calibration = classifier.calibration
        if calibration:
            explanation.values = calibration.slope * explanation.values
            scaled_base = calibration.slope * explanation.base_values
            explanation.base_values = scaled_base + calibration.biases[1] - calibration.biases[0]
        return explanation

    def _inputs(self, data: Collection) -> dict[str, Array]:
        """Return the head's input for each of the model's features, by name."""
        if not isinstance(data, Collection):
            raise InputError(f"data: expected what `load` returns, and got {type(data).__name__}")
        return {name: _input(data, name, self._model.features[name]) for name in self.features}


def _input(data: Collection, name: str, wanted: Identity) -> Array:
    """Return the collection's values of the model's feature `name`, in the form that a head takes.

    They are found by their identity, since a store may call that feature by another name, or another one by its name.
    """
    given = given_values(wanted, [meme.whole() for meme in data._memes])
    if all(given):
        return as_input(wanted, given)
    fitting = [wanted, *stand_ins.equivalents(wanted), *stand_ins.approximations(wanted)]
    matching_names = [stored for stored, identity in data._identities.items() if identity in fitting]
    if not matching_names:
        raise InputError(f"data: lacks the model's feature `{name}` ({wanted.spec}). Name it in `load(features=...)`.")
    stored_name = matching_names[0]
    values = data.features[stored_name]
    lacking = data.count_lacking(stored_name)
    if lacking:
        lack = "lacks" if lacking == 1 else "lack"
        memes = counted(len(data), "meme")
        raise InputError(f"data: {lacking:,} of its {memes} {lack} `{stored_name}`. Embed them first.")
    return for_heads(wanted, values) if wanted.kind == "vector" else values


@checked
def load_model(folder: PathLike) -> FittedModel:
    """Open the model that `train` saved in this folder."""
    return FittedModel(Model.load(Path(folder)))
