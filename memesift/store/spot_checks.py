"""Keep the rounds of spot checks: which memes each put before moderators, and with what chance."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from memesift._core.records import Meme
from memesift.store.catalog import MEME_KEY, Catalog
from memesift.store.decisions import IS_OPEN_TO_RATER, IS_UNJUDGED
from memesift.store.memes import MemeTable

_WAITING = (
    "draws JOIN memes ON meme = memes.key WHERE round = (SELECT max(key) FROM rounds) "
    f"AND stratum > 0 AND {IS_UNJUDGED} AND {IS_OPEN_TO_RATER}"
)


class Round(NamedTuple):
    """A round was drawn from the memes whose keys are above `after` and up to `last`."""

    after: int
    last: int
    days_ago: float
    unanswered: int  # of its spot checks


class Draw(NamedTuple):
    meme: int  # its key
    stratum: int  # 0 if it was flagged, or else -1 if it had a label. A spot check's is its band of scores, from 1
    chance: float  # with which it was drawn
    score: float | None


class SpotCheckTable:
    def __init__(self, catalog: Catalog, memes: MemeTable) -> None:
        self._catalog = catalog
        self._memes = memes

    def add_round(self, after: int, last: int, draws: Sequence[Draw]) -> None:
        """Record a round that was drawn from the memes whose keys are above `after` and up to `last`."""
        with self._catalog.writing() as db:
            key = db.execute("INSERT INTO rounds (after, last) VALUES (?, ?)", (after, last)).lastrowid
            statement = "INSERT INTO draws SELECT ?, ?, ?, ?, ?, dataset FROM memes WHERE key = ?"
            db.executemany(statement, [(key, *draw, draw.meme) for draw in draws])

    def last_round(self) -> Round | None:
        """Return the latest round, or None before the first."""
        unanswered = (
            "SELECT count(*) FROM draws JOIN memes ON meme = memes.key "
            "WHERE round = rounds.key AND stratum > 0 AND verdict IS NULL AND given_label IS NULL"
        )
        query = f"SELECT after, last, julianday() - julianday(added), ({unanswered}) FROM rounds ORDER BY key DESC"
        with self._catalog.reading() as db:
            row = db.execute(f"{query} LIMIT 1").fetchone()
        return Round(*row) if row else None

    def count_waiting(self, rater: str) -> int:
        """Count the last round's spot checks that are open to this rater."""
        return self._catalog.number(f"SELECT count(*) FROM {_WAITING}", rater)

    def waiting(self, max_count: int, rater: str) -> list[Meme]:
        """Return the last round's spot checks that are open to this rater, in the order in which they were drawn."""
        query = f"SELECT meme FROM {_WAITING} ORDER BY draws.rowid LIMIT ?"
        with self._catalog.reading() as db:
            keys = [key for (key,) in db.execute(query, (rater, max_count))]
            memes = self._memes.by_keys(keys)
        return [memes[key] for key in keys]

    def has(self, meme: Meme) -> bool:
        """Tell whether this meme was ever drawn as a spot check."""
        query = f"SELECT 1 FROM draws WHERE meme = {MEME_KEY} AND stratum > 0"
        with self._catalog.reading() as db:
            return bool(db.execute(query, (meme.id, meme.dataset)).fetchone())

    def labels(self) -> dict[str, int]:
        """Return the label of each content that was drawn in a round, and has one."""
        query = "SELECT content, label FROM draws CROSS JOIN memes ON meme = memes.key WHERE label IS NOT NULL"
        with self._catalog.reading() as db:
            return dict(db.execute(query).fetchall())

    def rounds(self, datasets: Sequence[str] | None) -> list[list[tuple[str, Draw]]]:
        """Return each round's draws from these datasets or all, with their contents. A forgotten meme's is empty."""
        columns = "round, draws.dataset, coalesce(content, ''), coalesce(meme, 0), stratum, chance, score"
        query = f"SELECT {columns} FROM draws LEFT JOIN memes ON meme = memes.key"
        rounds = defaultdict(list)
        with self._catalog.reading() as db:
            for key, dataset, content, *draw in db.execute(query):
                if datasets is None or dataset in datasets:
                    rounds[key].append((content, Draw(*draw)))
        return list(rounds.values())
