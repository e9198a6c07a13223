"""The catalog's memes."""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain
from typing import Any, Self

from memesift._core.errors import InputError
from memesift._core.records import READS, STORED_READS, Meme, Reads, digest
from memesift.store.catalog import LIST, MEME_KEY, Catalog, for_rows
from memesift.store.image_copies import copy_of
from memesift.store.meme_rows import MemeRow, merge
from memesift.store.places import Places
from memesift.store.schema import TAKES_VERDICT, VERDICT

_PAGE = 5000
IS_MEME = "verdict IS NOT 'not a meme'"  # the others are kept only so that the vote can be taken back
_NO_POST = digest("")  # the input of every meme without one, whose values never go


@dataclass(frozen=True)
class MemeFilter:
    """A filter on memes."""

    condition: str
    parameters: tuple[object, ...] = ()

    @classmethod
    def with_label(cls, label: int) -> Self:
        return cls("label = ?", (label,))

    @classmethod
    def with_cell(cls, value: str) -> Self:
        return cls("EXISTS (SELECT 1 FROM json_each(columns) WHERE value = ?)", (value,))


EVERY = MemeFilter("1")
LABELLED = MemeFilter("label IS NOT NULL")

Name = tuple[str, str]  # a dataset and an id


_COLUMNS = [field.replace("image", "picture") for field in MemeRow._fields]
_ROW = ", ".join(_COLUMNS)
_UPSERT = (
    f"INSERT INTO memes ({_ROW}, text_hash, both_hash, post_hash) {{rows}} ON CONFLICT (id, dataset) DO UPDATE SET "
    + ", ".join(f"{column} = excluded.{column}" for column in (*_COLUMNS[2:], "text_hash", "both_hash", "post_hash"))
)
_to_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


@lru_cache(1024)
def _listings_json(listings: frozenset[tuple[str, str]]) -> str:
    return json.dumps(sorted(listings))


def _addresses(meme: Meme) -> set[str]:
    return set(filter(None, map(meme.whole().address, READS)))


def _stamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC).isoformat()[:19]}Z"


def _of_dataset_since(dataset: str | None, since: datetime | None) -> tuple[str, str | None, str]:
    return f"{IS_MEME} AND dataset = coalesce(?, dataset) AND added >= ?", dataset, _stamp(since) if since else ""


