"""Save each rater's vote on each content, and give its verdict to every meme that has that content."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from memesift._core.records import Meme, Verdict, Vote
from memesift.store.catalog import LIST, Catalog
from memesift.store.schema import TAKES_VERDICT, VERDICT


@dataclass(frozen=True)
class Cast:
    """One line of the history."""

    key: int
    dataset: str
    id: str
    content: str  # that the rater saw
    rater: str
    vote: Vote | None  # None took the rater's vote back
    time: str


class RaterNames:
    """A rater's name stays as it was first spelled: `Eve` and `eve` are one rater."""

    def __init__(self, known: Iterable[str]) -> None:
        self.known = set(known)
        self._by_folded = {_folded(name): name for name in self.known}

    def __call__(self, name: str) -> str:
        if name in self.known:
            return name
        return self._by_folded.setdefault(_folded(name), name)


class VoteTable:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def on(self, meme: Meme) -> dict[str, Vote]:
        """Return each rater's vote on its content."""
        return self.on_contents([meme.content_key])[meme.content_key]

    def on_contents(self, contents: Iterable[str]) -> defaultdict[str, dict[str, Vote]]:
        query = f"SELECT content, rater, vote FROM votes WHERE content IN {LIST} ORDER BY rater"
        votes: defaultdict[str, dict[str, Vote]] = defaultdict(dict)
        with self._catalog.reading() as db:
            for content, rater, vote in db.execute(query, (json.dumps(list(contents)),)):
                votes[content][rater] = vote
        return votes

    def cast(self, meme: Meme, rater: str, vote: Vote | None) -> Verdict | None:
        """It replaces this rater's earlier vote, and None only takes that back. Returns the new verdict."""
        return self.cast_all([(meme, rater, vote)]).get(meme.content_key)

    def cast_all(self, votes: Iterable[tuple[Meme, str, Vote | None]]) -> dict[str, Verdict | None]:
        """Cast these in one commit, and return the new verdict of each content."""
        contents: dict[int, str] = {}  # by the key of each meme that was voted on
        with self._catalog.writing() as db:
            for meme, rater, vote in votes:
                found = db.execute(
                    "SELECT key, content FROM memes WHERE id = ? AND dataset = ?", (meme.id, meme.dataset)
                )
                for key, content in found.fetchall():
                    contents[key] = content
                    self._record(key, content, rater, vote)
            lists = json.dumps(list(contents.values())), json.dumps(list(contents))
            sharing = f"content IN {LIST} AND ({TAKES_VERDICT} OR key IN {LIST})"
            db.execute(f"UPDATE memes SET verdict = {VERDICT} WHERE {sharing}", lists)
            return dict(db.execute(f"SELECT content, verdict FROM memes WHERE key IN {LIST}", lists[1:]).fetchall())

    def _record(self, meme_key: int, content: str, rater: str, vote: Vote | None) -> None:
        with self._catalog.writing() as db:
            earlier = db.execute("SELECT vote FROM votes WHERE content = ? AND rater = ?", (content, rater)).fetchone()
            if vote == (earlier["vote"] if earlier else None):  # so a request that is sent twice counts once
                return
            cast = (content, rater, vote)
            db.execute("INSERT INTO history (meme, content, rater, vote) VALUES (?, ?, ?, ?)", (meme_key, *cast))
            db.execute("DELETE FROM votes WHERE content = ? AND rater = ?", (content, rater))
            if vote:
                db.execute("INSERT INTO votes (content, rater, vote) VALUES (?, ?, ?)", cast)

    def verdicts(self) -> dict[Verdict, int]:
        """Count the contents that have each."""
        query = "SELECT verdict, count(DISTINCT content) FROM memes WHERE verdict IS NOT NULL GROUP BY verdict"
        with self._catalog.reading() as db:
            return dict(db.execute(query).fetchall())

    def raters(self) -> RaterNames:
        with self._catalog.reading() as db:
            return RaterNames(rater for (rater,) in db.execute("SELECT DISTINCT rater FROM votes"))

    def count(self, rater: str) -> int:
        with self._catalog.reading() as db:
            return int(db.execute("SELECT count(*) FROM votes WHERE rater = ?", (rater,)).fetchone()[0])

    def history(self, before: int | None, max_count: int) -> list[Cast]:
        """The latest first."""
        return self._casts("history.key < coalesce(?, 9e18) ORDER BY history.key DESC LIMIT ?", before, max_count)

    def disputed(self, max_count: int) -> list[Cast]:
        """The last vote on each content whose raters disagree, the latest first."""
        split = "SELECT content FROM votes GROUP BY content HAVING min(vote) != max(vote)"
        last = f"SELECT max(key) FROM history WHERE content IN ({split}) GROUP BY content"
        return self._casts(f"history.key IN ({last}) ORDER BY history.key DESC LIMIT ?", max_count)

    def _casts(self, condition: str, *parameters: object) -> list[Cast]:
        columns = "history.key, dataset, id, history.content, rater, vote, history.added"
        query = f"SELECT {columns} FROM history JOIN memes ON meme = memes.key WHERE {condition}"
        with self._catalog.reading() as db:
            return [Cast(*row) for row in db.execute(query, parameters)]

    def lone(self, rater: str, max_count: int) -> list[int]:
        """The keys of some memes that one other rater alone has voted on."""
        contents = "SELECT content FROM votes GROUP BY content HAVING count(*) = 1 AND rater != ?"
        query = f"SELECT min(key) FROM memes WHERE content IN ({contents}) AND verdict IS NOT NULL GROUP BY content"
        with self._catalog.reading() as db:
            return [key for (key,) in db.execute(f"{query} ORDER BY random() LIMIT ?", (rater, max_count))]

    def ever_voted_on(self) -> list[int]:
        """The keys of these memes, without their copies."""
        with self._catalog.reading() as db:
            return [key for (key,) in db.execute("SELECT DISTINCT meme FROM history")]

    def verdict_times(self) -> dict[int, str]:
        """For each meme with a verdict, by its key: the time of the last vote, or of its arrival if that was later."""
        query = (
            "SELECT key, max(memes.added, max(votes.added)) FROM votes JOIN memes USING (content) "
            "WHERE verdict IS NOT NULL GROUP BY key ORDER BY 2, 1"
        )
        with self._catalog.reading() as db:
            return dict(db.execute(query).fetchall())


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
