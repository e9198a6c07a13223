"""Each scored meme's latest decision. The flagged ones that nobody has judged are the review queue."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from memesift._core.records import Meme
from memesift.store.catalog import LIST, MEME_KEY, Catalog, for_rows
from memesift.store.memes import MemeTable, Name

_OPEN = "decisions JOIN memes ON meme = memes.key WHERE severity > 0 AND coalesce(verdict, 'tie') = 'tie'"


class StoredView(NamedTuple):
    frame: int
    image_hash: str  # of that frame
    name: str
    text: str | None


class Decision(NamedTuple):
    severity: int  # 0 for allow, 1 for review and 2 for block
    score: float
    item: str  # the same for copies of one meme
    result: Mapping[str, Any]
    views: Sequence[StoredView] = ()  # all that were scored, unless that was the whole image alone


def _decision(row: Sequence[Any]) -> Decision:
    views = [StoredView(*view) for view in json.loads(row[4])] if row[4] else ()
    return Decision(row[0], row[1], row[2], json.loads(row[3]), views)


class DecisionTable:
    def __init__(self, catalog: Catalog, memes: MemeTable) -> None:
        self._catalog, self._memes = catalog, memes

    def put(self, decided: Sequence[tuple[Meme, Decision, Iterable[str]]]) -> None:
        """Each stored meme, with its decision and the hashes of its views' inputs."""
        rows, held = [], []
        with self._catalog.writing() as db:
            keys = self._memes.keys(meme for meme, _, _ in decided)
            for meme, one, inputs in decided:
                if key := keys.get((meme.dataset, meme.id)):
                    views = json.dumps(one.views, ensure_ascii=False) if one.views else None
                    rows.append((key, *one[:3], json.dumps(one.result), views))
                    held += [(address, key) for address in inputs]
            for_rows(db, "INSERT OR REPLACE INTO decisions {rows}", rows)
            for_rows(db, "INSERT OR IGNORE INTO held {rows}", held)

    def of(self, memes: Iterable[Meme]) -> dict[Name, Decision]:
        query = f"SELECT severity, score, item, result, views, meme FROM decisions WHERE meme IN {LIST}"
        with self._catalog.reading() as db:
            names = {key: name for name, key in self._memes.keys(memes).items()}
            return {names[row[5]]: _decision(row) for row in db.execute(query, (json.dumps(list(names)),))}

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
