"""Find a stored meme by the id that a user gives."""

import os

from memesift._core.arguments import PathLike
from memesift._core.errors import InputError, ItemError
from memesift._core.records import Meme
from memesift._core.spelling import argument
from memesift.store import Store


def stored_meme(store: Store, query: PathLike, dataset: str | None) -> Meme | None:
    """Return the stored meme whose id is `query`, or None if `query` is a file. Anything else raises `InputError`.

    Ids are often the names of files, and the file wins unless a dataset is named.
    """
    id = os.fspath(query)
    matches = _with_id(store, id, dataset)
    if os.path.isfile(query) and not (dataset and matches):  # noqa: PTH113  # unlike Path's, never raises
        return None
    if not matches:
        raise InputError(f"{query}: neither a file nor the id of a meme in {dataset or store.folder}")
    return by_id(store, id, dataset)


def by_id(store: Store, id: str, dataset: str | None) -> Meme:
    """Return the one meme with this id, in this dataset or in any. None, or several, raise `ItemError`."""
    matches = _with_id(store, id, dataset)
    if not matches:
        raise ItemError(f"no meme in {dataset or 'the store'} has the id {id!r}")
    if len(matches) > 1:
        datasets = " and ".join(meme.dataset for meme in matches)
        raise ItemError(f"{id}: an id in {datasets}. Choose with {argument('dataset')}.")
    return matches[0]


def _with_id(store: Store, id: str, dataset: str | None) -> list[Meme]:
    """Return all memes with this id, in this dataset or in any."""
    return [meme for meme in store.memes.named(id) if dataset in (None, meme.dataset)]
