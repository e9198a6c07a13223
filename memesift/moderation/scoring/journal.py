"""The results that a job has so far, kept beside its output so that it can resume."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from memesift._core import files
from memesift._core.errors import MemesiftError
from memesift._core.records import Meme, digest
from memesift.pipeline.decide import Evidence, Match
from memesift.pipeline.neighbours import Neighbour
from memesift.pipeline.results import CachedExplanation, Result
from memesift.store.catalog import LIST, for_rows

_SECONDS_BETWEEN_COMMITS = 1.0
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS job (began REAL NOT NULL);
CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, result TEXT NOT NULL);
COMMIT;
"""


class Journal:
    """A result is found by all that went into it, and not by its place: the sources may change between runs."""

    def __init__(self, db: sqlite3.Connection, settings: object, began: float) -> None:
        self._db = db
        self._settings = settings
        self._noted: list[tuple[str, str]] = []
        db.executescript(_SCHEMA)
        db.execute("INSERT INTO job SELECT ? WHERE NOT EXISTS (SELECT 1 FROM job)", (began,))
        db.commit()
        self.began: float = db.execute("SELECT began FROM job").fetchone()[0]
        self._earlier: int = db.execute("SELECT coalesce(max(rowid), 0) FROM results").fetchone()[0]
        self._committed = 0.0
        self.recalled = 0

    def _key(self, meme: Meme) -> str:
        given = meme.text if meme.text_source == "given" else None
        read = meme.dataset, meme.id, str(meme.image), meme.image_hash, given, meme.post, meme.columns
        return digest(json.dumps([self._settings, read]))

    def recall(self, memes: list[Meme]) -> list[Result | None]:
        """What an earlier run gave."""
        if not self._earlier:
            return [None] * len(memes)
        keys = list(map(self._key, memes))
        query = f"SELECT key, result FROM results WHERE key IN {LIST} AND +rowid <= ?"
        found = dict(self._db.execute(query, (json.dumps(keys), self._earlier)))
        self.recalled += sum(key in found for key in keys)
        return [_result(json.loads(found[key])) if key in found else None for key in keys]

    def note(self, meme: Meme, result: Result) -> None:
        self._noted.append((self._key(meme), json.dumps(result, default=vars)))
        if time.monotonic() - self._committed > _SECONDS_BETWEEN_COMMITS:
            self.commit()

    def commit(self) -> None:
        for_rows(self._db, "INSERT OR IGNORE INTO results {rows}", self._noted)
        self._db.commit()
        self._noted = []
        self._committed = time.monotonic()


def _match(fields: dict[str, Any]) -> Match | None:
    return Match(**fields["match"]) if fields["match"] else None


def _result(fields: dict[str, Any]) -> Result:
    nested: dict[str, Any] = {
        "match": _match(fields),
        "evidence": [Evidence(**view | {"match": _match(view)}) for view in fields["evidence"]],
        "explanation": fields["explanation"] and CachedExplanation(**fields["explanation"]),
        "neighbours": fields["neighbours"] and [Neighbour(**one) for one in fields["neighbours"]],
    }
    return Result(**(fields | nested))


@contextmanager
def open_journal(out: Path, settings: object, began: float) -> Iterator[Journal]:
    """Also the lock on `out`. It is removed when the job ends well."""
    path = out.with_name(f"{out.name}.resume")
    files.make_folder(out.parent)
    try:
        with closing(sqlite3.connect(path, timeout=0)) as db:
            journal = Journal(db, settings, began)
            try:
                yield journal
            finally:
                journal.commit()
        path.unlink()
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", None) == "SQLITE_BUSY":
            raise MemesiftError(f"{out}: another job is writing it") from error
        advice = "If the disk is full, make room. If the file is damaged, delete it, and the job starts afresh."
        raise MemesiftError(f"{path}: {error}. {advice}") from error
