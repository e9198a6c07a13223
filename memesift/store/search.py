"""The stored memes nearest to a query, by the mean cosine over one or more features."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import faiss
import numpy as np

from memesift._core.records import STORED_READS, Array, Identity, Meme, l2_normalise
from memesift.store import ivf
from memesift.store.catalog import LIST
from memesift.store.index import Index
from memesift.store.memes import EVERY, MemeFilter
from memesift.store.store import Store

_ROUNDING = 1e-3  # the index holds float16
_WIDEST = 600  # candidates from each feature, in a store too large for an exact answer
MAX_SCOPES = 8


@dataclass(frozen=True)
class _Scope:
    """Where to look for one feature's rows that pass one filter."""

    version: object
    saved: Any  # the saved index, or None
    selector: Any  # of its rows, or None for all
    parameters: Any
    rows: list[int]  # the others
    exact: Any  # an index of those

    @property
    def is_exact(self) -> bool:
        return self.saved is None or ivf.is_exact(self.saved)

    def nearest(self, query: Array, count: int) -> tuple[list[int], float]:
        """The nearest rows, and a cosine that no other row exceeds (-inf if there is no other)."""
        rows = []
        bound = -np.inf
        for index, parameters in ((self.saved, self.parameters), (self.exact, None)):
            if index is not None and index.ntotal:
                cosines, found = index.search(
                    l2_normalise(query)[None], min(count, index.ntotal + 1), params=parameters
                )
                if found[0, -1] < 0 and not ivf.is_exact(index):  # the nearest lists hold too few
                    everywhere = faiss.SearchParametersIVF(sel=self.selector, nprobe=index.nlist)
                    cosines, found = index.search(l2_normalise(query)[None], found.shape[1], params=everywhere)
                rows += [row for row in found[0].tolist() if row >= 0]
                bound = max(bound, cosines[0, -1] if found[0, -1] >= 0 else -np.inf)
        return rows, bound


def search(
    store: Store,
    queries: Sequence[tuple[Identity, Array]],
    k: int,
    *,
    among: MemeFilter = EVERY,
    without: Meme | None = None,
) -> list[tuple[Meme, float]]:
    """By Fagin's rule: widen each feature's search until no unseen meme could be among the best.

    That is exact while the indexes are.
    """
    with store.catalog.reading():
        if not all(store.features.state(identity)["rows"] for identity, _ in queries):
            return []
        scopes = [_scope(store, identity, among) for identity, _ in queries]
        width = k + k // 2 + 2 if len(queries) == 1 else 2 * k + 4
        is_exact = all(scope.is_exact for scope in scopes)
        while True:
            candidates: dict[tuple[str, str], Meme] = {}
            bounds = []
            for (identity, query), scope in zip(queries, scopes, strict=True):
                rows, bound = scope.nearest(query, width)
                bounds.append(bound)
                memes = _memes_at(store, identity, rows, among, None if is_exact else width)
                candidates |= {(meme.dataset, meme.id): meme for meme in memes}
            if without:
                candidates.pop((without.dataset, without.id), None)
            best = _ranked(store, queries, list(candidates.values()))[:k]
            bound = float(np.mean(bounds))
            enough = not is_exact and (len(queries) == 1 or width >= _WIDEST)
            if bound == -np.inf or (len(best) == k and (enough or best[-1][1] >= bound + _ROUNDING)):
                return best
            width *= 4


def _scope(store: Store, identity: Identity, among: MemeFilter) -> _Scope:
    """An index loses recall under a narrow filter, so few rows are searched exactly, and many in more lists."""
    old = store.scopes.pop((identity.key, among), None)
    version = store.catalog.version()
    if old is None or old.version != version:
        index = Index(store.catalog, store.features, identity)
        selector = None
        parameters = None
        allowed = None if among == EVERY else _rows_among(store, identity, among)
        saved, reached = (None, 0) if allowed is not None and len(allowed) <= ivf.MAX_EXACT else index.saved()
        if allowed is None:
            rows = list(range(reached, store.features.state(identity)["rows"]))
        else:
            rows = allowed[allowed >= reached].tolist()
            selector = faiss.IDSelectorBatch(allowed)
            if saved is not None and ivf.is_exact(saved):
                parameters = faiss.SearchParameters(sel=selector)
            elif saved is not None:
                lists = min(saved.nlist, saved.nprobe * -(-saved.ntotal // len(allowed)))
                parameters = faiss.SearchParametersIVF(sel=selector, nprobe=lists)
        old = _Scope(
            version, saved, selector, parameters, rows, old.exact if old and old.rows == rows else index.exact(rows)
        )
    store.scopes[identity.key, among] = old
    if len(store.scopes) > MAX_SCOPES:
        del store.scopes[next(iter(store.scopes))]
    scope: _Scope = old
    return scope


def _rows_among(store: Store, identity: Identity, among: MemeFilter) -> Array:
    join = f"memes CROSS JOIN entries ON input = {STORED_READS[identity.reads]}_hash AND identity = ?"
    with store.catalog.reading() as db:
        rows = db.execute(f"SELECT row FROM {join} WHERE {among.condition}", (identity.key, *among.parameters))
        return np.unique(np.array([row for (row,) in rows], dtype=np.int64))


def _memes_at(
    store: Store, identity: Identity, rows: list[int], among: MemeFilter, max_count: int | None
) -> list[Meme]:
    query = f"SELECT input FROM entries WHERE identity = ? AND row IN {LIST}"
    with store.catalog.reading() as db:
        addresses = [address for (address,) in db.execute(query, (identity.key, json.dumps(rows)))]
    limit = -1 if max_count is None else max_count + len(addresses)
    memes = store.memes.reading(identity.reads, addresses, among, limit)
    if len(memes) != limit or max_count is None:
        return memes
    # For each apart: a million memes may share one text, such as the empty one.
    return [meme for address in addresses for meme in store.memes.reading(identity.reads, [address], among, max_count)]


def _ranked(store: Store, queries: Sequence[tuple[Identity, Array]], memes: list[Meme]) -> list[tuple[Meme, float]]:
    """Best first, without the memes that lack one of the features."""
    totals = np.zeros(len(memes))
    for identity, query in queries if memes else ():
        absent = np.full(len(query), np.nan)
        vectors = np.array([value.array if value else absent for value in store.values(identity, memes)])
        totals += l2_normalise(vectors) @ l2_normalise(query)
    scored = [(m, min(1.0, t / len(queries))) for m, t in zip(memes, totals.tolist(), strict=True) if t == t]
    return sorted(scored, key=lambda pair: (-pair[1], pair[0].dataset, pair[0].id))
