"""Read records from CSV and TSV, where a stray quote costs one row and not those after it."""

import csv
import re
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from memesift._core.errors import InputError
from memesift._core.records import Problem
from memesift._core.text_files import MAX_LINE, TOO_LONG, read_lines
from memesift.sources import columns
from memesift.sources.options import SourceOptions
from memesift.sources.readers.table import Table
from memesift.sources.rows import Record

_DELIMITERS = ",\t;|"
_FILE_NAME = re.compile(r".+\.(png|jpe?g|gif|webp)", re.IGNORECASE)
_MAX_SPAN = 200_000  # characters over which a quote may stay open
_MAX_COUNTED = 10_000  # characters that one line adds to that span
_FIELD_LIMIT = threading.Lock()


class Header(NamedTuple):
    line: int  # from 1
    delimiter: str


class Delimited(Table):
    """This table reads a CSV or TSV file, whose header and delimiter it finds in `first_lines`."""

    def __init__(self, path: Path, first_lines: list[str], options: SourceOptions) -> None:
        super().__init__(path)
        self._encoding = options.encoding
        self._header_line, self._delimiter = find_header(first_lines, options) or _likely_header(first_lines)
        header, *rows = first_lines[self._header_line - 1 :]
        self._names = self._names_in(header, first_row="".join(rows[:1]))
        self.set_header(self._names, self._header_line)
        self._is_spaced = header.count(f"{self._delimiter} ") >= len(self._names) - 1  # as in `image, text, label`

    def _names_in(self, header: str, first_row: str) -> list[str]:
        """Return the column names in the header line. Raise `InputError` if that line is a row of data."""
        names = _fields_of(header, self._delimiter)
        file_names = [name for name in names if _is_file_name(name)]
        if file_names:
            raise InputError(
                f"{self.path}:{self._header_line}: the header line is missing, since this one names an image, "
                f"{file_names[0][:80]!r}. Add a line with the columns' names, such as image{self._delimiter}label"
            )
        while names and not names[-1]:
            names.pop()
        cells = _fields_of(first_row, self._delimiter)
        if names and cells and not names[0] and "index" not in names and _is_file_name(cells[0]):
            names[0] = "index"  # a data frame's index is saved without a name
        return names

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield a record for each filled row below the header, or a problem if the row is malformed."""
        lines = _Lookahead(read_lines(self.path, self._encoding))
        lines.skip(self._header_line)
        while line := lines.take():
            number = lines.number
            try:
                fields = self._fields(line, lines)
            except csv.Error as error:
                yield self.problem(number, error)
                continue
            if fields:
                yield Record(number, dict(zip(self._names, fields, strict=False)))

    def _fields(self, line: str, later: "_Lookahead") -> list[str]:
        """Return the fields of the record that begins with this line, and take its other lines. A blank has none."""
        if len(line) > MAX_LINE:
            raise csv.Error(TOO_LONG)
        length = 1
        if '"' in line:
            fields, length = self._quoted_fields(line, later)
        elif self._is_spaced:
            fields = [field.lstrip(" ") for field in self._split(line)]
        else:
            fields = self._split(line)
        width = len(self._names)
        if not any(map(str.strip, fields)):
            fields = []
        elif len(fields) < width or any(map(str.strip, fields[width:])):
            raise csv.Error(f"{len(fields)} fields where the header has {width}")
        later.skip(length - 1)
        return fields

    def _split(self, line: str) -> list[str]:
        """Split a line at each delimiter, with no regard to quotes."""
        return line.rstrip("\n").split(self._delimiter)

    def _quoted_fields(self, line: str, later: "_Lookahead") -> tuple[list[str], int]:
        """Return the fields of a record whose first line has a quote, and the number of its lines."""
        width = len(self._names)
        is_tsv = self._delimiter == "\t"  # which is often written without any quoting
        try:
            fields, length = _parse(_within_span(line, later), self._delimiter, is_spaced=self._is_spaced)
        except csv.Error as error:
            if is_tsv and len(self._split(line)) == width:
                return self._split(line), 1
            raise csv.Error(f"a quoted field is not closed properly, or is too long ({error})") from error
        if length == 1:
            return fields, 1
        # A text that opens with a quote and a later one that closes with one make well-formed CSV of several rows.
        spanned = [self._split(spanned_line) for spanned_line in (line, *islice(later, length - 1))]
        if all(len(cells) == width for cells in spanned):
            if is_tsv:
                return spanned[0], 1
            if all(any(map(_is_file_name, cells)) for cells in spanned):
                raise csv.Error("a quoted field is not closed before the next row")
        return fields, length


class _Lookahead:
    """This wraps lines so that they can be looked at before they are taken."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._seen: deque[str] = deque()
        self.number = 0  # of the line that was taken last

    def __iter__(self) -> Iterator[str]:
        """Yield the coming lines, and take none."""
        yield from self._seen
        for line in self._lines:
            self._seen.append(line)
            yield line

    def take(self) -> str | None:
        """Take the next line, or return None at the end."""
        self.number += 1
        return self._seen.popleft() if self._seen else next(self._lines, None)

    def skip(self, count: int) -> None:
        """Take the next `count` lines, and discard them."""
        for _ in range(count):
            self.take()


def _within_span(first: str, later: _Lookahead) -> Iterator[str]:
    """Yield `first` and the lines after it, as far as a quote may stay open, and take none of them."""
    yield first
    span = min(len(first), _MAX_COUNTED)
    for line in later:
        span += min(len(line), _MAX_COUNTED)
        if span > _MAX_SPAN:
            return
        yield line


def _parse(lines: Iterable[str], delimiter: str, *, is_spaced: bool) -> tuple[list[str], int]:
    """Return the fields of the first record, and the number of its lines.

    The limit on a field's length is the whole program's, so it is lifted only meanwhile.
    """
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    with _FIELD_LIMIT:
        limit = csv.field_size_limit(MAX_LINE + 1)
        try:
            return next(reader), reader.line_num
        finally:
            csv.field_size_limit(limit)


def _fields_of(line: str, delimiter: str) -> list[str]:
    """Return the stripped fields of a single line."""
    fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [field.strip() for field in fields]


def _is_file_name(field: str) -> bool:
    """Tell whether a field ends like the name of a common kind of image."""
    return bool(_FILE_NAME.fullmatch(field))


def find_header(lines: list[str], options: SourceOptions) -> Header | None:
    """Return the number and the delimiter of the first line that names an image or id column, if any does."""
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith("{"):  # it is JSON
            continue
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            if any(columns.is_key(field, options.columns) for field in _fields_of(line, delimiter)):
                return Header(number, delimiter)
    return None


def _likely_header(lines: list[str]) -> Header:
    """Guess the header where no column has a known name.

    It is the line before the first that names an image, or else the first filled line.
    """
    filled = [index for index, line in enumerate(lines) if line.strip(f'{_DELIMITERS}" \n')] or [0]
    chosen = filled[0]
    for before, index in zip([filled[0], *filled], filled, strict=False):
        fields = [field for delimiter in _DELIMITERS for field in _fields_of(lines[index], delimiter)]
        if any(map(_is_file_name, fields)):
            chosen = before
            break
    return Header(chosen + 1, max(_DELIMITERS, key=lines[chosen].count))
