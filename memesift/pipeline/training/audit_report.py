"""Gather what the audit's page shows: its findings with their images, and a map of the collection."""

import random
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from memesift._core.records import Identity, Meme, l2_normalise
from memesift.embedder.runtime.cores import cores
from memesift.explain import collection_map, pages
from memesift.pipeline.attribution.cards import card_of
from memesift.pipeline.engine.stored import search_features, with_features
from memesift.store import Store
from memesift.store.memes import Name

MAX_POINTS = 2000
MAX_CARDS = 12  # of each kind of finding
_POINT_SIDE = 200  # pixels of a point's image


def finding_cards(remarked: Sequence[tuple[Meme, str]]) -> list[pages.Card]:
    """Return a card for each of the first few memes, with its label, its split and the remark that it comes with."""
    cards = []
    for meme, remark in remarked[:MAX_CARDS]:
        caption = f"{_label_name(meme)}, {_split_name(meme)}. {remark}"
        cards.append(card_of(meme, caption.rstrip(" .")))
    return cards


def draw_map(
    store: Store, memes: Sequence[Meme], scores: Mapping[Name, float], errors: set[Name]
) -> collection_map.CollectionMap | None:
    """Place a sample of the memes on a map, or return None if they have no vectors.

    `scores` are the held-out ones of the labelled memes, and `errors` names those whose label is probably wrong.
    """
    features = _map_features(store)
    shuffled = random.Random(0).sample(list(memes), len(memes))
    shuffled.sort(key=lambda meme: (meme.dataset, meme.id) not in errors)  # a sample must not lose them
    shown = with_features(store, features, shuffled[: 5 * MAX_POINTS])[:MAX_POINTS]
    if not features or not shown:
        return None
    vectors = np.hstack([l2_normalise(store.array(identity, shown)) for identity in features.values()])
    shown_scores = [scores.get((meme.dataset, meme.id)) for meme in shown]
    outcomes = [
        "likely label error" if (meme.dataset, meme.id) in errors else _outcome_name(meme, score)
        for meme, score in zip(shown, shown_scores, strict=True)
    ]
    with ThreadPoolExecutor(min(4, cores())) as threads:
        cards = list(threads.map(_point_card, shown, shown_scores))
    colourings = {
        "label": [_label_name(meme) for meme in shown],
        "split": [_split_name(meme) for meme in shown],
        "error": outcomes,
    }
    return collection_map.draw(vectors, list(features), colourings, cards)


def _map_features(store: Store) -> dict[str, Identity]:
    """Return the features that place memes on the map: those that `similar` uses, or else any one vector."""
    stored = store.features.named()
    names = search_features(stored, "image")[:1] + search_features(stored, "text")[:1]
    if not names:
        names = [name for name, identity in stored.items() if identity.kind == "vector"][:1]
    return {name: stored[name] for name in names}


def _point_card(meme: Meme, score: float | None) -> pages.Card:
    """Return the small card for a meme's point on the audit's map, with its held-out score if it has one."""
    held_out = "" if score is None else f", held-out score {score:.2f}"
    return card_of(meme, f"{_label_name(meme)}, {_split_name(meme)}{held_out}", _POINT_SIDE)


def _label_name(meme: Meme) -> str:
    """Return the meme's label in words."""
    if meme.label is None:
        return "no label"
    return "positive" if meme.label else "negative"


def _split_name(meme: Meme) -> str:
    """Return the meme's splits in words."""
    return ", ".join(meme.splits) or "no split"


def _outcome_name(meme: Meme, score: float | None) -> str:
    """Say whether a held-out score agrees with the meme's label, or which kind of mistake it is."""
    if score is None:
        return "not checked"
    if (score >= 0.5) == meme.label:
        return "correct"
    return "false negative" if meme.label else "false positive"
