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
        """Score these memes with the head, and calibrate the result if there is a calibration."""
        return predictions(self.head.logits(inputs), self.calibration)

    def serialised(self) -> tuple[bytes, dict[str, Any]]:
        """Return the content of the weights' file, and the JSON fields that describe the classifier."""
        arrays = {name: np.ascontiguousarray(array) for name, array in self.head.saved_weights().items()}
        for name, array in arrays.items():
            if array.dtype.kind not in "biuf":
                raise InputError(f"`{self.head.title}` can't be saved: its weights `{name}` are no array of numbers.")
        weights = safetensors.numpy.save(arrays)
        head = {
            "name": self.head.name,
            "settings": settings.to_json(self.head),
            "classes": self.head.classes_.tolist(),
            "shapes": self.head.shapes_,
            "weights": digest(weights),
        }
        plugin = HEADS.origin(self.head.name)
        if plugin:
            head["plugin"] = plugin
        calibration = asdict(self.calibration) if self.calibration else None
        return weights, {"head": head, "target": asdict(self.target), "calibration": calibration}

    @classmethod
    def deserialised(cls, weights: bytes, fields: dict[str, Any]) -> Self:
        """Rebuild a classifier from what `serialised` gave, and verify its weights' checksum."""
        saved = fields["head"]
        if digest(weights) != saved["weights"]:
            raise ValueError("the weights fail their checksum")
        head_class = HEADS.get(saved["name"])
        if head_class is None:
            raise HEADS.absent(saved["name"], saved.get("plugin", ""))
        head = settings.from_json(head_class, saved["settings"])
        head.restore(saved["classes"], saved["shapes"], safetensors.numpy.load(weights))
        calibration = Calibration(**fields["calibration"]) if fields["calibration"] else None
        return cls(head=head, target=Target(**fields["target"]), calibration=calibration)


def joint_scores(targets: Sequence[Target], runs: Sequence[Predictions]) -> Array:
    """Return each meme's highest score (n,) over several labels. `runs` has the predictions for each target."""
    by_label = [target.scores(run.class_scores) for target, run in zip(targets, runs, strict=True)]
    return np.asarray(np.max(by_label, axis=0))


def any_flagged(targets: Sequence[Target], ys: Sequence[Array]) -> Array:
    """Return a mask (n,) of the memes that have a class to flag in any target. `ys` has each target's labels."""
    by_label = [target.flagged(y) for target, y in zip(targets, ys, strict=True)]
    return np.asarray(np.any(by_label, axis=0))
