"""Select a store's memes by dataset and split, and its features by name."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from memesift._core import splits
from memesift._core.errors import InputError
from memesift._core.records import Identity, Meme
from memesift.store import Store

if TYPE_CHECKING:  # `load` must not wait for scikit-learn
    from memesift.heads.model import Training


def memes_of(store: Store, datasets: Sequence[str], *, labelled: bool = False) -> list[Meme]:
    store.memes.check_datasets(datasets)
    memes = store.memes.labelled(datasets) if labelled else store.memes
    return [meme for meme in memes if not datasets or meme.dataset in datasets]


def memes_in(store: Store, datasets: Sequence[str], split: str | None) -> list[Meme]:
    memes = memes_of(store, datasets)
    return memes if split is None else in_split(memes, split)[1]


def stored_features(store: Store, names: Sequence[str]) -> dict[str, Identity]:
    """Those named, or else every vector. `none` is none."""
    stored = store.features.named()
    unknown = [name for name in names if name not in (*stored, "none")]
    if unknown:
        raise InputError(f"{store.folder}: has no feature `{unknown[0]}`. It has {', '.join(stored) or 'none'}.")
    return {name: one for name, one in stored.items() if (name in names if names else one.kind == "vector")}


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
        f"No meme is in a {split or 'test or validation'} split. The splits are {', '.join(known) or 'none'}. "
        "Embed held-out memes with --split test. Without those, `train` and `compare` give cross-validated figures."
    )


def evaluation_split(
    store: Store, training: "Training", datasets: Sequence[str], split: str | None
) -> tuple[str, list[Meme]]:
    """As `in_split`. Unless `datasets` are named, they are a model's own where the store holds out memes of those."""
    members = memes_of(store, datasets)
    own = [meme for meme in members if meme.dataset in ([training.then] if training.then else training.datasets)]
    if not datasets and (own if split == "all" else any(splits.held_out(meme.splits) for meme in own)):
        members = own
    return in_split(members, split)
