"""Save each rater's vote on each meme, and derive the meme's verdict."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from memesift._core.records import Meme, Verdict, Vote
from memesift.store.catalog import MEME_KEY, Catalog


@dataclass(frozen=True)
class Cast:
    """One line of the history."""

    key: int
    dataset: str
    id: str
    rater: str
    vote: Vote | None  # None took the rater's vote back
    time: str


def verdict_of(votes: Iterable[Vote]) -> Verdict | None:
    """The majority's. One "not a meme" is enough to take the item out, as in Badour and Brown."""
    counts = Counter(votes)
    if not counts:
        return None
    if counts["not a meme"]:
        return "not a meme"
    lead = counts["positive"] - counts["negative"]
    return "positive" if lead > 0 else "negative" if lead < 0 else "tie"


class VoteTable:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def on(self, meme: Meme) -> dict[str, Vote]:
        """Rater -> vote."""
        with self._catalog.reading() as db:
            query = f"SELECT rater, vote FROM votes WHERE meme = {MEME_KEY} ORDER BY rater"
            return dict(db.execute(query, (meme.id, meme.dataset)).fetchall())

    def cast(self, meme: Meme, rater: str, vote: Vote | None) -> Verdict | None:
        """In place of this rater's earlier vote; None only takes that back. Returns the new verdict."""
        with self._catalog.writing() as db:
            if self.on(meme).get(rater) != vote:  # so a request that is sent twice counts once
                own = "SELECT key, ?, ? FROM memes WHERE id = ? AND dataset = ?"
                db.execute(f"DELETE FROM votes WHERE meme = {MEME_KEY} AND rater = ?", (meme.id, meme.dataset, rater))
                for table in ("history", "votes")[: 1 + bool(vote)]:
                    db.execute(f"INSERT INTO {table} (meme, rater, vote) {own}", (rater, vote, meme.id, meme.dataset))
            verdict = verdict_of(self.on(meme).values())
            db.execute("UPDATE memes SET verdict = ? WHERE id = ? AND dataset = ?", (verdict, meme.id, meme.dataset))
        return verdict

    def verdicts(self) -> dict[Verdict, int]:
        """How many memes have each."""
        query = "SELECT verdict, count(*) FROM memes WHERE key IN (SELECT meme FROM votes) GROUP BY verdict"
        with self._catalog.reading() as db:
            return dict(db.execute(query).fetchall())

    def rater_named(self, name: str) -> str:
        """As it was first spelled: `Eve` and `eve` are one rater."""
        with self._catalog.reading() as db:
            known = [rater for (rater,) in db.execute("SELECT DISTINCT rater FROM votes")]
        return name if name in known else next((one for one in known if _folded(one) == _folded(name)), name)

    def count(self, rater: str) -> int:
        with self._catalog.reading() as db:
            return int(db.execute("SELECT count(*) FROM votes WHERE rater = ?", (rater,)).fetchone()[0])

    def history(self, before: int | None, max_count: int) -> list[Cast]:
        """The latest first."""
        return self._casts("history.key < coalesce(?, 9e18) ORDER BY history.key DESC LIMIT ?", before, max_count)

    def disputed(self, max_count: int) -> list[Cast]:
        """The last vote on each meme whose raters disagree, the latest first."""
        split = "SELECT meme FROM votes GROUP BY meme HAVING min(vote) != max(vote)"
        last = f"SELECT max(key) FROM history WHERE meme IN ({split}) GROUP BY meme"
        return self._casts(f"history.key IN ({last}) ORDER BY history.key DESC LIMIT ?", max_count)

    def _casts(self, condition: str, *parameters: object) -> list[Cast]:
        query = (
            "SELECT history.key, dataset, id, rater, vote, history.added FROM history JOIN memes ON meme = memes.key"
        )
        with self._catalog.reading() as db:
            return [Cast(*row) for row in db.execute(f"{query} WHERE {condition}", parameters)]

    def lone(self, rater: str, max_count: int) -> list[int]:
        """The keys of some memes that one other rater alone has voted on."""
        query = "SELECT meme FROM votes GROUP BY meme HAVING count(*) = 1 AND rater != ? ORDER BY random() LIMIT ?"
        with self._catalog.reading() as db:
            return [key for (key,) in db.execute(query, (rater, max_count))]

    def ever_voted_on(self) -> list[int]:
        """The keys of these memes."""
        with self._catalog.reading() as db:
            return [key for (key,) in db.execute("SELECT DISTINCT meme FROM history")]

    def last_cast(self) -> dict[int, str]:
        """For each meme with a vote, by its key: the time of the latest."""
        with self._catalog.reading() as db:
            return dict(db.execute("SELECT meme, max(added) FROM votes GROUP BY meme ORDER BY 2, 1").fetchall())


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
