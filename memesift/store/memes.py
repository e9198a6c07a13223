"""The catalog's memes."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from memesift.records import Meme, Reads
from memesift.store.catalog import LIST, Catalog

_PAGE = 5000
_READS: tuple[Reads, ...] = ("picture", "text", "both")


def merge(old: Meme, new: Meme, relisted: frozenset[str] = frozenset()) -> Meme:
    """`new`, with what only `old` knows. If `new` names splits, they replace those from the `relisted` sources."""
    relisted = relisted if new.listings else frozenset()
    listings = new.listings | {listing for listing in old.listings if listing[1] not in relisted}
    label = old.label if new.label is None else new.label
    merged = replace(new, label=label, columns={**old.columns, **new.columns}, listings=listings)
    if new.text_source != "given" and old.text is not None and old.picture_hash == new.picture_hash:
        return replace(merged, text=old.text, text_source=old.text_source)
    return merged


def _meme(row: sqlite3.Row) -> Meme:
    return Meme(
        dataset=row["dataset"],
        id=row["id"],
        picture=Path(row["picture"]),
        picture_hash=row["picture_hash"],
        text=row["text"],
        text_source=row["text_source"],
        label=row["label"],
        columns=json.loads(row["columns"]),
        listings=frozenset(map(tuple, json.loads(row["listings"]))),
    )


def _fields(meme: Meme) -> dict[str, object]:
    return {
        "dataset": meme.dataset,
        "id": meme.id,
        "picture": str(meme.picture.absolute()),
        "text": meme.text,
        "text_source": meme.text_source,
        "label": meme.label,
        "columns": json.dumps(meme.columns, ensure_ascii=False, sort_keys=True),
        "listings": json.dumps(sorted(meme.listings)),
        **{f"{reads}_hash": meme.address(reads) for reads in _READS},
    }


def _addresses(meme: Meme) -> set[str]:
    return {address for reads in _READS if (address := meme.address(reads))}


class Memes:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def _select(self, condition: str, *parameters: object) -> list[Meme]:
        with self._catalog.reading() as db:
            return list(map(_meme, db.execute(f"SELECT * FROM memes WHERE {condition} ORDER BY key", parameters)))

    def get(self, dataset: str, id: str) -> Meme | None:
        return next(iter(self._select("id = ? AND dataset = ?", id, dataset)), None)

    def named(self, id: str) -> list[Meme]:
        """The memes with this id, one at most from each data set."""
        return self._select("id = ?", id)

    def reading(self, reads: Reads, addresses: Iterable[str]) -> list[Meme]:
        """The memes whose picture, text or both have one of these hashes."""
        return self._select(f"{reads}_hash IN {LIST}", json.dumps(list(addresses)))

    def __iter__(self) -> Iterator[Meme]:
        """In pages, so that no lock is held while the caller works."""
        after = 0
        while True:
            with self._catalog.reading() as db:
                page = db.execute("SELECT * FROM memes WHERE key > ? ORDER BY key LIMIT ?", (after, _PAGE))
                rows = page.fetchall()
            if not rows:
                return
            after = rows[-1]["key"]
            yield from map(_meme, rows)

    def __len__(self) -> int:
        with self._catalog.reading() as db:
            return int(db.execute("SELECT count(*) FROM memes").fetchone()[0])

    def tally(self) -> list[tuple[str, list[str], int | None, str | None, int]]:
        """(data set, splits, label, text source, how many memes) for each combination."""
        groups = "dataset, listings, label, text_source"
        with self._catalog.reading() as db:
            rows = db.execute(f"SELECT {groups}, count(*) FROM memes GROUP BY {groups}").fetchall()
        return [(row[0], sorted(dict(json.loads(row[1]))), row[2], row[3], row[4]) for row in rows]

    def has_column_value(self, value: str) -> bool:
        with self._catalog.reading() as db:
            return bool(db.execute("SELECT 1 FROM memes, json_each(columns) WHERE value = ?", (value,)).fetchone())

    def put(self, memes: Sequence[Meme], relisted: frozenset[str]) -> set[str]:
        """Add or merge. Gives the hashes that these memes had and don't have any more."""
        dropped: set[str] = set()
        with self._catalog.writing() as db:
            for meme in memes:
                old = self.get(meme.dataset, meme.id)
                new = meme if old is None else merge(old, meme, relisted)
                fields = _fields(new)
                names, slots = ", ".join(fields), ", ".join(f":{name}" for name in fields)
                if old is None:
                    db.execute(f"INSERT INTO memes ({names}) VALUES ({slots})", fields)
                elif fields != _fields(old):
                    where = "id = :id AND dataset = :dataset"
                    db.execute(f"UPDATE memes SET ({names}) = ({slots}) WHERE {where}", fields)
                    dropped |= _addresses(old) - _addresses(new)
        return dropped

    def remove(self, memes: Sequence[Meme]) -> set[str]:
        """Gives the hashes that these memes had."""
        with self._catalog.writing() as db:
            stored = [old for meme in memes if (old := self.get(meme.dataset, meme.id))]
            db.executemany("DELETE FROM memes WHERE id = ? AND dataset = ?", [(m.id, m.dataset) for m in stored])
        return set().union(*map(_addresses, stored))

    def unused(self, addresses: Iterable[str]) -> list[str]:
        return [a for a in addresses if not any(self._uses(reads, a) for reads in _READS)]

    def _uses(self, reads: Reads, address: str) -> bool:
        with self._catalog.reading() as db:
            return bool(db.execute(f"SELECT 1 FROM memes WHERE {reads}_hash = ?", (address,)).fetchone())
