"""Save each rater's vote on each content, and give its verdict to every meme that has that content."""

import json
import sqlite3
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from memesift._core.records import Meme, Verdict, Vote
from memesift.store.banks import BankTable
from memesift.store.catalog import LIST, Catalog
from memesift.store.meme_rows import split_names
from memesift.store.schema import OUTCOME, TAKES_VERDICT, VERDICT

_SHARED = "SELECT content FROM votes GROUP BY content HAVING count(*) > 1"
# Raters disagree, nobody has settled it, and no majority decides.
IS_DISPUTED = f"(NOT max(settles) AND ({OUTCOME} = 'tie' OR (max(vote = 'not a meme') AND max(vote = 'positive'))))"


class Ballot(NamedTuple):
    """A ballot is what one rater says of one meme."""

    meme: Meme
    rater: str
    vote: Vote | None  # None takes the rater's vote back
    settles: bool = False  # whether it overrules the other votes
    bank: str | None = None  # that has an entry for it, by `add_for_votes`


@dataclass(frozen=True)
class CastVote:
    """This is one line of a content's history: a vote that was cast, or taken back."""

    step: int
    rater: str
    vote: Vote | None  # None took the rater's vote back
    settles: bool
    bank: str | None
    time: str


@dataclass(frozen=True)
class VerdictFilter:
    verdict: Verdict | Literal["disputed"] | None = None
    rater: str | None = None  # who has a vote on it
    words: str = ""  # that a meme has in its id, text, post or columns


class VotedMeme(NamedTuple):
    dataset: str
    content: str
    label: int | None
    splits: list[str]


class RaterNames:
    """A rater's name stays as it was first spelled: `Eve` and `eve` are one rater."""

    def __init__(self, known: Iterable[str]) -> None:
        self.known = set(known)
        self._by_folded = {_folded(name): name for name in self.known}

    def __call__(self, name: str) -> str:
        """Return the first spelling of this rater's name, and remember the name if it is new."""
        if name in self.known:
            return name
        return self._by_folded.setdefault(_folded(name), name)


