"""Add memes to a store in passing, without changing any that it has."""

from collections.abc import Sequence
from dataclasses import replace

from memesift.pipeline.featurise import Fresh
from memesift.records import Meme, is_caption
from memesift.store import Store


def keep(store: Store, memes: Sequence[Meme], values: Fresh) -> list[Meme | None]:
    """Each as it is stored: as `ID#HASH` if another meme has its id. None if it has just been forgotten."""
    kept: list[Meme | None] = []
    new: dict[tuple[str, str], Meme] = {}
    with store.catalog.writing():
        for meme in memes:
            stored = None
            for id in (meme.id, f"{meme.id}#{(meme.address('both') or meme.picture_hash or '')[:8]}"):
                stored = new.get((meme.dataset, id)) or store.memes.get(meme.dataset, id)
                if stored is None:
                    captions = {column: cell for column, cell in meme.columns.items() if is_caption(column)}
                    stored = replace(meme, id=id, label=None, columns=captions)
                    if not store.forgotten.since(store.since, meme):
                        new[meme.dataset, id] = stored
                if stored.picture_hash == meme.picture_hash and (
                    meme.text_source != "given" or stored.text == meme.text
                ):
                    break
            gone = stored is None or any(store.forgotten.since(store.since, one) for one in (meme, stored))
            kept.append(None if gone else stored)
        store.commit(list(new.values()), values)
    return kept
