"""The stored memes nearest to a query, by the mean cosine over one or more features."""

import json
from collections.abc import Callable, Sequence

import numpy as np

from memesift.records import Array, Identity, Meme, unit
from memesift.store.catalog import LIST
from memesift.store.index import Index, nearest
from memesift.store.store import Store

_ROUNDING = 1e-3  # the index holds float16


def search(
    store: Store,
    queries: Sequence[tuple[Identity, Array]],
    k: int,
    *,
    labels: Sequence[int] = (),
    keep: Callable[[Meme], bool] = lambda meme: True,
) -> list[tuple[Meme, float]]:
    """Exact, by Fagin's rule: widen each feature's search until no unseen meme could be among the best."""
    with store.catalog.reading():
        if not all(store.features.state(identity)["rows"] for identity, _ in queries):
            return []
        indexes = [Index(store.catalog, store.features, identity).load() for identity, _ in queries]
        among = [_labelled_rows(store, identity, labels) if labels else None for identity, _ in queries]
        width = 4 * k
        while True:
            candidates: dict[tuple[str, str], Meme] = {}
            bounds = []
            for (identity, query), index, rows_allowed in zip(queries, indexes, among, strict=True):
                rows, bound = nearest(index, query, width, rows_allowed)
                bounds.append(bound)
                for meme in _memes_at(store, identity, rows):
                    if (not labels or meme.label in labels) and keep(meme):
                        candidates[meme.dataset, meme.id] = meme
            best = _ranked(store, queries, list(candidates.values()))[:k]
            bound = float(np.mean(bounds))
            if bound == -np.inf or (len(best) == k and best[-1][1] >= bound + _ROUNDING):
                return best
            width *= 4


def _labelled_rows(store: Store, identity: Identity, labels: Sequence[int]) -> Array:
    join = f"memes CROSS JOIN entries ON input = {identity.reads}_hash AND identity = ?"
    query = f"SELECT row FROM {join} WHERE label IN {LIST} AND label IS NOT NULL"
    with store.catalog.reading() as db:
        return np.array([row for (row,) in db.execute(query, (identity.key, json.dumps(labels)))], dtype=np.int64)


def _memes_at(store: Store, identity: Identity, rows: list[int]) -> list[Meme]:
    query = f"SELECT input FROM entries WHERE identity = ? AND row IN {LIST}"
    with store.catalog.reading() as db:
        addresses = [address for (address,) in db.execute(query, (identity.key, json.dumps(rows)))]
    return store.memes.reading(identity.reads, addresses)


def _ranked(store: Store, queries: Sequence[tuple[Identity, Array]], memes: list[Meme]) -> list[tuple[Meme, float]]:
    """Best first, without the memes that lack one of the features."""
    totals = np.zeros(len(memes))
    for identity, query in queries:
        for place, value in enumerate(store.values(identity, memes)):
            totals[place] += np.nan if value is None or value.array is None else unit(value.array) @ unit(query)
    scored = [(m, min(1.0, t / len(queries))) for m, t in zip(memes, totals.tolist(), strict=True) if t == t]
    return sorted(scored, key=lambda pair: (-pair[1], pair[0].dataset, pair[0].id))
