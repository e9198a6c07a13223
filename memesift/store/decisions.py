"""Each scored meme's latest decision. The flagged ones that nobody has judged are the review queue."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from memesift._core.records import Meme
from memesift.store.catalog import LIST, MEME_KEY, Catalog, for_rows
from memesift.store.memes import MemeTable, Name

_OPEN = "decisions JOIN memes ON meme = memes.key WHERE severity > 0 AND coalesce(verdict, 'tie') = 'tie'"


class StoredView(NamedTuple):
    """A view as format 2 recorded it."""

    frame: int
    image_hash: str  # of that frame
    name: str
    text: str | None


class Decision(NamedTuple):
    severity: int  # 0 for allow, 1 for review and 2 for block
    score: float
    item: str  # the same for copies of one meme
    result: Mapping[str, Any]


class DecisionTable:
    def __init__(self, catalog: Catalog, memes: MemeTable) -> None:
        self._catalog = catalog
        self._memes = memes

    def put(self, decided: Sequence[tuple[Meme, Decision]]) -> None:
        """Record the decisions of stored memes, and hold the values of their views."""
        statement = (
            "INSERT INTO decisions (meme, severity, score, item, result) {rows} ON CONFLICT (meme) DO UPDATE SET "
            "severity = excluded.severity, score = excluded.score, item = excluded.item, result = excluded.result"
        )
        rows = []
        with self._catalog.writing() as db:
            keys = self._memes.keys(meme for meme, _ in decided)
            for meme, decision in decided:
                key = keys.get((meme.dataset, meme.id))
                if key:
                    rows.append((key, decision.severity, decision.score, decision.item, json.dumps(decision.result)))
            for_rows(db, statement, rows)
            self._memes.hold_views(meme for meme, _ in decided)

    def of(self, memes: Iterable[Meme]) -> dict[Name, Decision]:
        query = f"SELECT meme, severity, score, item, result FROM decisions WHERE meme IN {LIST}"
        with self._catalog.reading() as db:
            names = {key: name for name, key in self._memes.keys(memes).items()}
            rows = db.execute(query, (json.dumps(list(names)),)).fetchall()
        return {
            names[key]: Decision(severity=severity, score=score, item=item, result=json.loads(result))
            for key, severity, score, item, result in rows
        }

    def recorded_views(self, meme: Meme) -> list[StoredView]:
        """Return the views that a store of format 2 last scored it in. Empty if that was the whole image alone."""
        with self._catalog.reading() as db:
            row = db.execute(f"SELECT views FROM decisions WHERE meme = {MEME_KEY}", (meme.id, meme.dataset)).fetchone()
        if row is None or not row["views"]:
            return []
        return [StoredView(*view) for view in json.loads(row["views"])]

    def queue(self, max_count: int, rater: str) -> list[Meme]:
        """The worst first, and one of each item's copies. A tie is for other raters than its own."""
        own = "SELECT 1 FROM votes WHERE votes.meme = memes.key AND rater = ?"
        query = f"SELECT item, meme FROM {_OPEN} AND NOT EXISTS ({own}) ORDER BY severity DESC, score DESC"
        firsts: dict[str, int] = {}
        with self._catalog.reading() as db:
            rows = db.execute(query, (rater,))
            while len(firsts) < max_count and (row := rows.fetchone()):
                firsts.setdefault(*row)
            rows.close()
            found = self._memes.by_keys(list(firsts.values()))
        return [found[key] for key in firsts.values()]

    def open_items(self) -> int:
        with self._catalog.reading() as db:
            return int(db.execute(f"SELECT count(DISTINCT item) FROM {_OPEN}").fetchone()[0])

    def copies(self, meme: Meme) -> Iterator[Meme]:
        """The other flagged memes of its item."""
        query = (
            "SELECT other.meme FROM decisions AS own JOIN decisions AS other USING (item) "
            f"WHERE own.meme = {MEME_KEY} AND other.meme != own.meme AND other.severity > 0 ORDER BY other.meme"
        )
        with self._catalog.reading() as db:
            return iter(self._memes.by_keys([key for (key,) in db.execute(query, (meme.id, meme.dataset))]).values())