class VoteTable:
    def __init__(self, catalog: Catalog, banks: BankTable) -> None:
        self._catalog = catalog
        self._banks = banks

    def on(self, meme: Meme) -> dict[str, Vote]:
        """Return each rater's vote on this meme's content."""
        return self.on_contents([meme.content_key])[meme.content_key]

    def on_contents(self, contents: Iterable[str]) -> defaultdict[str, dict[str, Vote]]:
        """Return each rater's vote on each of these contents."""
        query = f"SELECT content, rater, vote FROM votes WHERE content IN {LIST} ORDER BY rater"
        votes: defaultdict[str, dict[str, Vote]] = defaultdict(dict)
        with self._catalog.reading() as db:
            for content, rater, vote in db.execute(query, (json.dumps(list(contents)),)):
                votes[content][rater] = vote
        return votes

    def standing(self, content: str) -> list[CastVote]:
        """Return each rater's present vote on this content in full, the oldest first."""
        return self._casts("SELECT step, {columns} FROM votes WHERE content = ? ORDER BY step, added", content)

    def history(self, content: str) -> list[CastVote]:
        """Return every vote that was cast on this content or taken back, the oldest first."""
        return self._casts("SELECT key, {columns} FROM history WHERE content = ? ORDER BY key", content)

    def _casts(self, query: str, content: str) -> list[CastVote]:
        """Run a query for a content's votes that selects their step and then `{columns}`, and return them."""
        with self._catalog.reading() as db:
            rows = db.execute(query.format(columns="rater, vote, settles, bank, added"), (content,)).fetchall()
        return [
            CastVote(step=step, rater=rater, vote=vote, settles=bool(settles), bank=bank, time=time)
            for step, rater, vote, settles, bank, time in rows
        ]

    def outcome(self, content: str) -> tuple[Verdict | None, bool]:
        """Return the verdict on this content, and whether it is in open dispute."""
        query = f"SELECT {OUTCOME}, {IS_DISPUTED} FROM votes WHERE content = ? GROUP BY content"
        with self._catalog.reading() as db:
            row = db.execute(query, (content,)).fetchone()
        return (row[0], bool(row[1])) if row else (None, False)

    def cast(self, meme: Meme, rater: str, vote: Vote | None) -> Verdict | None:
        """Cast a vote in place of this rater's earlier one, and return the new verdict. None takes that vote back."""
        return self.cast_all([Ballot(meme, rater, vote)]).get(meme.content_key)

    def cast_all(self, ballots: Iterable[Ballot], *, keeps_same: bool = False) -> dict[str, Verdict | None]:
        """Cast these ballots in one commit, and return the new verdict of each content.

        With `keeps_same`, a vote that its rater has cast before keeps its bank, and still settles if it did.
        """
        content_by_key: dict[int, str] = {}  # of each meme that was voted on
        with self._catalog.writing() as db:
            for ballot in ballots:
                name = (ballot.meme.id, ballot.meme.dataset)
                row = db.execute("SELECT key, content FROM memes WHERE id = ? AND dataset = ?", name).fetchone()
                if row:
                    content_by_key[row["key"]] = row["content"]
                    _record_ballot(db, row["key"], row["content"], ballot, keeps_same=keeps_same)
            self._banks.follow_verdicts(content_by_key.values())

            contents = json.dumps(list(content_by_key.values()))
            keys = json.dumps(list(content_by_key))
            sharing = f"content IN {LIST} AND ({TAKES_VERDICT} OR key IN {LIST})"
            db.execute(f"UPDATE memes SET verdict = {VERDICT} WHERE {sharing}", (contents, keys))
            return dict(db.execute(f"SELECT content, verdict FROM memes WHERE key IN {LIST}", (keys,)).fetchall())

    def verdicts(self) -> dict[Verdict, int]:
        """Count the contents that have each verdict."""
        query = "SELECT verdict, count(DISTINCT content) FROM memes WHERE verdict IS NOT NULL GROUP BY verdict"
        with self._catalog.reading() as db:
            return dict(db.execute(query).fetchall())

    def raters(self) -> RaterNames:
        """Return the names of all who have a vote."""
        with self._catalog.reading() as db:
            return RaterNames(rater for (rater,) in db.execute("SELECT DISTINCT rater FROM votes"))

    def count(self, rater: str) -> int:
        """Count the contents that this rater has a vote on."""
        return self._catalog.number("SELECT count(*) FROM votes WHERE rater = ?", rater)

    def decided(self, wanted: VerdictFilter, start: int, count: int) -> list[int]:
        """Return one page of the verdicts that pass a filter, as the key of one meme for each.

        Open disputes come first, and then the latest. The page skips `start` verdicts, and holds up to `count`.
        """
        conditions = ["1"]
        if wanted.verdict == "disputed":
            conditions.append(IS_DISPUTED)
        elif wanted.verdict:
            conditions.append(f"{OUTCOME} = :verdict AND NOT {IS_DISPUTED}")
        if wanted.rater:
            conditions.append("max(rater = :rater)")
        contents = (
            f"SELECT content FROM votes GROUP BY content HAVING {' AND '.join(conditions)} "
            f"ORDER BY {IS_DISPUTED} DESC, max(step) DESC, max(added) DESC"
        )
        first = "SELECT min(key) FROM memes WHERE memes.content = decided.content AND verdict IS NOT NULL"
        if wanted.words:
            cells = "(SELECT group_concat(value, ' ') FROM json_each(columns))"
            searched = " || ' ' || ".join(f"coalesce({column}, '')" for column in ("id", "text", "post", cells))
            first += f" AND instr(fold({searched}), fold(:words))"
        # Its LIMIT keeps the inner query's order, so memes are read only until the page is full.
        query = (
            f"SELECT ({first}) AS meme FROM ({contents} LIMIT -1 OFFSET 0) AS decided "
            "WHERE meme IS NOT NULL LIMIT :count OFFSET :start"
        )
        with self._catalog.reading() as db:
            return [key for (key,) in db.execute(query, vars(wanted) | {"start": start, "count": count})]

    def disputes(self) -> int:
        """Count the open disputes on contents that some meme still has."""
        disputed = f"SELECT content FROM votes WHERE content IN ({_SHARED}) GROUP BY content HAVING {IS_DISPUTED}"
        query = f"SELECT count(DISTINCT content) FROM memes WHERE content IN ({disputed}) AND verdict IS NOT NULL"
        return self._catalog.number(query)

    def agreement(self) -> tuple[int, int]:
        """Count the contents that several raters have voted on, and those of them on which all agree."""
        shared = f"SELECT min(vote) = max(vote) AS agrees FROM votes WHERE content IN ({_SHARED}) GROUP BY content"
        with self._catalog.reading() as db:
            count, agreed = db.execute(f"SELECT count(*), coalesce(sum(agrees), 0) FROM ({shared})").fetchone()
        return count, agreed

    def lone(self, rater: str, max_count: int) -> list[int]:
        """Return the keys of some memes that one other rater alone has voted on, without settling it."""
        contents = (
            "SELECT content FROM votes GROUP BY content HAVING count(*) = 1 AND rater != ? AND NOT settles "
            "ORDER BY random() LIMIT ?"
        )
        query = f"SELECT min(key) FROM memes WHERE content IN ({contents}) AND verdict IS NOT NULL GROUP BY content"
        with self._catalog.reading() as db:
            return [key for (key,) in db.execute(query, (rater, max_count))]

    def ever_voted_on(self) -> list[VotedMeme]:
        """Return the present state of each meme that was ever voted on directly, and not as a copy."""
        query = "SELECT dataset, content, label, listings FROM memes WHERE key IN (SELECT meme FROM history)"
        with self._catalog.reading() as db:
            rows = db.execute(query).fetchall()
        splits_of = cache(split_names)
        return [
            VotedMeme(dataset=dataset, content=content, label=label, splits=splits_of(listings))
            for dataset, content, label, listings in rows
        ]

    def verdict_times(self) -> dict[int, str]:
        """Return when each meme got its verdict, by its key: at the last vote, or on arrival if that was later."""
        query = (
            "SELECT key, max(memes.added, max(votes.added)) FROM votes JOIN memes USING (content) "
            "WHERE verdict IS NOT NULL GROUP BY key ORDER BY 2, 1"
        )
        with self._catalog.reading() as db:
            return dict(db.execute(query).fetchall())


