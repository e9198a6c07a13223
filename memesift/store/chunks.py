"""Write whole chunks of a plain Zarr v3 array of float16, durably.

Zarr describes the array, and we write its files: Zarr's own writer does no fsync, and takes milliseconds for a chunk.
"""

import json
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import zarr
from zarr.codecs import BytesCodec, Crc32cCodec

from memesift._core import files
from memesift._core.records import Array


@cache
def _metadata(chunk_shape: tuple[int, ...]) -> dict[str, Any]:
    written: dict[str, Any] = {}
    zarr.create_array(
        written,
        shape=chunk_shape,
        chunks=chunk_shape,
        dtype="float16",
        fill_value=np.nan,
        serializer=BytesCodec(endian="little"),
        compressors=Crc32cCodec(),
        chunk_key_encoding={"name": "default", "separator": "."},
    )
    return dict(json.loads(written["zarr.json"].to_bytes()))


class Chunks:
    """Returns the array this shape, and makes it if need be. What a killed writer left beyond that goes."""

    def __init__(self, folder: Path, shape: tuple[int, ...], chunk: int) -> None:
        self._folder = folder
        self._shape = (chunk, *shape[1:])
        for file in takewhile(Path.exists, map(self._file, count(-(-shape[0] // chunk)))):
            file.unlink()
        self._write(folder / "zarr.json", json.dumps(_metadata(self._shape) | {"shape": shape}, indent=2).encode())

    def _file(self, chunk: int) -> Path:
        return self._folder / f"c.{chunk}{'.0' * (len(self._shape) - 1)}"

    def _write(self, path: Path, content: bytes) -> None:
        with files.replacing(path, sync=False) as file:
            file.write(content)

    def write(self, first: int, *parts: Array) -> None:
        """Rows from the start of this chunk on. The last chunk is filled up with NaN."""
        size = self._shape[0]
        row = self._shape[1:]
        rows = np.concatenate([*parts, np.full((-sum(map(len, parts)) % size, *row), np.nan)], dtype="<f2")
        for chunk, matrix in enumerate(rows.reshape(-1, *self._shape), first):
            content = matrix.tobytes()
            self._write(self._file(chunk), content + google_crc32c.value(content).to_bytes(4, "little"))
        files.sync_folder(self._folder)
