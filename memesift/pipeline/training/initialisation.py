"""Initialise a head with its context and any pretrained weights, and build the options of its fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from memesift import splits
from memesift.embedder import checkpoints
from memesift.embedder.encoders.tokens import Pixels
from memesift.errors import InputError
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import FeatureContext, Head, Weights
from memesift.heads.registry import HEADS, clone_with
from memesift.pipeline.extraction.feature_specs import choose_features
from memesift.records import Identity, Meme
from memesift.store import Store


def init_head(
    head: Head, store: Store, features: Mapping[str, Identity], context: FeatureContext
) -> tuple[Head, dict[str, Identity]]:
    """A copy of the head that is ready to fit, and the features to hand it."""
    head, features = clone_with(head), dict(features)
    weights = head.initial_weights(features, _Checkpoints(store))
    return clone_with(head, context=replace(context, pretrained=weights)), features


class _Checkpoints:
    """The `Pretrained` protocol of the fine-tuned heads."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def _sbert(self) -> Identity:
        return choose_features(["sbert"], self._store.features.named())["sbert"]

    def decoder(self, checkpoint: str, tokens: Identity, *, with_tower: bool) -> tuple[str, Weights]:
        from memesift.embedder import pretrained

        if checkpoint:
            checkpoint, revision = checkpoints.resolve(checkpoint)
            source = Identity("decoder", "vector", "text", revision, checkpoint)
        else:
            source = tokens if pretrained.is_git(tokens) else self._sbert()
        return source.checkpoint, pretrained.decoder(source, tokens, with_tower=with_tower)

    def word_table(self, glove: str) -> Weights:
        if glove:
            from memesift.embedder.glove import word_table

            return word_table(Path(glove).expanduser())
        from memesift.embedder import pretrained

        return pretrained.word_table(self._sbert())

    def pixels(self, tokens: Identity) -> Identity:
        return Pixels.of(tokens)


def check_stages(name: str, head: Head, then: str | None) -> None:
    if then and head.supervised and not head.supports_stages:
        able = ", ".join(other for other, kind in HEADS.built_in.items() if kind.supports_stages)
        raise InputError(
            f"--then: `{name}` comes to the same fit in whatever order it sees memes. These don't: {able}."
        )


def is_validation(meme: Meme) -> bool:
    roles = set(map(splits.role, meme.splits))
    return "val" in roles and "test" not in roles


def fit_options(
    memes: Sequence[Meme], heads: Sequence[Head], then: str | None, balance: bool, device: str
) -> FitOptions:
    options = FitOptions(np.array([meme.dataset == then for meme in memes]) if then else None, balance)
    if options.then is not None and not options.then.any():
        raise InputError(f"--then {then}: none of the labelled memes to train on is from that dataset")
    if not any(head.fine_tuned for head in heads):
        return options
    from memesift.embedder import devices

    chosen = devices.choose(device)
    return replace(options, device=str(chosen), bfloat16=devices.has_bfloat16(chosen))
