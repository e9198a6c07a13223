"""Decide which meme a row is: a new one, one that is known, or a clash."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from memesift.pipeline.featurise import Item
from memesift.records import Meme, Problem
from memesift.store import Store
from memesift.store.memes import merge


class Admissions:
    """Within one job rows must agree. Between jobs the later one is a correction."""

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._seen: dict[tuple[str, str], Meme] = {}
        self._renamed: list[tuple[str, str]] = []
        self._changed: list[str] = []

    @property
    def notes(self) -> list[str]:
        notes = []
        if self._renamed:
            notes.append(
                f"{len(self._renamed)} ids already belong to other pictures, so these memes got longer ones: "
                "{!r} is {!r}. Use --dataset to keep collections apart.".format(*self._renamed[0])
            )
        if self._changed:
            notes.append(
                f"{len(self._changed)} pictures have changed, such as that of {self._changed[0]!r}. "
                "Those memes keep their old labels where no new ones were given."
            )
        return notes

    def stored(self) -> Iterator[Meme]:
        """The admitted memes, as the store has them now."""
        return filter(None, (self._stored(*name) for name in self._seen))

    def __call__(self, items: Iterable[Item | Problem]) -> Iterator[Item | Problem]:
        for item in items:
            if isinstance(item, Problem):
                yield item
            elif isinstance(admitted := self._admit(item.meme), Problem):
                yield admitted
            else:
                yield replace(item, meme=admitted)

    def _stored(self, dataset: str, id: str) -> Meme | None:
        return self._store.memes.get(dataset, id) if self._store else None

    def _admit(self, meme: Meme) -> Meme | Problem:
        first = self._seen.get((meme.dataset, meme.id))
        if first and meme.file == first.file and meme.line != first.line and meme.listings == first.listings:
            return _refuse(meme, f"the id {meme.id!r} repeats line {first.line}")
        id = self._free_id(meme)
        if id is None:
            return _refuse(meme, f"the id {meme.id!r} has another picture in {meme.dataset}. Use another --dataset.")
        if "/" in id and id != meme.id:
            self._renamed.append((meme.id, id))
        meme = replace(meme, id=id)
        if first := self._seen.get((meme.dataset, id)):
            for part, before, now in (("label", first.label, meme.label), ("text", first.text, meme.text)):
                if None not in (before, now) and before != now:
                    return _refuse(meme, f"the id {id!r} has another {part} at {first.file}:{first.line}")
            meme = merge(first, meme)
        self._seen[meme.dataset, id] = replace(meme, content=None)
        old = self._stored(meme.dataset, id)
        if old and old.picture_hash != meme.picture_hash:
            self._changed.append(id)
        elif old and meme.text is None:
            return replace(meme, text=old.text, text_source=old.text_source)  # spares the OCR
        return meme

    def _free_id(self, meme: Meme) -> str | None:
        """The row's own id, unless another picture has it: then `SPLIT/ID`, or `FOLDER/ID`."""
        if meme.id.isdecimal() and self._store and not self._stored(meme.dataset, meme.id):
            # Copies of Hateful Memes write one id as 8291 and as "08291".
            for twin in self._store.memes.reading("picture", [meme.picture_hash or ""]):
                same_file = (twin.dataset, twin.picture.name) == (meme.dataset, meme.picture.name)
                if same_file and twin.id.lstrip("0") == meme.id.lstrip("0"):
                    return twin.id
        for id in (meme.id, *(f"{prefix}/{meme.id}" for prefix in (*meme.splits, meme.picture.parent.name) if prefix)):
            holder = self._seen.get((meme.dataset, id)) or self._stored(meme.dataset, id)
            # The same path with other bytes is an edited picture, and the same bytes elsewhere a moved one.
            if (
                holder is None
                or holder.picture_hash == meme.picture_hash
                or (meme.picture.name and holder.picture.resolve() == meme.picture.resolve())
            ):
                return id
        return None


def _refuse(meme: Meme, cause: str) -> Problem:
    return Problem(meme.file or str(meme.picture), meme.line, meme.id, cause)
