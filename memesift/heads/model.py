"""A model: a trained head, with all that is needed to embed and score new memes. See docs/reference/store.md."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError
from scipy.special import logit

from memesift._core import files, paths
from memesift._core.errors import InputError, MemesiftError, PluginError
from memesift._core.records import Array, Identity, PolicyText, digest
from memesift.heads.classifier import Classifier, joint_scores
from memesift.heads.evaluation.thresholds import Thresholds
from memesift.heads.gate import Gate
from memesift.heads.head import Head, Inputs
from memesift.heads.post_scale import Spread
from memesift.heads.target import Target

# Format 2 adds `other_labels`, `quantiles`, `ocr`, `labels`, `held_out` and the policy's `names`.
# Format 3 adds `spread`, `whole_images`, `only_ranks`, `gate`, `judge_cutoffs`, `taught`, `taught_version` and the
# policy's `groups`.
FORMAT = 3
_USUAL_DEVIATION = 2.0
WEIGHTS = f"head-{'[0-9a-f]' * 32}.safetensors"


@dataclass(frozen=True)
class Training:
    """What a model learned from."""

    n: int
    classes: dict[str, int]  # the memes of each class, or the positives of each label. Empty if no label was used
    datasets: list[str]
    splits: list[str]
    then: str | None  # the dataset of a second stage
    balanced: bool
    taught: int = 0  # of its memes, those with a judge's label in place of a person's. `classes` leaves them out

    @property
    def labels(self) -> int:
        """The number of labels that people gave."""
        return self.n - self.taught if self.classes else 0


@dataclass(frozen=True)
class Model:
    """One classifier for each label, with the features that they read and the thresholds that decide."""

    classifiers: list[Classifier]  # one for each label
    features: Mapping[str, Identity]
    thresholds: Thresholds
    policy: PolicyText | None
    training: Training
    trained_on: list[tuple[str, str, str]]  # each training or validation meme's dataset, id and image hash
    asked: dict[str, Any]  # the arguments of `train`, to train it again
    spread: Spread  # of its memes' log-odds, on which a post's words are placed
    whole_images: bool = False  # whether it looks at whole first frames alone, with their texts uncut
    only_ranks: bool = False  # whether its calibration rests on labels that are too few, or no fair sample
    quantiles: list[float] | None = None  # of held-out scores, at even steps from the least to the greatest
    ocr: str | None = None  # the languages or the folder that read its store's texts, unless the bundled models did
    labels: list[int | None] | None = None  # for each of `trained_on`: 1 if it was one to flag. None for a judge's
    held_out: list[float | None] | None = None  # and its score out of fold
    gate: Gate | None = None  # without one, a judge gets the highest scores
    judge_cutoffs: Mapping[str, float] = field(default_factory=dict)  # by the key of a judge's identity
    taught_version: str | None = None  # of its store's judge's labels, when it learned from them
    saved_as: str | None = None  # a hash of its file's fields, which no later version may spell otherwise

    @property
    def head(self) -> Head:
        """The first label's head. The others have the same class and settings."""
        return self.classifiers[0].head

    @property
    def targets(self) -> list[Target]:
        """What each classifier predicts, in their order."""
        return [classifier.target for classifier in self.classifiers]

    @property
    def flagged_classes(self) -> list[str]:
        """The names of those classes or labels in `predict`'s result that are not harmless."""
        first, *others = self.targets
        if others:
            return [target.name for target in self.targets]
        return [name for code, name in enumerate(first.classes) if code not in first.allowed]

    @property
    def calibrated(self) -> bool:
        """Whether the scores can be read as probabilities. Otherwise they only rank."""
        return not self.only_ranks and all(classifier.calibration for classifier in self.classifiers)

    def move_to(self, device: str) -> None:
        """Have a fine-tuned head predict on this device."""
        for classifier in self.classifiers:
            classifier.head.move_to(device)

    def predict(self, inputs: Inputs) -> tuple[Array, dict[str, Array]]:
        """Return the memes' scores (n,), and the probabilities (n,) of each class or label by its name.

        A model of one yes-or-no label has the scores alone, and its dict is empty.
        """
        targets = self.targets
        runs = [classifier.predictions(inputs) for classifier in self.classifiers]
        if len(targets) > 1:
            probabilities = {target.name: run.class_scores[:, 1] for target, run in zip(targets, runs, strict=True)}
        elif targets[0].is_binary:
            probabilities = {}
        else:
            probabilities = dict(zip(targets[0].classes, runs[0].class_scores.T, strict=True))
        return joint_scores(targets, runs), probabilities

    @cached_property
    def fingerprint(self) -> str:
        """A short hash that differs between any two models that could decide differently."""
        fields_hash = self.saved_as
        if not fields_hash:
            _, fields = self._serialised()
            fields_hash = _hash_fields(fields)
        feature_keys = {name: identity.key for name, identity in self.features.items()}
        return digest(json.dumps([fields_hash, feature_keys], sort_keys=True))[:16]

    def _serialised(self) -> tuple[list[bytes], dict[str, Any]]:
        """Return the contents of the weights' files, and the fields of `model.json`."""
        contents = []
        fields_by_label = []
        for classifier in self.classifiers:
            content, label_fields = classifier.serialised()
            contents.append(content)
            fields_by_label.append(label_fields)
        gate_checksum = None
        if self.gate:
            content = safetensors.numpy.save(self.gate.weights)
            contents.append(content)
            gate_checksum = digest(content)

        fields, *other_labels = fields_by_label
        if other_labels:
            fields["other_labels"] = other_labels
        fields |= {
            "features": {name: identity.to_json() for name, identity in self.features.items()},
            "thresholds": asdict(self.thresholds),
            "policy": asdict(self.policy) if self.policy else None,
            "training": asdict(self.training),
            "trained_on": self.trained_on,
            "asked": self.asked,
            "spread": asdict(self.spread),
            "whole_images": self.whole_images,
            "only_ranks": self.only_ranks,
            "quantiles": self.quantiles,
            "gate": gate_checksum,
            "judge_cutoffs": dict(self.judge_cutoffs),
        }
        optional = {
            "ocr": self.ocr,
            "labels": self.labels,
            "held_out": self.held_out,
            "taught_version": self.taught_version,
        }
        fields |= {name: value for name, value in optional.items() if value}
        return contents, fields

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model to a folder, in place of any model that is there.

        Whenever it stops, the folder holds one whole model.
        """
        folder = Path(folder)
        check_destination(folder)
        weights, fields = self._serialised()
        contents = {_weights_file(digest(content)): content for content in weights}
        write_files(folder, contents, json.dumps({"memesift_model": FORMAT, **fields}).encode())

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Read the model in a folder. It reads JSON and arrays, and runs no code from the folder."""
        folder = Path(folder)
        if not (folder / "model.json").is_file():
            raise InputError(f"{folder}: no model here. Make one with: memesift train --store DIR --out MODEL")
        try:
            with files.locked(folder, shared=True):
                fields = json.loads((folder / "model.json").read_bytes())
                version = fields["memesift_model"]
                if version <= FORMAT:
                    return cls._from_fields(folder, fields)
        except PluginError as error:
            raise PluginError(f"{folder}: {error}") from error
        except PermissionError as error:
            raise InputError(f"{error.filename}: can't be read: {error.strerror}") from error
        except (OSError, ValueError, KeyError, TypeError, AttributeError, InputError, SafetensorError) as error:
            raise InputError(f"{folder}: the model is damaged, or from a newer memesift: {error!r}") from error
        raise InputError(f"{folder}: a model of format {version}, and this memesift reads up to {FORMAT}. Upgrade it.")

    @classmethod
    def _from_fields(cls, folder: Path, fields: dict[str, Any]) -> Self:
        """Build a model from the fields of its `model.json`, in any format so far, and the weights in its folder."""
        saved_as = _hash_fields(fields)
        _upgrade_settings(fields)
        find = partial(paths.found_near, folder=folder)  # for local checkpoints, in a project that has moved
        features = {name: paths.with_checkpoints(identity, find) for name, identity in fields["features"].items()}
        return cls(
            classifiers=[_load_classifier(folder, label_fields) for label_fields in _fields_by_label(fields)],
            features={name: Identity.from_json(identity) for name, identity in features.items()},
            thresholds=Thresholds(**fields["thresholds"]),
            policy=PolicyText(**fields["policy"]) if fields["policy"] else None,
            training=Training(**fields["training"]),
            trained_on=[tuple(meme) for meme in fields["trained_on"]],
            asked=fields["asked"],
            spread=_load_spread(fields),
            whole_images=fields.get("whole_images", False),
            only_ranks=fields.get("only_ranks", False),
            quantiles=fields.get("quantiles"),
            ocr=find(fields["ocr"]) if fields.get("ocr") else None,
            labels=fields.get("labels"),
            held_out=fields.get("held_out"),
            gate=_load_gate(folder, fields["gate"]) if fields.get("gate") else None,
            judge_cutoffs={key: float(cutoff) for key, cutoff in fields.get("judge_cutoffs", {}).items()},
            taught_version=fields.get("taught_version"),
            saved_as=saved_as,
        )


