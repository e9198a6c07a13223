"""Share a logit out among picture, text, caption, segments and tags, from cached features alone."""

import random
from collections.abc import Mapping

import numpy as np

from memesift.embedder import tags
from memesift.errors import InputError
from memesift.explain.findings import JOINT
from memesift.explain.shapley import Player, Shares, share_out
from memesift.heads.head import Inputs, take
from memesift.heads.model import Model
from memesift.pipeline import cached
from memesift.pipeline.subject import Margin
from memesift.records import Array, Identity
from memesift.store import Store

_BACKGROUND = 32
_ROWS = 4096  # for the head to score: more players get a smaller background
_SLOW_ROWS = 64
_NAMED_TAGS = 3


def background_of(model: Model, store: Store) -> Inputs | None:
    """Some of the training memes, always the same. None if the store has none of them with the model's features."""
    memes = []
    for dataset, id, picture in random.Random(0).sample(model.trained_on, min(len(model.trained_on), 2000)):
        if (meme := store.memes.get(dataset, id)) and meme.picture_hash == picture:
            memes.append(meme)
            if len(memes) == _BACKGROUND:
                break
    try:
        return cached.read_inputs(store, model.features, memes) if memes else None
    except InputError:
        return None


def modalities(margin: Margin, meme: Inputs, background: Inputs, *, name_tags: bool = True) -> Shares:
    players = _players(margin.model.features, meme, name_tags)
    size = max(2, (_SLOW_ROWS if margin.model.head.slow else _ROWS) >> len(players))
    rows = np.arange(min(size, len(next(iter(background.values())))))
    return share_out(margin, players, meme, take(background, rows))


def _players(features: Mapping[str, Identity], meme: Inputs, name_tags: bool) -> list[Player]:
    """Features that say the same thing, such as `sbert` and `words`, are one player."""
    parts: dict[tuple[str, str], dict[str, Array | None]] = {}

    def add(player: str, side: str, feature: str, columns: Array | None = None) -> None:
        parts.setdefault((player, side), {})[feature] = columns

    for name, identity in sorted(features.items(), key=lambda pair: pair[1].encoder == "tags"):
        if identity.encoder == "segments":
            whole, *crops = np.split(np.arange(meme[name].shape[1]), 1 + int(identity.options["regions"]))
            add("picture", "picture", name, whole)
            for number, columns in enumerate(crops, 1):
                add(f"segment {number}", "picture", name, columns)
        elif identity.encoder == "tags":
            first = not any(player == "other tags" for player, _ in parts)
            order, named = np.argsort(-meme[name][0]), _NAMED_TAGS * (first and name_tags)
            for column in order[:named]:
                add(f"tag: {tags.concepts(identity)[column]}", "picture", name, np.array([column]))
            add("other tags" if name_tags else "tags", "picture", name, order[named:])
        elif identity.reads == "both":
            add(JOINT, "both", name)
        elif identity.kind == "text" and identity.reads == "picture":
            add("printed text" if identity.encoder == "ocr" else "caption", "picture", name)
        else:
            add(identity.reads, identity.reads, name)
    return [Player(player, side, columns) for (player, side), columns in parts.items()]
