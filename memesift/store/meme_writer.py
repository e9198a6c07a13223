"""Add memes to the catalog, merge them with what it has, and remove them with all that refers to them."""

import json
import sqlite3
from collections.abc import Iterable, Mapping, Sequence

from memesift._core.records import READS, Meme
from memesift.store.catalog import LIST, MEME_KEY, Catalog, for_rows
from memesift.store.meme_rows import ROW_COLUMNS, MemeRow, RowConverter, merge
from memesift.store.memes import MemeTable, Name
from memesift.store.schema import VERDICT

_WRITTEN_COLUMNS = [*ROW_COLUMNS, "text_hash", "both_hash", "post_hash"]
_UPDATES = [f"{column} = excluded.{column}" for column in _WRITTEN_COLUMNS if column not in ("dataset", "id")]
_UPSERT = (
    f"INSERT INTO memes ({', '.join(_WRITTEN_COLUMNS)}) {{rows}} "
    f"ON CONFLICT (id, dataset) DO UPDATE SET {', '.join(_UPDATES)}"
)


class MemeWriter:
    """Each change returns the input hashes that it released, so that the caller can drop values that nothing needs."""

    def __init__(self, catalog: Catalog, memes: MemeTable, converter: RowConverter) -> None:
        self._catalog = catalog
        self._memes = memes
        self._converter = converter

    def put(self, memes: Sequence[Meme], relisted: frozenset[str]) -> set[str]:
        """Add or merge these memes, and return the input hashes that they had and don't have any more.

        `relisted` names the sources that were read again, whose earlier splits give way.
        """
        with self._catalog.writing() as db:
            stored = self._memes.rows((meme.dataset, meme.id) for meme in memes)
            changed = self._changed_rows(memes, stored, relisted)
            for_rows(db, _UPSERT, [(*row, *row.hashes()) for row in changed.values()])

            updates = [(stored[name], new) for name, new in changed.items() if name in stored]
            replaced = [old for old, new in updates if old.content() != new.content()]
            _share_verdicts(db, changed.values(), replaced)

            released: set[str] = set()
            for old, new in updates:
                released |= _release_outdated(db, old, new)
        return released

    def _changed_rows(
        self, memes: Sequence[Meme], stored: Mapping[Name, MemeRow], relisted: frozenset[str]
    ) -> dict[Name, MemeRow]:
        """Merge each meme with its stored row, and return the rows that are new or have changed."""
        changed: dict[Name, MemeRow] = {}
        for meme in memes:
            name = (meme.dataset, meme.id)
            old = changed.get(name) or stored.get(name)
            given_label = meme.label if meme.verdict is None else None  # with a verdict, the label is from the votes
            if old and given_label is None:
                given_label = old.given_label
            new = self._converter.to_row(meme, given_label)
            if old and new != old:
                merged = merge(self._memes.as_meme(old), meme, relisted)
                new = self._converter.to_row(merged, given_label)
            if new != old:
                changed[name] = new
        return changed

    def remove(self, memes: Sequence[Meme]) -> set[str]:
        """Remove these memes, and return the input hashes that they had.

        Their decisions and their entries in banks go with them, and so do any votes that no copy shares.
        """
        with self._catalog.writing() as db:
            stored = list(self._memes.get_many((meme.dataset, meme.id) for meme in memes).values())
            keys = json.dumps(list(self._memes.keys(stored).values()))
            released = {address for (address,) in db.execute(f"SELECT input FROM held WHERE meme IN {LIST}", (keys,))}
            db.execute(f"DELETE FROM memes WHERE key IN {LIST}", (keys,))
            _move_or_remove_votes(db, keys)
            db.execute(f"UPDATE draws SET meme = NULL, score = round(score, 3) WHERE meme IN {LIST}", (keys,))
            for table in ("decisions", "held", "known"):
                db.execute(f"DELETE FROM {table} WHERE meme IN {LIST}", (keys,))
        for meme in stored:
            released |= _input_hashes(meme)
        return released


def _share_verdicts(db: sqlite3.Connection, written: Iterable[MemeRow], replaced: Sequence[MemeRow]) -> None:
    """Clear the verdict of each meme whose content was `replaced`, and give each `written` meme its content's."""
    if not db.execute("SELECT 1 FROM votes").fetchone():
        return
    names = [(row.id, row.dataset) for row in replaced]
    db.executemany("UPDATE memes SET verdict = NULL WHERE id = ? AND dataset = ?", names)
    voted = f"SELECT content FROM votes WHERE content IN {LIST}"
    db.execute(
        f"UPDATE memes SET verdict = {VERDICT} WHERE content IN ({voted}) AND verdict IS NULL AND given_label IS NULL",
        (json.dumps([row.content() for row in written]),),
    )


def _release_outdated(db: sqlite3.Connection, old: MemeRow, new: MemeRow) -> set[str]:
    """Delete the decision and the held views that a meme's new row outdates, and return the input hashes it lost."""
    name = (old.id, old.dataset)
    released = {old.image_hash, *old.hashes()} - {new.image_hash, *new.hashes()}
    if old.image_hash != new.image_hash:
        db.execute(f"DELETE FROM decisions WHERE meme = {MEME_KEY}", name)
    if old.is_outdated_by(new):
        held = db.execute(f"SELECT input FROM held WHERE meme = {MEME_KEY}", name)
        released.update(address for (address,) in held)
        db.execute(f"DELETE FROM held WHERE meme = {MEME_KEY}", name)
    return {address for address in released if address}


def _move_or_remove_votes(db: sqlite3.Connection, keys_json: str) -> None:
    """Move the votes on these deleted memes to a copy that is left, and delete them where there is none."""
    first_copy = "(SELECT min(key) FROM memes WHERE memes.content = history.content)"
    db.execute(f"UPDATE history SET meme = coalesce({first_copy}, meme) WHERE meme IN {LIST}", (keys_json,))
    orphaned = f"SELECT content FROM history WHERE meme IN {LIST}"
    for table in ("votes", "history"):
        db.execute(f"DELETE FROM {table} WHERE content IN ({orphaned})", (keys_json,))


def _input_hashes(meme: Meme) -> set[str]:
    """Return the hashes that a meme's values are filed under: of its image, its text, both, and its post."""
    view = meme.whole()
    addresses = [view.address(reads) for reads in READS]
    return {address for address in addresses if address}
