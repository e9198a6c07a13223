"""Named lists of known memes, to block or to allow."""

from collections.abc import Iterable

from memesift.errors import InputError
from memesift.records import Action, Bank, BankEntry, Meme
from memesift.store.catalog import MEME_KEY, Catalog


class BankTable:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def all(self) -> dict[str, Bank]:
        query = "SELECT name, action, (SELECT count(*) FROM known WHERE bank = name) FROM banks ORDER BY name"
        with self._catalog.reading() as db:
            return {row[0]: Bank(*row) for row in db.execute(query)}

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

    def entries(self, name: str) -> list[BankEntry]:
        fields = "pdq, printed, known.text, dataset, id, known.picture_hash"
        query = f"SELECT {fields} FROM known LEFT JOIN memes ON meme = memes.key WHERE bank = ? ORDER BY known.key"
        with self._catalog.reading() as db:
            return [BankEntry(*row) for row in db.execute(query, (name,))]

    def holding(self, meme: Meme) -> list[str]:
        with self._catalog.reading() as db:
            rows = db.execute(f"SELECT bank FROM known WHERE meme = {MEME_KEY}", (meme.id, meme.dataset))
            return [name for (name,) in rows]

    def add(self, name: str, action: Action, entries: Iterable[BankEntry]) -> int:
        """Returns the number of those that were not in the bank."""
        added = 0
        with self._catalog.writing() as db:
            db.execute("INSERT OR IGNORE INTO banks VALUES (?, ?)", (name, action))
            if db.execute("SELECT action FROM banks WHERE name = ?", (name,)).fetchone()[0] != action:
                raise InputError(f"The bank {name!r} is not one to {action}. Choose another name.")
            for one in entries:
                if one.id is not None and not db.execute(f"SELECT {MEME_KEY}", (one.id, one.dataset)).fetchone()[0]:
                    continue  # it has just been forgotten
                added += not self.remove(name, one)
                fields = (name, one.id, one.dataset, one.image_hash, one.pdq, one.printed, one.text)
                columns = "bank, meme, picture_hash, pdq, printed, text"
                db.execute(f"INSERT INTO known ({columns}) VALUES (?, {MEME_KEY}, ?, ?, ?, ?)", fields)
        return added

    def remove(self, name: str, entry: BankEntry) -> int:
        with self._catalog.writing() as db:
            if entry.id is None:
                condition, values = "meme IS NULL AND pdq = ? AND printed IS ?", (entry.pdq, entry.printed)
            else:
                condition, values = f"meme = {MEME_KEY}", (entry.id, entry.dataset)
            return db.execute(f"DELETE FROM known WHERE bank = ? AND {condition}", (name, *values)).rowcount

    def drop(self, name: str) -> None:
        with self._catalog.writing() as db:
            db.execute("DELETE FROM known WHERE bank = ?", (name,))
            db.execute("DELETE FROM banks WHERE name = ?", (name,))
