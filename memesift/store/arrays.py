"""One feature's rows, as a plain Zarr v3 array of float16."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.codecs import Crc32cCodec
from zarr.storage import LocalStore

from memesift import files
from memesift.records import Array

_CHUNK_BYTES = 256 * 1024
_UNREADABLE = (ValueError, TypeError, KeyError, FileNotFoundError)  # bad checksums, sizes and metadata


class _DurableStore(LocalStore):
    """Zarr renames a chunk into place without fsync, and a chunk that grows holds committed rows."""

    async def set(self, key: str, value: Buffer) -> None:
        files.write(self.root / key, value.to_bytes())


class Rows:
    """The catalog says how many rows count. A row that is absent, deleted or unreadable reads as NaN."""

    def __init__(self, folder: Path, shape: Sequence[int]) -> None:
        self._folder = folder
        self._shape = tuple(shape)  # of one row: (d,) or (t, d)
        self.chunk = max(1, _CHUNK_BYTES // (2 * math.prod(shape)))

    def read(self, rows: Sequence[int]) -> Array:
        wanted = np.asarray(rows, dtype=np.int64)
        found = np.full((len(wanted), *self._shape), np.nan, dtype=np.float16)
        try:
            array = zarr.open_array(self._folder, mode="r")  # afresh: an open handle keeps its old length
        except _UNREADABLE:
            return found
        order = np.argsort(wanted)
        chunks, starts = np.unique(wanted[order] // self.chunk, return_index=True)
        for chunk, places in zip(chunks.tolist(), np.split(order, starts[1:]), strict=False):
            found[places] = self._read_chunk(array, chunk)[wanted[places] % self.chunk]
        return found

    def _read_chunk(self, array: Any, chunk: int) -> Array:
        rows = np.full((self.chunk, *self._shape), np.nan, dtype=np.float16)
        try:
            stored = array[chunk * self.chunk : (chunk + 1) * self.chunk]
            rows[: len(stored)] = stored
        except _UNREADABLE:
            pass  # the catalog's checksums tell the caller which rows are lost
        return rows

    def append(self, committed: int, rows: Array) -> None:
        """At the committed count, over anything that a killed writer left. `Array.append` would not."""
        chunk, kept = divmod(committed, self.chunk)
        array = self._writable(committed + len(rows))
        head = self._read_chunk(array, chunk)[:kept]
        self._write(array, chunk, np.concatenate([head, rows]))

    def scrub(self, committed: int, rows: Sequence[int]) -> None:
        """Take these rows, and all that was never committed, out of the files."""
        array, dead = self._writable(committed), np.asarray(rows, dtype=np.int64)
        for chunk in {*(dead // self.chunk).tolist(), max(0, committed - 1) // self.chunk}:
            content = self._read_chunk(array, chunk)
            content[dead[dead // self.chunk == chunk] % self.chunk] = np.nan
            self._write(array, chunk, content[: committed - chunk * self.chunk])
        for file in self._folder.glob("c.*"):
            if int(file.name.split(".")[1]) * self.chunk >= committed:
                file.unlink()
        files.sync_folder(self._folder)

    def _write(self, array: Any, chunk: int, rows: Array) -> None:
        """Whole chunks only, so that Zarr never merges with, or stumbles over, what is on the disk."""
        start, spare = chunk * self.chunk, -len(rows) % self.chunk
        padded = np.concatenate([rows, np.full((spare, *self._shape), np.nan, dtype=np.float16)])
        # A view that is long enough, whose length is never saved: a write past the shape is dropped silently.
        metadata = array.metadata.update_shape((start + len(padded), *self._shape))
        view = zarr.Array(zarr.AsyncArray(metadata, array.store_path, {"write_empty_chunks": True}))
        view[start:] = padded

    def _writable(self, length: int) -> Any:
        store, shape = _DurableStore(self._folder), (length, *self._shape)
        if (self._folder / "zarr.json").exists():
            with suppress(*_UNREADABLE):
                array = zarr.open_array(store, mode="r+")
                if array.shape != shape:
                    array.resize(shape)
                return array
            (self._folder / "zarr.json").unlink()  # damaged, and the catalog knows all that it said
        files.make_folder(self._folder)
        return zarr.create_array(
            store,
            shape=shape,
            chunks=(self.chunk, *self._shape),
            dtype="float16",
            fill_value=np.nan,
            compressors=Crc32cCodec(),
            chunk_key_encoding={"name": "default", "separator": "."},
        )
