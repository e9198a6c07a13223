"""Write whole chunks of a plain Zarr v3 array of float16, durably."""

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

_UNREADABLE = (ValueError, TypeError, KeyError, FileNotFoundError)


class _DurableStore(LocalStore):
    """Zarr renames a chunk into place without fsync, and a chunk that grows holds committed rows."""

    async def set(self, key: str, value: Buffer) -> None:
        with files.replacing(self.root / key, sync=False) as file:  # `write` syncs the folder once for all
            file.write(value.to_bytes())


class Chunks:
    """Opens the array, or makes it, and gives it this shape."""

    def __init__(self, folder: Path, shape: tuple[int, ...], chunk: int) -> None:
        self._folder, self._chunk, self._row, store = folder, chunk, shape[1:], _DurableStore(folder)
        if (folder / "zarr.json").exists():
            with suppress(*_UNREADABLE):
                self._array: Any = zarr.open_array(store, mode="r+")
                if self._array.shape != shape:
                    self._array.resize(shape)
                return
            (folder / "zarr.json").unlink()  # damaged, and the catalog knows all that it said
        files.make_folder(folder)
        self._array = zarr.create_array(
            store,
            shape=shape,
            chunks=(chunk, *self._row),
            dtype="float16",
            fill_value=np.nan,
            compressors=Crc32cCodec(),
            chunk_key_encoding={"name": "default", "separator": "."},
        )

    def write(self, chunk: int, *parts: Array) -> None:
        """From this chunk on. Whole chunks only, so that Zarr never merges with what is on the disk."""
        start, spare = chunk * self._chunk, -sum(map(len, parts)) % self._chunk
        padded = np.concatenate([*parts, np.full((spare, *self._row), np.nan, dtype=np.float16)])
        # A view that is long enough, whose length is never saved: a write past the shape is dropped silently.
        metadata = self._array.metadata.update_shape((start + len(padded), *self._row))
        view = zarr.Array(zarr.AsyncArray(metadata, self._array.store_path, {"write_empty_chunks": True}))
        view[start:] = padded
        files.sync_folder(self._folder)
