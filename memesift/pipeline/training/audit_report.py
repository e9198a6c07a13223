"""Gather what the audit's page shows: its findings with their images, and a map of the collection."""

import random
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from memesift._core.records import Meme, l2_normalise
from memesift.embedder.runtime.cores import cores
from memesift.explain import collection_map, pages
from memesift.pipeline.attribution.cards import card_of
from memesift.pipeline.engine.stored import search_features, with_features
from memesift.store import Store
from memesift.store.memes import Name

if TYPE_CHECKING:
    from memesift.pipeline.audit import Audit, MemeRef

MAX_POINTS = 2000
MAX_CARDS = 12  # of each kind of finding
_POINT_SIDE = 200  # pixels of a point's image


def audit_page(store: Store, audit: "Audit", memes: Sequence[Meme], scores: Mapping[Name, float]) -> str:
    """`scores` are the held-out ones of the labelled memes."""
    by_name = {(meme.dataset, meme.id): meme for meme in memes}

    def cards(found: Sequence[tuple["MemeRef", str]]) -> list[pages.Card]:
        own = [(by_name[one.dataset, one.id], remark) for one, remark in found[:MAX_CARDS]]
        return [card_of(meme, f"{_label(meme)}, {_split(meme)}. {remark}".rstrip(" .")) for meme, remark in own]

    twins = [one for leak in audit.duplicates for one in ((leak.meme, f"Like {leak.twin.id}"), (leak.twin, ""))]
    suspects = [(one.meme, f"Its label has a probability of {one.probability:.3f}") for one in audit.label_errors]
    cut = [(one.meme, f"{one.feature} read {one.tokens} tokens") for one in audit.truncated]
    findings = {
        "Duplicates across splits": (len(audit.duplicates), cards(twins)),
        "Images with conflicting labels": (
            len(audit.conflicts),
            cards([(meme, "") for conflict in audit.conflicts for meme in conflict.memes]),
        ),
        "Likely label errors": (len(suspects), cards(suspects)),
        "Truncated texts": (len(cut), cards(cut)),
    }
    errors = {(one.meme.dataset, one.meme.id) for one in audit.label_errors}
    return pages.audit_page(audit.memes, audit.notes, findings, _map(store, memes, scores, errors))


def _map(
    store: Store, memes: Sequence[Meme], scores: Mapping[Name, float], errors: set[Name]
) -> collection_map.CollectionMap | None:
    """By the features that `similar` uses, or else by any vector."""
    named = store.features.named()
    names = [name for side in ("image", "text") for name in search_features(named, side)[:1]]
    names = names or [name for name, identity in named.items() if identity.kind == "vector"][:1]
    shuffled = random.Random(0).sample(list(memes), len(memes))
    shuffled.sort(key=lambda meme: (meme.dataset, meme.id) not in errors)  # a sample must not lose them
    shown = with_features(store, {name: named[name] for name in names}, shuffled[: 5 * MAX_POINTS])[:MAX_POINTS]
    if not names or not shown:
        return None
    vectors = np.hstack([l2_normalise(store.array(named[name], shown)) for name in names])
    own = [scores.get((meme.dataset, meme.id)) for meme in shown]
    outcomes = [
        "likely label error" if (meme.dataset, meme.id) in errors else _outcome(meme, score)
        for meme, score in zip(shown, own, strict=True)
    ]

    def card(meme: Meme, score: float | None) -> pages.Card:
        held_out = "" if score is None else f", held-out score {score:.2f}"
        return card_of(meme, f"{_label(meme)}, {_split(meme)}{held_out}", _POINT_SIDE)

    with ThreadPoolExecutor(min(4, cores())) as threads:
        cards = list(threads.map(card, shown, own))
    colourings = {"label": list(map(_label, shown)), "split": list(map(_split, shown)), "error": outcomes}
    return collection_map.draw(vectors, names, colourings, cards)


def _label(meme: Meme) -> str:
    return "no label" if meme.label is None else "positive" if meme.label else "negative"


def _split(meme: Meme) -> str:
    return ", ".join(meme.splits) or "no split"


def _outcome(meme: Meme, score: float | None) -> str:
    if score is None:
        return "not checked"
    return "correct" if (score >= 0.5) == meme.label else "false negative" if meme.label else "false positive"
