"""A fitted head with what it predicts. A model has one for each label."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import safetensors.numpy

from memesift._core.errors import InputError
from memesift._core.records import Array, digest
from memesift.heads import settings
from memesift.heads.evaluation.calibration import Calibration
from memesift.heads.evaluation.cross_validation import predictions
from memesift.heads.evaluation.metrics import Predictions
from memesift.heads.head import Head, Inputs
from memesift.heads.registry import HEADS
from memesift.heads.target import Target


@dataclass(frozen=True)
class Classifier:
    head: Head
    target: Target
    calibration: Calibration | None  # without one, scores only rank

    def predictions(self, inputs: Inputs) -> Predictions:
        return predictions(self.head.logits(inputs), self.calibration)

    def serialised(self) -> tuple[bytes, dict[str, Any]]:
        """The weights' file, and the fields that name it."""
        arrays = {name: np.ascontiguousarray(array) for name, array in self.head.saved_weights().items()}
        odd = [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]
        if odd:
            raise InputError(f"`{self.head.title}` can't be saved: its weights `{odd[0]}` are no array of numbers.")
        weights = safetensors.numpy.save(arrays)
        origin = HEADS.origin(self.head.name)
        head = {
            "name": self.head.name,
            "settings": settings.to_json(self.head),
            "classes": self.head.classes_.tolist(),
            "shapes": self.head.shapes_,
            "weights": digest(weights),
        }
        return weights, {
            "head": head | ({"plugin": origin} if origin else {}),
            "target": asdict(self.target),
            "calibration": self.calibration and asdict(self.calibration),
        }

    @classmethod
    def deserialised(cls, weights: bytes, fields: dict[str, Any]) -> Self:
        saved = fields["head"]
        if digest(weights) != saved["weights"]:
            raise ValueError("the weights fail their checksum")
        kind = HEADS.get(saved["name"])
        if kind is None:
            raise HEADS.absent(saved["name"], saved.get("plugin", ""))
        head = settings.from_json(kind, saved["settings"])
        head.restore(saved["classes"], saved["shapes"], safetensors.numpy.load(weights))
        return cls(head, Target(**fields["target"]), fields["calibration"] and Calibration(**fields["calibration"]))


def joint_scores(targets: Sequence[Target], runs: Sequence[Predictions]) -> Array:
    """(n,): a meme's score is that of its highest label."""
    each = [target.scores(run.class_scores) for target, run in zip(targets, runs, strict=True)]
    return np.asarray(np.max(each, axis=0))


def any_flagged(targets: Sequence[Target], ys: Sequence[Array]) -> Array:
    """(n,) booleans: the memes that should be flagged."""
    return np.asarray(np.any([target.flagged(y) for target, y in zip(targets, ys, strict=True)], axis=0))
