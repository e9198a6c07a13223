"""The results that a job has so far, kept beside its output so that it can resume."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from memesift import files
from memesift.errors import MemesiftError
from memesift.pipeline.matching import Match
from memesift.pipeline.results import Grounds, Result
from memesift.pipeline.similar import Neighbour
from memesift.records import Meme, digest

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
        self._db, self._settings = db, settings
        self._lock = threading.Lock()
        db.executescript(_SCHEMA)
        db.execute("INSERT INTO job SELECT ? WHERE NOT EXISTS (SELECT 1 FROM job)", (began,))
        db.commit()
        self.began: float = db.execute("SELECT began FROM job").fetchone()[0]
        self._earlier: int = db.execute("SELECT coalesce(max(rowid), 0) FROM results").fetchone()[0]
        self._committed = 0.0
        self.recalled = 0

    def _key(self, meme: Meme) -> str:
        read = meme.dataset, meme.id, str(meme.picture), meme.picture_hash, meme.text, meme.columns
        return digest(json.dumps([self._settings, read]))

    def recall(self, meme: Meme) -> Result | None:
        """What an earlier run gave."""
        with self._lock:
            query = "SELECT result FROM results WHERE key = ? AND rowid <= ?"
            row = self._db.execute(query, (self._key(meme), self._earlier)).fetchone()
            self.recalled += row is not None
        return _result(json.loads(row[0])) if row else None

    def note(self, meme: Meme, result: Result) -> None:
        with self._lock:
            self._db.execute(
                "INSERT OR IGNORE INTO results VALUES (?, ?)", (self._key(meme), json.dumps(asdict(result)))
            )
            if time.monotonic() - self._committed > _SECONDS_BETWEEN_COMMITS:
                self._db.commit()
                self._committed = time.monotonic()


def _result(fields: dict[str, Any]) -> Result:
    nested: dict[str, Any] = {
        "match": fields["match"] and Match(**fields["match"]),
        "explanation": fields["explanation"] and Grounds(**fields["explanation"]),
        "neighbours": fields["neighbours"] and [Neighbour(**one) for one in fields["neighbours"]],
    }
    return Result(**(fields | nested))


@contextmanager
def open_journal(out: Path, settings: object, began: float) -> Iterator[Journal]:
    """Also the lock on `out`. It is removed when the job ends well."""
    path = out.with_name(f"{out.name}.resume")
    files.make_folder(out.parent)
    try:
        with closing(sqlite3.connect(path, timeout=0, check_same_thread=False)) as db:
            journal = Journal(db, settings, began)
            try:
                yield journal
            finally:
                db.commit()
        path.unlink()
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", None) == "SQLITE_BUSY":
            raise MemesiftError(f"{out}: another job is writing it") from error
        advice = "If the disk is full, make room. If the file is damaged, delete it, and the job starts afresh."
        raise MemesiftError(f"{path}: {error}. {advice}") from error
