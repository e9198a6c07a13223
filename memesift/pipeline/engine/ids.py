"""Decide which meme each row of a job is: a new one, one that is known, or a clash."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, cast

from memesift._core.records import Meme, Problem
from memesift.pipeline.engine.batch import Item
from memesift.pipeline.engine.posts import is_another_post, variant_id
from memesift.sources.opening import Source
from memesift.sources.streams import StandardInput
from memesift.store import Store
from memesift.store.meme_rows import MemeRow, merge
from memesift.store.memes import Name


class _Origin(NamedTuple):
    file: str | None
    listings: frozenset[tuple[str, str]]
    label: int | None


class _Seen:
    """What a later row must agree with, for every id of a job. Each takes some 150 bytes."""

    _RECORD = struct.Struct("<iqq")  # the origin's number, the line or 0, and the text's hash or 0

    def __init__(self) -> None:
        self._records: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._numbers: dict[tuple[object, ...], int] = {}
        self._origins: list[_Origin] = []

    def get(self, dataset: str, id: str) -> tuple[_Origin, int | None, int | None] | None:
        record = self._records[dataset].get(id)
        if record is None:
            return None
        number, line, text = self._RECORD.unpack(record)
        return self._origins[number], line or None, text or None

    def put(self, meme: Meme, text: int | None) -> None:
        origin = meme.file, meme.listings, meme.label
        number = self._numbers.setdefault(origin, len(self._origins))
        if number == len(self._origins):
            self._origins.append(_Origin(*origin))
        self._records[meme.dataset][meme.id] = self._RECORD.pack(number, meme.line or 0, text or 0)


class IdResolver:
    """Within one job rows must agree. Between jobs the later one is a correction, unless it is someone else's post."""

    def __init__(self, store: Store | None) -> None:
        """Without a store, the job is taken to be the first into a new one."""
        self._store = store
        self._seen = _Seen()
        self._uncommitted: dict[Name, Meme] = {}
        # The ids of uncommitted memes and of this batch's, by `_number`.
        self._numbered: dict[tuple[str, str, str | None, str], str] = {}
        self._stored: dict[Name, MemeRow] = {}  # for this batch
        self._renamed = 0
        self._first_renamed = ("", "")
        self._variants = 0
        self._changed = 0
        self._first_changed = ""

    @property
    def notes(self) -> list[str]:
        renamed = (
            f"{self._renamed} ids already belong to other images, so these memes got longer ones: "
            "{!r} is {!r}. Use --dataset to keep collections apart.".format(*self._first_renamed)
        )
        changed = (
            f"{self._changed} images have changed, such as that of {self._first_changed!r}. "
            "Those memes lose their verdicts, and keep a label file's labels where no new ones were given."
        )
        variants = f"{self._variants} rows have the id of another post, so they are kept as ID#HASH"
        counted = (renamed, self._renamed), (changed, self._changed), (variants, self._variants)
        return [note for note, count in counted if count]

    def committed(self, memes: Iterable[Meme]) -> None:
        """From now on, the store speaks for these."""
        for meme in memes:
            name = meme.dataset, meme.id
            waiting = self._uncommitted.get(name)
            if waiting and waiting.line == meme.line and waiting.file == meme.file:
                del self._uncommitted[name]
                if meme.id.isdecimal():
                    self._numbered.pop(_number(meme.dataset, meme.id, meme.image_hash, meme.image), None)

    def __call__(self, items: Sequence[Item]) -> list[Item]:
        memes = [item for item in items if isinstance(item, Meme)]
        self._stored = self._rows((meme.dataset, meme.id) for meme in memes)
        # Copies of Hateful Memes write one id as 8291 and as "08291".
        numbered = [meme for meme in memes if meme.id.isdecimal() and (meme.dataset, meme.id) not in self._stored]
        alike = self._store.memes.numbered_alike(numbered) if numbered and self._store else []
        for row in alike:
            self._stored[row.dataset, row.id] = row
            self._numbered.setdefault(_number(row.dataset, row.id, row.image_hash, Path(row.image)), row.id)
        repeated = len({(meme.dataset, meme.id) for meme in memes}) < len(memes)
        clashing = [meme for meme in memes if repeated or not self._is_free(meme.id, meme)]
        self._stored |= self._rows((meme.dataset, id) for meme in clashing for id in _longer_ids(meme))
        return [item if isinstance(item, Problem) else self._resolve(item) for item in items]

    def _rows(self, names: Iterable[Name]) -> dict[Name, MemeRow]:
        return self._store.memes.rows(names) if self._store else {}

    def _as_meme(self, row: MemeRow) -> Meme:
        return cast(Store, self._store).memes.as_meme(row)

    def _as_own_post(self, meme: Meme) -> Meme:
        """Give it an id of its own if another post has the one that it came with."""
        if not (meme.columns or meme.post):
            return meme
        holder = self._uncommitted.get((meme.dataset, meme.id))
        row = self._stored.get((meme.dataset, meme.id))
        if holder is None and row:
            holder = self._as_meme(row)
        if holder is None or not is_another_post(holder, meme):
            return meme
        self._variants += 1
        variant = meme.changed(id=variant_id(meme))
        self._stored |= self._rows([(variant.dataset, variant.id)])
        return variant

    def _resolve(self, meme: Meme) -> Item:
        meme = self._as_own_post(meme)
        first = self._seen.get(meme.dataset, meme.id)
        if first:
            origin, line, _ = first
            if meme.file == origin.file and meme.line != line and meme.listings == origin.listings:
                return _refuse(meme, f"the id {meme.id!r} repeats line {line}")
        id = self._free_id(meme)
        if id is None:
            return _refuse(meme, f"the id {meme.id!r} has another image in {meme.dataset}. Use another --dataset.")
        if id != meme.id:
            if "/" in id:
                if not self._renamed:
                    self._first_renamed = meme.id, id
                self._renamed += 1
            meme = meme.changed(id=id)
        old = self._stored.get((meme.dataset, id))
        text = None if meme.text is None else hash(meme.text)
        first = self._seen.get(meme.dataset, id)
        if first:
            origin, line, first_text = first
            for part, before, now in (("label", origin.label, meme.label), ("text", first_text, text)):
                if None not in (before, now) and before != now:
                    return _refuse(meme, f"the id {id!r} has another {part} at {origin.file}:{line}")
            earlier = self._uncommitted.get((meme.dataset, id)) or (self._as_meme(old) if old else meme)
            meme = merge(earlier.changed(label=origin.label, listings=origin.listings), meme)
            text = first_text if text is None else text
        self._seen.put(meme, text)
        self._uncommitted[meme.dataset, id] = meme if meme.content is None else meme.changed(content=None)
        if old and old.image_hash != meme.image_hash:
            self._changed += 1
            self._first_changed = self._first_changed or id
        elif old:
            return _as_stored(meme, old)
        return meme

    def _free_id(self, meme: Meme) -> str | None:
        """The row's own id, unless another image has it: then `SPLIT/ID`, or `FOLDER/ID`."""
        if not self._is_free(meme.id, meme):
            return next((id for id in _longer_ids(meme) if self._is_free(id, meme)), None)
        if meme.id.isdecimal() and (meme.dataset, meme.id) not in self._stored:
            return self._numbered.setdefault(_number(meme.dataset, meme.id, meme.image_hash, meme.image), meme.id)
        return meme.id

    def _is_free(self, id: str, meme: Meme) -> bool:
        holder = self._uncommitted.get((meme.dataset, id)) or self._stored.get((meme.dataset, id))
        # The same bytes elsewhere are a moved image, and the same path with other bytes an edited one.
        if holder is None or holder.image_hash == meme.image_hash:
            return True
        path = (holder if isinstance(holder, Meme) else self._as_meme(holder)).image
        return bool(meme.image.name) and path.resolve() == meme.image.resolve()


