"""Records from a pandas DataFrame, an Arrow table, or dicts. An image may be a path, bytes or a Pillow image."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from memesift._core.errors import ItemError
from memesift._core.records import Problem, digest
from memesift.sources import columns, frames
from memesift.sources.image_decoding import has_image_header
from memesift.sources.options import SourceOptions
from memesift.sources.readers.table import Table
from memesift.sources.rows import EmbeddedImage, Fields, Record

_ROWS_AT_ONCE = 256
_MAX_EXACT = 2**53  # above it, a float has lost the last digits of a whole number
_IMAGE_TYPES = (bytes, bytearray, memoryview, Image.Image)


def is_data_frame(given: object) -> bool:
    return hasattr(given, "itertuples") or hasattr(given, "__arrow_c_stream__")


class InMemory(Table):
    """Rows that a program holds. They count from 1, and a missing value is an empty cell."""

    is_file = False
    is_in_memory = True

    def __init__(self, rows: Any, options: SourceOptions) -> None:
        super().__init__(Path("<data frame>"))
        self._chosen = options.columns.get("image")
        if is_data_frame(rows) and not hasattr(rows, "itertuples"):
            import pyarrow

            rows = pyarrow.table(rows)
            self.metadata = rows.schema.metadata or {}
        elif is_data_frame(rows):
            rows = _with_index(rows)
            self.set_header([str(name) for name in rows.columns], line=0)
        self.rows = rows

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        for number, row in enumerate(self._mappings(), 1):
            yield self.record_of(number, row, with_images=with_images)

    def record_of(self, number: int, row: object, *, with_images: bool = True) -> Record | Problem:
        if not isinstance(row, Mapping):
            return self.problem(number, f"expected a dict, and got {type(row).__name__}")
        try:
            return self._record(number, row, with_images=with_images)
        except ItemError as error:
            return self.problem(number, error, _as_text(row.get("id")))

    def _mappings(self) -> Iterable[Any]:
        if hasattr(self.rows, "itertuples"):
            return _rows_of_pandas(self.rows)
        if hasattr(self.rows, "to_batches"):
            batches = self.rows.to_batches(_ROWS_AT_ONCE)
            return (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
        return cast(Iterable[Any], self.rows)

    def _record(self, number: int, row: Mapping[Any, Any], *, with_images: bool) -> Record:
        fields: Fields = {}
        images = {}
        for name, value in row.items():
            if isinstance(value, dict) and "bytes" in value:
                value = value["bytes"] or value.get("path")
            if isinstance(value, _IMAGE_TYPES):
                images[str(name)] = value
                value = None
            fields[str(name)] = value if type(value) is str else _plain(value)
        column = self._choose_image(images)
        if column is None:
            return Record(number, fields)
        self.embeds = True
        self.image_column = column
        content = _content(images[column]) if with_images else b""
        return Record(number, fields, EmbeddedImage(digest(content)[:16], Path(), content, needs_copy=True))

    def _choose_image(self, values: Mapping[str, Any]) -> str | None:
        """Return which of a row's columns of bytes or Pillow images is the meme's image."""
        if not values:
            return None
        if self._chosen:
            return columns.find(self._chosen, values)
        names = [name for name in values if name.lower() in columns.EMBEDDED_IMAGE_NAMES]
        names = names or [name for name, value in values.items() if _is_image(value) and not columns.is_aside(name)]
        if len(names) > 1:
            raise ItemError(f"both `{names[0]}` and `{names[1]}` hold images. Choose with --column image=NAME.")
        return names[0] if names else None


def _with_index(frame: Any) -> Any:
    """Make columns of an index that has a name, such as `id`."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(level=levels) if levels else frame


def _rows_of_pandas(frame: Any) -> Iterator[dict[Any, Any]]:
    names = list(frame.columns)
    for values in frame.itertuples(index=False, name=None):
        yield dict(zip(names, values, strict=True))


def _plain(value: Any) -> Any:
    """Return a value as a label file would have it. A column of whole numbers turns to floats where it has a gap."""
    if isinstance(value, np.ndarray | np.generic):
        if value.ndim > 1:
            raise ItemError("holds an array of pixels. Make it a Pillow image, with Image.fromarray")
        value = value.tolist()
    if isinstance(value, _IMAGE_TYPES):
        raise ItemError("holds a list of images. Give each a row of its own, as DataFrame.explode does")
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return _as_text(value)


def _as_text(value: Any) -> str | None:
    if value is None or type(value).__name__ == "NAType" or value != value:
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT:
        return str(int(value))
    return str(value)


def _is_image(value: Any) -> bool:
    return isinstance(value, Image.Image) or has_image_header(bytes(value))


def _content(image: Any) -> bytes:
    return frames.file_of(image) if isinstance(image, Image.Image) else bytes(image)
