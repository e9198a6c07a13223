"""Look up, list and count the catalog's memes. `meme_writer.py` adds and removes them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from typing import Any, Self

from memesift._core.errors import InputError
from memesift._core.records import READS, STORED_READS, Meme, Reads, digest
from memesift.store.catalog import LIST, Catalog, for_rows
from memesift.store.meme_rows import ROW_COLUMNS, MemeRow, RowConverter, split_names, to_json
from memesift.store.schema import TAKES_VERDICT

_PAGE = 5000
_ROW = ", ".join(ROW_COLUMNS)
IS_MEME = "verdict IS NOT 'not a meme'"  # the others are kept only so that the vote can be taken back
_NO_POST = digest("")  # the input of every meme without one, whose values never go


@dataclass(frozen=True)
class MemeFilter:
    """A filter is a SQL condition on the table `memes`, with the values of its placeholders."""

    condition: str
    parameters: tuple[object, ...] = ()

    @classmethod
    def with_label(cls, label: int) -> Self:
        return cls("label = ?", (label,))

    @classmethod
    def with_cell(cls, value: str) -> Self:
        """Select the memes that have this value in any of their other columns."""
        return cls("EXISTS (SELECT 1 FROM json_each(columns) WHERE value = ?)", (value,))


EVERY = MemeFilter("1")
LABELLED = MemeFilter("label IS NOT NULL")

Name = tuple[str, str]  # a dataset and an id


def _timestamp(moment: datetime) -> str:
    """Spell a moment as the column `added` does."""
    return f"{moment.astimezone(UTC).isoformat()[:19]}Z"


def _of_dataset_since(dataset: str | None, since: datetime | None) -> MemeFilter:
    """Select the memes of this dataset that were added at that moment or later. None sets no limit."""
    earliest = _timestamp(since) if since else ""
    return MemeFilter(f"{IS_MEME} AND dataset = coalesce(?, dataset) AND added >= ?", (dataset, earliest))


class MemeTable:
    """A meme is known by its name, which is its dataset and id, and inside the catalog by an integer key."""

    def __init__(self, catalog: Catalog, converter: RowConverter) -> None:
        """Read from the store's SQLite `catalog`, whose rows `converter` turns into memes."""
        self._catalog = catalog
        self._to_meme = converter.to_meme

    def _select(self, condition: str, *parameters: object) -> list[Meme]:
        """Return the memes that meet a SQL condition, the oldest first."""
        with self._catalog.reading() as db:
            rows = db.execute(f"SELECT * FROM memes WHERE {condition}", parameters).fetchall()
        rows.sort(key=lambda row: row["key"])
        return [self._to_meme(row) for row in rows]

    def _select_by_name(self, columns: str, names: Iterable[Name]) -> list[Any]:
        """Return these columns of each named meme that is stored."""
        ids_by_dataset: defaultdict[str, list[tuple[str]]] = defaultdict(list)
        for dataset, id in names:
            ids_by_dataset[dataset].append((id,))
        query = f"SELECT {columns} FROM memes WHERE id IN ({{rows}}) AND dataset = ?"
        rows = []
        with self._catalog.reading() as db:
            for dataset, ids in ids_by_dataset.items():
                rows += for_rows(db, query, ids, dataset)
        return rows

    def _pages(self, condition: str, *parameters: object) -> Iterator[list[Meme]]:
        """Yield the memes that meet a SQL condition in pages, the oldest first. No lock is held between pages."""
        after = 0
        query = f"SELECT * FROM memes WHERE key > ? AND {condition} ORDER BY key LIMIT {_PAGE}"
        while True:
            with self._catalog.reading() as db:
                rows = db.execute(query, (after, *parameters)).fetchall()
            if not rows:
                return
            after = rows[-1]["key"]
            yield [self._to_meme(row) for row in rows]

    # By name or key

    def get(self, dataset: str, id: str) -> Meme | None:
        memes = self._select("id = ? AND dataset = ?", id, dataset)
        return memes[0] if memes else None

    def get_many(self, names: Iterable[Name]) -> dict[Name, Meme]:
        """Return those of the named memes that are stored."""
        return {(row["dataset"], row["id"]): self._to_meme(row) for row in self._select_by_name("*", names)}

    def rows(self, names: Iterable[Name]) -> dict[Name, MemeRow]:
        """Return the row of each named meme that is stored. This is several times quicker than `get_many`."""
        return {row[:2]: MemeRow._make(row) for row in self._select_by_name(_ROW, names)}

    def as_meme(self, row: MemeRow) -> Meme:
        """Build a meme from a row. It has the label that its source gave, and no verdict."""
        fields = dict(zip(ROW_COLUMNS, row, strict=True))
        return self._to_meme(fields | {"label": row.given_label, "verdict": None})

    def contents(self, names: Iterable[Name]) -> dict[Name, tuple[str, str]]:
        """Return the image's hash and the content key of each named meme that is stored."""
        rows = self._select_by_name("dataset, id, picture_hash, content", names)
        return {(dataset, id): (image_hash, content) for dataset, id, image_hash, content in rows}

    def named(self, id: str) -> list[Meme]:
        """Return the memes with this id, one at most from each dataset."""
        return self._select("id = ?", id)

    def numbered_alike(self, memes: Sequence[Meme]) -> list[MemeRow]:
        """Return the rows that have one of these memes' images, and one of their ids but for leading zeros."""
        query = f"SELECT {_ROW} FROM memes WHERE picture_hash IN {LIST} AND ltrim(id, '0') IN {LIST} ORDER BY key"
        image_hashes = json.dumps([meme.image_hash for meme in memes])
        ids = json.dumps([meme.id.lstrip("0") for meme in memes])
        with self._catalog.reading() as db:
            return [MemeRow._make(row) for row in db.execute(query, (image_hashes, ids))]

    def variants(self, id: str) -> list[Meme]:
        """Return the memes that `score` kept as `ID#HASH`, since another meme had this id."""
        candidates = self._select("id > ? AND id < ?", f"{id}#", f"{id}$")  # `$` is the character after `#`
        return [meme for meme in candidates if re.fullmatch(r"#[0-9a-f]{8}", meme.id.removeprefix(id))]

    def keys(self, memes: Iterable[Meme], *, if_unchanged: bool = False) -> dict[Name, int]:
        """Return the key of each of these memes that is stored.

        With `if_unchanged`, leave out those whose image or post the store no longer has under their id.
        """
        by_name = {(meme.dataset, meme.id): meme for meme in memes}
        keys = {}
        for dataset, id, key, image_hash, post in self._select_by_name("dataset, id, key, picture_hash, post", by_name):
            meme = by_name[dataset, id]
            if not if_unchanged or (meme.image_hash == image_hash and meme.post == post):
                keys[dataset, id] = key
        return keys

    def by_keys(self, keys: Sequence[int]) -> dict[int, Meme]:
        """Return the meme of each of these keys that is still stored."""
        with self._catalog.reading() as db:
            rows = db.execute(f"SELECT * FROM memes WHERE key IN {LIST}", (json.dumps(list(keys)),))
            return {row["key"]: self._to_meme(row) for row in rows}

    def texts(self, keys: Sequence[int]) -> dict[int, str | None]:
        """Return the text of each meme that has one of these keys."""
        with self._catalog.reading() as db:
            return dict(db.execute(f"SELECT key, text FROM memes WHERE key IN {LIST}", (json.dumps(keys),)).fetchall())

    # By what they hold

    def reading(
        self, reads: Reads, addresses: Iterable[str], among: MemeFilter = EVERY, max_count: int = -1
    ) -> list[Meme]:
        """Return the memes whose image, text, both or post, as `reads` says, has one of these hashes.

        A negative `max_count` sets no limit.
        """
        # The + keeps SQLite from walking all the memes of a label.
        condition = f"{STORED_READS[reads]}_hash IN {LIST} AND {IS_MEME} AND +({among.condition}) LIMIT ?"
        return self._select(condition, json.dumps(list(addresses)), *among.parameters, max_count)

    def copies(self, meme: Meme, max_count: int) -> tuple[int, list[Meme]]:
        """Return how many other memes share this meme's content and its verdict, and the first of them."""
        others = f"content = ? AND {TAKES_VERDICT} AND NOT (id = ? AND dataset = ?)"
        parameters = (meme.content_key, meme.id, meme.dataset)
        with self._catalog.reading() as db:
            count = db.execute(f"SELECT count(*) FROM memes WHERE {others}", parameters).fetchone()[0]
            return count, self._select(f"{others} ORDER BY key LIMIT ?", *parameters, max_count)

    def with_cells(self, cells: Mapping[str, str]) -> list[Meme]:
        """Return the memes that have all these values in these columns."""
        has_cell = "EXISTS (SELECT 1 FROM json_each(columns) AS cell WHERE cell.key = ? AND cell.value = ?)"
        condition = " AND ".join([has_cell] * len(cells))
        return self._select(condition, *chain.from_iterable(cells.items()))

    def with_id_or_cell(self, value: str, max_count: int) -> list[Meme]:
        """Return the memes that have this id, or this value in any column, the newest first."""
        # Searching the JSON's text first spares parsing most of it.
        has_cell = f"instr(columns, ?) AND {MemeFilter.with_cell(value).condition}"
        condition = f"id = ? OR ({has_cell}) ORDER BY key DESC LIMIT ?"
        return self._select(condition, value, to_json(value), value, max_count)[::-1]

    def texts_of(self, image_hashes: Iterable[str]) -> dict[str, str]:
        """Return a text for each of these images that some meme has one for."""
        return self._column_by_image("text", image_hashes)

    def layouts(self, image_hashes: Iterable[str]) -> dict[str, str]:
        """Return the layout of each of these images that some meme has one for."""
        return self._column_by_image("layout", image_hashes)

    def _column_by_image(self, column: str, image_hashes: Iterable[str]) -> dict[str, str]:
        """Return this column's value for each image, from any one meme that has both the image and a value."""
        first_value = f"SELECT {column} FROM memes WHERE picture_hash = value AND {column} IS NOT NULL LIMIT 1"
        query = f"SELECT value, ({first_value}) AS found FROM json_each(?) WHERE found IS NOT NULL"
        with self._catalog.reading() as db:
            return dict(db.execute(query, (json.dumps(list(image_hashes)),)).fetchall())

    # Lists

    def __iter__(self) -> Iterator[Meme]:
        return chain.from_iterable(self._pages(IS_MEME))

    def every(self) -> Iterator[Meme]:
        """Yield all memes, including those whose verdict is "not a meme", which plain iteration leaves out."""
        return chain.from_iterable(self._pages(EVERY.condition))

    def added_before(self, moment: datetime) -> Iterator[list[Meme]]:
        """Yield pages of the memes that came into the store before this moment."""
        return self._pages("added < ?", _timestamp(moment))

    def pages(self, dataset: str | None, since: datetime | None) -> Iterator[list[Meme]]:
        """Yield pages of the memes of this dataset, or of all, that came into the store at that moment or later."""
        among = _of_dataset_since(dataset, since)
        return self._pages(among.condition, *among.parameters)

    def labelled(self, datasets: Sequence[str] = ()) -> list[Meme]:
        """Return the labelled memes of these datasets, or of all.

        Of copies that agree in label, dataset and splits, only the first is returned.
        """
        wanted = f"{LABELLED.condition} AND (? OR dataset IN {LIST})"
        firsts = f"SELECT min(key) FROM memes WHERE {wanted} GROUP BY content, label, dataset, listings"
        return self._select(f"key IN ({firsts})", not datasets, json.dumps(list(datasets)))

    def some_labelled(self, max_count: int) -> list[Meme]:
        """Return a random sample of the labelled memes."""
        sample = f"SELECT key FROM memes WHERE {LABELLED.condition} ORDER BY random() LIMIT ?"
        return self._select(f"key IN ({sample})", max_count)

    def judged_names(self) -> set[Name]:
        """Return the names of the memes that have a label from a file, or were voted on directly and not as a copy."""
        query = "SELECT dataset, id FROM memes WHERE given_label IS NOT NULL OR key IN (SELECT meme FROM history)"
        with self._catalog.reading() as db:
            return {(dataset, id) for dataset, id in db.execute(query)}

    # Summaries

    def __len__(self) -> int:
        return self._catalog.number(f"SELECT count(*) FROM memes WHERE {IS_MEME}")

    def count(self, dataset: str | None, since: datetime | None) -> int:
        """Count the memes of this dataset, or of all, that came into the store at that moment or later."""
        among = _of_dataset_since(dataset, since)
        return self._catalog.number(f"SELECT count(*) FROM memes WHERE {among.condition}", *among.parameters)

    def ever_added(self) -> int:
        """Return the highest key, which tells about how many memes there are or have been, without counting them."""
        return self._catalog.number("SELECT coalesce(max(key), 0) FROM memes")

    def any(self, among: MemeFilter) -> bool:
        """Tell whether any meme passes this filter."""
        with self._catalog.reading() as db:
            return bool(db.execute(f"SELECT 1 FROM memes WHERE {among.condition}", among.parameters).fetchone())

    def tally(self) -> list[tuple[str, list[str], int | None, str | None, int]]:
        """Return (dataset, splits, label, text source, number of memes) for each combination that occurs."""
        groups = "dataset, listings, label, text_source"
        with self._catalog.reading() as db:
            rows = db.execute(f"SELECT {groups}, count(*) FROM memes WHERE {IS_MEME} GROUP BY {groups}").fetchall()
        return [
            (dataset, sorted(split_names(listings)), label, text_source, count)
            for dataset, listings, label, text_source, count in rows
        ]

    def column_names(self) -> list[str]:
        """Return the names of all the other columns that the memes brought from their sources."""
        with self._catalog.reading() as db:
            return [name for (name,) in db.execute("SELECT DISTINCT cell.key FROM memes, json_each(columns) AS cell")]

    def check_datasets(self, names: Sequence[str]) -> None:
        """Raise `InputError` unless the store has a dataset of each of these names."""
        if not names:
            return
        with self._catalog.reading() as db:
            known = [name for (name,) in db.execute("SELECT DISTINCT dataset FROM memes ORDER BY 1")]
        for name in names:
            if name not in known:
                listed = ", ".join(known) or "none"
                raise InputError(f"{self._catalog.folder}: no dataset is called {name!r}. It has {listed}.")

    # The inputs that memes keep alive

    def keep_view_values(self, memes: Iterable[Meme]) -> None:
        """Keep the values of these stored memes' views for as long as the memes, and give them any layout they lack."""
        by_name = {(meme.dataset, meme.id): meme for meme in memes}
        if not by_name:
            return
        columns = "dataset, id, key, layout, picture_hash, text_hash, both_hash, post_hash"
        held: set[tuple[str, int]] = set()
        with self._catalog.writing() as db:
            for dataset, id, key, layout, *filed_under in self._select_by_name(columns, by_name):
                meme = by_name[dataset, id]
                if meme.image_hash not in filed_under:  # another job has replaced its image
                    continue
                addresses = {view.address(reads) for view in meme.views for reads in READS}
                addresses |= {view.frame_hash for view in meme.views}
                addresses -= {*filed_under, _NO_POST}
                held |= {(address, key) for address in addresses if address}
                if meme.layout and not layout:
                    db.execute("UPDATE memes SET layout = ? WHERE key = ?", (meme.layout, key))
            for_rows(db, "INSERT OR IGNORE INTO held {rows}", sorted(held))

    def unused(self, addresses: Iterable[str]) -> list[str]:
        """Return those of these input hashes that no stored meme has, and that none holds for one of its views."""
        conditions = [f"value != '{_NO_POST}'"]
        for reads in READS:
            conditions.append(f"NOT EXISTS (SELECT 1 FROM memes WHERE {STORED_READS[reads]}_hash = value)")
        conditions.append("NOT EXISTS (SELECT 1 FROM held WHERE input = value)")
        query = f"SELECT value FROM json_each(?) WHERE {' AND '.join(conditions)}"
        with self._catalog.reading() as db:
            return [address for (address,) in db.execute(query, (json.dumps(list(addresses)),))]
