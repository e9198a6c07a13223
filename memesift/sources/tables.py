"""Rows of text from JSON, JSON Lines, XML, CSV, TSV, Parquet or Excel, told apart by content."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path

from memesift._core.errors import InputError
from memesift._core.records import Problem
from memesift.sources.readers import delimited, documents
from memesift.sources.rows import JSON, TITLE_LINES, Row, Table

MAX_ARRAY = 500_000_000  # bytes of a JSON array, which is held in memory
_PEEK = 100_000  # characters of each of the first lines


def open_table(path: Path, is_key: Callable[[str], bool], section: str | None = None) -> Table:
    """`is_key` recognises an image or id column, which shows where the rows begin. `section` says so in a document."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a plain file. For JSON Lines from a pipe, name the source -")
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InputError(f"{path}: can't be read: {error.strerror}") from error
    if start == b"PAR1":
        from memesift.sources.readers.parquet import Parquet

        return Parquet(path)
    if start == b"PK\3\4":
        from memesift.sources.readers.workbook import Workbook

        return Workbook(path, is_key)
    if start == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path}: an old .xls workbook, or one with a password. Save it as .xlsx or CSV, without one.")
    if b"\0\0" in start or start.startswith(b"\x1f\x8b"):
        raise _unknown(path)
    return TextTable(path, is_key, section)


def _unknown(path: Path) -> InputError:
    return InputError(
        f"{path}: neither an image, an archive nor a label file. "
        "Label files are JSON, JSON Lines, XML, CSV, TSV, Parquet or .xlsx, and not compressed."
    )


class TextTable(Table):
    """Read afresh for each pass. Only a JSON array or a document is held in memory."""

    def __init__(self, path: Path, is_key: Callable[[str], bool], section: str | None) -> None:
        super().__init__(path)
        self._is_key = is_key
        self._chosen = section
        self._first = [line[:_PEEK] for line in islice(self.decoder.lines(path), TITLE_LINES)]
        self._start = "".join(self._first).lstrip()

    def __iter__(self) -> Iterator[Row | Problem]:
        if "\0" in self._start[:16]:
            raise _unknown(self.path)
        if re.match(r"\[\s*[{\]]", self._start):
            return self._json_array(self._whole(MAX_ARRAY, "a JSON array"))
        if re.match(r'\[\s*[\["]', self._start):
            raise InputError(f"{self.path}: a JSON array whose items have no column names. Save each row as an object.")
        if self.path.suffix == ".json" and re.match(r"(```|//|/\*).*\n\s*[\[{]", self._start):
            raise InputError(f"{self.path}:1: invalid JSON: it begins with a comment or a code fence. Delete that.")
        if self._records is not None:
            return (self.row(line, record) for line, record in self._records)
        lines = self.decoder.lines(self.path)
        # The first line of JSON Lines may be a broken one, and a CSV cell may hold JSON.
        has_objects = any(re.match(r'\s*\{\s*"', line) for line in self._first)
        if self._start.startswith("{") or (has_objects and not delimited.find_header(self._first, self._is_key)):
            return (self.json_row(number, line) for number, line in enumerate(lines, 1) if line.strip())
        return self._delimited(delimited.Lookahead(lines)) if self._first else iter(())

    def _check_size(self, max_bytes: int, kind: str) -> None:
        if self.path.stat().st_size > max_bytes:
            raise InputError(f"{self.path}: {kind} past the limit of {max_bytes // 10**6} MB. Use JSON Lines.")

    def _whole(self, max_bytes: int, kind: str) -> str:
        self._check_size(max_bytes, kind)
        return "".join(self.decoder.lines(self.path, max_bytes))

    @cached_property
    def _records(self) -> list[documents.Record] | None:
        """Those of a document. None if the file is none."""
        filled = [line for line in self._first if line.strip()]
        # In JSON Lines, a later line begins with an object. In a document, that is a list's item.
        before = next((one.rstrip() for one, line in pairwise(filled) if line.lstrip().startswith("{")), "[")
        is_lines = not before.endswith(("[", "},")) and not (before.endswith(":") and before != filled[0].rstrip())
        try:
            if re.match(r"<(\?xml|[A-Za-z][\w:.-]*[\s>]|!)", self._start):
                self._check_size(documents.MAX_DOCUMENT, "an XML document")
                document = documents.parse_xml(self.path)
                self.is_xml = True
            elif self._start.startswith("{") and (not is_lines or filled[0].strip() == "{"):
                document = documents.parse_json(self._whole(documents.MAX_DOCUMENT, "a JSON object"))
            else:
                return None
            found = documents.find_rows(self.path, document, self._is_key, self._chosen)
        except json.JSONDecodeError as error:
            if error.msg == "Extra data" and filled[0].rstrip().endswith("}"):
                return None
            raise InputError(f"{self.path}:{error.lineno}: invalid JSON: {error.msg}") from error
        except RecursionError as error:
            raise InputError(f"{self.path}: nested deeper than the limit of {documents.MAX_DEPTH} levels") from error
        if found is None:
            return [(document.line, document)]
        self.section, records, self.remarks = found
        return records

    def _json_array(self, text: str) -> Iterator[Row | Problem]:
        """Element by element, so that each has its line. No element after a syntax error can be trusted."""
        gap = re.compile(r"[\s,]*")
        position = text.index("[") + 1
        counted = 0
        line = 1
        try:
            while True:
                position += len(gap.match(text, position)[0])  # type: ignore[index]  # matches anywhere
                if text.startswith("]", position):
                    break
                line += text.count("\n", counted, position)
                counted = position
                record, position = JSON.raw_decode(text, position)
                yield self.row(line, record)
            if text[position + 1 :].strip():
                raise json.JSONDecodeError("more follows the array", text, position + 1)
        except json.JSONDecodeError as error:
            raise InputError(f"{self.path}:{error.lineno}: invalid JSON: {error.msg}") from error
        except RecursionError as error:
            raise InputError(f"{self.path}:{line}: JSON nested too deeply") from error

    def _delimited(self, lines: delimited.Lookahead) -> Iterator[Row | Problem]:
        index, delimiter = delimited.find_header(self._first, self._is_key) or delimited.likely_header(self._first)
        names = delimited.fields_of(self._first[index], delimiter)
        name = next(filter(delimited.is_file_name, names), None)
        if name:
            raise InputError(
                f"{self.path}:{index + 1}: the header line is missing, since this one names an image, {name[:80]!r}. "
                f"Add a line with the columns' names, such as image{delimiter}label"
            )
        while names and not names[-1]:
            names.pop()
        cells = delimited.fields_of("".join(self._first[index + 1 : index + 2]), delimiter)
        if names and cells and not names[0] and "index" not in names and delimited.is_file_name(cells[0]):
            names[0] = "index"  # pandas gives it no name
        self.name_columns(names, index + 1)
        lines.skip(index + 1)
        is_spaced = self._first[index].count(f"{delimiter} ") >= len(names) - 1  # as in `image, text, label`
        while lines.peek(1):
            try:
                fields, length = delimited.next_record(lines, delimiter, len(names), is_spaced=is_spaced)
            except csv.Error as error:
                # Go on from the next line: a stray quote must not swallow the rows after it.
                yield self.problem(lines.number, str(error))
                length = 1
            else:
                if any(field.strip() for field in fields):
                    yield self.row(lines.number, dict(zip(names, fields, strict=False)))
            lines.skip(length)
