"""Add scored memes to a store, without changing any that it has."""

from collections.abc import Sequence

from memesift.pipeline.extraction.batch import NewValues
from memesift.records import Meme, is_caption
from memesift.store import Store


def keep(store: Store, memes: Sequence[Meme], values: NewValues) -> list[Meme | None]:
    """Each as it is stored: as `ID#HASH` if another meme has its id. None if it has just been forgotten."""
    choices = [(meme.id, f"{meme.id}#{(meme.address('both') or meme.image_hash or '')[:8]}") for meme in memes]
    kept, new = [], []
    with store.catalog.writing():
        known = store.memes.get_many((meme.dataset, id) for meme, ids in zip(memes, choices, strict=True) for id in ids)
        forgotten = store.forgotten.since(store.since, memes)
        for meme, ids in zip(memes, choices, strict=True):
            id = next(id for id in ids if id == ids[-1] or _is_same(known.get((meme.dataset, id), meme), meme))
            if (meme.dataset, meme.id) in forgotten:
                kept.append(meme)
                continue
            if (meme.dataset, id) not in known:
                captions = {column: cell for column, cell in meme.columns.items() if is_caption(column)}
                new.append(known.setdefault((meme.dataset, id), meme.changed(id=id, label=None, columns=captions)))
            kept.append(known[meme.dataset, id])
        store.commit(new, values)
        forgotten = store.forgotten.since(store.since, kept)
    return [None if (meme.dataset, meme.id) in forgotten else meme for meme in kept]


def _is_same(stored: Meme, meme: Meme) -> bool:
    return stored.image_hash == meme.image_hash and (meme.text_source != "given" or stored.text == meme.text)