def _as_stored(meme: Meme, row: MemeRow) -> Meme:
    """Add what the store knows of the same image, so that it is neither read nor searched for panels again."""
    fields: dict[str, object] = {"layout": row.layout, "is_stored": True, "post": meme.post or row.post}
    if meme.text is None:
        fields |= {"text": row.text, "text_source": row.text_source, "text_is_trusted": bool(row.text_is_trusted)}
    if meme.text in (None, row.text):
        fields["plain_text"] = row.text if row.plain_text is None else row.plain_text
    return meme.changed(**fields)


def keep_dataset_names(sources: Sequence[Source], store: Store) -> Sequence[Source]:
    """A dataset that is named after the project's folder keeps its name when that folder gets another."""
    stored_name = cache(store.places.dataset)
    for source in sources:
        if not isinstance(source, StandardInput):
            source.dataset = stored_name(source.dataset)
    return sources


def _longer_ids(meme: Meme) -> list[str]:
    return [f"{prefix}/{meme.id}" for prefix in (*meme.splits, meme.image.parent.name) if prefix]


def _number(dataset: str, id: str, image_hash: str | None, image: Path) -> tuple[str, str, str | None, str]:
    """The same for two spellings of one meme's id."""
    return dataset, id.lstrip("0"), image_hash, image.name


def _refuse(meme: Meme, cause: str) -> Problem:
    return Problem(meme.file or str(meme.image), meme.line, meme.id, cause)
