"""Read records from JSON Lines, and from a JSON array. Neither is held in memory."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memesift._core.errors import InputError, ItemError
from memesift._core.records import Problem
from memesift._core.text_files import MAX_LINE, read_chunks, read_lines
from memesift.sources.options import SourceOptions
from memesift.sources.readers.table import Table
from memesift.sources.rows import JSON, Record, parse_object

_ITEM_START = re.compile(r"[^\s,]")
_LONGEST_TOKEN = 32  # characters of a number, a constant or an escape, which a chunk's end may cut


class JsonLines(Table):
    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(path)
        self._encoding = options.encoding

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield a record for each filled line, or a problem if that line is no JSON object."""
        for number, line in enumerate(read_lines(self.path, self._encoding), 1):
            if line.isspace() or not line:
                continue
            try:
                yield Record(number, parse_object(line))
            except ItemError as error:
                yield self.problem(number, error)


class JsonArray(JsonLines):
    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield each item with its line. A syntax error refuses the file, since no item after it can be trusted."""
        cursor = _Cursor(read_chunks(self.path, self._encoding))
        try:
            cursor.next_character()
            cursor.advance(1)
            while cursor.next_character() != "]":
                line = cursor.line
                yield self.record(line, cursor.take_value())
            cursor.advance(1)
            if cursor.next_character():
                raise InputError(f"{self.path}:{cursor.line}: invalid JSON: more follows the array")
        except json.JSONDecodeError as error:
            raise InputError(f"{self.path}:{cursor.line}: invalid JSON: {error.msg}") from error
        except RecursionError as error:
            raise InputError(f"{self.path}:{cursor.line}: JSON nested too deeply") from error


class _Cursor:
    """A cursor is a place in a text that comes in chunks, and knows its line."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        self._text = ""
        self._position = 0
        self.line = 1

    def advance(self, count: int) -> None:
        """Move on by `count` characters, and count the lines among them."""
        end = self._position + count
        self.line += self._text.count("\n", self._position, end)
        self._position = end

    def next_character(self) -> str:
        """Go past spaces and commas, and return the character that follows. It is empty at the end."""
        while True:
            start = _ITEM_START.search(self._text, self._position)
            if start:
                self.advance(start.start() - self._position)
                return start[0]
            self.advance(len(self._text) - self._position)
            if not self._read_more():
                return ""

    def take_value(self) -> Any:
        """Parse the JSON value that starts here, and move past it. Read more text as long as it is cut off."""
        while True:
            try:
                value, end = JSON.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                if not (is_cut and self._read_more()):
                    self.advance(error.pos - self._position)
                    raise
            else:
                self.advance(end - self._position)
                return value

    def _read_more(self) -> bool:
        """Read more chunks, and tell whether there were any.

        This doubles what lies ahead, so that a long item is parsed only a few times.
        """
        rest = self._text[self._position :]
        if len(rest) > MAX_LINE:
            cause = f"an item is longer than the limit of {MAX_LINE // 10**6} million characters"
            raise json.JSONDecodeError(cause, "", 0)
        pieces = []
        length = 0
        for chunk in self._chunks:
            pieces.append(chunk)
            length += len(chunk)
            if length >= len(rest):
                break
        if pieces:
            self._text = "".join([rest, *pieces])
            self._position = 0
        return bool(pieces)