def _record_ballot(db: sqlite3.Connection, meme_key: int, content: str, ballot: Ballot, *, keeps_same: bool) -> None:
    """Add a ballot to the history and make it its rater's present vote, unless it only repeats that vote."""
    vote_key = (content, ballot.rater)
    earlier = db.execute("SELECT vote, settles, bank FROM votes WHERE content = ? AND rater = ?", vote_key).fetchone()
    old = tuple(earlier) if earlier else (None, False, None)
    new = (ballot.vote, ballot.settles, ballot.bank)
    if old[0] == ballot.vote and keeps_same:
        return
    if old == new and not _is_overruled(db, content, ballot):  # so a request that is sent twice counts once
        return
    columns = "content, rater, vote, settles, bank"
    values = (*vote_key, *new)
    step = db.execute(f"INSERT INTO history ({columns}, meme) VALUES (?, ?, ?, ?, ?, ?)", (*values, meme_key)).lastrowid
    db.execute("DELETE FROM votes WHERE content = ? AND rater = ?", vote_key)
    if ballot.vote:
        db.execute(f"INSERT INTO votes ({columns}, step) VALUES (?, ?, ?, ?, ?, ?)", (*values, step))


def _is_overruled(db: sqlite3.Connection, content: str, ballot: Ballot) -> bool:
    """Tell whether this ballot settles, and another rater has settled the content since its rater last did."""
    last = "SELECT rater FROM votes WHERE content = ? AND settles ORDER BY step DESC"
    return ballot.settles and db.execute(last, (content,)).fetchone()[0] != ballot.rater


def _folded(name: str) -> str:
    """Return a name in the form in which its spellings are equal, whatever their case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
