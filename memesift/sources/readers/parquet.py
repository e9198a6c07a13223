"""Read records from Parquet, with any images that it holds as bytes or as `{bytes, path}`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet
from pyarrow import types

from memesift._core.errors import InputError
from memesift._core.records import Problem
from memesift.sources.columns import EMBEDDED_IMAGE_NAMES, is_further
from memesift.sources.readers.table import Table
from memesift.sources.rows import EmbeddedImage, Fields, Record

MAX_REREAD = 256_000_000  # bytes of a row group, which is read whole to get at one image

_IMAGES_AT_ONCE = 32
_ROWS_AT_ONCE = 256
_DAMAGE = (pyarrow.ArrowException, OSError, UnicodeError)


class Parquet(Table):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with _opened(path) as file:
            self.image_column = _image_column(file.schema_arrow)
            self.metadata = file.schema_arrow.metadata or {}
            binary = [field.name for field in file.schema_arrow if "binary" in str(field.type)]
            self._other_columns = [name for name in file.schema_arrow.names if name != self.image_column]
            self._leaves = [file.schema.column(number).path for number in range(len(file.schema))]
            sizes = [file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups)]
        self._needs_copy = max(sizes, default=0) > MAX_REREAD
        self.embeds = self.image_column is not None
        self.holds_bytes = bool(binary)
        for name in binary:
            if self.image_column and is_further(name, self.image_column):
                raise InputError(f"{path}: both `{self.image_column}` and `{name}` hold images. Give each a row.")

    @cached_property
    def _paths_differ(self) -> bool:
        """Tell whether the images' paths can be ids. Often only their last parts are kept, which may be alike."""
        leaf = f"{self.image_column}.path"
        if leaf not in self._leaves:
            return False
        with suppress(InputError), _opened(self.path) as file:
            paths = file.read([leaf]).flatten().column(0)
            return bool(not paths.null_count and len(paths.unique()) == len(paths))
        return False

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield a record for each row. Each row that a damaged row group has lost gets a problem."""
        with _opened(self.path) as file:
            number = 0
            for group in range(file.num_row_groups):
                last = number + file.metadata.row_group(group).num_rows
                try:
                    for fields in self._read_group(file, group, with_images=with_images):
                        number += 1
                        yield self._with_image(number, fields) if self.embeds else Record(number, fields)
                except _DAMAGE as error:
                    cause = f"its row group is damaged: {str(error).splitlines()[0][:200]}"
                    for lost in range(number + 1, last + 1):
                        yield self.problem(lost, cause)
                number = last

    def _read_group(self, file: Any, group: int, *, with_images: bool) -> Iterator[Fields]:
        """Yield the fields of each row in one row group. Without `with_images`, the image column is not read."""
        if self.embeds and with_images:
            batches = file.iter_batches(_IMAGES_AT_ONCE, [group])
        else:
            batches = file.iter_batches(_ROWS_AT_ONCE, [group], columns=self._other_columns if self.embeds else None)
        for batch in batches:
            yield from batch.to_pylist(maps_as_pydicts="lossy")

    def _with_image(self, number: int, fields: Fields) -> Record:
        """Make a row's record, with the bytes in its image column as its embedded image."""
        column = str(self.image_column)
        content = fields.pop(column, b"")  # a survey has not read the column
        path = None
        if isinstance(content, dict):
            path = content.get("path")
            content = content["bytes"]
        if content is None:  # the image is a file beside this one, or absent
            return Record(number, fields | {column: path})
        name = str(path) if path and self._paths_differ else f"{self.path.stem}/{number}"
        return Record(number, fields, EmbeddedImage(name, self.path / str(number), content, self._needs_copy))


def read_row(path: Path, number: int) -> bytes | None:
    """Return the image in this row, counted from 1, or None if there is no such row."""
    with _opened(path) as file:
        for group in range(file.num_row_groups):
            count = file.metadata.row_group(group).num_rows
            if 1 <= number <= count:
                cell = _images_of(path, path.stat().st_mtime_ns, group)[number - 1].as_py()
                content: bytes | None = cell["bytes"] if isinstance(cell, dict) else cell
                return content
            number -= count
    return None


@lru_cache(2)
def _images_of(path: Path, modified_ns: int, group: int) -> Any:
    """Return the image column of one row group. `modified_ns` keeps the cache from going stale."""
    with _opened(path) as file:
        return file.read_row_group(group, [_image_column(file.schema_arrow)]).column(0)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Open a Parquet file. Damage that shows inside the block becomes an `InputError`."""
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except _DAMAGE as error:
        raise InputError(f"{path}: not a readable Parquet file: {error}") from error


def _image_column(schema: Any) -> str | None:
    """Return the name of the column that holds images' bytes in an Arrow schema, if any does."""
    structs = [field.name for field in schema if _has_field_of_bytes(field.type)]
    binary = [field.name for field in schema if types.is_binary(field.type) or types.is_large_binary(field.type)]
    named = [name for name in schema.names if name.lower() in EMBEDDED_IMAGE_NAMES and name in structs + binary]
    of_files = [name for name in binary if name == "content" and "path" in schema.names]
    candidates = named + structs + of_files
    return candidates[0] if candidates else None


def _has_field_of_bytes(kind: Any) -> bool:
    """Tell whether an Arrow type is a struct with a field called `bytes`, as Hugging Face's images are."""
    return bool(types.is_struct(kind) and kind.get_field_index("bytes") >= 0)
