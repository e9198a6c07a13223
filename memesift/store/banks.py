"""Keep the banks, which are named lists of known memes to block or to allow."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from memesift._core.errors import InputError, StoreError
from memesift._core.records import Action, Bank, BankEntry, Meme, Vote
from memesift.store.catalog import LIST, LONGEST_PAUSE, MEME_KEY, Catalog
from memesift.store.schema import OUTCOME

VOTE_FOR: dict[Action, Vote] = {"block": "positive", "allow": "negative"}

_PAGE = 100_000  # keys that one read of the hashes covers
_COMMIT = 10_000  # entries that one commit adds or deletes
_IS_LIVE = "(addition IS NULL OR addition NOT IN (SELECT key FROM additions WHERE NOT is_live))"
_PRINTED = "iif(meme IS NULL AND printed = '', NULL, printed)"  # release 1 stored `pdq_ocr HASH,` with an empty text
_ADD_HASH = f"""
INSERT INTO known (bank, addition, pdq, printed) SELECT :bank, :addition, :pdq, :printed WHERE NOT EXISTS (
    SELECT 1 FROM known WHERE meme IS NULL AND pdq = :pdq AND bank = :bank AND printed IS :printed
    AND (addition = :addition OR {_IS_LIVE})
)
"""


@dataclass(frozen=True)
class ListedEntry:
    """This is an entry as a store lists it, with its bank and how it came there."""

    key: int
    bank: str
    action: Action
    entry: BankEntry
    is_live: bool
    added: str
    follows: str | None  # the content whose verdict it follows
    rater: str | None  # who added it, unless votes did
    reason: str | None


class BankTable:
    """Entries come into a bank in additions, each of which is one list or the votes on one content.

    An addition is live once its whole list is in, or while the verdict agrees with the bank. Only live entries match,
    and only those are counted and exported.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def all(self) -> dict[str, Bank]:
        """Return each bank by its name, with the number of its live entries."""
        live_count = f"SELECT count(*) FROM known WHERE bank = name AND {_IS_LIVE}"
        with self._catalog.reading() as db:
            rows = db.execute(f"SELECT name, action, ({live_count}) FROM banks ORDER BY 1")
            return {name: Bank(name=name, action=action, entries=count) for name, action, count in rows}

    def actions(self) -> dict[str, Action]:
        """Return for each bank's name whether it blocks or allows."""
        with self._catalog.reading() as db:
            return dict(db.execute("SELECT name, action FROM banks ORDER BY name").fetchall())

    def named(self, name: str) -> Bank:
        """Return the bank of this name, or raise `InputError`."""
        banks = self.all()
        if name not in banks:
            listed = ", ".join(banks) or "none"
            raise InputError(f"{self._catalog.folder}: no bank is called {name!r}. It has {listed}.")
        return banks[name]

    def version(self) -> tuple[int, int]:
        """Return a value that changes with every entry that comes, goes, or starts or stops matching."""
        with self._catalog.reading() as db:
            count, keys = db.execute(f"SELECT count(*), coalesce(sum(key), 0) FROM known WHERE {_IS_LIVE}").fetchone()
        return count, keys

    def newest(self) -> int:
        """Return the highest key, or 0 without entries. Keys only grow, and what an entry holds never changes."""
        with self._catalog.reading() as db:
            return db.execute("SELECT max(key) FROM main.known").fetchone()[0] or 0

    def hashes(self, after: int, last: int) -> Iterator[tuple[str, str]]:
        """Yield the PDQ hashes of the entries whose keys are above `after` and up to `last`, in pages.

        A page is two strings: the keys with commas between them, and the hashes end to end. Rows would take far longer.
        """
        query = "SELECT group_concat(key), group_concat(pdq, '') FROM known WHERE key > ? AND key <= ? AND pdq NOT NULL"
        for start in range(after, last, _PAGE):
            with self._catalog.reading() as db:
                keys, hashes = db.execute(query, (start, min(start + _PAGE, last))).fetchone()
            if keys:
                yield keys, hashes

    def image_hashes(self, after: int, last: int) -> dict[int, str]:
        """Return the image hash of each entry that is a stored meme, for the keys above `after` and up to `last`."""
        query = (
            "SELECT key, picture_hash FROM main.known INDEXED BY known_by_meme WHERE meme > 0 AND key > ? AND key <= ?"
        )
        with self._catalog.reading() as db:
            return dict(map(tuple, db.execute(query, (after, last))))

    def _select(self, condition: str, *values: object, order: str = "known.key") -> list[ListedEntry]:
        """Return the entries that meet a SQL condition, whose placeholders take `values`."""
        query = (
            f"SELECT known.key, known.bank, action, pdq, {_PRINTED} AS printed, known.text, dataset, id, "
            "known.picture_hash, coalesce(is_live, 1) AS is_live, known.added, additions.content, rater, reason "
            "FROM known LEFT JOIN banks ON known.bank = name LEFT JOIN additions ON addition = additions.key "
            f"LEFT JOIN memes ON meme = memes.key WHERE {condition} ORDER BY {order}"
        )
        with self._catalog.reading() as db:
            return [_listed_from_row(row) for row in db.execute(query, values)]

    def get(self, keys: Iterable[int]) -> list[ListedEntry]:
        """Return the entries that have these keys, be they live or not."""
        return self._select(f"known.key IN {LIST}", json.dumps(list(keys)))

    def entries(self, name: str, among: Collection[str] | None = None) -> list[ListedEntry]:
        """Return a bank's live entries, or all that have one of these ids or hashes."""
        if among is None:
            return self._select(f"known.bank = ? AND {_IS_LIVE}", name)
        wanted = json.dumps(list(among))
        return self._select(f"known.bank = ? AND (id IN {LIST} OR pdq IN {LIST})", name, wanted, wanted)

    def page(self, name: str, words: str, start: int, count: int) -> list[ListedEntry]:
        """Return the newest entries first, with those that are paused. `words` may be in an id, a hash or a text."""
        condition = f"known.bank = ? AND (meme IS NOT NULL OR {_IS_LIVE})"
        values: list[object] = [name]
        if words:
            searched = " || ' ' || ".join(f"coalesce({column}, '')" for column in ("id", "pdq", "printed"))
            condition += f" AND instr(fold({searched}), fold(?))"
            values.append(words)
        return self._select(condition, *values, count, start, order="known.key DESC LIMIT ? OFFSET ?")

    def imported(self, hashes: Iterable[str]) -> list[ListedEntry]:
        """Return the live entries from hash lists that have one of these hashes."""
        return self._select(f"meme IS NULL AND pdq IN {LIST} AND {_IS_LIVE}", json.dumps(list(hashes)))

    def with_image_of(self, meme: Meme) -> list[ListedEntry]:
        """Return the entries that are this very file, under any id."""
        having = "SELECT key FROM memes WHERE picture_hash = ?"
        return self._select(f"meme IN ({having}) AND known.picture_hash = ?", meme.image_hash, meme.image_hash)

    def holding(self, meme: Meme) -> list[str]:
        """Return the names of the banks that have this meme as an entry."""
        with self._catalog.reading() as db:
            rows = db.execute(f"SELECT bank FROM known WHERE meme = {MEME_KEY}", (meme.id, meme.dataset))
            return [name for (name,) in rows]

    def create(self, name: str, action: Action) -> None:
        """Make the bank, unless it is there."""
        with self._catalog.writing() as db:
            self._check_action(name, action)
            db.execute("INSERT OR IGNORE INTO banks VALUES (?, ?)", (name, action))

    def _check_action(self, name: str, action: Action) -> None:
        """Raise `InputError` if a bank of this name exists with the other action."""
        if self.actions().get(name, action) != action:
            raise InputError(f"The bank {name!r} is not one to {action}. Choose another name.")

    def add(
        self, name: str, action: Action, entries: Sequence[BankEntry], *, rater: str | None, reason: str | None
    ) -> int:
        """Add all of these entries to a bank or none, and return the number of those that were not in it.

        A long list takes several short commits, and only the last makes it live. A later job clears up after a kill.
        """
        self._check_action(name, action)
        self._remove_unfinished(name)
        with self._catalog.writing() as db:
            statement = "INSERT INTO additions (bank, is_live, rater, reason) VALUES (?, 0, ?, ?)"
            addition = db.execute(statement, (name, rater, reason)).lastrowid
        added = self._insert_hashes(name, addition, [entry for entry in entries if entry.id is None])
        with self._catalog.writing() as db:
            self._check_addition(db, name, addition)
            self.create(name, action)
            for entry in entries:
                if entry.id is not None:
                    added += self._replace_meme(db, name, addition, entry)
            db.execute("UPDATE additions SET is_live = 1 WHERE key = ?", (addition,))
            self.remove_empty_additions()
        return added

    def _insert_hashes(self, name: str, addition: int | None, entries: Sequence[BankEntry]) -> int:
        """Insert entries from a hash list in several short commits, and return how many were new to the bank."""
        # Batches follow the order of the index, so that each commit changes few pages.
        positions = sorted(range(len(entries)), key=lambda position: entries[position].pdq or "")
        added = 0
        for start in range(0, len(positions), _COMMIT):
            batch = [entries[position] for position in sorted(positions[start : start + _COMMIT])]
            rows = [{"bank": name, "addition": addition, "pdq": entry.pdq, "printed": entry.printed} for entry in batch]
            with self._catalog.writing() as db:
                self._check_addition(db, name, addition)
                added += db.executemany(_ADD_HASH, rows).rowcount
            _let_others_in()
        return added

    def _check_addition(self, db: sqlite3.Connection, name: str, addition: int | None) -> None:
        """Raise `StoreError` if another job has abandoned this addition to the bank meanwhile."""
        if not db.execute("SELECT 1 FROM additions WHERE key = ? AND bank = ?", (addition, name)).fetchone():
            raise StoreError(f"Another job has changed the bank {name!r} meanwhile. Nothing was added: run this again.")

    def _remove_unfinished(self, name: str) -> None:
        """Delete the entries of the lists that were being added to this bank and never became live.

        Each such addition first loses its bank's name, which stops any job that is still at it.
        """
        with self._catalog.writing() as db:
            db.execute("UPDATE additions SET bank = '' WHERE bank = ? AND NOT is_live AND content IS NULL", (name,))
        abandoned = "SELECT key FROM known WHERE addition IN (SELECT key FROM additions WHERE bank = '') LIMIT ?"
        while True:
            with self._catalog.writing() as db:
                if not db.execute(f"DELETE FROM known WHERE key IN ({abandoned})", (_COMMIT,)).rowcount:
                    db.execute("DELETE FROM additions WHERE bank = ''")
                    return
            _let_others_in()

    def _replace_meme(self, db: sqlite3.Connection, name: str, addition: int | None, entry: BankEntry) -> bool:
        """Put a stored meme into a bank in place of its earlier entry, and tell whether it is new to the bank.

        An entry that followed a verdict is now there for good.
        """
        earlier = f"DELETE FROM known WHERE bank = ? AND meme = {MEME_KEY}"
        was_there = db.execute(earlier, (name, entry.id, entry.dataset)).rowcount
        return self._insert_meme(db, name, addition, entry) and not was_there

    def _insert_meme(self, db: sqlite3.Connection, name: str, addition: int | None, entry: BankEntry) -> bool:
        """Insert an entry for a stored meme, and tell whether that worked: the meme may just have been forgotten."""
        statement = (
            "INSERT INTO known (bank, addition, picture_hash, pdq, printed, text, meme) "
            "SELECT ?, ?, ?, ?, ?, ?, key FROM memes WHERE id = ? AND dataset = ?"
        )
        fields = (name, addition, entry.image_hash, entry.pdq, entry.printed, entry.text, entry.id, entry.dataset)
        return bool(db.execute(statement, fields).rowcount)

    def add_for_votes(self, name: str, meme: Meme, entry: BankEntry) -> None:
        """Add an entry that follows the votes on this meme's content.

        The caller must cast a vote that names the bank in the same commit.
        """
        with self._catalog.writing() as db:
            statement = "INSERT OR IGNORE INTO additions (bank, is_live, content) VALUES (?, 0, ?)"
            inserted = db.execute(statement, (name, meme.content_key))
            if inserted.rowcount:
                self._insert_meme(db, name, inserted.lastrowid, entry)

    def follow_verdicts(self, contents: Collection[str]) -> None:
        """Bring the entries that came from votes on these contents up to date.

        Such an entry goes with the last vote that names its bank, and is live while the verdict agrees with that vote.
        """
        query = (
            "SELECT key, "
            "(SELECT vote FROM votes WHERE votes.content = additions.content AND votes.bank = additions.bank), "
            f"(SELECT {OUTCOME} FROM votes WHERE votes.content = additions.content GROUP BY votes.content) "
            f"FROM additions WHERE content IN {LIST}"
        )
        with self._catalog.writing() as db:
            for addition, vote, verdict in db.execute(query, (json.dumps(list(contents)),)).fetchall():
                if vote is None:
                    db.execute("DELETE FROM known WHERE addition = ?", (addition,))
                    db.execute("DELETE FROM additions WHERE key = ?", (addition,))
                else:
                    db.execute("UPDATE additions SET is_live = ? WHERE key = ?", (vote == verdict, addition))

    def remove(self, keys: Iterable[int]) -> int:
        """Delete the entries that have these keys, and return how many there were."""
        with self._catalog.writing() as db:
            removed = db.execute(f"DELETE FROM known WHERE key IN {LIST}", (json.dumps(list(keys)),)).rowcount
            self.remove_empty_additions()
        return removed

    def drop(self, name: str) -> None:
        """Delete a bank with all its entries."""
        self._remove_unfinished(name)
        with self._catalog.writing() as db:
            db.execute("DELETE FROM known WHERE bank = ?", (name,))
            db.execute("DELETE FROM banks WHERE name = ?", (name,))
            self.remove_empty_additions()

    def remove_empty_additions(self) -> None:
        """Delete the additions that have no entry left, and take their bank's name off the votes that made them.

        An addition that is still being made stays.
        """
        is_empty = "(is_live OR content NOT NULL) AND NOT EXISTS (SELECT 1 FROM known WHERE addition = additions.key)"
        with self._catalog.writing() as db:
            emptied = f"SELECT content, bank FROM additions WHERE {is_empty}"
            db.execute(f"UPDATE votes SET bank = NULL WHERE (content, bank) IN ({emptied})")
            db.execute(f"DELETE FROM additions WHERE {is_empty}")


def _let_others_in() -> None:
    """Pause between two commits for long enough that a waiting process gets the lock."""
    time.sleep(2 * LONGEST_PAUSE)


def _listed_from_row(row: sqlite3.Row) -> ListedEntry:
    entry = BankEntry(
        pdq=row["pdq"],
        printed=row["printed"],
        text=row["text"],
        dataset=row["dataset"],
        id=row["id"],
        image_hash=row["picture_hash"],
    )
    return ListedEntry(
        key=row["key"],
        bank=row["bank"],
        action=row["action"],
        entry=entry,
        is_live=bool(row["is_live"]),
        added=row["added"],
        follows=row["content"],
        rater=row["rater"],
        reason=row["reason"],
    )
