"""Pick labelled memes from a store, and read their features as a head takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from memesift import splits
from memesift.embedder.runner import Runner
from memesift.errors import InputError
from memesift.heads.folds import duplicate_groups
from memesift.heads.model import Training
from memesift.pipeline.featurise import Featuriser, read_pictures
from memesift.records import GIVEN_CAPTION, WORDS, Array, Identity, Kind, Meme, Problem, Value
from memesift.store import Store


def memes_of(store: Store, datasets: Sequence[str], *, labelled: bool = False) -> list[Meme]:
    store.memes.check_datasets(datasets)
    memes = store.memes.labelled() if labelled else store.memes
    return [meme for meme in memes if not datasets or meme.dataset in datasets]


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


def meant_for(store: Store, training: Training, datasets: Sequence[str], split: str | None) -> tuple[str, list[Meme]]:
    """As `in_split`. Unless `datasets` are named, they are a model's own where the store holds out memes of those."""
    members = memes_of(store, datasets)
    own = [meme for meme in members if meme.dataset in ([training.then] if training.then else training.datasets)]
    if not datasets and (own if split == "all" else any(splits.held_out(meme.splits) for meme in own)):
        members = own
    return in_split(members, split)


def pick_features(
    store: Store, names: Sequence[str], kinds: Sequence[Kind], memes: Sequence[Meme]
) -> tuple[dict[str, Identity], list[str]]:
    """The features named, or else a head's default ones among those that all the memes have. Also notes."""
    stored = store.features.named()
    known = _stand_in_captions(stored, memes) | stored | {"words": WORDS}
    usable = {name: identity for name, identity in sorted(known.items()) if identity.kind in kinds}
    if unknown := [name for name in names if name not in usable]:
        raise InputError(
            f"{store.folder}: has no feature `{unknown[0]}` that this head takes. It has "
            f"{', '.join(usable) or 'none'}. Add one with: memesift embed --store {store.folder} --features NAME"
        )
    if names:
        picked, notes = {name: usable[name] for name in names}, list[str]()
    else:
        # A head of vectors does without stand-in captions, which would tie its model to a label file's column.
        offered = {n: i for n, i in usable.items() if n in stored or "vector" not in kinds}
        picked, notes = _defaults(store, offered, kinds, memes)
    for name, identity in picked.items():
        if identity == GIVEN_CAPTION:
            notes.append("`caption` is the caption column, so `score` will need that column too")
        elif identity.encoder == "caption" and (count := sum(bool(meme.given(identity)) for meme in memes)):
            notes.append(f"for {count:,} memes, the caption column takes the place of `{name}`")
        elif identity.encoder == "tag_names":
            notes.append(f"`{name}` is the names of the top tags, since the store has no captions")
    return picked, notes


def _stand_in_captions(stored: Mapping[str, Identity], memes: Sequence[Meme]) -> dict[str, Identity]:
    """Where no captioner has run: the caption column, or else the top tags. `tags.X` gives `caption.X`."""
    captions = {
        name.replace("tags", "caption", 1): replace(tags, encoder="tag_names", kind="text", options={}, parents=(tags,))
        for name, tags in stored.items()
        if tags.encoder == "tags"
    }
    cells = [meme.given(GIVEN_CAPTION) for meme in memes]
    return captions | ({"caption": GIVEN_CAPTION} if (all if "caption" in captions else any)(cells) else {})


def _defaults(
    store: Store, offered: Mapping[str, Identity], kinds: Sequence[Kind], memes: Sequence[Meme]
) -> tuple[dict[str, Identity], list[str]]:
    """Every vector, one token sequence, one caption, and the meme's words."""
    lacking = {
        n: len(memes) - len(having(store, {n: i}, list(memes)))
        for n, i in offered.items()
        if i.encoder not in ("ocr", "pdq", "words")
    }
    picked: dict[str, Identity] = {}
    for name, count in lacking.items():
        if not count and (
            offered[name].kind == "vector" or offered[name].kind not in {i.kind for i in picked.values()}
        ):
            picked[name] = offered[name]
    for kind, features in (("vector", "image,sbert"), ("tokens", "tokens")):
        if kind in kinds and not any(identity.kind == kind for identity in picked.values()):
            raise InputError(
                "No feature that this head takes covers all these memes. "
                f"Add some: memesift embed --store {store.folder} --features {features}"
            )
    if "text" in kinds and ("vector" not in kinds or any(identity.reads != "picture" for identity in picked.values())):
        picked["words"] = WORDS
    return picked, [f"left out `{name}`, which {count} of the memes lack" for name, count in lacking.items() if count]


def having(store: Store, features: Mapping[str, Identity], memes: list[Meme]) -> list[Meme]:
    """Those that have all these features."""
    for identity in features.values():
        addresses = [meme.address(identity.reads) or "" for meme in memes]
        present = store.features.present(identity.source, addresses)
        memes = [meme for meme, at in zip(memes, addresses, strict=True) if meme.given(identity) or at in present]
    return memes


def as_input(identity: Identity, values: Sequence[Value]) -> Array:
    """Tokens stay in float16, since they are large."""
    if identity.kind == "text":
        return np.array([value.text for value in values], dtype=object)
    return np.array([value.array for value in values], dtype=np.float32 if identity.kind == "vector" else np.float16)


def read_inputs(store: Store, features: Mapping[str, Identity], memes: Sequence[Meme]) -> dict[str, Array]:
    inputs = {}
    for name, identity in features.items():
        found = _pixels(store, identity, memes) if identity.encoder == "pixels" else store.values(identity, memes)
        values = [value for value in found if value is not None]
        if missing := len(memes) - len(values):
            raise InputError(_how_to_add(store, name, identity, f"{missing} of {len(memes)} memes"))
        inputs[name] = as_input(identity, values)
    return inputs


def _how_to_add(store: Store, name: str, identity: Identity, some: str) -> str:
    command = f"memesift embed --store {store.folder} --features"
    if identity == WORDS:
        return f"{some} have no text. Read it: {command} sbert"
    if identity == GIVEN_CAPTION:
        return f"{some} have nothing in the caption column. Fill it in, or have those captioned: {command} caption"
    name = name.replace("caption", "tags", 1) if identity.encoder == "tag_names" else name
    origin = identity.source.written
    request = name if name in store.features.named() else f"{name}={origin}"
    return f"{some} lack `{name}` from {origin} at {identity.revision[:15]}. Add it with: {command} {request}"


def _pixels(store: Store, identity: Identity, memes: Sequence[Meme]) -> list[Value | None]:
    """Read afresh from the pictures' files: a store holds no pictures."""
    featuriser, values = Featuriser([identity], store, Runner()), []
    for window in featuriser.windows(read_pictures(memes)):
        for result in window.results:
            if isinstance(result, Problem):
                raise InputError(f"A model that works end to end needs every picture. {result}")
        values += featuriser.values(window, identity)
    return values


def image_feature(store: Store) -> Identity | None:
    return next((identity for identity in store.features.named().values() if identity.encoder == "image"), None)


def groups_of(store: Store, memes: Sequence[Meme]) -> Array:
    return picture_groups(store, [meme.picture_hash or "" for meme in memes])


def picture_groups(store: Store, pictures: Sequence[str]) -> Array:
    """Near-duplicates by an `image` feature, whichever features a head uses. Without one, equal files only."""
    image = image_feature(store)
    found = store.features.get(image, set(pictures)) if image else {}
    return duplicate_groups(pictures, {key: value.array for key, value in found.items() if value.array is not None})
