"""Hashes of what was forgotten lately, so that a job that was already running does not bring it back."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from memesift._core.records import Meme, digest
from memesift.store.catalog import LIST, Catalog

_KEPT = 30 * 24 * 3600  # seconds: longer than any job runs


def _id_mark(dataset: str | None, id: str) -> str:
    return digest(json.dumps([dataset, id]))


def _meme_mark(dataset: str, id: str, image_hash: str | None) -> str:
    return digest(json.dumps([dataset, id, image_hash]))


def _cells_mark(dataset: str | None, cells: Mapping[str, str | None]) -> str:
    """A JSON list, of a hash and the columns' names."""
    return json.dumps([digest(json.dumps([dataset, cells], sort_keys=True)), *sorted(cells)])


class ForgottenIds:
    """A dataset of None stands for any."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def mark(self, names: Iterable[tuple[str | None, str]]) -> None:
        """Mark whatever has one of these datasets and ids."""
        self._add(_id_mark(*name) for name in names)

    def mark_memes(self, memes: Iterable[Meme]) -> None:
        """Mark these alone, and no other image that comes under one of their ids."""
        self._add(_meme_mark(meme.dataset, meme.id, meme.image_hash) for meme in memes)

    def mark_cells(self, dataset: str | None, cells: Mapping[str, str]) -> None:
        """Mark every meme that has these values in these columns, also those that a job has not reached."""
        self._add([_cells_mark(dataset, cells)])

    def _add(self, marks: Iterable[str]) -> None:
        now = time.time()
        with self._catalog.writing() as db:
            db.executemany("INSERT OR REPLACE INTO forgotten VALUES (?, ?)", [(mark, now) for mark in marks])

    def has_cells(self, dataset: str | None, cells: Mapping[str, str]) -> bool:
        return bool(self._marked([_cells_mark(dataset, cells)], 0))

    def column_sets(self) -> set[tuple[str, ...]]:
        """Return the columns by which memes have been forgotten."""
        with self._catalog.reading() as db:
            marks = db.execute("SELECT mark FROM forgotten WHERE mark >= '[' AND mark < 'a'")
            return {tuple(json.loads(mark)[1:]) for (mark,) in marks}

    def prune(self) -> None:
        with self._catalog.writing() as db:
            db.execute("DELETE FROM forgotten WHERE time < ?", (time.time() - _KEPT,))

    def any_since(self, moment: float) -> bool:
        with self._catalog.reading() as db:
            return bool(db.execute("SELECT 1 FROM forgotten WHERE time >= ?", (moment,)).fetchone())

    def since(self, moment: float, memes: Sequence[Meme]) -> set[tuple[str, str]]:
        """The dataset and id of those of these memes that were forgotten at that moment or later."""
        if not self.any_since(moment):
            return set()
        column_sets = self.column_sets()
        marks: dict[tuple[str, str], set[str]] = {}
        for meme in memes:
            own = marks.setdefault((meme.dataset, meme.id), set())
            own.add(_meme_mark(meme.dataset, meme.id, meme.image_hash))
            for dataset in (meme.dataset, None):
                own.add(_id_mark(dataset, meme.id))
                own.update(
                    _cells_mark(dataset, {name: meme.columns.get(name) for name in names}) for names in column_sets
                )
        found = self._marked(chain(*marks.values()), moment)
        return {name for name, own in marks.items() if own & found}

    def _marked(self, marks: Iterable[str], moment: float) -> set[str]:
        query = f"SELECT mark FROM forgotten WHERE mark IN {LIST} AND +time >= ?"
        with self._catalog.reading() as db:
            return {mark for (mark,) in db.execute(query, (json.dumps(list(marks)), moment))}
