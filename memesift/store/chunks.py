"""Write whole chunks of a plain Zarr v3 array of float16, durably.

Zarr describes the array, and we write its files: Zarr's own writer does no fsync, and takes milliseconds for a chunk.
"""

import json
import math
from functools import cache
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
    """Return the `zarr.json` that Zarr writes for an array of a single chunk of this shape."""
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


class ChunkWriter:
    def __init__(self, folder: Path, shape: tuple[int, ...], rows_per_chunk: int) -> None:
        """Give the array this shape, and make it if need be. Any chunks that a killed writer left beyond it go."""
        self._folder = folder
        self._chunk_shape = (rows_per_chunk, *shape[1:])
        leftover = math.ceil(shape[0] / rows_per_chunk)
        while self._chunk_file(leftover).exists():
            self._chunk_file(leftover).unlink()
            leftover += 1
        metadata = _metadata(self._chunk_shape) | {"shape": shape}
        _replace_file(folder / "zarr.json", json.dumps(metadata, indent=2).encode())

    def _chunk_file(self, chunk: int) -> Path:
        suffix = ".0" * (len(self._chunk_shape) - 1)
        return self._folder / f"c.{chunk}{suffix}"

    def write(self, first_chunk: int, *parts: Array) -> None:
        """Write the rows of all parts from the start of `first_chunk` on. The last chunk is filled up with NaN."""
        rows_per_chunk, *row_shape = self._chunk_shape
        row_count = sum(len(part) for part in parts)
        padding = np.full((-row_count % rows_per_chunk, *row_shape), np.nan)
        rows = np.concatenate([*parts, padding], dtype="<f2")
        for chunk, matrix in enumerate(rows.reshape(-1, *self._chunk_shape), first_chunk):
            content = matrix.tobytes()
            checksum = google_crc32c.value(content).to_bytes(4, "little")
            _replace_file(self._chunk_file(chunk), content + checksum)
        files.sync_folder(self._folder)


def _replace_file(path: Path, content: bytes) -> None:
    """Write a file whole. The caller syncs its folder, once for all files."""
    with files.replacing(path, sync=False) as file:
        file.write(content)
