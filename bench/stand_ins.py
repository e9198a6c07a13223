"""Encoders and built-in models that need no checkpoint. They stay installed until the process ends."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import memesift
from memesift._core.records import Identity
from memesift.embedder import checkpoints, registry
from tests import fakes


def replace(owner: object, name: str, value: object) -> None:
    """Set an attribute for good. Unlike `setattr`, it fails if the attribute has been renamed."""
    patch.object(owner, name, value).start()


def install_encoders() -> None:
    """Use the tests' encoders, which see colours and words."""
    fakes.install(replace)


def install_built_in_models(work: Path) -> None:
    """Use the tests' encoders, and built-in models that are made for them in `work`."""
    from memesift.pipeline import shipped
    from scripts import built_in

    install_encoders()
    folder = work / "built-in"
    rows = []
    for number in range(50):
        image = fakes.square(folder / f"{number}.png", fakes.BLUE, seed=number)
        rows.append({"img": str(image), "text": f"printed blue {number}"})
    features = sorted(set().union(*built_in.FEATURES.values()))
    memesift.embed(fakes.jsonl(folder / "rows.jsonl", rows), store=folder / "store", dataset="blue", features=features)
    built_in.make(folder / "store", "blue", folder / "models")
    replace(shipped, "FOLDER", folder / "models")


def replace_networks(make_encoder: Callable[[Identity], memesift.Encoder]) -> None:
    """Let `make_encoder` stand in for every encoder that has a checkpoint. Those without, such as `layout`, stay."""
    load_real = registry.load

    def load(identity: Identity, device: str) -> memesift.Encoder:
        if not identity.revision or identity.encoder == "pdq":
            return load_real(identity, device)
        return make_encoder(identity)

    replace(checkpoints, "resolve", lambda name: (name, "stand-in"))
    replace(registry, "load", load)


class RandomVectors(memesift.Encoder):
    """It gives clustered random vectors of the real encoder's width, and reads no text in an image."""

    batch_size = 128
    preprocess = bool
    _rng = np.random.default_rng(0)
    _centres = _rng.standard_normal((200, 768), "f4")

    def encode(self, batch: Any) -> Any:
        if self.identity.kind == "text":
            return [""] * len(batch)
        width = {"sbert": 384, "stance": 32}.get(self.identity.encoder, 768)
        centres = self._centres[self._rng.integers(len(self._centres), size=len(batch)), :width]
        return (centres + self._rng.standard_normal(centres.shape, "f4")) / 10
