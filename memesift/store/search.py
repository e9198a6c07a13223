"""Find the stored memes nearest to a query, by the mean cosine over one or more features."""

import json
import math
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
    """A scope says where to look for one feature's rows that pass one filter: in the saved index, and beside it."""

    version: object  # of the catalog, when this was worked out
    saved: Any  # the saved index, or None
    selector: Any  # of its rows, or None for all
    parameters: Any  # for searching it
    other_rows: list[int]  # those that are not searched in the saved index
    other_index: Any  # an exact index of those

    @property
    def is_exact(self) -> bool:
        return self.saved is None or ivf.is_exact(self.saved)

    def nearest(self, query: Array, count: int) -> tuple[list[int], float]:
        """Return the nearest rows, and a cosine that no other row exceeds. That is -inf if there is no other row."""
        queries = l2_normalise(query)[None]
        rows = []
        bound = -np.inf
        for index, parameters in ((self.saved, self.parameters), (self.other_index, None)):
            if index is None or not index.ntotal:
                continue
            wanted = min(count, index.ntotal + 1)
            cosines, ids = index.search(queries, wanted, params=parameters)  # ids of -1 fill up a short answer
            if ids[0, -1] < 0 and not ivf.is_exact(index):  # the nearest lists hold too few
                everywhere = faiss.SearchParametersIVF(sel=self.selector, nprobe=index.nlist)
                cosines, ids = index.search(queries, wanted, params=everywhere)
            rows += [row for row in ids[0].tolist() if row >= 0]
            if ids[0, -1] >= 0:
                bound = max(bound, cosines[0, -1])
        return rows, bound


def search(
    store: Store,
    queries: Sequence[tuple[Identity, Array]],
    k: int,
    *,
    among: MemeFilter = EVERY,
    without: Meme | None = None,
) -> list[tuple[Meme, float]]:
    """Return the `k` memes nearest to a query, the best first, each with its mean cosine.

    `queries` has the query's vector for each feature. The memes pass the filter `among`, and are not `without`.
    It follows Fagin's rule: widen each feature's search until no unseen meme could be among the best. That is exact
    while the indexes are.
    """
    with store.catalog.reading():
        if not all(store.features.state(identity)["rows"] for identity, _ in queries):
            return []
        scopes = [_cached_scope(store, identity, among) for identity, _ in queries]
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
            best_unseen = float(np.mean(bounds))
            if best_unseen == -np.inf:  # some feature has no further row
                return best
            if len(best) == k:
                is_wide_enough = not is_exact and (len(queries) == 1 or width >= _WIDEST)
                if is_wide_enough or best[-1][1] >= best_unseen + _ROUNDING:
                    return best
            width *= 4


def _cached_scope(store: Store, identity: Identity, among: MemeFilter) -> _Scope:
    """Return the scope of this feature and filter. The store keeps the latest few until its catalog changes."""
    scope: _Scope | None = store.scopes.pop((identity.key, among), None)
    if scope is None or scope.version != store.catalog.version():
        scope = _new_scope(store, identity, among, outdated=scope)
    store.scopes[identity.key, among] = scope
    if len(store.scopes) > MAX_SCOPES:
        oldest = next(iter(store.scopes))
        del store.scopes[oldest]
    return scope


def _new_scope(store: Store, identity: Identity, among: MemeFilter, outdated: _Scope | None) -> _Scope:
    """Work out where to search this feature under this filter. An `outdated` scope lends its exact index if it fits."""
    index = Index(store.catalog, store.features, identity)
    saved = None
    selector = None
    parameters = None
    if among == EVERY:
        saved, covered = index.saved()
        other_rows = list(range(covered, store.features.state(identity)["rows"]))
    else:
        allowed = _rows_among(store, identity, among)
        covered = 0
        if len(allowed) > ivf.MAX_EXACT:  # an index loses recall under a narrow filter, so few rows do without it
            saved, covered = index.saved()
        other_rows = allowed[allowed >= covered].tolist()
        if saved is not None:
            selector = faiss.IDSelectorBatch(allowed)
            parameters = _filtered_search_parameters(saved, selector, len(allowed))

    if outdated and outdated.other_rows != other_rows:
        outdated = None
    other_index = outdated.other_index if outdated else index.exact(other_rows)
    return _Scope(
        version=store.catalog.version(),
        saved=saved,
        selector=selector,
        parameters=parameters,
        other_rows=other_rows,
        other_index=other_index,
    )


def _filtered_search_parameters(index: Any, selector: Any, selected_count: int) -> Any:
    """Return FAISS's parameters for searching only the selected rows. The fewer they are, the more lists it visits."""
    if ivf.is_exact(index):
        return faiss.SearchParameters(sel=selector)
    list_count = min(index.nlist, index.nprobe * math.ceil(index.ntotal / selected_count))
    return faiss.SearchParametersIVF(sel=selector, nprobe=list_count)


def _rows_among(store: Store, identity: Identity, among: MemeFilter) -> Array:
    """Return the sorted rows of this feature's array that belong to memes which pass the filter."""
    join = f"memes CROSS JOIN entries ON input = {STORED_READS[identity.reads]}_hash AND identity = ?"
    with store.catalog.reading() as db:
        rows = db.execute(f"SELECT row FROM {join} WHERE {among.condition}", (identity.key, *among.parameters))
        return np.unique(np.array([row for (row,) in rows], dtype=np.int64))


def _memes_at(
    store: Store, identity: Identity, rows: list[int], among: MemeFilter, max_count: int | None
) -> list[Meme]:
    """Return the memes that pass the filter and have their value in these rows. `max_count` caps a crowded row."""
    query = f"SELECT input FROM entries WHERE identity = ? AND row IN {LIST}"
    with store.catalog.reading() as db:
        addresses = [address for (address,) in db.execute(query, (identity.key, json.dumps(rows)))]
    if max_count is None:
        return store.memes.reading(identity.reads, addresses, among)
    limit = max_count + len(addresses)
    memes = store.memes.reading(identity.reads, addresses, among, limit)
    if len(memes) < limit:
        return memes
    # Ask for each row apart, since a million memes may share one text, such as the empty one.
    memes = []
    for address in addresses:
        memes += store.memes.reading(identity.reads, [address], among, max_count)
    return memes


def _ranked(store: Store, queries: Sequence[tuple[Identity, Array]], memes: list[Meme]) -> list[tuple[Meme, float]]:
    """Return these memes with their mean cosines, the best first, without those that lack one of the features."""
    if not memes:
        return []
    totals = np.zeros(len(memes))
    for identity, query in queries:
        absent = np.full(len(query), np.nan)
        vectors = np.array([value.array if value else absent for value in store.values(identity, memes)])
        totals += l2_normalise(vectors) @ l2_normalise(query)
    scored = []
    for meme, total in zip(memes, totals.tolist(), strict=True):
        if not math.isnan(total):
            scored.append((meme, min(1.0, total / len(queries))))
    return sorted(scored, key=lambda pair: (-pair[1], pair[0].dataset, pair[0].id))
