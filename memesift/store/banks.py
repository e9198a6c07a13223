"""Named lists of known memes, to block or to allow."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Sequence

from memesift._core.errors import InputError
from memesift._core.records import Action, Bank, BankEntry, Meme
from memesift.store.catalog import LIST, MEME_KEY, Catalog

Listed = tuple[str, Action, BankEntry]  # its bank comes first

_PAGE = 100_000
_COMMIT = 20_000
_PAUSE = 0.11  # seconds. Who waits for SQLite's lock tries again every 0.1
_PRINTED = "iif(meme IS NULL AND printed = '', NULL, printed)"  # release 1 stored `pdq_ocr HASH,` with an empty text
_ADD_HASH = """
INSERT INTO known (bank, pdq, printed) SELECT :bank, :pdq, :printed
WHERE NOT EXISTS (SELECT 1 FROM known WHERE meme IS NULL AND pdq = :pdq AND bank = :bank AND printed IS :printed)
"""


class BankTable:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def all(self) -> dict[str, Bank]:
        query = "SELECT name, action, (SELECT count(*) FROM known WHERE bank = name) FROM banks ORDER BY name"
        with self._catalog.reading() as db:
            return {row[0]: Bank(*row) for row in db.execute(query)}

    def actions(self) -> dict[str, Action]:
        with self._catalog.reading() as db:
            return dict(db.execute("SELECT name, action FROM banks ORDER BY name").fetchall())

    def named(self, name: str) -> Bank:
        if name not in (banks := self.all()):
            raise InputError(
                f"{self._catalog.folder}: no bank is called {name!r}. It has {', '.join(banks) or 'none'}."
            )
        return banks[name]

    def version(self) -> tuple[int, int | None]:
        """Changes with every entry that comes or goes."""
        with self._catalog.reading() as db:
            count, last = db.execute("SELECT (SELECT count(*) FROM known), (SELECT max(key) FROM known)").fetchone()
        return count, last

    def newest(self) -> int:
        """The highest key, or 0 without entries. Keys only grow, and an entry never changes."""
        with self._catalog.reading() as db:
            return db.execute("SELECT max(key) FROM known").fetchone()[0] or 0

    def hashes(self, after: int, last: int) -> Iterator[tuple[str, str]]:
        """Pages of the keys with commas between them, and of their hashes end to end: rows would take far longer."""
        query = "SELECT group_concat(key), group_concat(pdq, '') FROM known WHERE key > ? AND key <= ? AND pdq NOT NULL"
        for start in range(after, last, _PAGE):
            with self._catalog.reading() as db:
                keys, hashes = db.execute(query, (start, min(start + _PAGE, last))).fetchone()
            yield from [(keys, hashes)] if keys else ()

    def image_hashes(self, after: int, last: int) -> dict[int, str]:
        """Of the entries that are stored memes, by key."""
        query = "SELECT key, picture_hash FROM known INDEXED BY known_by_meme WHERE meme > 0 AND key > ? AND key <= ?"
        with self._catalog.reading() as db:
            return dict(map(tuple, db.execute(query, (after, last))))

    def _select(self, condition: str, *values: object) -> dict[int, Listed]:
        query = (
            f"SELECT known.key, bank, action, pdq, {_PRINTED}, known.text, dataset, id, known.picture_hash FROM known "
            f"JOIN banks ON bank = name LEFT JOIN memes ON meme = memes.key WHERE {condition} ORDER BY known.key"
        )
        with self._catalog.reading() as db:
            return {key: (bank, action, BankEntry(*rest)) for key, bank, action, *rest in db.execute(query, values)}

    def get(self, keys: Iterable[int]) -> dict[int, Listed]:
        return self._select(f"known.key IN {LIST}", json.dumps(list(keys)))

    def entries(self, name: str, among: Collection[str] | None = None) -> list[BankEntry]:
        """All of a bank's, or those with one of these ids or hashes."""
        chosen = () if among is None else [json.dumps(list(among))] * 2
        condition = "bank = ?" + f" AND (id IN {LIST} OR pdq IN {LIST})" * bool(chosen)
        return [entry for _, _, entry in self._select(condition, name, *chosen).values()]

    def imported(self, hashes: Iterable[str]) -> list[Listed]:
        """The entries from hash lists that have one of these hashes."""
        return list(self._select(f"meme IS NULL AND pdq IN {LIST}", json.dumps(list(hashes))).values())

    def holding(self, meme: Meme) -> list[str]:
        with self._catalog.reading() as db:
            rows = db.execute(f"SELECT bank FROM known WHERE meme = {MEME_KEY}", (meme.id, meme.dataset))
            return [name for (name,) in rows]

    def add(self, name: str, action: Action, entries: Sequence[BankEntry]) -> int:
        """Returns the number of those that were not in the bank. A long list takes several short commits."""
        places = sorted(range(len(entries)), key=lambda place: entries[place].pdq or "")
        added = 0
        for start in range(0, len(places), _COMMIT):  # in the order of the index, so that each changes few pages
            time.sleep(_PAUSE if start else 0)
            some = [entries[place] for place in sorted(places[start : start + _COMMIT])]
            with self._catalog.writing() as db:
                db.execute("INSERT OR IGNORE INTO banks VALUES (?, ?)", (name, action))
                if db.execute("SELECT action FROM banks WHERE name = ?", (name,)).fetchone()[0] != action:
                    raise InputError(f"The bank {name!r} is not one to {action}. Choose another name.")
                hashes = ({"bank": name, "pdq": one.pdq, "printed": one.printed} for one in some if one.id is None)
                added += db.executemany(_ADD_HASH, hashes).rowcount
                added += sum(self._add_meme(db, name, entry) for entry in some if entry.id is not None)
        return added

    def _add_meme(self, db: sqlite3.Connection, name: str, one: BankEntry) -> bool:
        meme = db.execute(f"SELECT {MEME_KEY}", (one.id, one.dataset)).fetchone()[0]
        if not meme:
            return False  # it has just been forgotten
        is_new = not self.remove(name, one)
        fields = (name, meme, one.image_hash, one.pdq, one.printed, one.text)
        db.execute("INSERT INTO known (bank, meme, picture_hash, pdq, printed, text) VALUES (?, ?, ?, ?, ?, ?)", fields)
        return is_new

    def remove(self, name: str, entry: BankEntry) -> int:
        with self._catalog.writing() as db:
            if entry.id is None:
                condition = f"meme IS NULL AND pdq = ? AND {_PRINTED} IS ?"
                values = (entry.pdq, entry.printed)
            else:
                condition = f"meme = {MEME_KEY}"
                values = (entry.id, entry.dataset)
            return db.execute(f"DELETE FROM known WHERE bank = ? AND {condition}", (name, *values)).rowcount

    def drop(self, name: str) -> None:
        with self._catalog.writing() as db:
            db.execute("DELETE FROM known WHERE bank = ?", (name,))
            db.execute("DELETE FROM banks WHERE name = ?", (name,))
