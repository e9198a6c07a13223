"""Compute Shapley values of the modalities (image, text, caption, segments, tags) from cached features alone."""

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
    """Return the inputs of some training memes, always the same ones, or None if the store has none or no features."""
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
    """Return the Shapley value of each of one meme's modalities, against the memes of the `background`.

    With `detailed`, parts of a feature that have names, such as its top tags, get values of their own.
    """
    groups = _feature_groups(log_odds.model.features, meme, detailed)
    max_rows = _FINE_TUNED_ROWS if log_odds.model.head.fine_tuned else _ROWS
    coalitions = 2 ** len(groups)
    size = max(2, max_rows // coalitions)
    available = len(next(iter(background.values())))
    rows = np.arange(min(size, available))
    return explain_groups(log_odds, groups, meme, take(background, rows))


def _feature_groups(features: Mapping[str, Identity], meme: Inputs, detailed: bool) -> list[FeatureGroup]:
    """Group the features into modalities. Those that say the same thing, such as `sbert` and `words`, are one."""
    parts: dict[tuple[str, str], dict[str, Array | None]] = {}
    described: set[str] = set()
    for name, identity in sorted(features.items(), key=lambda pair: traits_of(pair[1]).derived):
        feature_parts = parts_of(identity, meme[name][0], detailed=detailed)
        if detailed and identity.encoder in described and traits_of(identity).derived:
            # Only an encoder's first feature gets parts by name, since each part doubles the work.
            feature_parts = [Part(feature_parts[-1].name)]
        described.add(identity.encoder)
        for part in feature_parts:
            parts.setdefault((part.name, identity.reads), {})[name] = part.columns
    return [FeatureGroup(group, side, columns) for (group, side), columns in parts.items()]
