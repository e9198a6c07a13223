"""Records of CSV and TSV, where a stray quote costs one row and not those after it."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from memesift._core.text_files import MAX_LINE, TOO_LONG

_DELIMITERS = ",\t;|"
_FILE_NAME = re.compile(r".+\.(png|jpe?g|gif|webp)", re.IGNORECASE)
_MAX_SPAN = 200_000  # characters over which a quote may stay open. A line counts as 10,000 at most

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE + 1))  # it has no setting for one reader


class Lookahead:
    """Lines that can be looked at before they are taken."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._seen: deque[str] = deque()
        self.number = 1  # of the next line

    def __iter__(self) -> Iterator[str]:
        """From the next line on, taking none."""
        yield from self._seen
        for line in self._lines:
            self._seen.append(line)
            yield line

    def peek(self, count: int) -> list[str]:
        return list(islice(self, count))

    def skip(self, count: int) -> None:
        for _ in self.peek(count):
            self._seen.popleft()
        self.number += count


def fields_of(line: str, delimiter: str) -> list[str]:
    return [field.strip() for field in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def find_header(lines: list[str], is_key: Callable[[str], bool]) -> tuple[int, str] | None:
    """The index and the delimiter of the first line that names an image or id column."""
    for index, line in enumerate(lines):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            if any(map(is_key, fields_of(line, delimiter))):
                return index, delimiter
    return None


def likely_header(lines: list[str]) -> tuple[int, str]:
    """Where no column has a known name: the line before the first that names an image, or else the first line."""
    filled = [(index, line) for index, line in enumerate(lines) if line.strip(f'{_DELIMITERS}" \n')] or [(0, "")]
    for (before, _), (_, line) in zip([filled[0], *filled], filled, strict=False):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            if any(map(is_file_name, fields_of(line, delimiter))):
                return before, max(_DELIMITERS, key=lines[before].count)
    return filled[0][0], max(_DELIMITERS, key=filled[0][1].count)


def is_file_name(field: str) -> bool:
    return bool(_FILE_NAME.fullmatch(field))


def _within_span(lines: Lookahead) -> Iterator[str]:
    span = 0
    for line in lines:
        span += min(len(line), 10_000)
        if span > _MAX_SPAN:
            return
        yield line


def next_record(lines: Lookahead, delimiter: str, width: int, *, is_spaced: bool) -> tuple[list[str], int]:
    """The fields of the next record, and the number of lines that it takes. Raises `csv.Error`."""
    first = lines.peek(1)[0]
    if len(first) > MAX_LINE:
        raise csv.Error(TOO_LONG)
    record = _within_span(lines) if '"' in first else [first]
    reader = csv.reader(record, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    try:
        fields = next(reader)
    except csv.Error as error:
        fields = first.rstrip("\n").split(delimiter)
        if delimiter == "\t" and len(fields) == width:  # TSV is often written without any quoting
            return fields, 1
        raise csv.Error(f"a quoted field is not closed properly, or is too long ({error})") from error
    # A text that opens with a quote and a later one that closes with one make well-formed CSV of several rows.
    spanned = [line.rstrip("\n").split(delimiter) for line in lines.peek(reader.line_num)]
    if len(spanned) > 1 and all(len(cells) == width for cells in spanned):
        if delimiter == "\t":
            return spanned[0], 1
        if all(any(map(is_file_name, cells)) for cells in spanned):
            raise csv.Error("a quoted field is not closed before the next row")
    if "".join(fields).strip() and (len(fields) < width or "".join(fields[width:]).strip()):
        raise csv.Error(f"{len(fields)} fields where the header has {width}")
    return fields, reader.line_num
