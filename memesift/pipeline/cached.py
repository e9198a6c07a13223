"""Pick labelled memes from a store, and read their features as a head takes them."""

from collections.abc import Mapping, Sequence

import numpy as np

from memesift import splits
from memesift.embedder.encoders.caption import GIVEN_CAPTION
from memesift.embedder.encoders.words import WORDS
from memesift.embedder.registry import encoder_of
from memesift.embedder.runner import Runner
from memesift.errors import InputError
from memesift.heads.folds import duplicate_groups
from memesift.heads.model import Training
from memesift.pipeline.extraction.extractor import extract
from memesift.records import Array, Identity, Kind, Meme, Problem, Reads, Value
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
    known = _stand_ins(stored, memes) | stored | {"words": WORDS}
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
    notes += filter(None, (encoder_of(identity).note(name, memes) for name, identity in picked.items()))
    return picked, notes


def _stand_ins(stored: Mapping[str, Identity], memes: Sequence[Meme]) -> dict[str, Identity]:
    """Where no captioner has run: the caption column, or else what another feature offers, such as the top tags."""
    offered = {new: one for name, own in stored.items() for new, one in encoder_of(own).stand_ins(name).items()}
    cells = map(encoder_of(GIVEN_CAPTION).given, memes)
    return offered | ({"caption": GIVEN_CAPTION} if (all if "caption" in offered else any)(cells) else {})


def _defaults(
    store: Store, offered: Mapping[str, Identity], kinds: Sequence[Kind], memes: Sequence[Meme]
) -> tuple[dict[str, Identity], list[str]]:
    """Every vector, one token sequence, one caption, and the meme's words."""
    lacking = {
        n: len(memes) - len(having(store, {n: i}, list(memes)))
        for n, i in offered.items()
        if encoder_of(i).trains_by_default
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
        encoder, addresses = encoder_of(identity), [meme.address(identity.reads) or "" for meme in memes]
        present = store.features.present(encoder.source, addresses)
        memes = [meme for meme, at in zip(memes, addresses, strict=True) if encoder.given(meme) or at in present]
    return memes


def as_input(identity: Identity, values: Sequence[Value]) -> Array:
    """Tokens stay in float16, since they are large."""
    if identity.kind == "text":
        return np.array([value.text for value in values], dtype=object)
    return np.array([value.array for value in values], dtype=np.float32 if identity.kind == "vector" else np.float16)


def read_inputs(store: Store, features: Mapping[str, Identity], memes: Sequence[Meme]) -> dict[str, Array]:
    inputs = {}
    for name, identity in features.items():
        encoder = encoder_of(identity)
        found = stored_values(store, identity, memes) if encoder.stored else _afresh(store, identity, memes)
        values = [value for value in found if value is not None]
        if missing := len(memes) - len(values):
            advice = encoder.advice(name, f"memesift embed --store {store.folder} --features", store.features.named())
            raise InputError(f"{missing} of {len(memes)} memes {advice}")
        inputs[name] = as_input(identity, values)
    return inputs


def stored_values(store: Store, identity: Identity, memes: Sequence[Meme]) -> list[Value | None]:
    """A value that a meme brings along, such as its caption, comes first."""
    encoder = encoder_of(identity)
    given = list(map(encoder.given, memes))
    found = iter(store.values(encoder.source, [meme for meme, value in zip(memes, given, strict=True) if not value]))
    return [value or next(found) for value in given]


def _afresh(store: Store, identity: Identity, memes: Sequence[Meme]) -> list[Value | None]:
    """From the pictures' files: a store holds no pictures."""
    values = []
    for batch in extract(memes, [identity], store, Runner()):
        for item in batch.items:
            if isinstance(item, Problem):
                raise InputError(f"A model that works end to end needs every picture. {item}")
        values += batch.values(identity)
    return values


def searched(named: Mapping[str, Identity], side: Reads) -> list[str]:
    """The features that tell how alike two memes are on this side, the best first."""
    ranks = {name: encoder_of(identity).search_rank for name, identity in named.items() if identity.reads == side}
    return sorted((name for name, rank in ranks.items() if rank is not None), key=lambda name: ranks[name] or 0)


def image_feature(store: Store) -> Identity | None:
    named = store.features.named()
    return next((named[name] for name in searched(named, "picture")), None)


def groups_of(store: Store, memes: Sequence[Meme]) -> Array:
    return picture_groups(store, [meme.picture_hash or "" for meme in memes])


def picture_groups(store: Store, pictures: Sequence[str]) -> Array:
    """Near-duplicates by an `image` feature, whichever features a head uses. Without one, equal files only."""
    image = image_feature(store)
    found = store.features.get(image, set(pictures)) if image else {}
    return duplicate_groups(pictures, {key: value.array for key, value in found.items() if value.array is not None})
