"""Convert between a meme and its row in the catalog, and merge a stored meme with what a later source says."""

import json
import sqlite3
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from memesift._core.records import Meme, both_address, content_address, digest
from memesift.store.image_copies import copy_of
from memesift.store.places import Places

to_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


class MemeRow(NamedTuple):
    """A row holds what a source says of a meme, in the catalog's own form."""

    dataset: str
    id: str
    image: str
    image_hash: str | None
    text: str | None
    text_source: Literal["given", "ocr"] | None
    columns: str  # JSON
    listings: str  # JSON
    given_label: int | None
    post: str | None
    plain_text: str | None  # None where it equals the text
    text_is_trusted: bool
    layout: str | None

    def hashes(self) -> tuple[str | None, str | None, str | None]:
        """Return the hashes of its text, of its image with its text, and of its post."""
        plain_text = self.text if self.plain_text is None else self.plain_text
        text_hash = None if plain_text is None else digest(plain_text)
        both_hash = text_hash and self.image_hash and both_address(self.image_hash, text_hash)
        post_hash = self.post and digest(self.post)
        return text_hash, both_hash, post_hash

    def content(self) -> str:
        """Return the key that its copies share, which is the same as `Meme.content_key`."""
        text_hash, _, post_hash = self.hashes()
        given_text_hash = text_hash if self.text_source == "given" else None
        return content_address(self.image_hash, given_text_hash, post_hash)

    def is_outdated_by(self, new: "MemeRow") -> bool:
        """Tell whether `new` corrects something that this row's views were made of."""
        if self.image_hash != new.image_hash or (self.post and self.post != new.post):
            return True
        return self.text is not None and self.text != new.text


# The catalog says "picture" for the image.
ROW_COLUMNS = [field.replace("image", "picture") for field in MemeRow._fields]


class RowConverter:
    """It converts for one store, since an image's path depends on where that store is and has been."""

    def __init__(self, folder: Path, places: Places) -> None:
        self._folder = folder.absolute()
        self._places = places

    def to_meme(self, row: sqlite3.Row | dict[str, Any]) -> Meme:
        """Build a meme from all the columns of its row, with the path where its image is now."""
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

    def to_row(self, meme: Meme, given_label: int | None) -> MemeRow:
        """Return the row to store for a meme. `given_label` is its label from a source, and never from votes."""
        return MemeRow(
            dataset=meme.dataset,
            id=meme.id,
            image=self._stored_path(meme),
            image_hash=meme.image_hash,
            text=meme.text,
            text_source=meme.text_source,
            columns=to_json(meme.columns) if meme.columns else "{}",
            listings=_listings_json(meme.listings),
            given_label=given_label,
            post=meme.post,
            plain_text=None if meme.plain_text == meme.text else meme.plain_text,
            text_is_trusted=meme.text_is_trusted or meme.text_source != "given",
            layout=meme.layout,
        )

    def _stored_path(self, meme: Meme) -> str:
        """Return the image's path as it is stored: relative for a copy in the store, and absolute for any other."""
        image_hash = meme.image_hash or ""
        if meme.needs_copy:
            return copy_of(image_hash)
        path = str(meme.image if meme.image.is_absolute() else meme.image.absolute())
        # Testing the ending first spares building a path for nearly every meme.
        if path.endswith(image_hash) and path == str(self._folder / copy_of(image_hash)):
            return copy_of(image_hash)
        return path


@lru_cache(1024)
def _listings_json(listings: frozenset[tuple[str, str]]) -> str:
    return json.dumps(sorted(listings))


def split_names(listings_json: str) -> list[str]:
    """Return the splits that a row's `listings` column names, each once."""
    return list(dict(json.loads(listings_json)))


def merge(old: Meme, new: Meme, relisted: frozenset[str] = frozenset()) -> Meme:
    """Return `new`, filled in with what only `old` knows.

    If `new` names splits, they replace those that `old` has from the `relisted` sources.
    """
    kept_listings = old.listings
    if new.listings:
        kept_listings = frozenset((split, source) for split, source in old.listings if source not in relisted)
    merged = new.changed(
        label=old.label if new.label is None else new.label,
        columns={**old.columns, **new.columns},
        listings=new.listings | kept_listings,
        post=new.post or old.post,
    )

    is_same_image = old.image_hash == new.image_hash
    if is_same_image and new.layout is None:
        merged = merged.changed(layout=old.layout)

    is_reread = new.text is not None and old.text_source == "ocr"
    brings_text = new.text_source == "given" or is_reread
    if is_same_image and old.text is not None and not brings_text:
        merged = merged.changed(text=old.text, text_source=old.text_source, text_is_trusted=old.text_is_trusted)
    if merged.text == old.text:  # it stays filed where its values are
        merged = merged.changed(plain_text=old.plain_text)
    return merged
