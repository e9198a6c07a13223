"""Read and write one feature's rows, which are a plain Zarr v3 array of float16."""

import io
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from memesift._core import files
from memesift._core.records import Array

if TYPE_CHECKING:
    from memesift.store.chunks import ChunkWriter

_CHUNK_BYTES = 256 * 1024  # part of the format: readers find a row by it


class FeatureArray:
    """The catalog says how many rows count. A row that is absent, deleted or unreadable reads as NaN."""

    def __init__(self, folder: Path, shape: Sequence[int]) -> None:
        self._folder = folder
        self._shape = tuple(shape)  # of one row: (d,) or (t, d)
        self.chunk = max(1, _CHUNK_BYTES // (2 * math.prod(shape)))  # rows in each

    def read(self, rows: Sequence[int]) -> Array:
        """Return these rows as (n, ...) in float16. The catalog's checksums tell the caller which are damaged.

        They come straight from the chunks' files, which are not compressed: Zarr would read 256 KB for each row.
        """
        result = np.full((len(rows), *self._shape), np.nan, dtype="<f2")
        row_bytes = 2 * math.prod(self._shape)
        result_bytes = result.view(np.uint8).reshape(len(rows), row_bytes)

        by_chunk: dict[int, list[tuple[int, int]]] = {}  # each row's offset in the file, and its position in the result
        for position, row in enumerate(rows):
            offset = row % self.chunk * row_bytes
            by_chunk.setdefault(row // self.chunk, []).append((offset, position))

        suffix = ".0" * len(self._shape)
        for chunk, wanted in by_chunk.items():
            first_offset = min(wanted)[0]
            last_offset = max(wanted)[0]
            with suppress(FileNotFoundError), io.FileIO(f"{self._folder}/c.{chunk}{suffix}") as file:
                file.seek(first_offset)
                content = np.frombuffer(file.read(last_offset + row_bytes - first_offset), np.uint8)
                for offset, position in wanted:
                    start = offset - first_offset
                    if start + row_bytes <= len(content):
                        result_bytes[position] = content[start : start + row_bytes]
        return result

    def _read_chunk(self, chunk: int) -> Array:
        return self.read(range(chunk * self.chunk, (chunk + 1) * self.chunk))

    def append(self, committed: int, rows: Array) -> None:
        """Write rows after the first `committed`, over anything that a killed writer left.

        Zarr's own `append` would put them after those leftovers.
        """
        chunk, earlier_count = divmod(committed, self.chunk)
        writer = self._resize(committed + len(rows))
        earlier_rows = self.read(range(committed - earlier_count, committed))
        writer.write(chunk, earlier_rows, rows)

    def erase(self, committed: int, rows: Sequence[int]) -> None:
        """Take these rows, and all that lie beyond the first `committed`, out of the files."""
        writer = self._resize(committed)
        deleted = np.asarray(rows, dtype=np.int64)
        chunk_of_deleted = deleted // self.chunk
        last_chunk = max(0, committed - 1) // self.chunk
        for chunk in {*chunk_of_deleted.tolist(), last_chunk}:
            content = self._read_chunk(chunk)
            content[deleted[chunk_of_deleted == chunk] % self.chunk] = np.nan
            writer.write(chunk, content[: committed - chunk * self.chunk])
        for file in self._folder.glob("c.*"):
            first_row = int(file.name.split(".")[1]) * self.chunk
            if first_row >= committed:
                file.unlink()
        files.sync_folder(self._folder)

    def _resize(self, length: int) -> "ChunkWriter":
        """Give the array this many rows, and return a writer for its chunks."""
        from memesift.store.chunks import ChunkWriter  # Zarr is slow to import, and readers do without

        return ChunkWriter(self._folder, (length, *self._shape), self.chunk)
