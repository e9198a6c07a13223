"""Read records from a pandas DataFrame, an Arrow table, or dicts. An image may be a path, bytes or a Pillow image."""

from collections.abc import Iterable, Iterator, Mapping
from math import isnan
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from memesift._core.errors import ItemError
from memesift._core.records import Problem, digest
from memesift.sources import columns, frames
from memesift.sources.image_decoding import has_image_header
from memesift.sources.image_names import looks_like_image
from memesift.sources.options import SourceOptions
from memesift.sources.readers.table import Table
from memesift.sources.rows import EmbeddedImage, Fields, Record

_ROWS_AT_ONCE = 256
_MAX_EXACT = 2**53  # above it, a float has lost the last digits of a whole number
_IMAGE_TYPES = (bytes, bytearray, memoryview, Image.Image)


def is_data_frame(given: object) -> bool:
    """Tell whether an object is a pandas DataFrame, or a table that Arrow can take, without importing either."""
    return hasattr(given, "itertuples") or (hasattr(given, "__arrow_c_stream__") and hasattr(given, "schema"))


class InMemory(Table):
    """This table has the rows that a program holds. They count from 1, and a missing value is an empty cell."""

    is_file = False
    is_in_memory = True

    def __init__(self, rows: Any, options: SourceOptions) -> None:
        super().__init__(Path("<data frame>"))
        self._chosen = options.columns
        self.names: list[str] | None = None  # of a data frame's columns
        if is_data_frame(rows) and not hasattr(rows, "itertuples"):
            import pyarrow

            rows = pyarrow.table(rows)
            self.metadata = rows.schema.metadata or {}
            self.names = list(rows.column_names)
        elif is_data_frame(rows):
            rows = _with_index(rows)
            self.set_header([str(name) for name in rows.columns], line=0)
            self.names = self.header
        self.rows = rows

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield a record or a problem for each row."""
        for number, row in enumerate(self._mappings(), 1):
            yield self.record_of(number, row, with_images=with_images)

    def record_of(self, number: int, row: object, *, with_images: bool = True) -> Record | Problem:
        """Return one dict as the record with this number, or what is wrong with it."""
        if not isinstance(row, Mapping):
            return self.problem(number, f"expected a dict, and got {type(row).__name__}")
        try:
            return self._record(number, row, with_images=with_images)
        except ItemError as error:
            return self.problem(number, error, _as_text(row.get("id")))

    def _mappings(self) -> Iterable[Any]:
        """Return the rows one by one as dicts, whichever kind of table holds them."""
        if hasattr(self.rows, "itertuples"):
            return _rows_of_pandas(self.rows)
        if hasattr(self.rows, "to_batches"):
            batches = self.rows.to_batches(_ROWS_AT_ONCE)
            return (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
        return cast(Iterable[Any], self.rows)

    def _record(self, number: int, row: Mapping[Any, Any], *, with_images: bool) -> Record:
        """Make a record of a row's values as text, with its image if a cell holds one, or raise `ItemError`."""
        fields: Fields = {}
        binary = {}
        for name, value in row.items():
            if isinstance(value, dict) and "bytes" in value:
                value = value["bytes"] or value.get("path")
            if isinstance(value, _IMAGE_TYPES):
                binary[str(name)] = value
                value = None
            fields[str(name)] = value if type(value) is str else _plain(value)
        column = self._choose_image(fields, binary) if binary else None
        if column is None:
            return Record(number, fields)
        self.embeds = True
        self.image_column = column
        content = _content(binary[column]) if with_images else b""
        return Record(number, fields, EmbeddedImage(digest(content)[:16], Path(), content, needs_copy=True))

    def _choose_image(self, fields: Fields, binary: Mapping[str, Any]) -> str | None:
        """Return which of a row's columns of bytes or Pillow images is the meme's image."""
        roles = columns.assign_roles(fields, self._chosen)
        for role in ("text", "post"):
            if roles.get(role) in binary:
                raise ItemError(f"its {role} is no text. Decode the column `{roles[role]}` first")
        if "image" in self._chosen:
            return roles["image"] if roles.get("image") in binary else None
        candidates = [name for name in binary if not columns.is_aside(name)]
        named = [name for name in fields if name.lower() in columns.EMBEDDED_IMAGE_NAMES]
        if named:
            filled = [name for name in named if name in binary][:1]
            candidates = filled + [name for name in candidates if columns.is_further(name, named[0])]
        else:
            files = [name for name, cell in fields.items() if isinstance(cell, str) and looks_like_image(cell)]
            files = [name for name in files if name not in roles.values() and not columns.is_aside(name)]
            if files or len(candidates) > 1 or "image" in roles:  # so other bytes may be a hash or the like
                candidates = [name for name in candidates if _is_image(binary[name])]
            if candidates:
                candidates += files
        if len(candidates) > 1:
            raise ItemError(
                f"both `{candidates[0]}` and `{candidates[1]}` hold images. Give each a row of its own, "
                f"or choose with {columns.argument_for('image')}."
            )
        return candidates[0] if candidates else None


def _with_index(frame: Any) -> Any:
    """Make columns of an index that has a name, such as `id`."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(level=levels) if levels else frame


def _rows_of_pandas(frame: Any) -> Iterator[dict[Any, Any]]:
    """Yield each row of a pandas DataFrame as a dict."""
    names = list(frame.columns)
    for values in frame.itertuples(index=False, name=None):
        yield dict(zip(names, values, strict=True))


def _plain(value: Any) -> Any:
    """Return a value as a label file would have it. A column of whole numbers turns to floats where it has a gap."""
    if isinstance(value, np.ndarray) and value.ndim > 1 and value.dtype == np.uint8:
        raise ItemError("holds an array of pixels. Make it a Pillow image, with Image.fromarray")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, _IMAGE_TYPES):
        if _is_image(value):
            raise ItemError("holds a list of images. Give each a row of its own, as DataFrame.explode does")
        return None
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return _as_text(value)


def is_gap(value: object) -> bool:
    """Tell whether a value is None, NaN, or pandas' NA or NaT."""
    return value is None or type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and isnan(value))


def _as_text(value: Any) -> str | None:
    """Return a single value as text, with `7.0` as `7`, or None for a gap."""
    if is_gap(value):
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT:
        return str(int(value))
    return str(value)


def _is_image(value: Any) -> bool:
    """Tell whether a value is a Pillow image, or bytes that begin like an image file."""
    return isinstance(value, Image.Image) or has_image_header(bytes(value))


def _content(image: Any) -> bytes:
    """Return a Pillow image or a buffer as the bytes of an image file."""
    return frames.file_of(image) if isinstance(image, Image.Image) else bytes(image)
