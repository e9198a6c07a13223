"""Initialise a head with its context and any pretrained weights, and build the options of its fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from memesift._core import splits
from memesift._core.errors import InputError
from memesift._core.records import Identity, Meme
from memesift._core.spelling import argument
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import FeatureContext, Head
from memesift.heads.registry import HEADS, clone_with
from memesift.store import Store


def init_head(
    head: Head, store: Store, features: Mapping[str, Identity], context: FeatureContext
) -> tuple[Head, dict[str, Identity]]:
    """Return a copy of the head that is ready to fit, and the features to hand it, which the head may have changed."""
    head = clone_with(head)
    features = dict(features)
    weights = head.initial_weights(features, store.features.named())
    return clone_with(head, context=replace(context, pretrained=weights)), features


def check_stages(name: str, head: Head, then: str | None) -> None:
    """Raise `InputError` if a second stage is asked of a head to which the order of the memes makes no difference."""
    if then and head.supervised and not head.supports_stages:
        able = ", ".join(other for other, kind in HEADS.built_in.items() if kind.supports_stages)
        raise InputError(
            f"{argument('then')}: `{name}` comes to the same fit in whatever order it sees memes. These don't: {able}."
        )


def is_validation(meme: Meme) -> bool:
    """Tell whether the meme is in a validation split, and in no test split."""
    roles = {splits.role(split) for split in meme.splits}
    return "val" in roles and "test" not in roles


def fit_options(
    memes: Sequence[Meme], heads: Sequence[Head], then: str | None, balance: bool, device: str
) -> FitOptions:
    """Return the options for fitting these heads on these memes. A device is chosen only if a head is fine-tuned."""
    options = FitOptions(balance=balance)
    if then:
        in_second_stage = np.array([meme.dataset == then for meme in memes])
        if not in_second_stage.any():
            raise InputError(f"{argument('then', then)}: none of the labelled memes to train on is from that dataset")
        options = replace(options, then=in_second_stage)
    if not any(head.fine_tuned for head in heads):
        return options
    from memesift.embedder.runtime import devices

    chosen = devices.choose(device)
    return replace(options, device=str(chosen), bfloat16=devices.has_bfloat16(chosen))
