"""Pick labelled memes from a store, and read their features as a head takes them."""

from collections.abc import Mapping, Sequence

import numpy as np

from memesift import splits
from memesift.errors import InputError
from memesift.heads.folds import duplicate_groups
from memesift.records import WORDS, Array, Identity, Kind, Meme, Value
from memesift.store import Store


def memes_of(store: Store, datasets: Sequence[str]) -> list[Meme]:
    known = sorted({dataset for dataset, *_ in store.memes.tally()})
    if unknown := [name for name in datasets if name not in known]:
        raise InputError(f"{store.folder}: no data set is called {unknown[0]!r}. It has {', '.join(known)}.")
    return [meme for meme in store.memes if not datasets or meme.dataset in datasets]


def in_split(memes: Sequence[Meme], split: str | None) -> tuple[str, list[Meme]]:
    """The split meant, and its memes. By default the test split, or else the validation split."""
    known = sorted({name for meme in memes for name in meme.splits})
    wanted = splits.canonical(split or "")
    if wanted == "all" and wanted not in known:
        return wanted, list(memes)
    for role in (wanted,) if split else ("test", "val"):
        matches = [wanted] if wanted in known else [name for name in known if splits.role(name) == role]
        if len(matches) == 1:
            return matches[0], [meme for meme in memes if matches[0] in meme.splits]
        if matches:
            raise InputError(f"There are several {role} splits: {', '.join(matches)}. Choose with --split.")
    raise InputError(
        f"No meme is in a {split or 'test or validation'} split. The splits are "
        f"{', '.join(known) or 'none'}. Embed held-out memes with --split test, or use --split all."
    )


def pick_features(
    store: Store, names: Sequence[str], kinds: Sequence[Kind], memes: Sequence[Meme]
) -> tuple[dict[str, Identity], list[str]]:
    """The features named, or all the vectors that the memes have, and their words. Also notes on those left out."""
    known = store.features.named() | {"words": WORDS}
    usable = {name: identity for name, identity in known.items() if identity.kind in kinds}
    if unknown := [name for name in names if name not in usable]:
        raise InputError(
            f"{store.folder}: has no feature `{unknown[0]}` that this head takes. It has "
            f"{', '.join(usable) or 'none'}. Add one with: memesift embed --store {store.folder} --features NAME"
        )
    if names:
        return {name: usable[name] for name in names}, []
    lacking = {name: _lacking(store, identity, memes) for name, identity in usable.items() if identity.kind == "vector"}
    if all(lacking.values()):
        raise InputError(
            f"No feature covers all these memes. Add some: memesift embed --store {store.folder} --features image,sbert"
        )
    picked = {name: usable[name] for name, count in lacking.items() if not count}
    if "words" in usable and any(identity.reads == "text" for identity in picked.values()):
        picked["words"] = WORDS
    return picked, [f"left out `{name}`, which {count} of the memes lack" for name, count in lacking.items() if count]


def _lacking(store: Store, identity: Identity, memes: Sequence[Meme]) -> int:
    addresses = [meme.address(identity.reads) for meme in memes]
    present = store.features.present(identity, filter(None, addresses))
    return sum(address not in present for address in addresses)


def as_input(identity: Identity, values: Sequence[Value]) -> Array:
    if identity.kind == "text":
        return np.array([value.text for value in values], dtype=object)
    return np.array([value.array for value in values], dtype=np.float32)


def read_inputs(store: Store, features: Mapping[str, Identity], memes: Sequence[Meme]) -> dict[str, Array]:
    inputs = {}
    for name, identity in features.items():
        values = [value for value in store.values(identity, memes) if value is not None]
        if len(values) < len(memes):
            if identity == WORDS:
                raise InputError(
                    f"Some memes have no text. Read it: memesift embed --store {store.folder} --features sbert"
                )
            request = name if name in store.features.named() else f"{name}={identity.checkpoint}"
            raise InputError(
                f"{len(memes) - len(values)} of {len(memes)} memes lack `{name}` from {identity.checkpoint} at "
                f"{identity.revision[:15]}. Add it with: memesift embed --store {store.folder} --features {request}"
            )
        inputs[name] = as_input(identity, values)
    return inputs


def groups_of(store: Store, memes: Sequence[Meme]) -> Array:
    return picture_groups(store, [meme.picture_hash or "" for meme in memes])


def picture_groups(store: Store, pictures: Sequence[str]) -> Array:
    """Near-duplicates by an `image` feature, whichever features a head uses. Without one, equal files only."""
    image = next((identity for identity in store.features.named().values() if identity.encoder == "image"), None)
    found = store.features.get(image, set(pictures)) if image else {}
    return duplicate_groups(pictures, {key: value.array for key, value in found.items() if value.array is not None})