def _weights_file(checksum: str) -> str:
    """Return the name of the file whose content has this checksum."""
    return f"head-{checksum}.safetensors"


def _fields_by_label(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """Return each classifier's part of `model.json`. The first one's fields lie at the top level."""
    return [fields, *fields.get("other_labels", ())]


def _load_classifier(folder: Path, label_fields: dict[str, Any]) -> Classifier:
    """Load one label's classifier from its fields in `model.json` and its weights' file in the folder."""
    file = folder / _weights_file(label_fields["head"]["weights"])
    return Classifier.deserialised(file.read_bytes(), label_fields)


def _load_gate(folder: Path, checksum: str) -> Gate:
    """Load the gate from the folder's weights file with this checksum, and verify its content."""
    content = (folder / _weights_file(checksum)).read_bytes()
    if digest(content) != checksum:
        raise ValueError("the gate's weights fail their checksum")
    return Gate(safetensors.numpy.load(content))


def _load_spread(fields: Mapping[str, Any]) -> Spread:
    """Return the spread of a saved model's log-odds.

    Format 2 does not store it, so it is measured on the quantiles. Format 1 has neither, and gets a usual deviation
    around its base rate.
    """
    if "spread" in fields:
        return Spread(**fields["spread"])
    if fields.get("quantiles"):
        return Spread.of(logit(np.clip(fields["quantiles"], 1e-6, 1 - 1e-6)))
    counts = fields["training"]["classes"] if fields["calibration"] else {}
    return Spread(mean=math.log(counts.get("1", 1) / counts.get("0", 1)), deviation=_USUAL_DEVIATION)


def _upgrade_settings(fields: dict[str, Any]) -> None:
    """Rename `auto`'s setting `block`, as formats 1 and 2 call it, to `part_size`, in place."""
    saved = [(label["head"]["name"], label["head"]["settings"]) for label in _fields_by_label(fields)]
    saved.append((fields["asked"]["head"], fields["asked"]["settings"]))
    for head, settings in saved:
        if head == "auto" and "block" in settings:
            settings["part_size"] = settings.pop("block")


def write_files(folder: Path, weights: Mapping[str, bytes], fields: bytes) -> None:
    """Write the weights' files and then `model.json`, under the folder's lock, and remove outdated weights."""
    try:
        files.make_folder(folder)
        with files.locked(folder):
            for name, content in weights.items():
                files.write(folder / name, content)
            files.write(folder / "model.json", fields)
        tidy(folder)
    except OSError as error:
        raise MemesiftError(f"{folder}: can't save the model: {error.strerror}") from error


def tidy(folder: Path) -> None:
    """Remove half-written files, and the weights that the folder's model does not name."""
    with files.locked(folder):
        fields_file = folder / "model.json"
        fields = fields_file.read_text("utf-8") if fields_file.is_file() else ""
        for file in folder.glob(WEIGHTS):
            if file.stem.removeprefix("head-") not in fields:
                file.unlink()
        for pattern in (WEIGHTS, "model.json"):
            files.remove_partials(folder, pattern)


def _hash_fields(fields: Mapping[str, Any]) -> str:
    """Hash the fields of `model.json`, except for its format and its features, whose checkpoints may move."""
    kept = {name: value for name, value in fields.items() if name not in ("features", "memesift_model")}
    return digest(json.dumps(kept, sort_keys=True))


def check_destination(folder: Path) -> None:
    """Raise if saving a model in this folder would overwrite something that is no model."""
    existing = folder / "model.json"
    has_foreign_file = existing.is_file() and b"memesift_model" not in existing.read_bytes()[:100]
    if folder.is_file() or has_foreign_file:
        raise InputError(f"{folder}: saving the model here would overwrite a file that is no memesift model")
