"""A text file's lines, in whatever encoding it was saved, without holding the file in memory."""

import codecs
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, AnyStr

import ftfy

from memesift.errors import InputError

MAX_LINE = 140_000_000  # characters: room for the largest image as a data: address
TOO_LONG = f"the line is longer than the limit of {MAX_LINE // 10**6} million characters"
_CHUNK = 1 << 20


def guess_encoding(path: Path) -> str:
    try:
        with path.open("rb") as file:
            if file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                return "utf-16"
            while chunk := file.read(_CHUNK):
                for _ in range(3):  # so that it ends on a whole character of UTF-8
                    chunk += file.read(1) if b"\x80" <= file.peek(1)[:1] < b"\xc0" else b""
                if (encoding := ftfy.guess_bytes(chunk)[1]) != "utf-8":
                    return encoding
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: can't be read: {error}") from error
    return "utf-8"


def bounded_lines(file: IO[AnyStr], max_length: int) -> Iterator[AnyStr]:
    """Of a longer line, one character more than `max_length`. The rest is passed over without being held."""
    while line := file.readline(max_length + 1):
        rest = line if len(line) > max_length else line[:0]
        while rest and rest[-1:] not in ("\n", b"\n"):
            rest = file.readline(_CHUNK)
        yield line


def read_lines(path: Path, encoding: str, max_length: int = MAX_LINE) -> Iterator[str]:
    try:
        with path.open(encoding=encoding) as file:
            for number, line in enumerate(bounded_lines(file, max_length)):
                if line := line if number else line.removeprefix("\ufeff"):
                    yield line
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: can't be read: {error}") from error


class Lookahead:
    """Lines that can be looked at before they are taken."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._seen: deque[str] = deque()
        self.number = 1  # of the next line

    def __iter__(self) -> Iterator[str]:
        """From the next line on, taking none."""
        yield from list(self._seen)
        for line in self._lines:
            self._seen.append(line)
            yield line

    def peek(self, count: int) -> list[str]:
        return list(islice(self, count))

    def skip(self, count: int) -> None:
        for _ in self.peek(count):
            self._seen.popleft()
        self.number += count
