"""Decide which meme each row of a job is: a new one, one that is known, or a clash."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, cast

from memesift._core.records import Meme, Problem
from memesift._core.spelling import argument
from memesift.pipeline.engine.batch import Item
from memesift.pipeline.engine.posts import is_another_post, variant_id
from memesift.sources.opening import Source
from memesift.sources.streams import StandardInput
from memesift.store import Store
from memesift.store.meme_rows import MemeRow, merge
from memesift.store.memes import Name


class _Origin(NamedTuple):
    """An origin is the file, splits and label of a row. Many rows share one."""

    file: str | None
    listings: frozenset[tuple[str, str]]
    label: int | None


class _EarlierRow(NamedTuple):
    """It holds what a later row with the same id must agree with."""

    origin: _Origin
    line: int | None
    text_hash: int | None


class _EarlierRows:
    """It remembers the last accepted row of every id in a job. Each takes some 150 bytes."""

    _RECORD = struct.Struct("<iqq")  # the origin's number, the line or 0, and the text's hash or 0

    def __init__(self) -> None:
        self._records: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._numbers: dict[tuple[object, ...], int] = {}
        self._origins: list[_Origin] = []

    def get(self, dataset: str, id: str) -> _EarlierRow | None:
        """Return what is remembered of the row with this id, if the job has had one."""
        record = self._records[dataset].get(id)
        if record is None:
            return None
        number, line, text_hash = self._RECORD.unpack(record)
        return _EarlierRow(origin=self._origins[number], line=line or None, text_hash=text_hash or None)

    def put(self, meme: Meme, text_hash: int | None) -> None:
        """Remember this meme's row under its id."""
        origin = meme.file, meme.listings, meme.label
        number = self._numbers.setdefault(origin, len(self._origins))
        if number == len(self._origins):
            self._origins.append(_Origin(*origin))
        self._records[meme.dataset][meme.id] = self._RECORD.pack(number, meme.line or 0, text_hash or 0)


class IdResolver:
    """It settles the ids of a job's rows, one batch at a time.

    Within one job rows must agree. Between jobs the later one is a correction, unless it is someone else's post.
    """

    def __init__(self, store: Store | None) -> None:
        """Without a store, the job is taken to be the first into a new one."""
        self._store = store
        self._earlier = _EarlierRows()
        self._uncommitted: dict[Name, Meme] = {}
        # The ids of uncommitted memes and of this batch's, by `_numeric_id_key`.
        self._numbered: dict[tuple[str, str, str | None, str], str] = {}
        self._stored: dict[Name, MemeRow] = {}  # for this batch
        self._renamed = 0
        self._first_renamed = ("", "")
        self._variants = 0
        self._changed = 0
        self._first_changed = ""

    @property
    def notes(self) -> list[str]:
        """Return notes on the ids that were made longer, the images that changed, and the posts that shared an id."""
        notes = []
        if self._renamed:
            old_id, new_id = self._first_renamed
            notes.append(
                f"{self._renamed} ids already belong to other images, so these memes got longer ones: "
                f"{old_id!r} is {new_id!r}. Use {argument('dataset')} to keep collections apart."
            )
        if self._changed:
            notes.append(
                f"{self._changed} images have changed, such as that of {self._first_changed!r}. "
                "Those memes lose their verdicts, and keep a label file's labels where no new ones were given."
            )
        if self._variants:
            notes.append(f"{self._variants} rows have the id of another post, so they are kept as ID#HASH")
        return notes

    def committed(self, memes: Iterable[Meme]) -> None:
        """Stop holding these memes in memory, since the store now has them."""
        for meme in memes:
            name = meme.dataset, meme.id
            waiting = self._uncommitted.get(name)
            if waiting and waiting.line == meme.line and waiting.file == meme.file:
                del self._uncommitted[name]
                if meme.id.isdecimal():
                    self._numbered.pop(_numeric_id_key(meme.dataset, meme.id, meme.image_hash, meme.image), None)

    def __call__(self, items: Sequence[Item]) -> list[Item]:
        """Return the items with each meme's id settled, or with a problem in the place of a meme that clashes."""
        memes = [item for item in items if isinstance(item, Meme)]
        self._stored = self._rows((meme.dataset, meme.id) for meme in memes)
        self._load_other_spellings(memes)
        has_repeats = len({(meme.dataset, meme.id) for meme in memes}) < len(memes)
        clashing = [meme for meme in memes if has_repeats or not self._is_free(meme.id, meme)]
        self._stored |= self._rows((meme.dataset, id) for meme in clashing for id in _longer_ids(meme))
        return [item if isinstance(item, Problem) else self._resolve(item) for item in items]

    def _load_other_spellings(self, memes: Sequence[Meme]) -> None:
        """Load the stored rows that have these memes' numeric ids with more or fewer leading zeros.

        Copies of Hateful Memes write one id as 8291 and as "08291".
        """
        numbered = [meme for meme in memes if meme.id.isdecimal() and (meme.dataset, meme.id) not in self._stored]
        if not (numbered and self._store):
            return
        for row in self._store.memes.numbered_alike(numbered):
            self._stored[row.dataset, row.id] = row
            key = _numeric_id_key(row.dataset, row.id, row.image_hash, Path(row.image))
            self._numbered.setdefault(key, row.id)

    def _rows(self, names: Iterable[Name]) -> dict[Name, MemeRow]:
        """Return the store's rows for those of these datasets and ids that it has."""
        return self._store.memes.rows(names) if self._store else {}

    def _as_meme(self, row: MemeRow) -> Meme:
        return cast(Store, self._store).memes.as_meme(row)

    def _as_separate_post(self, meme: Meme) -> Meme:
        """Return the meme as `ID#HASH` if someone else's post has the id that it came with, and else as it is."""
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
        """Return the meme with its final id and what is already known of it, or the problem that it clashes."""
        meme = self._as_separate_post(meme)
        earlier = self._earlier.get(meme.dataset, meme.id)
        if earlier and _repeats(meme, earlier):
            return _problem(meme, f"the id {meme.id!r} repeats line {earlier.line}")
        id = self._free_id(meme)
        if id is None:
            advice = f"Use another {argument('dataset')}."
            return _problem(meme, f"the id {meme.id!r} has another image in {meme.dataset}. {advice}")
        if id != meme.id:
            meme = self._with_new_id(meme, id)

        stored = self._stored.get((meme.dataset, id))
        text_hash = None if meme.text is None else hash(meme.text)
        earlier = self._earlier.get(meme.dataset, id)
        if earlier:
            part = _contradicted_part(earlier, meme.label, text_hash)
            if part:
                return _problem(meme, f"the id {id!r} has another {part} at {earlier.origin.file}:{earlier.line}")
            meme = self._merged(meme, earlier.origin)
            if text_hash is None:
                text_hash = earlier.text_hash
        self._earlier.put(meme, text_hash)
        self._uncommitted[meme.dataset, id] = meme if meme.content is None else meme.changed(content=None)

        if not stored:
            return meme
        if stored.image_hash == meme.image_hash:
            return _as_stored(meme, stored)
        self._changed += 1
        self._first_changed = self._first_changed or id
        return meme

    def _with_new_id(self, meme: Meme, id: str) -> Meme:
        """Return the meme under another id. If that is a longer one, with a prefix, count it for the notes."""
        if "/" in id:
            if not self._renamed:
                self._first_renamed = meme.id, id
            self._renamed += 1
        return meme.changed(id=id)

    def _merged(self, meme: Meme, origin: _Origin) -> Meme:
        """Merge a row into the meme that the job's earlier row with its id, from `origin`, has made."""
        known = self._uncommitted.get((meme.dataset, meme.id))
        if known is None:
            stored = self._stored.get((meme.dataset, meme.id))
            known = self._as_meme(stored) if stored else meme
        return merge(known.changed(label=origin.label, listings=origin.listings), meme)

    def _free_id(self, meme: Meme) -> str | None:
        """Return the row's id, or `SPLIT/ID` or `FOLDER/ID` if another image has it, or None if all are taken.

        A numeric id takes the spelling that its meme was first given.
        """
        if not self._is_free(meme.id, meme):
            return next((id for id in _longer_ids(meme) if self._is_free(id, meme)), None)
        if meme.id.isdecimal() and (meme.dataset, meme.id) not in self._stored:
            return self._numbered.setdefault(
                _numeric_id_key(meme.dataset, meme.id, meme.image_hash, meme.image), meme.id
            )
        return meme.id

    def _is_free(self, id: str, meme: Meme) -> bool:
        """Tell whether this meme may have the id: no meme has it, or one with the same image or the same path."""
        holder = self._uncommitted.get((meme.dataset, id)) or self._stored.get((meme.dataset, id))
        # The same bytes elsewhere are a moved image, and the same path with other bytes an edited one.
        if holder is None or holder.image_hash == meme.image_hash:
            return True
        if not isinstance(holder, Meme):
            holder = self._as_meme(holder)
        return bool(meme.image.name) and holder.image.resolve() == meme.image.resolve()


