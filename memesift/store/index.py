"""One vector feature's FAISS index. It is derived data: stale, damaged or absent, searches stay right."""

import json
import sqlite3
import sys
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import faiss
import numpy as np

from memesift import files
from memesift.records import Array, Identity, unit
from memesift.store.catalog import Catalog
from memesift.store.features import Features

_BLOCK = 20_000

if sys.platform == "darwin":
    faiss.omp_set_num_threads(1)  # its OpenMP runtime clashes with torch's there


class Index:
    """Ids are the array's rows, and vectors have unit length, so inner products are cosines."""

    def __init__(self, catalog: Catalog, features: Features, identity: Identity) -> None:
        self._catalog, self._features, self._identity = catalog, features, identity
        self._path = catalog.folder / "indexes" / f"{identity.key}.faiss"

    def _saved(self) -> bytes | None:
        """The file, if it is the one that the catalog knows."""
        content = self._path.read_bytes() if self._path.exists() else None
        expected = self._features.state(self._identity)["index_checksum"]
        return content if content and zlib.crc32(content) == expected else None

    def is_current(self) -> bool:
        with self._catalog.reading():
            state = self._features.state(self._identity)
            return bool(state["indexed_rows"] == state["rows"] and (not state["rows"] or self._saved()))

    def load(self) -> Any:
        """The saved index, plus the rows that it has not reached. Writes nothing."""
        with self._catalog.reading() as db:
            state, saved = self._features.state(self._identity), self._saved()
            if saved:
                index = faiss.deserialize_index(np.frombuffer(saved, dtype=np.uint8))
            else:
                index = faiss.index_factory(json.loads(state["shape"])[0], "IDMap,SQfp16", faiss.METRIC_INNER_PRODUCT)
            for rows, vectors in self._live(db, state["indexed_rows"] if saved else 0):
                index.add_with_ids(unit(vectors), rows)
        return index

    def _live(self, db: sqlite3.Connection, first: int) -> Iterator[tuple[Array, Array]]:
        query = "SELECT input, row FROM entries WHERE identity = ? AND row >= ? ORDER BY row"
        cursor = db.execute(query, (self._identity.key, first))
        while entries := dict(cursor.fetchmany(_BLOCK)):
            values = self._features.get(self._identity, entries)
            yield np.array(list(entries.values())), np.array([values[address].array for address in entries])

    def save(self, without: Sequence[int]) -> None:
        with self._catalog.writing() as db:
            index = self.load()
            index.remove_ids(np.asarray(without, dtype=np.int64))
            content = faiss.serialize_index(index).tobytes()
            files.write(self._path, content)
            query = "UPDATE identities SET indexed_rows = rows, index_checksum = ? WHERE key = ?"
            db.execute(query, (zlib.crc32(content), self._identity.key))


def nearest(index: Any, query: Array, count: int, among: Array | None) -> tuple[list[int], float]:
    """The nearest rows, and a cosine that no other row exceeds (-inf if there is no other)."""
    count = min(count, index.ntotal + 1)
    parameters = None if among is None else faiss.SearchParameters(sel=faiss.IDSelectorBatch(among))
    cosines, rows = index.search(unit(query)[None], count, params=parameters)
    return [row for row in rows[0].tolist() if row >= 0], cosines[0, -1] if rows[0, -1] >= 0 else -np.inf
