"""Rows of text from JSON Lines, a JSON array, CSV, TSV, Parquet or Excel, told apart by content."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from memesift.errors import InputError
from memesift.records import Problem
from memesift.sources.lines import MAX_LINE, TOO_LONG, Lookahead, guess_encoding, read_lines
from memesift.sources.rows import JSON, TITLE_LINES, Row, Table

_DELIMITERS = ",\t;|"
MAX_ARRAY = 500_000_000  # bytes of a JSON array, which is held in memory
_FILE_NAME = re.compile(r".+\.(png|jpe?g|gif|webp)", re.IGNORECASE)


def open_table(path: Path, is_key: Callable[[str], bool]) -> Table:
    """`is_key` recognises an image or id column. It finds the header and the delimiter of a CSV file."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a plain file. For JSON Lines from a pipe, name the source -")
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InputError(f"{path}: can't be read: {error.strerror}") from error
    if start == b"PAR1":
        from memesift.sources.parquet import Parquet

        return Parquet(path)
    if start == b"PK\3\4":
        from memesift.sources.workbook import Workbook

        return Workbook(path, is_key)
    if start == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path}: an old .xls workbook, or one with a password. Save it as .xlsx or CSV, without one.")
    return TextTable(path, is_key)


class TextTable(Table):
    """Read afresh for each pass. Only a JSON array is held in memory."""

    def __init__(self, path: Path, is_key: Callable[[str], bool]) -> None:
        super().__init__(path)
        self.encoding = guess_encoding(path)
        self._is_key = is_key

    def __iter__(self) -> Iterator[Row | Problem]:
        first = [line[:100_000] for line in islice(read_lines(self.path, self.encoding), TITLE_LINES)]
        start, lines = "".join(first), read_lines(self.path, self.encoding)
        if "\0" in start[:16]:
            raise InputError(
                f"{self.path}: neither an image, an archive nor a label file. "
                "Label files are JSON Lines, a JSON array, CSV, TSV, Parquet or .xlsx."
            )
        if re.match(r"\s*\[\s*[{\]]", start):
            if self.path.stat().st_size > MAX_ARRAY:
                raise InputError(
                    f"{self.path}: a JSON array past the limit of {MAX_ARRAY // 10**6} MB. Use JSON Lines."
                )
            return self._json_array("".join(read_lines(self.path, self.encoding, MAX_ARRAY)))
        # The first line of JSON Lines may be a broken one, and a CSV cell may hold JSON.
        has_objects = any(re.match(r'\s*\{\s*"', line) for line in first)
        if re.match(r"\s*\{", start) or (has_objects and self._header(first) is None):
            if first[0].strip() == "{":
                raise InputError(
                    f"{self.path}:1: a JSON object that spans lines. Expected one object a line, or an array."
                )
            return (self.json_row(number, line) for number, line in enumerate(lines, 1) if line.strip())
        return self._delimited(first, Lookahead(lines)) if first else iter(())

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
                record, position = JSON.raw_decode(text, position)
                yield self.row(line, record)
            if text[position + 1 :].strip():
                raise json.JSONDecodeError("more follows the array", text, position + 1)
        except json.JSONDecodeError as error:
            raise InputError(f"{self.path}:{error.lineno}: invalid JSON: {error.msg}") from error
        except RecursionError as error:
            raise InputError(f"{self.path}:{line}: JSON nested too deeply") from error

    def _header(self, lines: list[str]) -> tuple[int, str] | None:
        """The index and the delimiter of the first line that names an image or id column."""
        for index, line in enumerate(lines):
            for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
                if any(map(self._is_key, next(csv.reader([line], delimiter=delimiter), []))):
                    return index, delimiter
        return None

    def _delimited(self, first: list[str], lines: Lookahead) -> Iterator[Row | Problem]:
        index, delimiter = self._header(first) or (0, max(_DELIMITERS, key=first[0].count))
        names = [name.strip() for name in next(csv.reader([first[index]], delimiter=delimiter))]
        while names and not names[-1]:
            names.pop()
        self.name_columns(names, index + 1)
        lines.skip(index + 1)
        while lines.peek(1):
            try:
                fields, length = _record(lines, delimiter, len(names))
            except csv.Error as error:
                # Go on from the next line: a stray quote must not swallow the rows after it.
                yield self.problem(lines.number, str(error))
                length = 1
            else:
                if any(field.strip() for field in fields):
                    yield self.row(lines.number, dict(zip(names, fields, strict=False)))
            lines.skip(length)


def _record(lines: Lookahead, delimiter: str, width: int) -> tuple[list[str], int]:
    """The fields of the next record, and the number of lines that it takes."""
    if len(lines.peek(1)[0]) > MAX_LINE:
        raise csv.Error(TOO_LONG)
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    try:
        fields = next(reader)
    except csv.Error as error:
        fields = lines.peek(1)[0].rstrip("\n").split(delimiter)
        if delimiter == "\t" and len(fields) == width:  # TSV is often written without any quoting
            return fields, 1
        raise csv.Error(f"a quoted field is not closed properly, or is too long ({error})") from error
    # A text that opens with a quote and a later one that closes with one make well-formed CSV of several rows.
    spanned = [line.rstrip("\n").split(delimiter) for line in lines.peek(reader.line_num)]
    if len(spanned) > 1 and all(len(cells) == width for cells in spanned):
        if delimiter == "\t":
            return spanned[0], 1
        if all(any(map(_FILE_NAME.fullmatch, cells)) for cells in spanned):
            raise csv.Error("a quoted field is not closed before the next row")
    if "".join(fields).strip() and (len(fields) < width or "".join(fields[width:]).strip()):
        raise csv.Error(f"{len(fields)} fields where the header has {width}")
    return fields, reader.line_num
