"""Hashes of the ids that were forgotten lately, so that a job that was already running does not bring them back."""

import json
import time
from collections.abc import Iterable

from memesift.records import Meme, digest
from memesift.store.catalog import Catalog

_KEPT = 30 * 24 * 3600  # seconds: longer than any job runs


def _mark(dataset: str | None, id: str) -> str:
    return digest(json.dumps([dataset, id]))


class Forgotten:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def mark(self, names: Iterable[tuple[str | None, str]]) -> None:
        """Each is a data set and an id. None stands for any data set."""
        now = time.time()
        with self._catalog.writing() as db:
            db.executemany("INSERT OR REPLACE INTO forgotten VALUES (?, ?)", [(_mark(*name), now) for name in names])

    def prune(self) -> None:
        with self._catalog.writing() as db:
            db.execute("DELETE FROM forgotten WHERE time < ?", (time.time() - _KEPT,))

    def any_since(self, moment: float) -> bool:
        with self._catalog.reading() as db:
            return bool(db.execute("SELECT 1 FROM forgotten WHERE time >= ?", (moment,)).fetchone())

    def since(self, moment: float, meme: Meme) -> bool:
        marks = _mark(meme.dataset, meme.id), _mark(None, meme.id)
        with self._catalog.reading() as db:
            query = "SELECT 1 FROM forgotten WHERE mark IN (?, ?) AND time >= ?"
            return bool(db.execute(query, (*marks, moment)).fetchone())
