"""Make the first pass over a table, and keep the rows of the second for any further ones."""

import json
import random
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from memesift._core.records import Problem
from memesift.sources import columns
from memesift.sources.reader import Reader
from memesift.sources.rows import Row

MAX_LABELS = 10_000  # different values

_DRAWN = 50  # rows
_MAX_FIRSTS = 200  # rows that are the first to fill a column
_MAX_CELL = 4096  # characters, in the sample
_IN_MEMORY = 1_000_000  # bytes of kept rows
_BLOCK = 32  # rows


@dataclass
class Survey:
    """A survey holds what the first pass over a table has found."""

    count: int = 0  # of rows, with the broken ones
    sample: list[Row] = field(default_factory=list)
    first_problem: Problem | None = None
    label_column: str | None = None  # what the first row makes it
    label_lines: dict[str, int] = field(default_factory=dict)  # where each of its values first stands
    image_folders: set[Path] = field(default_factory=set)  # of the images that rows bring along


def survey(reader: Reader, chosen: Mapping[str, str]) -> Survey:
    """Count the rows, and take a sample: some from all over the table, and the first to fill each column.

    It also notes the values of the likely label column, which mostly spares a pass.
    """
    summary = Survey()
    drawn: list[tuple[int, Row]] = []
    firsts: dict[int, Row] = {}
    filled: set[str] = set()
    rng = random.Random(0)
    for row in reader.rows(with_images=False):
        summary.count += 1
        if isinstance(row, Problem):
            summary.first_problem = summary.first_problem or row
            continue
        if not drawn:
            summary.label_column = columns.assign_roles(reader.columns, chosen).get("label")
        label = row.cells.get(summary.label_column or "")
        if label and len(summary.label_lines) <= MAX_LABELS:
            summary.label_lines.setdefault(label.strip(), row.line)
        if row.image:
            summary.image_folders.add(row.image.place.parent)
        if not row.cells.keys() <= filled:
            families = set(map(columns.family, row.cells))
            if not families <= filled and len(firsts) < _MAX_FIRSTS:
                firsts[summary.count] = _clipped(row)
            filled.update(row.cells, families)
        if len(drawn) < _DRAWN:
            drawn.append((summary.count, _clipped(row)))
        elif rng.random() * summary.count < _DRAWN:
            drawn[rng.randrange(_DRAWN)] = (summary.count, _clipped(row))
    by_number = firsts | dict(drawn)
    summary.sample = [by_number[number] for number in sorted(by_number)]
    return summary


def _clipped(row: Row) -> Row:
    """Return a row with its long cells cut off, so that the sample stays small."""
    return row._replace(cells={name: cell[:_MAX_CELL] for name, cell in row.cells.items()})


class KeptRows:
    """This keeps parsed rows in a nameless temporary file, so that no further pass parses the label file again."""

    def __init__(self, rows: Iterator[Row | Problem]) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115  # it is closed with this object
        weakref.finalize(self, self._file.close)
        while block := list(islice(rows, _BLOCK)):
            self._file.write(json.dumps(block, default=vars).encode() + b"\n")
        self._size = self._file.tell()

    def __iter__(self) -> Iterator[Row | Problem]:
        position = 0
        while position < self._size:
            self._file.seek(position)
            block = self._file.readline()
            position += len(block)
            for row in json.loads(block):
                yield Problem(**row) if isinstance(row, dict) else Row(*row)
