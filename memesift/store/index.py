"""Keep one vector feature's FAISS index as a file. Searches stay right when that is stale, damaged or absent."""

import sys
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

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
_MAX_LOADED = 8  # indexes that a process keeps open


def _read_checked(path: Path, checksum: int) -> Any:
    """Open an index's file for searching only, or return None unless it has this checksum."""
    with path.open("rb") as file:  # Python opens it, since FAISS can't open every path
        crc = 0
        while block := file.read(1 << 22):
            crc = zlib.crc32(block, crc)
        if crc != checksum:
            return None
        # Windows and its shares can't replace a file that any process has mapped.
        is_mapped = file.tell() > MAX_UNMAPPED and sys.platform != "win32"
        file.seek(0)
        content = np.memmap(file, mode="r") if is_mapped else np.fromfile(file, np.uint8)
    index = faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(content), content.size))
    index.referenced_objects = [content]  # it holds no copy
    return index


class _LoadedIndex(NamedTuple):
    version: tuple[int, int]  # the expected checksum, and the time of the file's last change
    faiss_index: Any


_LOADED: dict[Path, _LoadedIndex] = {}  # the most recently used comes last


def _read_cached(path: Path, checksum: int) -> Any:
    """Do as `_read_checked`, but keep the latest few indexes, so that only a first search pays for the check."""
    version = (checksum, path.stat().st_ctime_ns)
    loaded = _LOADED.pop(path, None)
    if loaded is None or loaded.version != version:
        loaded = _LoadedIndex(version=version, faiss_index=_read_checked(path, checksum))
    _LOADED[path] = loaded
    for oldest in list(_LOADED)[:-_MAX_LOADED]:
        _LOADED.pop(oldest, None)
    return loaded.faiss_index


class Index:
    """An index's ids are the array's rows. Its vectors have unit length, so inner products are cosines."""

    def __init__(self, catalog: Catalog, features: FeatureTable, identity: Identity, device: str = "cpu") -> None:
        self._device = device  # where inverted lists are laid out
        self._catalog = catalog
        self._features = features
        self._identity = identity
        self._path = catalog.folder.absolute() / "indexes" / f"{identity.key}.faiss"

    def saved(self) -> tuple[Any, int]:
        """Return the saved index, for searching only, and how many of the array's rows it covers.

        They are None and 0 unless the file is the one that the catalog knows.
        """
        state = self._features.state(self._identity)
        try:
            index = _read_cached(self._path, state["index_checksum"])
        except FileNotFoundError:
            index = None
        if index is None:
            return None, 0
        return index, state["indexed_rows"]

    def exact(self, rows: Sequence[int]) -> Any:
        """Build an exact index in memory, of those of these rows that are not deleted."""
        index = ivf.exact(self._features.shape(self._identity)[0])
        self._add(index, rows)
        return index

    def _add(self, index: Any, rows: Sequence[int]) -> None:
        """Add the vectors of these rows to an index, unless they are deleted. For inverted lists, `rows` is a range."""
        chunks = [rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK)]
        lists = None
        if chunks and not ivf.is_exact(index):
            array = self._features.rows(self._identity)
            lists = ivf.assign_lists(index, (array.read(chunk) for chunk in chunks), self._device)
        for chunk in chunks:
            live, vectors = self._features.vectors(self._identity, chunk)
            live_lists = None if lists is None else lists[live - rows[0]]
            ivf.add(index, live, vectors, live_lists)

    def update(self, erase: Callable[[], None]) -> None:
        """Add the new rows to the saved index, and remove the deleted ones.

        `erase` is called in the same commit, to take the deleted rows out of the array. The slow part holds no lock,
        so that a label or a deletion never waits for it.
        """
        while not self._try_update(erase):
            pass

    def _try_update(self, erase: Callable[[], None]) -> bool:
        """Make one attempt at `update`, and return False if another writer has changed the index meanwhile."""
        with self._catalog.reading():
            before = self._features.state(self._identity)
            saved, covered = self.saved()
            has_tombstones = bool(self._features.tombstones(self._identity))
        row_count = before["rows"]
        if not row_count:
            return True
        if saved is not None and not has_tombstones:
            allowed_lag = 0 if ivf.is_exact(saved) else MAX_BEYOND
            if row_count - covered <= allowed_lag:
                return True

        index = self._extended(saved, covered, row_count)

        with self._catalog.writing() as db:
            now = self._features.state(self._identity)
            if any(now[field] != before[field] for field in ("index_checksum", "indexed_rows")):
                return False  # the other writer may have removed rows that this index holds
            deleted = self._features.tombstones(self._identity)
            if deleted:
                ivf.remove(index, deleted, self._features.rows(self._identity).read)
                erase()
            checksum = self._write(index)
            statement = "UPDATE identities SET indexed_rows = ?, index_checksum = ? WHERE key = ?"
            db.execute(statement, (row_count, checksum, self._identity.key))
        return True

    def _extended(self, saved: Any, covered: int, row_count: int) -> Any:
        """Return a writable index of all `row_count` rows. It builds on the saved one, unless that is outgrown."""
        if saved is None or ivf.is_outgrown(saved, saved.ntotal + row_count - covered):
            index = self._empty(row_count)
            covered = 0
        else:
            with self._path.open("rb") as file:
                index = faiss.read_index(faiss.PyCallbackIOReader(file.read))
        self._add(index, range(covered, row_count))
        return index

    def _empty(self, row_count: int) -> Any:
        """Return an empty index of the kind that suits the feature, whose array has `row_count` rows."""
        live_count = self._catalog.number("SELECT count(*) FROM entries WHERE identity = ?", self._identity.key)
        if live_count <= ivf.MAX_EXACT:
            return self.exact([])
        # More are drawn than the sample needs, since some rows are deleted.
        draw_count = min(row_count, ivf.sample_size(live_count) * row_count // live_count)
        drawn = np.random.default_rng(0).choice(row_count, draw_count, replace=False)
        _, sample = self._features.vectors(self._identity, drawn.tolist())
        return ivf.inverted(sample, live_count, self._device)

    def _write(self, index: Any) -> int:
        """Save an index in place of the old file, and return the new file's CRC-32."""
        checksum = 0
        with files.replacing(self._path) as file:

            def write(chunk: bytes) -> int:
                nonlocal checksum
                checksum = zlib.crc32(chunk, checksum)
                return file.write(chunk)

            faiss.write_index(index, faiss.PyCallbackIOWriter(write))
        return checksum
