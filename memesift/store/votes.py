"""Save each rater's vote on each meme, and derive the meme's verdict."""

from collections import Counter
from collections.abc import Iterable

from memesift.records import Meme, Verdict, Vote
from memesift.store.catalog import MEME_KEY, Catalog


def verdict_of(votes: Iterable[Vote]) -> Verdict | None:
    """The majority's. One "not a meme" is enough to take the item out, as in Badour and Brown."""
    if not (counts := Counter(votes)):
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
            db.execute(f"DELETE FROM votes WHERE meme = {MEME_KEY} AND rater = ?", (meme.id, meme.dataset, rater))
            if vote:
                query = "INSERT INTO votes (meme, rater, vote) SELECT key, ?, ? FROM memes WHERE id = ? AND dataset = ?"
                db.execute(query, (rater, vote, meme.id, meme.dataset))
            verdict = verdict_of(self.on(meme).values())
            db.execute("UPDATE memes SET verdict = ? WHERE id = ? AND dataset = ?", (verdict, meme.id, meme.dataset))
        return verdict

    def verdicts(self) -> dict[Verdict, int]:
        """How many memes have each."""
        query = "SELECT verdict, count(*) FROM memes WHERE key IN (SELECT meme FROM votes) GROUP BY verdict"
        with self._catalog.reading() as db:
            return dict(db.execute(query).fetchall())
