"""Rows from Parquet, with any images that it holds, as Hugging Face and img2dataset write them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from memesift._core.errors import InputError
from memesift._core.records import Problem
from memesift.sources.rows import EmbeddedImage, Row, Table

_BATCH = 32
_DAMAGE = (pyarrow.ArrowException, OSError, UnicodeError)
_NAMES = ("image", "img", "picture", "meme", "jpg", "png", "webp")
MAX_REREAD = 256_000_000  # bytes of a row group, which is read whole to get at one image


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except _DAMAGE as error:
        raise InputError(f"{path}: not a readable Parquet file: {error}") from error


def _image_column(schema: Any) -> str | None:
    def holds_bytes(kind: Any) -> bool:
        return bool(pyarrow.types.is_binary(kind) or pyarrow.types.is_large_binary(kind))

    structs = [f.name for f in schema if pyarrow.types.is_struct(f.type) and f.type.get_field_index("bytes") >= 0]
    named = [f.name for f in schema if f.name.lower() in _NAMES and (f.name in structs or holds_bytes(f.type))]
    return next(iter(named + structs), None)


def _class_names(schema: Any) -> dict[str, dict[int, str]]:
    """Hugging Face keeps a label as its place in a list of names, where 0 may well be `hateful`, and -1 is none."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        labels = {name: kind for name, kind in features.items() if isinstance(kind, dict) and "names" in kind}
        return {name: dict(enumerate(kind["names"])) for name, kind in labels.items()}
    return {}


class Parquet(Table):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with _opened(path) as file:
            self._images = _image_column(file.schema_arrow)
            self._classes = _class_names(file.schema_arrow)
            self._leaves = [file.schema.column(number).path for number in range(len(file.schema))]
            sizes = (file.metadata.row_group(number).total_byte_size for number in range(file.num_row_groups))
            self._needs_copy = max(sizes, default=0) > MAX_REREAD
        self.embeds = self._images is not None

    @cached_property
    def _paths_differ(self) -> bool:
        """Hugging Face keeps only the last part of each path, so that images of different folders can share one."""
        if f"{self._images}.path" not in self._leaves:
            return False
        with suppress(InputError), _opened(self.path) as file:
            paths = file.read([f"{self._images}.path"]).flatten().column(0)
            return bool(not paths.null_count and len(paths.unique()) == len(paths))
        return False

    def __iter__(self) -> Iterator[Row | Problem]:
        with _opened(self.path) as file:
            number = 0
            for group in range(file.num_row_groups):
                last = number + file.metadata.row_group(group).num_rows
                try:
                    for record in (
                        one
                        for batch in file.iter_batches(_BATCH, [group])
                        for one in batch.to_pylist(maps_as_pydicts="lossy")
                    ):
                        number += 1
                        record |= {
                            name: known.get(record[name]) for name, known in self._classes.items() if name in record
                        }
                        yield self._with_image(number, record) if self._images else self.row(number, record)
                except _DAMAGE as error:
                    cause = f"its row group is damaged: {str(error).splitlines()[0][:200]}"
                    yield from (self.problem(lost, cause) for lost in range(number + 1, last + 1))
                number = last

    def _with_image(self, number: int, record: dict[str, Any]) -> Row | Problem:
        cell = record.pop(self._images or "")
        content, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
        if content is None:  # the image is a file beside this one, or absent
            return self.row(number, record | {self._images: path})
        name = str(path) if self._paths_differ else f"{self.path.stem}/{number}"
        return self.row(number, record, EmbeddedImage(name, self.path / str(number), content, self._needs_copy))


def read_row(path: Path, number: int) -> bytes | None:
    """The image in this row, counted from 1."""
    with _opened(path) as file:
        for group in range(file.num_row_groups):
            if number <= (count := file.metadata.row_group(group).num_rows):
                cell = _images_of(path, path.stat().st_mtime_ns, group)[number - 1].as_py()
                content: bytes | None = cell["bytes"] if isinstance(cell, dict) else cell
                return content
            number -= count
    return None


@lru_cache(2)
def _images_of(path: Path, changed: int, group: int) -> Any:
    with _opened(path) as file:
        return file.read_row_group(group, [_image_column(file.schema_arrow)]).column(0)
