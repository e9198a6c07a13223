"""Find a stored meme by the id that a user gives."""

import os

from memesift._core.arguments import PathLike
from memesift._core.errors import InputError, ItemError
from memesift._core.records import Meme
from memesift.store import Store


def stored_meme(store: Store, query: PathLike, dataset: str | None) -> Meme | None:
    """None for a file. Ids are often the names of files, and the file wins unless a dataset is named."""
    matches = [meme for meme in store.memes.named(os.fspath(query)) if dataset in (None, meme.dataset)]
    if os.path.isfile(query) and not (dataset and matches):  # noqa: PTH113  # unlike Path's, never raises
        return None
    if not matches:
        raise InputError(f"{query}: neither a file nor the id of a meme in {dataset or store.folder}")
    return by_id(store, os.fspath(query), dataset)


def by_id(store: Store, id: str, dataset: str | None) -> Meme:
    matches = [meme for meme in store.memes.named(id) if dataset in (None, meme.dataset)]
    if not matches:
        raise ItemError(f"no meme in {dataset or 'the store'} has the id {id!r}")
    if len(matches) > 1:
        raise ItemError(f"{id}: an id in {' and '.join(m.dataset for m in matches)}. Choose with --dataset.")
    return matches[0]
