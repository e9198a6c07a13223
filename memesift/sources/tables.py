"""Rows of text from JSON Lines, a JSON array, CSV, TSV or Parquet, told apart by content."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ftfy

from memesift.errors import InputError
from memesift.records import Problem

_DELIMITERS = ",\t;|"
_TITLE_LINES = 20
# Numbers stay as they were typed, and a raw tab inside a string is no reason to lose a row.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
_FILE_NAME = re.compile(r".+\.(png|jpe?g|gif|webp)", re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]  # empty cells are left out


class Table:
    """A label file that can be read more than once.

    `is_key` recognises a picture or id column. It finds the header and the delimiter of a CSV file.
    """

    def __init__(self, path: Path, is_key: Callable[[str], bool]) -> None:
        self.path = path
        self.columns: dict[str, None] = {}  # an ordered set, complete once every row has been read
        self.encoding = "utf-8"
        self._is_key = is_key
        self._text: str | None = None
        try:
            with path.open("rb") as file:
                if file.read(4) != b"PAR1":
                    file.seek(0)
                    self._text, self.encoding = ftfy.guess_bytes(file.read())
        except (OSError, UnicodeError) as error:
            raise InputError(f"{path}: can't be read: {error}") from error

    def __iter__(self) -> Iterator[Row | Problem]:
        if self._text is None:
            return self._parquet()
        text = self._text.removeprefix("\ufeff")
        if "\0" in text[:16]:
            raise InputError(
                f"{self.path}: neither a picture nor a label file. "
                "Label files are JSON Lines, a JSON array, CSV, TSV or Parquet."
            )
        if re.match(r"\s*\[\s*[{\]]", text):
            return self._json_array(text)
        lines = io.StringIO(text, newline=None).readlines()
        # The first line of JSON Lines may be a broken one, and a CSV cell may hold JSON.
        has_objects = any(re.match(r'\s*\{\s*"', line) for line in lines[:_TITLE_LINES])
        if re.match(r"\s*\{", text) or (has_objects and self._header(lines) is None):
            return self._json_lines(lines)
        return self._delimited(lines)

    def _problem(self, line: int, cause: str) -> Problem:
        return Problem(str(self.path), line, None, cause)

    def _row(self, line: int, record: object) -> Row | Problem:
        if not isinstance(record, dict):
            return self._problem(line, "expected an object with a picture and a text")
        cells = dict(_flatten(record))
        for name in [name for name in cells if name not in self.columns]:  # `Label` in one row, `label` in the rest
            if twin := next((c for c in self.columns if c.lower() == name.lower() and c not in cells), None):
                cells[twin] = cells.pop(name)
        self.columns.update(dict.fromkeys(cells))
        return Row(line, {name: value for name, value in cells.items() if value.strip()})

    def _json_lines(self, lines: list[str]) -> Iterator[Row | Problem]:
        if lines[0].strip() == "{":
            raise InputError(f"{self.path}:1: a JSON object that spans lines. Expected one object a line, or an array.")
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                yield self._row(number, _JSON.decode(line.rstrip()))
            except json.JSONDecodeError as error:
                yield self._problem(number, f"invalid JSON at column {error.colno}: {error.msg}")
            except RecursionError:
                yield self._problem(number, "JSON nested too deeply")

    def _json_array(self, text: str) -> Iterator[Row | Problem]:
        """Element by element, so that each has its line. No element after a syntax error can be trusted."""
        gap = re.compile(r"[\s,]*")
        position, counted, line = text.index("[") + 1, 0, 1
        try:
            while True:
                position += len(gap.match(text, position)[0])  # type: ignore[index]  # matches anywhere
                if text.startswith("]", position):
                    break
                line, counted = line + text.count("\n", counted, position), position
                record, position = _JSON.raw_decode(text, position)
                yield self._row(line, record)
            if text[position + 1 :].strip():
                raise json.JSONDecodeError("more follows the array", text, position + 1)
        except json.JSONDecodeError as error:
            raise InputError(f"{self.path}:{error.lineno}: invalid JSON: {error.msg}") from error
        except RecursionError as error:
            raise InputError(f"{self.path}:{line}: JSON nested too deeply") from error

    def _header(self, lines: list[str]) -> tuple[int, str] | None:
        """The index and the delimiter of the first line that names a picture or id column."""
        for index, line in enumerate(lines[:_TITLE_LINES]):
            for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
                if any(map(self._is_key, next(csv.reader([line[:100_000]], delimiter=delimiter), []))):
                    return index, delimiter
        return None

    def _delimited(self, lines: list[str]) -> Iterator[Row | Problem]:
        if not lines:
            return
        index, delimiter = self._header(lines) or (0, max(_DELIMITERS, key=lines[0].count))
        names = [name.strip() for name in next(csv.reader([lines[index][:100_000]], delimiter=delimiter))]
        while names and not names[-1]:
            names.pop()
        if repeated := {name for name in names if name and names.count(name) > 1}:
            raise InputError(f"{self.path}:{index + 1}: the header repeats {', '.join(sorted(repeated))}")
        self.columns.update(dict.fromkeys(filter(None, names)))
        index += 1
        while index < len(lines):
            try:
                fields, length = _record(lines, index, delimiter, len(names))
            except csv.Error as error:
                # Go on from the next line: a stray quote must not swallow the rows after it.
                yield self._problem(index + 1, str(error))
                length = 1
            else:
                if any(field.strip() for field in fields):
                    yield self._row(index + 1, dict(zip(names, fields, strict=False)))
            index += length

    def _parquet(self) -> Iterator[Row | Problem]:
        import pyarrow.parquet

        try:
            with pyarrow.parquet.ParquetFile(self.path) as file:
                records = (record for batch in file.iter_batches(1024) for record in batch.to_pylist())
                for number, record in enumerate(records, 1):
                    yield self._row(number, record)
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{self.path}: not a readable Parquet file: {error}") from error


def _record(lines: list[str], start: int, delimiter: str, width: int) -> tuple[list[str], int]:
    """The fields of the record that begins at `start`, and the number of lines that it takes."""
    reader = csv.reader((lines[i] for i in range(start, len(lines))), delimiter=delimiter, strict=True)
    try:
        fields = next(reader)
    except csv.Error as error:
        fields = lines[start].rstrip("\n").split(delimiter)
        if delimiter == "\t" and len(fields) == width:  # TSV is often written without any quoting
            return fields, 1
        raise csv.Error(f"a quoted field is not closed properly, or is too long ({error})") from error
    # A text that opens with a quote and a later one that closes with one make well-formed CSV of several rows.
    spanned = [line.rstrip("\n").split(delimiter) for line in lines[start : start + reader.line_num]]
    if len(spanned) > 1 and all(len(cells) == width for cells in spanned):
        if delimiter == "\t":
            return spanned[0], 1
        if all(any(map(_FILE_NAME.fullmatch, cells)) for cells in spanned):
            raise csv.Error("a quoted field is not closed before the next row")
    if "".join(fields).strip() and (len(fields) < width or "".join(fields[width:]).strip()):
        raise csv.Error(f"{len(fields)} fields where the header has {width}")
    return fields, reader.line_num


def _flatten(record: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Every cell as text. `{"labels": ["a", "b"]}` gives the columns `labels.0` and `labels.1`."""
    for key, value in record.items():
        name = _SURROGATE.sub("\ufffd", f"{prefix}{key}".strip())
        if isinstance(value, dict | list):
            yield from _flatten(value if isinstance(value, dict) else dict(enumerate(value)), f"{name}.")
        elif value is None or value != value:  # NaN is how pandas writes a gap
            yield name, ""
        elif name and not isinstance(value, bytes):
            # Half an emoji, as in a clipped post, can't be hashed or stored.
            text = str(value).lower() if isinstance(value, bool) else _SURROGATE.sub("\ufffd", str(value))
            yield name, text
