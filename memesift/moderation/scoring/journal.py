"""Keep the results that a job has so far beside its output, so that it can resume."""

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
    """A journal finds a result by all that went into it, and not by position: sources may change between runs."""

    def __init__(self, db: sqlite3.Connection, settings: object, began: float) -> None:
        self._db = db
        self._settings = settings
        self._uncommitted: list[tuple[str, str]] = []
        db.executescript(_SCHEMA)
        db.execute("INSERT INTO job SELECT ? WHERE NOT EXISTS (SELECT 1 FROM job)", (began,))
        db.commit()
        self.began: float = db.execute("SELECT began FROM job").fetchone()[0]
        self._last_earlier_row: int = db.execute("SELECT coalesce(max(rowid), 0) FROM results").fetchone()[0]
        self._last_commit_time = 0.0
        self.reused = 0

    def _key(self, meme: Meme) -> str:
        """Return the digest of the job's settings and of all that the source says of this meme."""
        given = meme.text if meme.text_source == "given" else None
        inputs = meme.dataset, meme.id, str(meme.image), meme.image_hash, given, meme.post, meme.columns
        return digest(json.dumps([self._settings, inputs]))

    def earlier_results(self, memes: list[Meme]) -> list[Result | None]:
        """Return the result that an earlier run of the job gave each meme, or None where it gave none."""
        if not self._last_earlier_row:
            return [None] * len(memes)
        keys = list(map(self._key, memes))
        query = f"SELECT key, result FROM results WHERE key IN {LIST} AND +rowid <= ?"
        json_by_key = dict(self._db.execute(query, (json.dumps(keys), self._last_earlier_row)))
        self.reused += sum(key in json_by_key for key in keys)
        return [_result_from_json(json.loads(json_by_key[key])) if key in json_by_key else None for key in keys]

    def note(self, meme: Meme, result: Result) -> None:
        """Record a meme's result. Results are committed about once a second."""
        self._uncommitted.append((self._key(meme), json.dumps(result, default=vars)))
        if time.monotonic() - self._last_commit_time > _SECONDS_BETWEEN_COMMITS:
            self.commit()

    def commit(self) -> None:
        """Write the results that have been noted since the last commit."""
        for_rows(self._db, "INSERT OR IGNORE INTO results {rows}", self._uncommitted)
        self._db.commit()
        self._uncommitted = []
        self._last_commit_time = time.monotonic()


def _match_from_json(fields: dict[str, Any]) -> Match | None:
    """Rebuild the `match` among the JSON fields of a result or of a view's evidence."""
    return Match(**fields["match"]) if fields["match"] else None


def _result_from_json(fields: dict[str, Any]) -> Result:
    """Rebuild a result, with its nested records, from the JSON fields that `Journal.note` wrote."""
    nested: dict[str, Any] = {
        "match": _match_from_json(fields),
        "evidence": [Evidence(**view | {"match": _match_from_json(view)}) for view in fields["evidence"]],
        "explanation": fields["explanation"] and CachedExplanation(**fields["explanation"]),
        "neighbours": fields["neighbours"] and [Neighbour(**neighbour) for neighbour in fields["neighbours"]],
    }
    return Result(**(fields | nested))


@contextmanager
def open_journal(out: Path, settings: object, began: float) -> Iterator[Journal]:
    """Open the journal of the job that writes `out`, which also locks out other jobs.

    It is removed when the job ends well. `began` is recorded unless an earlier run has recorded its own time.
    """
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
