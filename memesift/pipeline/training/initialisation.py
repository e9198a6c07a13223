"""Give a fine-tuned head what it starts from, and say how any head is to be taught."""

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
from memesift.heads.fit_options import Course
from memesift.heads.head import About, Head, Weights
from memesift.heads.registry import HEADS, offer
from memesift.pipeline.extraction.feature_specs import choose_features
from memesift.records import Identity, Meme
from memesift.store import Store


def outfit(
    head: Head, store: Store, features: Mapping[str, Identity], about: About
) -> tuple[Head, dict[str, Identity]]:
    """The head, ready to fit, and the features to hand it. End to end, `pixels` take the place of tokens."""
    features = dict(features)
    if isinstance(head, Git):
        pictures = [name for name, identity in features.items() if identity.kind == "tokens"]
        if len(pictures) != 1 or len(features) < 2:
            raise InputError("`git` takes one `tokens` feature and some text, such as tokens,words,caption.")
        tokens = features[pictures[0]]
        about = replace(about, start=_decoder(head, store, tokens))
        if head.end_to_end:
            features["pixels"] = Pixels.of(features.pop(pictures[0]))
    elif isinstance(head, BiLstm):
        about = replace(about, start=_word_table(head, store))
    return offer(head, about=about), features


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


def check_course(name: str, head: Head, then: str | None) -> None:
    if then and head.learns and not head.staged:
        able = ", ".join(other for other, kind in HEADS.items() if kind.staged)
        raise InputError(
            f"--then: `{name}` comes to the same fit in whatever order it sees memes. These don't: {able}."
        )


def is_validation(meme: Meme) -> bool:
    roles = set(map(splits.role, meme.splits))
    return "val" in roles and "test" not in roles


def plan(memes: Sequence[Meme], heads: Sequence[Head], then: str | None, balance: bool, device: str) -> Course:
    course = Course(np.array([meme.dataset == then for meme in memes]) if then else None, balance)
    if course.then is not None and not course.then.any():
        raise InputError(f"--then {then}: none of the labelled memes to train on is from that data set")
    if not any(head.slow for head in heads):
        return course
    from memesift.embedder import devices

    chosen = devices.choose(device)
    return replace(course, device=str(chosen), bfloat16=devices.has_bfloat16(chosen))
