"""Read rows once, as they come: JSON Lines on standard input, or an iterator of dicts."""

import select
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any, TypeVar

from memesift._core import text_files
from memesift._core.errors import InputError, ItemError
from memesift._core.records import Meme, Problem
from memesift.sources import columns
from memesift.sources.class_numbers import check_class_numbers
from memesift.sources.image_finder import ImageFinder
from memesift.sources.image_names import is_web_address
from memesift.sources.image_search import further_images, with_file_names
from memesift.sources.label_map import LabelMap
from memesift.sources.options import SourceOptions
from memesift.sources.reader import Reader
from memesift.sources.readers.table import Table
from memesift.sources.recognition import reader_of_file, tool_of
from memesift.sources.row_mapper import RowMapper
from memesift.sources.rows import Record, Row, parse_object
from memesift.sources.schema import Schema

T = TypeVar("T")

_PIPE_PATIENCE = 0.2  # seconds of waiting for input, in all, after which the rows so far are answered
_ITERATOR_PATIENCE = 0.1
_CHUNK = 1 << 20


class Stream:
    """This source gives each row a schema of its own, since none can be seen beforehand.

    What is unclear rejects only that row.
    """

    has_text = False
    has_captions = False
    size = 0  # it is not known

    def __init__(self, table: Table, options: SourceOptions, dataset: str) -> None:
        self.path = table.path
        self.dataset = dataset
        self._table = table
        self._options = options

    def __iter__(self) -> Iterator[Meme | Problem]:
        return self._memes(reader_of_file(self._table).records())

    def bursts(self) -> Iterator[Iterator[Meme | Problem]]:
        """Yield runs of memes. One ends once it has been waited for long enough, so a trickle is answered at once."""
        return map(self._memes, in_bursts(reader_of_file(self._table).records()))

    def _memes(self, records: Iterable[Record | Problem]) -> Iterator[Meme | Problem]:
        """Yield the memes of one burst of records."""
        finder = ImageFinder(self._options.images or Path())  # a new one, which sees the files that have come since
        for record in records:
            yield from self.memes_of(record, finder)

    def memes_of(self, record: Record | Problem, finder: ImageFinder) -> Iterable[Meme | Problem]:
        """Return the memes of one record, by a schema that is made for it, or else its problem."""
        if isinstance(record, Problem):
            return [record]
        reader = (tool_of(record) or Reader)(self._table)
        row = reader.row(record)
        if isinstance(row, Problem):
            return [row]
        schema = Schema(self.dataset, finder, split=self._options.split)
        try:
            schema = self._with_images(schema, reader, row)
            if self._options.labelled:
                schema = self._with_labels(schema, reader, row)
        except InputError as error:
            mapper = RowMapper(reader, schema)
            id = mapper.cell(row, "id") or mapper.cell(row, "image") or reader.name_of(record)
            cause = str(error).removeprefix(str(self.path)).removeprefix(": ")
            return [self._table.problem(row.line, cause, id)]
        return RowMapper(reader, schema).memes(row)

    def _with_images(self, schema: Schema, reader: Reader, row: Row) -> Schema:
        """Return the schema with this row's roles. Raise `InputError` if it has no image and is no post."""
        chosen = self._options.columns
        roles = reader.roles(chosen)
        if self._options.dataset:
            roles.pop("dataset", None)
        if not row.image and "image" not in chosen:
            column = _image_column(row, roles, schema.finder)
            if column:
                roles["image"] = column
                schema = replace(schema, further_images=further_images(column, [row]))
        if row.image or "image" in roles:
            return schema.with_roles(roles, reader.columns)
        if "post" in roles and "image" not in chosen and not with_file_names([row], roles):
            return replace(schema, has_images=False).with_roles(roles, reader.columns)
        known = columns.listed(reader.columns)
        raise InputError(f"no column names the image, among {known}. Use {columns.argument_for('image')}.")

    def _with_labels(self, schema: Schema, reader: Reader, row: Row) -> Schema:
        """Return the schema with this row's label column and label map, if it has a label."""
        positive = self._options.positive
        column = reader.find_label_column([row], schema.roles, positive, is_chosen="label" in self._options.columns)
        if column is None or (column.is_guess and not column.is_one_hot):  # one row is too little for a guess
            return schema
        check_class_numbers(self._table, column, [row])
        return replace(schema, label_column=column, labels=LabelMap({column.votes(row): ""}, positive))


