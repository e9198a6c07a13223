"""Initialise a head with its context and any pretrained weights, and build the options of its fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from memesift._core import splits
from memesift._core.errors import InputError
from memesift._core.records import Identity, Meme
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import FeatureContext, Head
from memesift.heads.registry import HEADS, clone_with
from memesift.store import Store


def init_head(
    head: Head, store: Store, features: Mapping[str, Identity], context: FeatureContext
) -> tuple[Head, dict[str, Identity]]:
    """A copy of the head that is ready to fit, and the features to hand it."""
    head = clone_with(head)
    features = dict(features)
    weights = head.initial_weights(features, store.features.named())
    return clone_with(head, context=replace(context, pretrained=weights)), features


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
    from memesift.embedder.runtime import devices

    chosen = devices.choose(device)
    return replace(options, device=str(chosen), bfloat16=devices.has_bfloat16(chosen))
