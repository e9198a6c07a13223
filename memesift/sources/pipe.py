"""JSON Lines on standard input as a source of memes. It is read once, as it comes."""

import queue
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import ftfy

from memesift.errors import InputError
from memesift.records import Meme, Problem
from memesift.sources import columns, labels
from memesift.sources.layout import PictureFolder
from memesift.sources.listing import Listing
from memesift.sources.rows import Row, Rows
from memesift.sources.text import MAX_LINE, bounded_lines

_PAUSE = 0.2  # seconds without a line, after which the lines so far are answered


class Pipe:
    """Each line stands alone, since none can be seen beforehand. `positive` is None to ignore labels."""

    path = Path("<stdin>")
    has_text = has_captions = False
    size = 0  # not known

    def __init__(
        self, images: Path, chosen: Mapping[str, str], dataset: str, split: str | None, positive: Sequence[str] | None
    ) -> None:
        self._images, self._chosen, self._positive = images, chosen, positive
        self._listing = Listing(self.path, dataset, split)

    def __iter__(self) -> Iterator[Meme | Problem]:
        return chain.from_iterable(self.bursts())

    def bursts(self) -> Iterator[Iterator[Meme | Problem]]:
        """Runs of lines that came without a pause. A program that waits for each answer gets it."""
        lines: queue.Queue[tuple[int, bytes] | OSError | None] = queue.Queue(16)
        ended = False

        def fill() -> None:
            try:
                for numbered in enumerate(bounded_lines(sys.stdin.buffer, MAX_LINE), 1):
                    lines.put(numbered)
                lines.put(None)
            except OSError as error:
                lines.put(error)

        def burst() -> Iterator[Meme | Problem]:
            nonlocal ended
            folder, line = PictureFolder(self._images), lines.get()
            while isinstance(line, tuple):
                if line[1].strip():
                    yield self._meme(*line, folder)
                try:
                    line = lines.get(timeout=_PAUSE)
                except queue.Empty:
                    return
            if line is not None:
                raise line
            ended = True

        threading.Thread(target=fill, daemon=True).start()
        while not ended:
            yield burst()

    def _meme(self, number: int, line: bytes, folder: PictureFolder) -> Meme | Problem:
        rows = Rows(self.path)
        try:
            row = rows.json_row(number, ftfy.guess_bytes(line)[0].removeprefix("\ufeff"))
        except UnicodeError:
            return rows.problem(number, "not UTF-8")
        if not isinstance(row, Row):
            return row
        try:
            roles = self._listing.roles = columns.assign_roles(self.path, list(rows.columns), self._chosen)
        except InputError as error:
            return rows.problem(number, str(error).removeprefix(f"{self.path}: "))
        if self._positive is not None and (value := self._listing.cell(row, "label")):
            self._listing.labels = labels.to_binary([value], self._positive)
            if None in self._listing.labels.values():
                cause = f"can't tell whether the {roles['label']} {value!r} is positive. Name those with --positive."
                return rows.problem(number, cause, self._listing.id(row))
        return self._listing.meme(row, folder)
