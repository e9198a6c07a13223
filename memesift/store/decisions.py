"""Keep each scored meme's latest decision. The flagged memes that nobody has judged are the review queue."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from memesift._core.records import Meme
from memesift.store.catalog import LIST, MEME_KEY, Catalog, for_rows
from memesift.store.memes import MemeTable, Name

IS_UNJUDGED = "given_label IS NULL AND coalesce(verdict, 'tie') = 'tie'"
IS_OPEN_TO_RATER = "(verdict IS NULL OR content NOT IN (SELECT content FROM votes WHERE rater = ?))"
_FLAGGED = "decisions JOIN memes ON meme = memes.key WHERE severity > 0"
_OPEN = f"{_FLAGGED} AND {IS_UNJUDGED}"


class StoredView(NamedTuple):
    """This is a view as format 2 recorded it."""

    frame: int
    image_hash: str  # of that frame
    name: str
    text: str | None


class Decision(NamedTuple):
    severity: int  # 0 for allow, 1 for review and 2 for block
    score: float
    result: Mapping[str, Any]
    entry: int | None = None  # the key of the bank's entry that it matched


class DecisionTable:
    def __init__(self, catalog: Catalog, memes: MemeTable) -> None:
        self._catalog = catalog
        self._memes = memes

    def put(self, decided: Sequence[tuple[Meme, Decision]]) -> None:
        """Record the decisions of stored memes, unless they have been forgotten or replaced since they were read."""
        statement = (
            "INSERT INTO decisions (meme, severity, score, item, result, entry) {rows} ON CONFLICT (meme) DO UPDATE "
            "SET severity = excluded.severity, score = excluded.score, result = excluded.result, entry = excluded.entry"
        )
        rows = []
        with self._catalog.writing() as db:
            keys = self._memes.keys((meme for meme, _ in decided), if_unchanged=True)
            for meme, decision in decided:
                key = keys.get((meme.dataset, meme.id))
                if key:
                    result = json.dumps(decision.result)
                    rows.append((key, decision.severity, decision.score, "", result, decision.entry))
            for_rows(db, statement, rows)

    def of(self, memes: Iterable[Meme]) -> dict[Name, Decision]:
        """Return the latest decision on each of these memes that has one."""
        query = f"SELECT meme, severity, score, result, entry FROM decisions WHERE meme IN {LIST}"
        with self._catalog.reading() as db:
            names = {key: name for name, key in self._memes.keys(memes).items()}
            rows = db.execute(query, (json.dumps(list(names)),)).fetchall()
        return {
            names[key]: Decision(severity=severity, score=score, result=json.loads(result), entry=entry)
            for key, severity, score, result, entry in rows
        }

    def recorded_views(self, meme: Meme) -> list[StoredView]:
        """Return the views that a store of format 2 last scored a meme in, or none for the whole image alone."""
        with self._catalog.reading() as db:
            row = db.execute(f"SELECT views FROM decisions WHERE meme = {MEME_KEY}", (meme.id, meme.dataset)).fetchone()
        if row is None or not row["views"]:
            return []
        return [StoredView(*view) for view in json.loads(row["views"])]

    def queue(self, max_count: int, rater: str | None = None) -> list[Meme]:
        """Return the memes to review, the worst first and one of each content, without the ties that `rater` is in."""
        query = f"SELECT content, meme FROM {_OPEN} AND {IS_OPEN_TO_RATER} ORDER BY severity DESC, score DESC"
        key_by_content: dict[str, int] = {}
        with self._catalog.reading() as db:
            rows = db.execute(query, (rater,))
            for content, key in rows:
                if len(key_by_content) >= max_count:
                    break
                key_by_content.setdefault(content, key)
            rows.close()
            keys = list(key_by_content.values())
            memes = self._memes.by_keys(keys)
        return [memes[key] for key in keys]

    def open_items(self, rater: str | None = None) -> int:
        """Count the contents in the queue, without the ties that this rater has voted on."""
        query = f"SELECT count(DISTINCT content) FROM {_OPEN} AND {IS_OPEN_TO_RATER}"
        return self._catalog.number(query, rater)

    def open_by_other_models(self, fingerprints: Iterable[str]) -> int:
        """Count the contents in the queue that no model with one of these fingerprints has flagged."""
        query = f"SELECT count(DISTINCT content) FROM {_OPEN} AND json_extract(result, '$.fingerprint') NOT IN {LIST}"
        return self._catalog.number(query, json.dumps(list(fingerprints)))

    def matches_of(self, entry: int, max_count: int) -> tuple[int, list[Meme]]:
        """Return how many stored memes matched this entry of a bank when they were last scored, and the newest."""
        with self._catalog.reading() as db:
            count = db.execute("SELECT count(*) FROM decisions WHERE entry = ?", (entry,)).fetchone()[0]
            newest = "SELECT meme FROM decisions WHERE entry = ? ORDER BY meme DESC LIMIT ?"
            keys = [key for (key,) in db.execute(newest, (entry, max_count))]
            by_key = self._memes.by_keys(keys)
        return count, [by_key[key] for key in keys]

    def flagged_after(self, key: int) -> int:
        """Count the contents that are or were in the queue, among the memes with a higher key."""
        query = f"SELECT count(DISTINCT content) FROM {_FLAGGED} AND given_label IS NULL AND meme > ?"
        return self._catalog.number(query, key)

    def flagged_contents(self) -> set[str]:
        """Return the key of each content whose latest decision is to review or to block."""
        return self._contents("severity > 0")

    def flagged_by_bank(self) -> set[str]:
        """Return the contents that went to review for a doubtful match with a bank's entry."""
        return self._contents("severity > 0 AND severity < 2 AND json_extract(result, '$.decided_by') = 'bank'")

    def _contents(self, condition: str) -> set[str]:
        """Return the keys of the contents whose decisions meet a SQL condition."""
        with self._catalog.reading() as db:
            rows = db.execute(f"SELECT content FROM decisions JOIN memes ON meme = memes.key WHERE {condition}")
            return {content for (content,) in rows}

    def latest_fingerprint(self) -> str | None:
        """Return the fingerprint of the model that decided on the newest meme, or None without decisions."""
        query = "SELECT json_extract(result, '$.fingerprint') FROM decisions ORDER BY meme DESC LIMIT 1"
        with self._catalog.reading() as db:
            row = db.execute(query).fetchone()
        return row[0] if row else None

    def queue_model(self) -> Path | None:
        """Return the folder of the model whose decisions make the queue, if one is recorded."""
        with self._catalog.reading() as db:
            row = db.execute("SELECT folder FROM queue_model").fetchone()
        return (self._catalog.folder.resolve() / row[0]).resolve() if row else None

    def set_queue_model(self, folder: Path) -> None:
        """Record that the model in this folder makes the queue. Its path is kept relative to the store."""
        relative = os.path.relpath(folder.resolve(), self._catalog.folder.resolve())
        with self._catalog.writing() as db:
            db.execute("DELETE FROM queue_model")
            db.execute("INSERT INTO queue_model VALUES (?)", (relative,))
