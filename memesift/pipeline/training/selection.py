"""Select a store's memes by dataset and split, and its features by name."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from memesift._core import splits
from memesift._core.errors import InputError
from memesift._core.records import Identity, Meme
from memesift._core.spelling import argument
from memesift.store import Store

if TYPE_CHECKING:  # `load` must not wait for scikit-learn
    from memesift.heads.model import Training


def memes_of(store: Store, datasets: Sequence[str], *, labelled: bool = False) -> list[Meme]:
    """Return the memes of these datasets, or of all if none is named. With `labelled`, only those with a label."""
    store.memes.check_datasets(datasets)
    memes = store.memes.labelled(datasets) if labelled else store.memes
    return [meme for meme in memes if not datasets or meme.dataset in datasets]


def memes_in(store: Store, datasets: Sequence[str], split: str | None) -> list[Meme]:
    """Return the memes of these datasets that are in this split, or all of them if it is None."""
    memes = memes_of(store, datasets)
    return memes if split is None else in_split(memes, split)[1]


def stored_features(store: Store, names: Sequence[str]) -> dict[str, Identity]:
    """Return the store's features with these names, or without names every vector. The name `none` adds nothing."""
    stored = store.features.named()
    unknown = [name for name in names if name not in (*stored, "none")]
    if unknown:
        raise InputError(f"{store.folder}: has no feature `{unknown[0]}`. It has {', '.join(stored) or 'none'}.")
    if names:
        return {name: identity for name, identity in stored.items() if name in names}
    return {name: identity for name, identity in stored.items() if identity.kind == "vector"}


def in_split(memes: Sequence[Meme], split: str | None) -> tuple[str, list[Meme]]:
    """Return the name and the memes of the split that is meant: by default the test, or else the validation split."""
    known = sorted({name for meme in memes for name in meme.splits})
    wanted = splits.canonical(split or "")
    if wanted == "all" and wanted not in known:
        return wanted, list(memes)
    roles = [wanted] if split else ["test", "val"]
    for role in roles:
        matches = [wanted] if wanted in known else [name for name in known if splits.role(name) == role]
        if len(matches) == 1:
            return matches[0], [meme for meme in memes if matches[0] in meme.splits]
        if matches:
            raise InputError(f"There are several {role} splits: {', '.join(matches)}. Choose with {argument('split')}.")
    raise InputError(
        f"No meme is in a {split or 'test or validation'} split. The splits are {', '.join(known) or 'none'}. "
        f"Embed held-out memes with {argument('split', 'test')}. "
        "Without those, `train` and `compare` give cross-validated figures."
    )


def evaluation_split(
    store: Store, training: "Training", datasets: Sequence[str], split: str | None
) -> tuple[str, list[Meme]]:
    """Return the name and the memes of the split to measure a model on, which `in_split` chooses.

    Unless `datasets` are named, they are those that the model was trained for, if the store holds out memes of those.
    """
    members = memes_of(store, datasets)
    model_datasets = [training.then] if training.then else training.datasets
    of_model = [meme for meme in members if meme.dataset in model_datasets]
    can_be_measured = any(split == "all" or splits.held_out(meme.splits) for meme in of_model)
    if can_be_measured and not datasets:
        members = of_model
    return in_split(members, split)
