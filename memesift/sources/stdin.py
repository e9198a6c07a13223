"""JSON Lines on standard input as a source of memes. It is read once, as it comes."""

import select
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import ftfy

from memesift.errors import InputError
from memesift.records import Meme, Problem
from memesift.sources import columns, labels
from memesift.sources.layout import ImageFinder
from memesift.sources.lines import MAX_LINE
from memesift.sources.row_mapper import RowMapper
from memesift.sources.rows import Row, Table

_PATIENCE = 0.2  # seconds of waiting for input, in all, after which the lines so far are answered
_CHUNK = 1 << 20


def _lines(file: Any) -> Iterator[bytes | None]:
    """None marks a pause. Of a line past the limit, only so much is held as shows that.

    No thread reads ahead, since one that waits for input can't be stopped, and aborts the interpreter's exit.
    """
    start, patience = bytearray(), _PATIENCE
    while True:
        began = time.monotonic()
        if _is_ready(file, patience):
            patience = max(0.0, patience - (time.monotonic() - began))
        else:
            yield None
            patience = _PATIENCE
        if not (chunk := file.read1(_CHUNK)):
            yield from [bytes(start)] if start else []
            return
        *ended, rest = chunk.split(b"\n")
        for line in ended:
            yield bytes(start + line)
            start.clear()
        start += rest[: MAX_LINE + 1 - len(start)]


def _is_ready(file: Any, seconds: float) -> bool:
    try:
        return bool(select.select([file], [], [], seconds)[0])
    except (OSError, ValueError):  # Windows can't tell for a pipe, so each block is answered
        return False


class StandardInput:
    """Each line stands alone, since none can be seen beforehand. `positive` is None to ignore labels."""

    path = Path("<stdin>")
    has_text = has_captions = False
    size = 0  # not known

    def __init__(
        self, images: Path, chosen: Mapping[str, str], dataset: str, split: str | None, positive: Sequence[str] | None
    ) -> None:
        self._images, self._chosen, self._positive = images, chosen, positive
        self._mapper = RowMapper(self.path, dataset, split)

    def __iter__(self) -> Iterator[Meme | Problem]:
        return chain.from_iterable(self.bursts())

    def bursts(self) -> Iterator[Iterator[Meme | Problem]]:
        """Runs of lines. One ends when it has been waited for long enough, so a trickle is answered at once."""
        lines, number = _lines(sys.stdin.buffer), 0

        def burst(first: bytes) -> Iterator[Meme | Problem]:
            nonlocal number
            folder = ImageFinder(self._images)
            for line in takewhile(lambda line: line is not None, chain([first], lines)):
                number += 1
                if line and line.strip():
                    yield self._meme(number, line, folder)

        return (burst(line) for line in lines if line is not None)

    def _meme(self, number: int, line: bytes, folder: ImageFinder) -> Meme | Problem:
        rows = Table(self.path)
        try:
            row = rows.json_row(number, ftfy.guess_bytes(line)[0].removeprefix("\ufeff"))
        except UnicodeError:
            return rows.problem(number, "not UTF-8")
        if not isinstance(row, Row):
            return row
        try:
            roles = self._mapper.roles = columns.assign_roles(self.path, list(rows.columns), self._chosen)
        except InputError as error:
            return rows.problem(number, str(error).removeprefix(f"{self.path}: "))
        if self._positive is not None and (value := self._mapper.cell(row, "label")):
            self._mapper.labels = labels.to_binary([value], self._positive)
            if None in self._mapper.labels.values():
                cause = f"can't tell whether the {roles['label']} {value!r} is positive. Name those with --positive."
                return rows.problem(number, cause, self._mapper.id(row))
        return self._mapper.meme(row, folder)
