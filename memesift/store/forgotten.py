"""Keep hashes of what was forgotten lately, so that a job that was already running does not bring it back."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from memesift._core.records import Meme, digest
from memesift.store.catalog import LIST, Catalog

_SECONDS_KEPT = 30 * 24 * 3600  # longer than any job runs


def _id_mark(dataset: str | None, id: str) -> str:
    """Return the mark that stands for any meme with this id, whatever its image."""
    return digest(json.dumps([dataset, id]))


def _meme_mark(dataset: str, id: str, image_hash: str | None) -> str:
    """Return the mark that stands for the one meme with this id and this image."""
    return digest(json.dumps([dataset, id, image_hash]))


def _cells_mark(dataset: str | None, cells: Mapping[str, str | None]) -> str:
    """Return the mark that stands for any meme with these cells: a JSON list of their hash and the columns' names."""
    cells_hash = digest(json.dumps([dataset, cells], sort_keys=True))
    return json.dumps([cells_hash, *sorted(cells)])


def _possible_marks(meme: Meme, column_sets: Iterable[tuple[str, ...]]) -> set[str]:
    """Return each mark that would stand for this meme: by its image, by its id, or by one of these sets of columns."""
    marks = {_meme_mark(meme.dataset, meme.id, meme.image_hash)}
    for dataset in (meme.dataset, None):
        marks.add(_id_mark(dataset, meme.id))
        for columns in column_sets:
            cells = {column: meme.columns.get(column) for column in columns}
            marks.add(_cells_mark(dataset, cells))
    return marks


class ForgottenIds:
    """A mark is a hash that stands for what was forgotten. A dataset of None stands for any dataset."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def mark(self, names: Iterable[tuple[str | None, str]]) -> None:
        """Mark whatever has one of these datasets and ids."""
        self._add(_id_mark(*name) for name in names)

    def mark_memes(self, memes: Iterable[Meme]) -> None:
        """Mark these memes alone, and no other image that comes under one of their ids."""
        self._add(_meme_mark(meme.dataset, meme.id, meme.image_hash) for meme in memes)

    def mark_cells(self, dataset: str | None, cells: Mapping[str, str]) -> None:
        """Mark every meme that has these values in these columns, also those that a job has not reached."""
        self._add([_cells_mark(dataset, cells)])

    def _add(self, marks: Iterable[str]) -> None:
        """Store these marks with the present time."""
        now = time.time()
        with self._catalog.writing() as db:
            db.executemany("INSERT OR REPLACE INTO forgotten VALUES (?, ?)", [(mark, now) for mark in marks])

    def has_cells(self, dataset: str | None, cells: Mapping[str, str]) -> bool:
        """Tell whether `mark_cells` has marked these very cells."""
        return bool(self._marked([_cells_mark(dataset, cells)], 0))

    def column_sets(self) -> set[tuple[str, ...]]:
        """Return the columns by which memes have been forgotten."""
        with self._catalog.reading() as db:
            # Only the marks of cells start with a bracket, which sorts between the digits and the letters of a hash.
            marks = db.execute("SELECT mark FROM forgotten WHERE mark >= '[' AND mark < 'a'")
            return {tuple(json.loads(mark)[1:]) for (mark,) in marks}

    def prune(self) -> None:
        """Delete the marks that are older than 30 days."""
        with self._catalog.writing() as db:
            db.execute("DELETE FROM forgotten WHERE time < ?", (time.time() - _SECONDS_KEPT,))

    def any_since(self, moment: float) -> bool:
        """Tell whether anything was forgotten at that moment or later."""
        with self._catalog.reading() as db:
            return bool(db.execute("SELECT 1 FROM forgotten WHERE time >= ?", (moment,)).fetchone())

    def since(self, moment: float, memes: Sequence[Meme]) -> set[tuple[str, str]]:
        """Return the dataset and id of those of these memes that were forgotten at that moment or later."""
        if not self.any_since(moment):
            return set()
        column_sets = self.column_sets()
        marks_by_name: dict[tuple[str, str], set[str]] = {}
        for meme in memes:
            marks = marks_by_name.setdefault((meme.dataset, meme.id), set())
            marks |= _possible_marks(meme, column_sets)
        stored = self._marked(chain.from_iterable(marks_by_name.values()), moment)
        return {name for name, marks in marks_by_name.items() if marks & stored}

    def _marked(self, marks: Iterable[str], moment: float) -> set[str]:
        """Return those of these marks that were stored at that moment or later."""
        query = f"SELECT mark FROM forgotten WHERE mark IN {LIST} AND +time >= ?"
        with self._catalog.reading() as db:
            return {mark for (mark,) in db.execute(query, (json.dumps(list(marks)), moment))}
