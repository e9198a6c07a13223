"""Keep features by their names, and their values by the hash of the input."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from memesift._core import paths
from memesift._core.errors import InputError, StoreError
from memesift._core.records import STORED_READS, Array, Identity, Value, to_float16
from memesift.store.catalog import LIST, Catalog, for_rows
from memesift.store.places import Places

if TYPE_CHECKING:
    from memesift.store.arrays import FeatureArray


def _float16_bytes(array: Array) -> bytes:
    return array.astype("<f2", copy=False).tobytes()


def _stacked(arrays: Sequence[Array]) -> Array:
    """Stack arrays of one shape into a single array of float16.

    `np.stack` would let go of the interpreter for each row, and then wait behind a job's other threads.
    """
    import numpy as np

    with np.errstate(over="ignore"):
        content = b"".join(map(_float16_bytes, arrays))
    return np.frombuffer(content, "<f2").reshape(len(arrays), *arrays[0].shape)


def _checksum(array: Array | None, text: str | None, details: str | None) -> int:
    """Return the CRC-32 of all three parts of a value. `details` is its JSON."""
    start = 0 if array is None else zlib.crc32(_float16_bytes(array))
    return zlib.crc32(f"{text}\0{details}".encode(), start)


class FeatureTable:
    """An entry of the catalog holds a value's text, details and checksum, and points to its row in an array."""

    def __init__(self, catalog: Catalog, places: Places) -> None:
        self._catalog = catalog
        self._places = places

    def _parse_identity(self, stored: str) -> Identity:
        """Read an identity from its stored JSON, with the paths where its checkpoints are now."""
        return Identity.from_json(paths.with_checkpoints(json.loads(stored), self._places.checkpoint))

    def named(self) -> dict[str, Identity]:
        """Return the identity of each feature that has a name, in the order of the names."""
        with self._catalog.reading() as db:
            rows = db.execute(
                "SELECT name, identities.identity FROM features JOIN identities ON features.identity = key "
                "ORDER BY name"
            )
            return {name: self._parse_identity(identity) for name, identity in rows}

    def identities(self) -> list[Identity]:
        """Return all identities, also those without a name, such as the OCR that ran for memes without text."""
        with self._catalog.reading() as db:
            return [self._parse_identity(stored) for (stored,) in db.execute("SELECT identity FROM identities")]

    def name(self, name: str, identity: Identity, *, replace: bool = False) -> None:
        """Give an identity this name. A name that another has raises `InputError`, unless `replace` is set."""
        with self._catalog.writing() as db:
            self._register(db, identity)
            holder = self.named().get(name)
            if holder == identity:
                return
            if holder and not replace:
                raise InputError(f"Another job has just given the name `{name}` to {holder.checkpoint}.")
            db.execute("INSERT OR REPLACE INTO features VALUES (?, ?)", (name, identity.key))

    def _register(self, db: sqlite3.Connection, identity: Identity) -> None:
        """Add an identity to the catalog, or update what does not decide its key, such as its checkpoint's path."""
        db.execute(
            "INSERT INTO identities (key, identity) VALUES (?, ?) "
            "ON CONFLICT (key) DO UPDATE SET identity = excluded.identity WHERE identity != excluded.identity",
            (identity.key, json.dumps(identity.to_json(), sort_keys=True)),
        )

    def state(self, identity: Identity) -> sqlite3.Row:
        """Return the identity's row of the table `identities`, with the counts of committed and indexed rows."""
        with self._catalog.reading() as db:
            row: sqlite3.Row = db.execute("SELECT * FROM identities WHERE key = ?", (identity.key,)).fetchone()
        return row

    def shape(self, identity: Identity) -> list[int]:
        """Return the shape of one value. It is empty for a text feature, and before the first value."""
        return list(json.loads(self.state(identity)["shape"] or "[]"))

    def rows(self, identity: Identity) -> "FeatureArray":
        """Open the array that holds this feature's values."""
        from memesift.store.arrays import FeatureArray

        return FeatureArray(self._catalog.folder / "features" / identity.key, self.shape(identity))

    def coverage(self, identity: Identity) -> int:
        """Count the memes that have a value of this feature."""
        join = f"memes JOIN entries ON input = {STORED_READS[identity.reads]}_hash AND identity = ?"
        return self._catalog.number(f"SELECT count(*) FROM {join}", identity.key)

    def tombstones(self, identity: Identity) -> list[int]:
        """Return the rows of this feature that are deleted, and still to be erased from the files."""
        with self._catalog.reading() as db:
            return [row for (row,) in db.execute("SELECT row FROM tombstones WHERE identity = ?", (identity.key,))]

    def _entries(self, identity: Identity, inputs: Iterable[str], columns: str = "*") -> list[sqlite3.Row]:
        """Select these columns from the feature's entries for these input hashes."""
        with self._catalog.reading() as db:
            # The + keeps SQLite from walking all of an identity's entries by their rows.
            query = f"SELECT {columns} FROM entries WHERE input IN {LIST} AND +identity = ?"
            return db.execute(query, (json.dumps(list(inputs)), identity.key)).fetchall()

    def present(self, identity: Identity, inputs: Iterable[str]) -> set[str]:
        """Return those of these input hashes that have a value of this feature."""
        joined = self._entries(identity, inputs, "group_concat(input)")[0][0]
        return set(joined.split(",")) if joined else set()

    def details(self, identity: Identity) -> dict[str, Any]:
        """Return the details of each value that has any, by the hash of its input."""
        with self._catalog.reading() as db:
            query = "SELECT input, details FROM entries WHERE identity = ? AND details IS NOT NULL"
            return {address: json.loads(details) for address, details in db.execute(query, (identity.key,))}

    def get(self, identity: Identity, inputs: Iterable[str]) -> dict[str, Value]:
        """Return the stored values of these input hashes. A damaged one raises `StoreError`."""
        with self._catalog.reading():
            values = self.check(identity, self._entries(identity, inputs))
        self._refuse_damage(identity, sum(value is None for value in values.values()))
        return {address: value for address, value in values.items() if value is not None}

    def vectors(self, identity: Identity, rows: Sequence[int]) -> tuple[Array, Array]:
        """Return those of these rows that are not deleted, and their vectors. A damaged one raises `StoreError`."""
        import numpy as np

        query = f"SELECT row, text, details, checksum FROM entries WHERE identity = ? AND row IN {LIST}"
        with self._catalog.reading() as db:
            entries = db.execute(query, (identity.key, json.dumps(list(rows)))).fetchall()
            live = [entry[0] for entry in entries]
            matrix = self.rows(identity).read(live)
        damaged = 0
        for vector, (_, text, details, checksum) in zip(matrix, entries, strict=True):
            if _checksum(vector, text, details) != checksum:
                damaged += 1
        self._refuse_damage(identity, damaged)
        return np.array(live, dtype=np.int64), matrix

    def _refuse_damage(self, identity: Identity, count: int) -> None:
        """Raise `StoreError` unless `count`, the number of damaged values, is 0."""
        if count:
            folder = self._catalog.folder
            raise StoreError(
                f"{folder}: {count} values of `{identity.encoder}` are damaged. "
                f"Encode them again with: memesift embed --store {folder} --repair"
            )

    def check(self, identity: Identity, entries: Sequence[sqlite3.Row]) -> dict[str, Value | None]:
        """Read each entry's value, and return them by input hash, with None for one that fails its checksum."""
        arrays: Sequence[Array | None] = [None] * len(entries)
        if entries and identity.kind != "text":
            arrays = list(self.rows(identity).read([entry["row"] for entry in entries]))
        values: dict[str, Value | None] = {}
        for entry, array in zip(entries, arrays, strict=True):
            text = entry["text"]
            details = entry["details"]
            if _checksum(array, text, details) == entry["checksum"]:
                values[entry["input"]] = Value(array, text, details and json.loads(details))
            else:
                values[entry["input"]] = None
        return values

    def put(self, identity: Identity, values: Mapping[str, Value]) -> None:
        """Store values by the hash of their input. An input that already has a value keeps it."""
        with self._catalog.writing() as db:
            self._register(db, identity)
            taken = self.present(identity, values)  # another writer may have been quicker
            new = {address: value for address, value in values.items() if address not in taken}
            first = self.state(identity)["rows"]
            if new and identity.kind != "text":
                self._append(db, identity, first, [value.array for value in new.values()])
            entries = []
            for row, (address, value) in enumerate(new.items(), first):
                details = None if value.details is None else json.dumps(value.details, ensure_ascii=False)
                array_row = None if identity.kind == "text" else row
                checksum = _checksum(value.array, value.text, details)
                entries.append((identity.key, address, array_row, value.text, details, checksum))
            for_rows(db, "INSERT INTO entries {rows}", entries)

    def _append(self, db: sqlite3.Connection, identity: Identity, first: int, arrays: list[Any]) -> None:
        """Check these arrays, and write them to the feature's array from row `first` on."""
        matrix = to_float16(_stacked(arrays))
        if matrix is None:
            raise InputError(f"`{identity.encoder}`: values that are not finite in float16 can't be stored")
        shape = json.dumps(matrix.shape[1:])
        stored = self.state(identity)["shape"]
        if stored not in (None, shape):
            raise InputError(f"`{identity.encoder}`: values of shape {shape}, where the store's have {stored}")
        query = "UPDATE identities SET shape = ?, rows = ? WHERE key = ?"
        db.execute(query, (shape, first + len(matrix), identity.key))
        self.rows(identity).append(first, matrix)

    def drop(self, inputs: Iterable[str], identity: Identity | None = None) -> None:
        """Delete the values of these input hashes, for one feature or for all.

        Their entries go at once. Their rows wait, as tombstones, for `Store.compact`.
        """
        condition = f"input IN {LIST} AND identity = coalesce(?, identity)"
        parameters = (json.dumps(list(inputs)), identity and identity.key)
        with self._catalog.writing() as db:
            deleted = f"SELECT identity, row FROM entries WHERE {condition} AND row IS NOT NULL"
            db.execute(f"INSERT INTO tombstones {deleted}", parameters)
            db.execute(f"DELETE FROM entries WHERE {condition}", parameters)
