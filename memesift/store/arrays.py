"""One feature's rows, as a plain Zarr v3 array of float16."""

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
    from memesift.store.chunks import Chunks

_CHUNK_BYTES = 256 * 1024  # part of the format: readers find a row by it


class FeatureArray:
    """The catalog says how many rows count. A row that is absent, deleted or unreadable reads as NaN."""

    def __init__(self, folder: Path, shape: Sequence[int]) -> None:
        self._folder = folder
        self._shape = tuple(shape)  # of one row: (d,) or (t, d)
        self.chunk = max(1, _CHUNK_BYTES // (2 * math.prod(shape)))

    def read(self, rows: Sequence[int]) -> Array:
        """Straight from the chunks' files, which are not compressed: Zarr would read 256 KB for each row.

        The catalog's checksums tell the caller which rows are damaged.
        """
        found = np.full((len(rows), *self._shape), np.nan, dtype="<f2")
        size = 2 * math.prod(self._shape)
        by_chunk: dict[int, list[tuple[int, int]]] = {}
        for place, row in enumerate(rows):
            by_chunk.setdefault(row // self.chunk, []).append((row % self.chunk * size, place))
        target = found.view(np.uint8).reshape(len(rows), size)
        ending = ".0" * len(self._shape)
        for chunk, wanted in by_chunk.items():
            first = min(wanted)[0]
            last = max(wanted)[0]
            with suppress(FileNotFoundError), io.FileIO(f"{self._folder}/c.{chunk}{ending}") as file:
                file.seek(first)
                content = np.frombuffer(file.read(last + size - first), np.uint8)
                for start, place in wanted:
                    if start - first + size <= len(content):
                        target[place] = content[start - first : start - first + size]
        return found

    def _read_chunk(self, chunk: int) -> Array:
        return self.read(range(chunk * self.chunk, (chunk + 1) * self.chunk))

    def append(self, committed: int, rows: Array) -> None:
        """At the committed count, over anything that a killed writer left. `Array.append` would not."""
        chunk, kept = divmod(committed, self.chunk)
        array = self._writable(committed + len(rows))
        array.write(chunk, self.read(range(committed - kept, committed)), rows)

    def erase(self, committed: int, rows: Sequence[int]) -> None:
        """Take these rows, and all that was never committed, out of the files."""
        array = self._writable(committed)
        dead = np.asarray(rows, dtype=np.int64)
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
