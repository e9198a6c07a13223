"""One feature's rows, as a plain Zarr v3 array of float16."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from memesift import files
from memesift.records import Array

if TYPE_CHECKING:
    from memesift.store.chunks import Chunks

_CHUNK_BYTES = 256 * 1024  # part of the format: readers find a row by it


class Rows:
    """The catalog says how many rows count. A row that is absent, deleted or unreadable reads as NaN."""

    def __init__(self, folder: Path, shape: Sequence[int]) -> None:
        self._folder = folder
        self._shape = tuple(shape)  # of one row: (d,) or (t, d)
        self.chunk = max(1, _CHUNK_BYTES // (2 * math.prod(shape)))

    def read(self, rows: Sequence[int]) -> Array:
        """Straight from the chunks' files, which are not compressed: Zarr would read 256 KB for each row.

        The catalog's checksums tell the caller which rows are damaged.
        """
        wanted = np.asarray(rows, dtype=np.int64)
        found = np.full((len(wanted), *self._shape), np.nan, dtype=np.float16)
        order, size = np.argsort(wanted), 2 * math.prod(self._shape)
        chunks, starts = np.unique(wanted[order] // self.chunk, return_index=True)
        for chunk, places in zip(chunks.tolist(), np.split(order, starts[1:]), strict=False):
            inside = wanted[places] % self.chunk
            first, name = int(inside[0]), f"c.{chunk}" + ".0" * len(self._shape)
            with suppress(FileNotFoundError), (self._folder / name).open("rb", buffering=0) as file:
                file.seek(first * size)
                content = file.read((int(inside[-1]) + 1 - first) * size)
                stored = np.frombuffer(content, "<f2", len(content) // size * size // 2).reshape(-1, *self._shape)
                there = inside - first < len(stored)
                found[places[there]] = stored[inside[there] - first]
        return found

    def _read_chunk(self, chunk: int) -> Array:
        return self.read(range(chunk * self.chunk, (chunk + 1) * self.chunk))

    def append(self, committed: int, rows: Array) -> None:
        """At the committed count, over anything that a killed writer left. `Array.append` would not."""
        chunk, kept = divmod(committed, self.chunk)
        array = self._writable(committed + len(rows))
        head = self._read_chunk(chunk)[:kept]
        array.write(chunk, np.concatenate([head, rows]))

    def scrub(self, committed: int, rows: Sequence[int]) -> None:
        """Take these rows, and all that was never committed, out of the files."""
        array, dead = self._writable(committed), np.asarray(rows, dtype=np.int64)
        for chunk in {*(dead // self.chunk).tolist(), max(0, committed - 1) // self.chunk}:
            content = self._read_chunk(chunk)
            content[dead[dead // self.chunk == chunk] % self.chunk] = np.nan
            array.write(chunk, content[: committed - chunk * self.chunk])
        for file in self._folder.glob("c.*"):
            if int(file.name.split(".")[1]) * self.chunk >= committed:
                file.unlink()
        files.sync_folder(self._folder)

    def _writable(self, length: int) -> "Chunks":
        from memesift.store.chunks import Chunks  # Zarr is slow to import, and readers do without

        return Chunks(self._folder, (length, *self._shape), self.chunk)
