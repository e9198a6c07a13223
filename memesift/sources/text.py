"""A text file's lines, in whatever encoding it was saved, without holding the file in memory."""

import codecs
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import ftfy

from memesift.errors import InputError

_BLOCK = 1 << 20


def guess_encoding(path: Path) -> str:
    try:
        with path.open("rb") as file:
            if file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                return "utf-16"
            while block := file.read(_BLOCK) + file.readline():
                if (encoding := ftfy.guess_bytes(block)[1]) != "utf-8":
                    return encoding
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: can't be read: {error}") from error
    return "utf-8"


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with path.open(encoding=encoding) as file:
            if first := file.readline().removeprefix("\ufeff"):
                yield first
            yield from file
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