class MemeTable:
    def __init__(self, catalog: Catalog, places: Places) -> None:
        self._catalog = catalog
        self._places = places
        self._folder = catalog.folder.absolute()

    def _meme(self, row: sqlite3.Row | dict[str, Any]) -> Meme:
        return Meme(
            dataset=row["dataset"],
            id=row["id"],
            image=self._folder / self._places.image(row["picture"], row["dataset"]),  # a kept copy's path is relative
            image_hash=row["picture_hash"],
            text=row["text"],
            text_source=row["text_source"],
            label=row["label"],
            columns=json.loads(row["columns"]),
            listings=frozenset(map(tuple, json.loads(row["listings"]))),
            verdict=row["verdict"],
            post=row["post"],
            plain_text=row["text"] if row["plain_text"] is None else row["plain_text"],
            text_is_trusted=bool(row["text_is_trusted"]),
            layout=row["layout"],
            is_stored=True,
        )

    def _row(self, meme: Meme, label: int | None) -> MemeRow:
        image = str(meme.image if meme.image.is_absolute() else meme.image.absolute())
        if meme.needs_copy or image.endswith(meme.image_hash or ""):
            copy = copy_of(meme.image_hash or "")
            image = copy if meme.needs_copy or image == str(self._folder / copy) else image
        columns = _to_json(meme.columns) if meme.columns else "{}"
        listings = _listings_json(meme.listings)
        return MemeRow(
            dataset=meme.dataset,
            id=meme.id,
            image=image,
            image_hash=meme.image_hash,
            text=meme.text,
            text_source=meme.text_source,
            columns=columns,
            listings=listings,
            given_label=label,
            post=meme.post,
            plain_text=None if meme.plain_text == meme.text else meme.plain_text,
            text_is_trusted=meme.text_is_trusted or meme.text_source != "given",
            layout=meme.layout,
        )

    def _by_name(self, columns: str, names: Iterable[Name]) -> list[Any]:
        ids: defaultdict[str, list[tuple[str]]] = defaultdict(list)
        for dataset, id in names:
            ids[dataset].append((id,))
        query = f"SELECT {columns} FROM memes WHERE id IN ({{rows}}) AND dataset = ?"
        with self._catalog.reading() as db:
            return [row for dataset, own in ids.items() for row in for_rows(db, query, own, dataset)]

    def rows(self, names: Iterable[Name]) -> dict[Name, MemeRow]:
        """Those that are stored, as the catalog has them, which is several times quicker than `get_many`."""
        return {row[:2]: MemeRow._make(row) for row in self._by_name(_ROW, names)}

    def contents(self, names: Iterable[Name]) -> dict[Name, tuple[str, str]]:
        """Return the image's hash and the content of those that are stored."""
        rows = self._by_name("dataset, id, picture_hash, content", names)
        return {(dataset, id): (image_hash, content) for dataset, id, image_hash, content in rows}

    def texts(self, keys: Sequence[int]) -> dict[int, str | None]:
        with self._catalog.reading() as db:
            return dict(db.execute(f"SELECT key, text FROM memes WHERE key IN {LIST}", (json.dumps(keys),)).fetchall())

    def get_many(self, names: Iterable[Name]) -> dict[Name, Meme]:
        return {(row["dataset"], row["id"]): self._meme(row) for row in self._by_name("*", names)}

    def _select(self, condition: str, *parameters: object) -> list[Meme]:
        with self._catalog.reading() as db:
            rows = db.execute(f"SELECT * FROM memes WHERE {condition}", parameters).fetchall()
        return list(map(self._meme, sorted(rows, key=lambda row: row["key"])))

    def get(self, dataset: str, id: str) -> Meme | None:
        return next(iter(self._select("id = ? AND dataset = ?", id, dataset)), None)

    def named(self, id: str) -> list[Meme]:
        """The memes with this id, one at most from each dataset."""
        return self._select("id = ?", id)

    def numbered_alike(self, memes: Sequence[Meme]) -> list[MemeRow]:
        """Those that have one of these memes' images, and one of their ids but for leading zeros."""
        query = f"SELECT {_ROW} FROM memes WHERE picture_hash IN {LIST} AND ltrim(id, '0') IN {LIST} ORDER BY key"
        lists = [meme.image_hash for meme in memes], [meme.id.lstrip("0") for meme in memes]
        with self._catalog.reading() as db:
            return list(map(MemeRow._make, db.execute(query, tuple(map(json.dumps, lists)))))

    def variants(self, id: str) -> list[Meme]:
        """The memes that `score` kept as `ID#HASH`, since another had the id."""
        found = self._select("id > ? AND id < ?", f"{id}#", f"{id}$")
        return [meme for meme in found if re.fullmatch(r"#[0-9a-f]{8}", meme.id.removeprefix(id))]

    def reading(
        self, reads: Reads, addresses: Iterable[str], among: MemeFilter = EVERY, max_count: int = -1
    ) -> list[Meme]:
        """The memes whose image, text or both have one of these hashes."""
        # The + keeps SQLite from walking all the memes of a label.
        condition = f"{STORED_READS[reads]}_hash IN {LIST} AND {IS_MEME} AND +({among.condition}) LIMIT ?"
        return self._select(condition, json.dumps(list(addresses)), *among.parameters, max_count)

    def _pages(self, condition: str, *parameters: object) -> Iterator[list[Meme]]:
        """No lock is held while the caller works."""
        after = 0
        query = f"SELECT * FROM memes WHERE key > ? AND {condition} ORDER BY key LIMIT {_PAGE}"
        while True:
            with self._catalog.reading() as db:
                rows = db.execute(query, (after, *parameters)).fetchall()
            if not rows:
                return
            after = rows[-1]["key"]
            yield list(map(self._meme, rows))

    def __iter__(self) -> Iterator[Meme]:
        return chain.from_iterable(self._pages(IS_MEME))

    def every(self) -> Iterator[Meme]:
        """With those that are "not a meme"."""
        return chain.from_iterable(self._pages("1"))

    def added_before(self, moment: datetime) -> Iterator[list[Meme]]:
        return self._pages("added < ?", _stamp(moment))

    def pages(self, dataset: str | None, since: datetime | None) -> Iterator[list[Meme]]:
        """Those of this dataset, or of all, that came into the store at that moment or later."""
        return self._pages(*_of_dataset_since(dataset, since))

    def count(self, dataset: str | None, since: datetime | None) -> int:
        condition, *parameters = _of_dataset_since(dataset, since)
        with self._catalog.reading() as db:
            return int(db.execute(f"SELECT count(*) FROM memes WHERE {condition}", parameters).fetchone()[0])

    def with_cells(self, cells: Mapping[str, str]) -> list[Meme]:
        """Those that have all these values in these columns."""
        has_cell = "EXISTS (SELECT 1 FROM json_each(columns) AS cell WHERE cell.key = ? AND cell.value = ?)"
        return self._select(" AND ".join([has_cell] * len(cells)), *chain(*cells.items()))

    def with_id_or_cell(self, value: str, max_count: int) -> list[Meme]:
        """Return the newest that have this id, or this value in any column."""
        # Searching the JSON's text first spares parsing most of it.
        has_cell = f"instr(columns, ?) AND {MemeFilter.with_cell(value).condition}"
        condition = f"id = ? OR ({has_cell}) ORDER BY key DESC LIMIT ?"
        return self._select(condition, value, _to_json(value), value, max_count)[::-1]

    def column_names(self) -> list[str]:
        with self._catalog.reading() as db:
            return [name for (name,) in db.execute("SELECT DISTINCT cell.key FROM memes, json_each(columns) AS cell")]

    def by_keys(self, keys: Sequence[int]) -> dict[int, Meme]:
        with self._catalog.reading() as db:
            rows = db.execute(f"SELECT * FROM memes WHERE key IN {LIST}", (json.dumps(list(keys)),))
            return {row["key"]: self._meme(row) for row in rows}

    def keys(self, memes: Iterable[Meme], *, if_unchanged: bool = False) -> dict[Name, int]:
        """With `if_unchanged`, it leaves out those whose image or post the store no longer has under their id."""
        by_name = {(meme.dataset, meme.id): meme for meme in memes}
        keys = {}
        for dataset, id, key, image_hash, post in self._by_name("dataset, id, key, picture_hash, post", by_name):
            meme = by_name[dataset, id]
            if not if_unchanged or (meme.image_hash, meme.post) == (image_hash, post):
                keys[dataset, id] = key
        return keys

    def copies(self, meme: Meme, max_count: int) -> tuple[int, list[Meme]]:
        """Return how many other memes share its content and its verdict, and the first of them."""
        others = f"content = ? AND {TAKES_VERDICT} AND NOT (id = ? AND dataset = ?)"
        parameters = meme.content_key, meme.id, meme.dataset
        with self._catalog.reading() as db:
            count = db.execute(f"SELECT count(*) FROM memes WHERE {others}", parameters).fetchone()[0]
            return count, self._select(f"{others} ORDER BY key LIMIT ?", *parameters, max_count)

    def texts_of(self, image_hashes: Iterable[str]) -> dict[str, str]:
        """Return a text for each of these images that some meme has one for."""
        return self._of_images("text", image_hashes)

    def some_labelled(self, max_count: int) -> list[Meme]:
        some = f"SELECT key FROM memes WHERE {LABELLED.condition} ORDER BY random() LIMIT ?"
        return self._select(f"key IN ({some})", max_count)

    def labelled(self, datasets: Sequence[str] = ()) -> list[Meme]:
        """Of these datasets, or of all. Of copies that agree in label, dataset and splits, the first stands for all."""
        wanted = f"{LABELLED.condition} AND (? OR dataset IN {LIST})"
        firsts = f"SELECT min(key) FROM memes WHERE {wanted} GROUP BY content, label, dataset, listings"
        return self._select(f"key IN ({firsts})", not datasets, json.dumps(list(datasets)))

    def judged_names(self) -> set[Name]:
        """Return those that have a label from a file, or that were voted on themselves and not as a copy."""
        query = "SELECT dataset, id FROM memes WHERE given_label IS NOT NULL OR key IN (SELECT meme FROM history)"
        with self._catalog.reading() as db:
            return set(map(tuple, db.execute(query)))

    def check_datasets(self, names: Sequence[str]) -> None:
        with self._catalog.reading() as db:
            known = [name for (name,) in db.execute("SELECT DISTINCT dataset FROM memes ORDER BY 1")] if names else []
        unknown = [name for name in names if name not in known]
        if unknown:
            has = ", ".join(known) or "none"
            raise InputError(f"{self._catalog.folder}: no dataset is called {unknown[0]!r}. It has {has}.")

    def any(self, among: MemeFilter) -> bool:
        with self._catalog.reading() as db:
            return bool(db.execute(f"SELECT 1 FROM memes WHERE {among.condition}", among.parameters).fetchone())

    def __len__(self) -> int:
        with self._catalog.reading() as db:
            return int(db.execute(f"SELECT count(*) FROM memes WHERE {IS_MEME}").fetchone()[0])

    def ever_added(self) -> int:
        """About how many there are, or have been, without counting them."""
        with self._catalog.reading() as db:
            return int(db.execute("SELECT coalesce(max(key), 0) FROM memes").fetchone()[0])

    def tally(self) -> list[tuple[str, list[str], int | None, str | None, int]]:
        """(dataset, splits, label, text source, how many memes) for each combination."""
        groups = "dataset, listings, label, text_source"
        with self._catalog.reading() as db:
            rows = db.execute(f"SELECT {groups}, count(*) FROM memes WHERE {IS_MEME} GROUP BY {groups}").fetchall()
        return [(row[0], sorted(dict(json.loads(row[1]))), row[2], row[3], row[4]) for row in rows]

    def put(self, memes: Sequence[Meme], relisted: frozenset[str]) -> set[str]:
        """Add or merge. Returns the hashes that these memes had and don't have any more."""
        with self._catalog.writing() as db:
            before = self.rows((meme.dataset, meme.id) for meme in memes)
            changed: dict[Name, MemeRow] = {}
            for meme in memes:
                old = changed.get(name := (meme.dataset, meme.id)) or before.get(name)
                given = meme.label if meme.verdict is None else None  # a verdict is the votes' own
                new = self._row(meme, old.given_label if old and given is None else given)
                if old and new != old:
                    new = self._row(merge(self.as_meme(old), meme, relisted), new.given_label)
                if new != old:
                    changed[name] = new
            for_rows(db, _UPSERT, [(*row, *row.hashes()) for row in changed.values()])
            pairs = [(before[name], new) for name, new in changed.items() if name in before]
            self._share_verdicts(changed.values(), [old for old, new in pairs if old.content() != new.content()])
            lost = [{old.image_hash, *old.hashes()} - {new.image_hash, *new.hashes()} for old, new in pairs]
            for old, new in pairs:
                if old.image_hash != new.image_hash:
                    db.execute(f"DELETE FROM decisions WHERE meme = {MEME_KEY}", (old.id, old.dataset))
                if old.is_outdated_by(new):
                    held = db.execute(f"SELECT input FROM held WHERE meme = {MEME_KEY}", (old.id, old.dataset))
                    lost.append({address for (address,) in held})
                    db.execute(f"DELETE FROM held WHERE meme = {MEME_KEY}", (old.id, old.dataset))
        return set(filter(None, chain.from_iterable(lost)))

    def _share_verdicts(self, written: Iterable[MemeRow], replaced: Sequence[MemeRow]) -> None:
        """A meme whose content was replaced loses its verdict, and one whose content has a verdict takes that."""
        with self._catalog.writing() as db:
            if not db.execute("SELECT 1 FROM votes").fetchone():
                return
            names = [(row.id, row.dataset) for row in replaced]
            db.executemany("UPDATE memes SET verdict = NULL WHERE id = ? AND dataset = ?", names)
            voted = f"SELECT content FROM votes WHERE content IN {LIST}"
            db.execute(
                f"UPDATE memes SET verdict = {VERDICT} "
                f"WHERE content IN ({voted}) AND verdict IS NULL AND given_label IS NULL",
                (json.dumps([row.content() for row in written]),),
            )

    def layouts(self, image_hashes: Iterable[str]) -> dict[str, str]:
        """Return the layout of each of these images that some meme has one of."""
        return self._of_images("layout", image_hashes)

    def _of_images(self, column: str, image_hashes: Iterable[str]) -> dict[str, str]:
        query = f"SELECT {column} FROM memes WHERE picture_hash = value AND {column} IS NOT NULL LIMIT 1"
        query = f"SELECT value, ({query}) AS found FROM json_each(?) WHERE found IS NOT NULL"
        with self._catalog.reading() as db:
            return dict(db.execute(query, (json.dumps(list(image_hashes)),)).fetchall())

    def hold_views(self, memes: Iterable[Meme]) -> None:
        """Keep the values of these stored memes' views for as long as the memes, and give them any layout they lack."""
        by_name = {(meme.dataset, meme.id): meme for meme in memes}
        if not by_name:
            return
        columns = "dataset, id, key, layout, picture_hash, text_hash, both_hash, post_hash"
        held: set[tuple[str, int]] = set()
        with self._catalog.writing() as db:
            for dataset, id, key, layout, *filed_under in self._by_name(columns, by_name):
                meme = by_name[dataset, id]
                if meme.image_hash not in filed_under:  # another job has replaced its image
                    continue
                addresses = {view.address(reads) for view in meme.views for reads in READS}
                addresses |= {view.frame_hash for view in meme.views}
                held |= {(address, key) for address in addresses - {*filed_under, _NO_POST} if address}
                if meme.layout and not layout:
                    db.execute("UPDATE memes SET layout = ? WHERE key = ?", (meme.layout, key))
            for_rows(db, "INSERT OR IGNORE INTO held {rows}", sorted(held))

    def as_meme(self, row: MemeRow) -> Meme:
        """Without its votes."""
        return self._meme(dict(zip(_COLUMNS, row, strict=True)) | {"label": row.given_label, "verdict": None})

    def remove(self, memes: Sequence[Meme]) -> set[str]:
        """With their decisions, their entries in banks and any votes that no copy shares. Returns their hashes."""
        with self._catalog.writing() as db:
            stored = list(self.get_many((meme.dataset, meme.id) for meme in memes).values())
            keys = (json.dumps(list(self.keys(stored).values())),)
            held = {address for (address,) in db.execute(f"SELECT input FROM held WHERE meme IN {LIST}", keys)}
            db.execute(f"DELETE FROM memes WHERE key IN {LIST}", keys)
            copy = "(SELECT min(key) FROM memes WHERE memes.content = history.content)"
            db.execute(f"UPDATE history SET meme = coalesce({copy}, meme) WHERE meme IN {LIST}", keys)
            for table in ("votes", "history"):
                db.execute(
                    f"DELETE FROM {table} WHERE content IN (SELECT content FROM history WHERE meme IN {LIST})", keys
                )
            db.execute(f"UPDATE draws SET meme = NULL, score = round(score, 3) WHERE meme IN {LIST}", keys)
            for table in ("decisions", "held", "known"):
                db.execute(f"DELETE FROM {table} WHERE meme IN {LIST}", keys)
        return held.union(*map(_addresses, stored))

    def unused(self, addresses: Iterable[str]) -> list[str]:
        holders = [f"memes WHERE {STORED_READS[reads]}_hash" for reads in READS] + ["held WHERE input"]
        free = " AND ".join(
            [f"value != '{_NO_POST}'", *(f"NOT EXISTS (SELECT 1 FROM {one} = value)" for one in holders)]
        )
        with self._catalog.reading() as db:
            rows = db.execute(f"SELECT value FROM json_each(?) WHERE {free}", (json.dumps(list(addresses)),))
            return [address for (address,) in rows]
