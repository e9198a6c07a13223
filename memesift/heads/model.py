"""A model: a trained head, with all that is needed to embed and score new memes. See docs/store.md."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from memesift import files
from memesift.errors import InputError, MemesiftError
from memesift.heads.evaluation.calibration import Calibration
from memesift.heads.evaluation.thresholds import Thresholds
from memesift.heads.head import Head, Inputs
from memesift.heads.policy_file import PolicyText
from memesift.heads.registry import make_head
from memesift.heads.target import Target
from memesift.records import Array, Identity, digest

FORMAT = 1
_WEIGHTS = f"head-{'[0-9a-f]' * 32}.safetensors"


@dataclass(frozen=True)
class Training:
    """What a model learned from."""

    n: int
    classes: dict[str, int]  # how many memes of each; empty if no label was used
    datasets: list[str]
    splits: list[str]
    then: str | None  # the dataset of a second stage
    balanced: bool


@dataclass(frozen=True)
class Model:
    head_name: str
    head: Head
    features: Mapping[str, Identity]
    target: Target
    calibration: Calibration | None  # without one, scores only rank
    thresholds: Thresholds
    policy: PolicyText | None
    training: Training
    trained_on: list[tuple[str, str, str]]  # each training or validation meme's dataset, id and image hash
    asked: dict[str, Any]  # the arguments of `train`, to train it again
    saved_as: str | None = None  # a hash of its file's fields, which no later version may spell otherwise

    def probabilities(self, inputs: Inputs) -> Array:
        """(n, k), in the order of `target.classes`."""
        if self.calibration is None:
            return self.head.predict_proba(inputs)
        return self.calibration.probabilities(self.head.logits(inputs))

    @cached_property
    def fingerprint(self) -> str:
        """Differs between any two models that could decide differently."""
        keys = {name: identity.key for name, identity in self.features.items()}
        return digest(json.dumps([self.saved_as or _hash(self._serialised()[1]), keys], sort_keys=True))[:16]

    def _serialised(self) -> tuple[bytes, dict[str, Any]]:
        weights = safetensors.numpy.save({name: np.ascontiguousarray(w) for name, w in self.head.weights_.items()})
        return weights, {
            "head": {
                "name": self.head_name,
                "settings": self.head.settings,
                "classes": self.head.classes_.tolist(),
                "shapes": self.head.shapes_,
                "weights": digest(weights),
            },
            "features": {name: identity.to_json() for name, identity in self.features.items()},
            "target": asdict(self.target),
            "calibration": self.calibration and asdict(self.calibration),
            "thresholds": asdict(self.thresholds),
            "policy": self.policy and asdict(self.policy),
            "training": asdict(self.training),
            "trained_on": self.trained_on,
            "asked": self.asked,
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Replaces a model that is there. Whenever it stops, the folder holds one whole model."""
        folder = Path(folder)
        check_destination(folder)
        weights, fields = self._serialised()
        weights_file = folder / f"head-{digest(weights)}.safetensors"
        try:
            files.make_folder(folder)
            with files.locked(folder):
                files.write(weights_file, weights)
                files.write(folder / "model.json", json.dumps({"memesift_model": FORMAT, **fields}).encode())
                for old in set(folder.glob(_WEIGHTS)) - {weights_file}:
                    old.unlink()
                for pattern in (_WEIGHTS, "model.json"):
                    files.remove_partials(folder, pattern)
        except OSError as error:
            raise MemesiftError(f"{folder}: can't save the model: {error.strerror}") from error

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Reads JSON and arrays, and runs no code from the folder."""
        folder = Path(folder)
        if not (folder / "model.json").is_file():
            raise InputError(f"{folder}: no model here. Make one with: memesift train --store DIR --out MODEL")
        try:
            with files.locked(folder, shared=True):
                fields = json.loads((folder / "model.json").read_bytes())
                if (found := fields["memesift_model"]) <= FORMAT:
                    return cls._from_fields(folder, fields)
        except PermissionError as error:
            raise InputError(f"{error.filename}: can't be read: {error.strerror}") from error
        except (OSError, ValueError, KeyError, TypeError, AttributeError, InputError, SafetensorError) as error:
            raise InputError(f"{folder}: the model is damaged, or from a newer memesift: {error!r}") from error
        raise InputError(f"{folder}: a model of format {found}, and this memesift reads up to {FORMAT}. Upgrade it.")

    @classmethod
    def _from_fields(cls, folder: Path, fields: dict[str, Any]) -> Self:
        saved = fields["head"]
        weights = (folder / f"head-{saved['weights']}.safetensors").read_bytes()
        if digest(weights) != saved["weights"]:
            raise ValueError("the weights fail their checksum")
        head = make_head(saved["name"], saved["settings"])
        return cls(
            head_name=saved["name"],
            head=head.restore(saved["classes"], saved["shapes"], safetensors.numpy.load(weights)),
            features={name: Identity.from_json(identity) for name, identity in fields["features"].items()},
            target=Target(**fields["target"]),
            calibration=fields["calibration"] and Calibration(**fields["calibration"]),
            thresholds=Thresholds(**fields["thresholds"]),
            policy=fields["policy"] and PolicyText(**fields["policy"]),
            training=Training(**fields["training"]),
            trained_on=list(map(tuple, fields["trained_on"])),
            asked=fields["asked"],
            saved_as=_hash(fields),
        )


def _hash(fields: Mapping[str, Any]) -> str:
    """Without the features, whose checkpoints may move."""
    return digest(
        json.dumps({k: v for k, v in fields.items() if k not in ("features", "memesift_model")}, sort_keys=True)
    )


def check_destination(folder: Path) -> None:
    existing = folder / "model.json"
    if folder.is_file() or (existing.is_file() and b"memesift_model" not in existing.read_bytes()[:100]):
        raise InputError(f"{folder}: saving the model here would overwrite a file that is no memesift model")