def _image_column(row: Row, roles: Mapping[str, str], finder: ImageFinder) -> str | None:
    """Return the column that names a row's image. Its id counts only where no column plainly names a file."""
    files = with_file_names([row], roles)
    local = [name for name in files if not is_web_address(row.cells.get(name, ""))]
    named = roles.get("image")
    if named and (named in local or not local or columns.plain(named) != "name"):
        return named
    others = [name for name in local if name != roles.get("id")] or local
    if others:
        return others[0] if len(others) == 1 else None
    id = row.cells.get(roles.get("id", ""))
    if id and ("post" not in roles or finder.find_all([(id, None)])):
        return roles["id"]
    others = files or [name for name in row.cells if name.lower() in columns.EMBEDDED_IMAGE_NAMES]
    return others[0] if len(others) == 1 else None


def in_bursts(inputs: Iterable[T]) -> Iterator[Iterator[T]]:
    """Yield the first input alone, and then runs that each end once they have been waited for long enough."""
    rest = iter(inputs)
    has_ended = False

    def burst(patience: float) -> Iterator[T]:
        """Yield inputs until they end, or until waiting for them has taken `patience` seconds in all."""
        nonlocal has_ended
        while patience >= 0:
            began = time.monotonic()
            try:
                item = next(rest)
            except StopIteration:
                has_ended = True
                return
            patience -= time.monotonic() - began
            yield item

    yield islice(burst(0), 1)
    while not has_ended:
        yield burst(_ITERATOR_PATIENCE)


class StandardInput(Stream):
    """This source reads JSON Lines from standard input, and ends a burst whenever the input pauses."""

    def __init__(self, options: SourceOptions) -> None:
        super().__init__(Table(Path("<stdin>")), options, options.dataset or "stdin")
        self._table.is_file = False
        self._number = 0  # of the last line

    def __iter__(self) -> Iterator[Meme | Problem]:
        return chain.from_iterable(self.bursts())

    def bursts(self) -> Iterator[Iterator[Meme | Problem]]:
        """Yield the memes of standard input in runs, each of which ends at a pause in the input."""
        lines = _lines(sys.stdin.buffer)
        for first in lines:
            if first is not None:
                until_pause = takewhile(lambda line: line is not None, lines)
                yield self._memes(self._records(chain([first], until_pause)))

    def _records(self, lines: Iterable[bytes | None]) -> Iterator[Record | Problem]:
        """Parse each filled line as a JSON object. Lines are counted across bursts."""
        encoding = self._options.encoding
        for line in lines:
            self._number += 1
            if not (line and line.strip()):
                continue
            try:
                yield Record(self._number, parse_object(text_files.decode(line, encoding)))
            except UnicodeError:
                yield self._table.problem(self._number, text_files.undecodable(encoding))
            except ItemError as error:
                yield self._table.problem(self._number, error)


def _lines(file: Any) -> Iterator[bytes | None]:
    """Yield lines, and None for a pause. Of a line past the limit, only so much is held as shows that.

    No thread reads ahead, since one that waits for input can't be stopped, and aborts the interpreter's exit.
    """
    start = bytearray()
    patience = _PIPE_PATIENCE
    while True:
        began = time.monotonic()
        if _is_ready(file, patience):
            patience = max(0.0, patience - (time.monotonic() - began))
        else:
            yield None
            patience = _PIPE_PATIENCE
        chunk = file.read1(_CHUNK)
        if not chunk:
            break
        *ended, rest = chunk.split(b"\n")
        for line in ended:
            yield bytes(start + line)
            start.clear()
        start += rest[: text_files.MAX_LINE + 1 - len(start)]
    if start:
        yield bytes(start)


def _is_ready(file: Any, seconds: float) -> bool:
    """Wait up to `seconds` for input, and tell whether the file has some."""
    try:
        return bool(select.select([file], [], [], seconds)[0])
    except (OSError, ValueError):  # Windows can't tell for a pipe, so each block is answered
        return False
