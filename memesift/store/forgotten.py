"""Hashes of the ids that were forgotten lately, so that a job that was already running does not bring them back."""

import json
import time
from collections.abc import Iterable, Sequence
from itertools import chain

from memesift._core.records import Meme, digest
from memesift.store.catalog import LIST, Catalog

_KEPT = 30 * 24 * 3600  # seconds: longer than any job runs


def _mark(dataset: str | None, id: str) -> str:
    return digest(json.dumps([dataset, id]))


class ForgottenIds:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def mark(self, names: Iterable[tuple[str | None, str]]) -> None:
        """Each is a dataset and an id. None stands for any dataset."""
        now = time.time()
        with self._catalog.writing() as db:
            db.executemany("INSERT OR REPLACE INTO forgotten VALUES (?, ?)", [(_mark(*name), now) for name in names])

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
        marks = {(meme.dataset, meme.id): {_mark(meme.dataset, meme.id), _mark(None, meme.id)} for meme in memes}
        query = f"SELECT mark FROM forgotten WHERE mark IN {LIST} AND +time >= ?"
        with self._catalog.reading() as db:
            found = {mark for (mark,) in db.execute(query, (json.dumps([*chain(*marks.values())]), moment))}
        return {name for name, own in marks.items() if own & found}
