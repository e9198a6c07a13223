"""The built-in models' files, and which of a store's features are theirs. Their model card lies beside them."""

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
    return _load(FOLDER / name)


@cache
def _load(folder: Path) -> Model:
    return Model.load(folder)


def counterparts(model: Model, features: Mapping[str, Identity]) -> dict[str, str]:
    """Return, for each of the model's features, the name of one of these that lies in the same space, if any does."""
    names = {}
    for own_name, own in model.features.items():
        alike = [name for name, feature in features.items() if _space(feature) == _space(own)]
        if alike:
            names[own_name] = own_name if own_name in alike else alike[0]
    return names


def _space(feature: Identity) -> tuple[str, Identity]:
    """A later commit of a published checkpoint may have another README, and has the same weights."""
    return feature.checkpoint, replace(exact_form(feature), revision="")


def weights_for(features: Mapping[str, Identity], prompts: Mapping[str, PolicyVectors]) -> Weights:
    """Return a built-in model's weights under these features' names, if it compares the same ones with the policy."""
    for model in map(load, NAMES):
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
        if len(names) < len(model.features):  # an earlier `stance`, or none. The offset was set with its own
            del weights[LINEAR]
        return weights
    return {}
