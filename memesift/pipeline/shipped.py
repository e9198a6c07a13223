"""Load the built-in models, and match their features with a store's. Their model card lies beside their files."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from memesift._core.records import Identity
from memesift.embedder.protocols import exact_form
from memesift.heads.head import PolicyVectors, Weights
from memesift.heads.model import Model
from memesift.heads.policy import LINEAR

FOLDER = Path(__file__).parents[1] / "built_in"
DEFAULT = "default"
NAMES = (DEFAULT, "multilingual")


def load(name: str) -> Model:
    """Return the built-in model of this name. Its files are read only once."""
    return _load(FOLDER / name)


@cache
def _load(folder: Path) -> Model:
    return Model.load(folder)


def counterparts(model: Model, features: Mapping[str, Identity]) -> dict[str, str]:
    """Map the name of each of the model's features to that of one in `features` that lies in the same vector space.

    A feature without such a counterpart is left out. Among several, one of the same name wins.
    """
    names = {}
    for model_name, model_feature in model.features.items():
        matches = [name for name, feature in features.items() if _space(feature) == _space(model_feature)]
        if matches:
            names[model_name] = model_name if model_name in matches else matches[0]
    return names


def _space(feature: Identity) -> tuple[str, Identity]:
    """Return a key that is equal for features whose vectors lie in the same space.

    It omits the revision: a later commit of a published checkpoint may have another README, but has the same weights.
    """
    return feature.checkpoint, replace(exact_form(feature), revision="")


def weights_for(features: Mapping[str, Identity], prompts: Mapping[str, PolicyVectors]) -> Weights:
    """Return a built-in model's weights under these features' names, for a new head to start from.

    They are empty unless a built-in model compares the same features with the policy as `prompts` has.
    """
    for model_name in NAMES:
        model = load(model_name)
        assert model.gate
        names = counterparts(model, features)
        shapes = {names.get(name): model.head.shapes_[name] for name in model.gate.features}
        if shapes != {name: lines.flag.shape[1:] for name, lines in prompts.items()}:
            continue
        weights = {}
        for key, array in model.head.weights_.items():
            part, _, feature = key.partition(".")
            if feature in names:
                weights[f"{part}.{names[feature]}"] = array
            elif not feature:
                weights[part] = array
        if len(names) < len(model.features):
            # The features have an earlier `stance`, or none, and the offset was fitted with the model's own.
            del weights[LINEAR]
        return weights
    return {}
