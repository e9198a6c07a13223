"""Shapley values of the modalities (image, text, caption, segments, tags), from cached features alone."""

import random
from collections.abc import Mapping

import numpy as np

from memesift._core.errors import InputError
from memesift._core.records import Array, Identity
from memesift.embedder.protocols import Part, parts_of
from memesift.embedder.registry import traits_of
from memesift.embedder.runner import Runner
from memesift.explain.shapley import FeatureGroup, ShapleyValues, explain_groups
from memesift.heads.head import Inputs, take
from memesift.heads.model import Model
from memesift.pipeline.attribution.instance import LogOdds
from memesift.pipeline.engine import stored
from memesift.store import Store

_BACKGROUND = 32
_ROWS = 4096  # for the head to score: more feature groups get a smaller background
_FINE_TUNED_ROWS = 64


def background_of(model: Model, store: Store, runner: Runner) -> Inputs | None:
    """Some of the training memes, always the same. None if the store has none of them with the model's features."""
    memes = []
    for dataset, id, image in random.Random(0).sample(model.trained_on, min(len(model.trained_on), 2000)):
        meme = store.memes.get(dataset, id)
        if meme and meme.image_hash == image:
            memes.append(meme)
            if len(memes) == _BACKGROUND:
                break
    try:
        return stored.whole_inputs(store, model.features, memes, runner) if memes else None
    except InputError:
        return None


def modalities(log_odds: LogOdds, meme: Inputs, background: Inputs, *, detailed: bool = True) -> ShapleyValues:
    groups = _feature_groups(log_odds.model.features, meme, detailed)
    size = max(2, (_FINE_TUNED_ROWS if log_odds.model.head.fine_tuned else _ROWS) >> len(groups))
    rows = np.arange(min(size, len(next(iter(background.values())))))
    return explain_groups(log_odds, groups, meme, take(background, rows))


def _feature_groups(features: Mapping[str, Identity], meme: Inputs, detailed: bool) -> list[FeatureGroup]:
    """Features that say the same thing, such as `sbert` and `words`, are one group."""
    parts: dict[tuple[str, str], dict[str, Array | None]] = {}
    described: set[str] = set()
    for name, identity in sorted(features.items(), key=lambda pair: traits_of(pair[1]).derived):
        own = parts_of(identity, meme[name][0], detailed=detailed)
        if detailed and identity.encoder in described and traits_of(identity).derived:
            own = [Part(own[-1].name)]  # only an encoder's first feature gets parts by name: each doubles the work
        described.add(identity.encoder)
        for part in own:
            parts.setdefault((part.name, identity.reads), {})[name] = part.columns
    return [FeatureGroup(group, side, columns) for (group, side), columns in parts.items()]
