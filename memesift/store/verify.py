"""Check a store's catalog and feature values against their checksums."""

from collections.abc import Iterator

from memesift._core.records import Identity, digest
from memesift.store.store import Store

_PAGE = 2000


def damaged_inputs(store: Store, identity: Identity) -> Iterator[str]:
    """Yield the input hash of each damaged value of a feature. It reads in pages, so that writers need not wait."""
    query = "SELECT rowid, * FROM entries WHERE +identity = ? AND rowid > ? ORDER BY rowid LIMIT ?"
    after = 0
    while True:
        with store.catalog.reading() as db:
            entries = db.execute(query, (identity.key, after, _PAGE)).fetchall()
            values = store.features.check(identity, entries)
        if not entries:
            return
        after = entries[-1]["rowid"]
        yield from (address for address, value in values.items() if value is None)


def verify(store: Store) -> list[str]:
    """Describe each piece of damage in a sentence. Indexes are left out: one that fails its checksum is never used."""
    with store.catalog.reading() as db:
        faults = [f"catalog: {fault}" for (fault,) in db.execute("PRAGMA integrity_check") if fault != "ok"]
        for meme in db.execute("SELECT dataset, id, coalesce(plain_text, text) AS text, text_hash FROM memes"):
            if meme["text"] is not None and digest(meme["text"]) != meme["text_hash"]:
                faults.append(f"catalog: the text of {meme['id']} in {meme['dataset']} is damaged")
    names = {identity.key: name for name, identity in store.features.named().items()}
    for identity in store.features.identities():
        count = sum(1 for _ in damaged_inputs(store, identity))
        if count:
            faults.append(f"{names.get(identity.key, identity.encoder)}: {count} values are damaged")
    return faults


def drop_damaged(store: Store) -> int:
    """Delete the feature values that fail their checksum, so that they count as missing, and return their number."""
    count = 0
    for identity in store.features.identities():
        inputs = list(damaged_inputs(store, identity))
        store.features.drop(inputs, identity)
        count += len(inputs)
    store.compact()
    return count
