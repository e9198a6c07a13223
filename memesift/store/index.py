"""One vector feature's FAISS index, as a file. It is derived data: stale, damaged or absent, searches stay right."""

import sys
import zlib
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from memesift._core import files
from memesift._core.records import Identity
from memesift.store import ivf
from memesift.store.catalog import Catalog
from memesift.store.features import FeatureTable

_CHUNK = 2048  # rows at a time: few enough for their memory to be reused
MAX_BEYOND = 2000  # rows that a large index may lag behind, so that a small job does not rewrite it
MAX_UNMAPPED = 32_000_000  # bytes


def _read(path: Path, checksum: int) -> Any:
    """For searching only. None unless it has this checksum. Python opens it, since FAISS can't open every path."""
    with path.open("rb") as file:
        if reduce(lambda crc, chunk: zlib.crc32(chunk, crc), iter(lambda: file.read(1 << 22), b""), 0) != checksum:
            return None
        # Windows and its shares can't replace a file that any process has mapped.
        is_mapped = file.tell() > MAX_UNMAPPED and sys.platform != "win32"
        file.seek(0)
        content = np.memmap(file, mode="r") if is_mapped else np.fromfile(file, np.uint8)
    index = faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(content), content.size))
    index.referenced_objects = [content]  # it holds no copy
    return index


_LOADED: dict[Path, tuple[tuple[int, int], Any]] = {}


def _loaded(path: Path, checksum: int) -> Any:
    """The latest few are kept for the process, so that only a first search pays for the check."""
    version = (checksum, path.stat().st_ctime_ns)
    known = _LOADED.pop(path, None)
    if known is None or known[0] != version:
        known = version, _read(path, checksum)
    _LOADED[path] = known
    for old in list(_LOADED)[:-8]:
        _LOADED.pop(old, None)
    return known[1]


class Index:
    """Ids are the array's rows, and vectors have unit length, so inner products are cosines."""

    def __init__(self, catalog: Catalog, features: FeatureTable, identity: Identity, device: str = "cpu") -> None:
        self._device = device  # where inverted lists are laid out
        self._catalog = catalog
        self._features = features
        self._identity = identity
        self._path = catalog.folder.absolute() / "indexes" / f"{identity.key}.faiss"

    def saved(self) -> tuple[Any, int]:
        """For searching only, and how many rows it has reached. None and 0 unless it is the one the catalog knows."""
        state = self._features.state(self._identity)
        try:
            index = _loaded(self._path, state["index_checksum"])
        except FileNotFoundError:
            index = None
        return index, 0 if index is None else state["indexed_rows"]

    def exact(self, rows: Sequence[int]) -> Any:
        """A new index of those of these rows that are live."""
        index = ivf.exact(self._features.shape(self._identity)[0])
        self._add(index, rows)
        return index

    def _add(self, index: Any, rows: Sequence[int]) -> None:
        """For inverted lists, `rows` is a range."""
        chunks = [rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK)]
        lists = None
        if chunks and not ivf.is_exact(index):
            lists = ivf.make_room(index, map(self._features.rows(self._identity).read, chunks), self._device)
        for chunk in chunks:
            live, vectors = self._features.vectors(self._identity, chunk)
            ivf.add(index, live, vectors, None if lists is None else lists[live - rows[0]])

    def update(self, erase: Callable[[], None]) -> None:
        """Add the new rows, and remove the tombstones' after `erase` has taken them out of the array.

        The slow part holds no lock, so that a label or a deletion never waits for it.
        """
        while not self._try_update(erase):
            pass

    def _try_update(self, erase: Callable[[], None]) -> bool:
        with self._catalog.reading() as db:
            before = self._features.state(self._identity)
            saved, reached = self.saved()
            dead = db.execute("SELECT 1 FROM tombstones WHERE identity = ?", (self._identity.key,)).fetchone()
        count = before["rows"]
        if not count or (saved and not dead and count - reached <= (0 if ivf.is_exact(saved) else MAX_BEYOND)):
            return True
        if saved is None or ivf.is_outgrown(saved, saved.ntotal + count - reached):
            index = self._empty(count)
            reached = 0
        else:
            with self._path.open("rb") as file:
                index = faiss.read_index(faiss.PyCallbackIOReader(file.read))
        self._add(index, range(reached, count))
        with self._catalog.writing() as db:
            now = self._features.state(self._identity)
            if any(now[field] != before[field] for field in ("index_checksum", "indexed_rows")):
                return False  # another writer has been quicker, and may have removed rows that this one holds
            rows = db.execute("SELECT row FROM tombstones WHERE identity = ?", (self._identity.key,))
            deleted = [row for (row,) in rows]
            if deleted:
                ivf.remove(index, deleted, self._features.rows(self._identity).read)
                erase()
            query = "UPDATE identities SET indexed_rows = ?, index_checksum = ? WHERE key = ?"
            db.execute(query, (count, self._write(index), self._identity.key))
        return True

    def _empty(self, rows: int) -> Any:
        with self._catalog.reading() as db:
            (live,) = db.execute("SELECT count(*) FROM entries WHERE identity = ?", (self._identity.key,)).fetchone()
        if live <= ivf.MAX_EXACT:
            return self.exact([])
        drawn = np.random.default_rng(0).choice(rows, min(rows, ivf.sample_size(live) * rows // live), False)
        return ivf.inverted(self._features.vectors(self._identity, drawn.tolist())[1], live, self._device)

    def _write(self, index: Any) -> int:
        checksum = 0
        with files.replacing(self._path) as file:

            def write(chunk: bytes) -> int:
                nonlocal checksum
                checksum = zlib.crc32(chunk, checksum)
                return file.write(chunk)

            faiss.write_index(index, faiss.PyCallbackIOWriter(write))
        return checksum