def _repeats(meme: Meme, earlier: _EarlierRow) -> bool:
    """Tell whether the earlier row with this meme's id is another line of the same file, in the same splits."""
    return meme.file == earlier.origin.file and meme.line != earlier.line and meme.listings == earlier.origin.listings


def _contradicted_part(earlier: _EarlierRow, label: int | None, text_hash: int | None) -> str | None:
    """Return "label" or "text" if both a row and the earlier one give that part, and they differ."""
    if None not in (earlier.origin.label, label) and earlier.origin.label != label:
        return "label"
    if None not in (earlier.text_hash, text_hash) and earlier.text_hash != text_hash:
        return "text"
    return None


def _as_stored(meme: Meme, row: MemeRow) -> Meme:
    """Add what the store knows of the same image, so that it is neither read nor searched for panels again."""
    fields: dict[str, object] = {"layout": row.layout, "is_stored": True, "post": meme.post or row.post}
    if meme.text is None:
        fields |= {"text": row.text, "text_source": row.text_source, "text_is_trusted": bool(row.text_is_trusted)}
    if meme.text in (None, row.text):
        fields["plain_text"] = row.text if row.plain_text is None else row.plain_text
    return meme.changed(**fields)


def keep_dataset_names(sources: Sequence[Source], store: Store) -> Sequence[Source]:
    """Give each source, in place, the name under which the store knows its dataset, and return the sources.

    So a dataset that is named after the project's folder keeps its name when that folder gets another.
    """
    stored_name = cache(store.places.dataset)
    for source in sources:
        if not isinstance(source, StandardInput):
            source.dataset = stored_name(source.dataset)
    return sources


def _longer_ids(meme: Meme) -> list[str]:
    """Return the ids to try when another image has the meme's: `SPLIT/ID` for each split, and then `FOLDER/ID`."""
    return [f"{prefix}/{meme.id}" for prefix in (*meme.splits, meme.image.parent.name) if prefix]


def _numeric_id_key(dataset: str, id: str, image_hash: str | None, image: Path) -> tuple[str, str, str | None, str]:
    """Return a key that is the same for two spellings of one meme's numeric id, such as 8291 and 08291."""
    return dataset, id.lstrip("0"), image_hash, image.name


def _problem(meme: Meme, cause: str) -> Problem:
    """Return the problem that rejects this meme's row."""
    return Problem(file=meme.file or str(meme.image), line=meme.line, id=meme.id, cause=cause)
