"""Check a store's catalog, feature values and copies of images against their checksums."""

from collections.abc import Iterator

from memesift._core.arguments import PathLike
from memesift._core.records import Identity, digest
from memesift.store import image_copies
from memesift.store.store import Store

_PAGE = 2000
_IMAGES_IN_A_PAGE = 50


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


def _damaged_images(store: Store) -> Iterator[str]:
    """Describe each meme whose image the store keeps a copy of, if that copy is damaged or gone."""
    query = "SELECT * FROM memes WHERE key > ? AND picture GLOB 'pictures/*' ORDER BY key LIMIT ?"
    after = 0
    while True:
        with store.catalog.reading() as db:  # so that no `forget` comes between a row and its file
            rows = db.execute(query, (after, _IMAGES_IN_A_PAGE)).fetchall()
            damaged = [row for row in rows if not image_copies.is_sound(store.folder, row["picture_hash"])]
        if not rows:
            return
        after = rows[-1]["key"]
        for row in damaged:
            yield f"{row['picture']}: the image of {row['id']} in {row['dataset']} is damaged or gone"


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
    faults += _damaged_images(store)
    return faults


def how_to_repair(store_folder: PathLike) -> str:
    """Return the advice for a store in which `verify` has found damage."""
    return (
        f"To encode lost values again: memesift embed --store {store_folder} --repair. "
        "Copy a lost image from a backup, or import or forget its meme."
    )


def drop_damaged(store: Store) -> int:
    """Delete the feature values that fail their checksum, so that they count as missing, and return their number."""
    count = 0
    for identity in store.features.identities():
        inputs = list(damaged_inputs(store, identity))
        store.features.drop(inputs, identity)
        count += len(inputs)
    store.compact()
    return count
