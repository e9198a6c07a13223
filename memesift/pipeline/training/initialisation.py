"""Initialise a head with its context and any pretrained weights, and build the options of its fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from memesift import splits
from memesift.embedder import checkpoints
from memesift.embedder.encoders.tokens import Pixels
from memesift.errors import InputError
from memesift.heads.fine_tuned.bilstm import BiLstm
from memesift.heads.fine_tuned.git import Git
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import FeatureContext, Head, Weights
from memesift.heads.registry import HEADS, clone_with
from memesift.pipeline.extraction.feature_specs import choose_features
from memesift.records import Identity, Meme
from memesift.store import Store


def init_head(
    head: Head, store: Store, features: Mapping[str, Identity], context: FeatureContext
) -> tuple[Head, dict[str, Identity]]:
    """The head, ready to fit, and the features to hand it. End to end, `pixels` take the place of tokens."""
    features = dict(features)
    if isinstance(head, Git):
        images = [name for name, identity in features.items() if identity.kind == "tokens"]
        if len(images) != 1 or len(features) < 2:
            raise InputError("`git` takes one `tokens` feature and some text, such as tokens,words,caption.")
        tokens = features[images[0]]
        context = replace(context, start=_decoder(head, store, tokens))
        if head.end_to_end:
            features["pixels"] = Pixels.of(features.pop(images[0]))
    elif isinstance(head, BiLstm):
        context = replace(context, start=_word_table(head, store))
    return clone_with(head, context=context), features


def _sbert(store: Store) -> Identity:
    return choose_features(["sbert"], store.features.named())["sbert"]


def _decoder(head: Git, store: Store, tokens: Identity) -> Weights:
    from memesift.embedder import pretrained

    if head.decoder:
        checkpoint, revision = checkpoints.resolve(head.decoder)
        source = Identity("decoder", "vector", "text", revision, checkpoint)
    else:
        source = tokens if pretrained.is_git(tokens) else _sbert(store)
    head.decoder = source.checkpoint  # so that the model says what it came from
    return pretrained.decoder(source, tokens, with_tower=head.end_to_end)


def _word_table(head: BiLstm, store: Store) -> Weights:
    if head.glove:
        from memesift.embedder import glove

        return glove.word_table(Path(head.glove).expanduser())
    from memesift.embedder import pretrained

    return pretrained.word_table(_sbert(store))


def check_stages(name: str, head: Head, then: str | None) -> None:
    if then and head.supervised and not head.supports_stages:
        able = ", ".join(other for other, kind in HEADS.items() if kind.supports_stages)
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
