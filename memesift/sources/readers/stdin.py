"""JSON Lines on standard input as a source of memes. It is read once, as it comes."""

import select
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

from memesift._core.errors import InputError, ItemError
from memesift._core.records import Meme, Problem
from memesift._core.text_files import MAX_LINE, Decoder
from memesift.sources import columns
from memesift.sources.image_column import with_file_names
from memesift.sources.image_finder import ImageFinder
from memesift.sources.label_column import find_label_column
from memesift.sources.labels import LabelMap
from memesift.sources.row_mapper import RowMapper
from memesift.sources.rows import Row, Table

_PATIENCE = 0.2  # seconds of waiting for input, in all, after which the lines so far are answered
_CHUNK = 1 << 20


def _lines(file: Any) -> Iterator[bytes | None]:
    """None marks a pause. Of a line past the limit, only so much is held as shows that.

    No thread reads ahead, since one that waits for input can't be stopped, and aborts the interpreter's exit.
    """
    start = bytearray()
    patience = _PATIENCE
    while True:
        began = time.monotonic()
        if _is_ready(file, patience):
            patience = max(0.0, patience - (time.monotonic() - began))
        else:
            yield None
            patience = _PATIENCE
        chunk = file.read1(_CHUNK)
        if not chunk:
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


def _names_an_image(row: Row, roles: Mapping[str, str], finder: ImageFinder) -> bool:
    """A post's line may name its image by its id, or in a column of any name."""
    if with_file_names([row], roles):
        return True
    try:
        return "id" in roles and bool(finder.find(row.cells[roles["id"]]))
    except ItemError:
        return False


class StandardInput:
    """Each line stands alone, since none can be seen beforehand. `positive` is None to ignore labels."""

    path = Path("<stdin>")
    has_text = has_captions = False
    size = 0  # not known

    def __init__(
        self, images: Path, chosen: Mapping[str, str], dataset: str, split: str | None, positive: Sequence[str] | None
    ) -> None:
        self._images = images
        self._chosen = chosen
        self._positive = positive
        self._mapper = RowMapper(self.path, dataset, split)
        self._decoder = Decoder()

    def __iter__(self) -> Iterator[Meme | Problem]:
        return chain.from_iterable(self.bursts())

    def bursts(self) -> Iterator[Iterator[Meme | Problem]]:
        """Runs of lines. One ends when it has been waited for long enough, so a trickle is answered at once."""
        lines = _lines(sys.stdin.buffer)
        number = 0

        def burst(first: bytes) -> Iterator[Meme | Problem]:
            nonlocal number
            folder = ImageFinder(self._images)
            for line in takewhile(lambda line: line is not None, chain([first], lines)):
                number += 1
                if line and line.strip():
                    yield from self._memes(number, line, folder)

        return (burst(line) for line in lines if line is not None)

    def _memes(self, number: int, line: bytes, finder: ImageFinder) -> Iterable[Meme | Problem]:
        table = Table(self.path)
        mapper = self._mapper
        try:
            row = table.json_row(number, self._decoder.decode(line, f"{self.path}:{number}"))
        except UnicodeError:
            return [table.problem(number, "not UTF-8")]
        if not isinstance(row, Row):
            return [row]
        roles = columns.assign_roles(table.columns, self._chosen)
        mapper.has_images = "image" in roles or "post" not in roles or _names_an_image(row, roles, finder)
        if mapper.has_images and not {"image", "id"} & roles.keys():
            if "image" in self._chosen or len(files := with_file_names([row], roles)) != 1:
                known = columns.listed(table.columns)
                return [table.problem(number, f"no column names the image, among {known}. Use --column image=NAME.")]
            roles["image"] = files[0]
        mapper.assign(table.columns, roles)
        if self._positive is not None:
            is_chosen = "label" in self._chosen
            try:
                column = find_label_column(self.path, table.columns, [row], roles, self._positive, is_chosen=is_chosen)
                mapper.label_column = column = None if column and column.is_guess and not column.is_one_hot else column
                mapper.labels = LabelMap({column.votes(row): ""} if column else {}, self._positive)
            except InputError as error:
                id = mapper.cell(row, "id") or mapper.cell(row, "image")
                return [table.problem(number, str(error).removeprefix(": "), id)]
        return list(mapper.memes(row, finder))
