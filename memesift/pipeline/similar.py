"""`similar`: the stored memes nearest to a stored meme, a new image, a text or a vector."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from memesift._core import arguments, files
from memesift._core.arguments import PathLike, checked
from memesift._core.errors import InputError
from memesift._core.records import Array, Meme
from memesift.embedder.runner import Runner
from memesift.pipeline.neighbours import Neighbour, NeighbourOf, Neighbours, near, near_vector, near_words, page_of
from memesift.sources.row_mapper import with_text
from memesift.store import Store
from memesift.store.find import stored_meme


@checked
def similar(
    query: PathLike | Iterable[Any] | None = None,
    *,
    store: PathLike,
    k: int = 10,
    by: str | None = None,
    text: str | None = None,
    label: str | int | None = None,
    dataset: str | None = None,
    out: PathLike | None = None,
    device: str = "auto",
) -> Neighbours:
    """`query` is a stored id, an image file or a vector; `text` stands in for its text, or is searched for alone.

    For a list of ids or files, or an (n, d) array, each gets `k` neighbours, whose `query` says which they are near to.

    `by` is `image`, `text`, `meme` (both; the default where both are at hand) or a feature's name. A text alone with
    `by="image"` finds the images that show it. A vector needs `by` only where several features have its length. A
    stored meme is not its own neighbour. `dataset` says whose id it is, where several datasets have it. `out` is an
    HTML file to write.
    """
    if query is None and not (text or "").strip():
        raise InputError("Name a stored id or an image, or search by words with --text.")
    if k < 1:
        raise InputError(f"-k {k}: expected 1 or more")
    page = arguments.page("out", out)
    runner = Runner(device)
    shown = None
    with Store(Path(store)) as source:

        def search(one: Array | str) -> Neighbours:
            if isinstance(one, str):
                return near(source, _meme(source, one, dataset), k, runner, by, label)
            return near_vector(source, one, k, by, label)

        if query is None:
            shown = with_text(Meme("", "", Path()), text)
            found = near_words(source, shown.text or "", k, runner, by, label)
        elif isinstance(query, str | os.PathLike):
            shown = with_text(_meme(source, query, dataset), text)
            found = near(source, shown, k, runner, by, label)
        elif text:
            raise InputError("--text stands in for the text of one meme, so it takes no vector and no list.")
        else:
            queries = _queries(query)
            is_one_vector = isinstance(queries, np.ndarray) and queries.ndim == 1
            found = search(np.asarray(queries)) if is_one_vector else _joined(queries, list(map(search, queries)))
    if page:
        files.write(page, page_of(found, shown).encode())
    return found


def _meme(store: Store, query: PathLike, dataset: str | None) -> Meme:
    return stored_meme(store, query, dataset) or Meme("", Path(query).name, Path(query))


def _queries(given: Any) -> Array | list[str]:
    """Return one vector, several, or ids and files. Whole numbers in a flat list are ids."""
    try:
        array = np.asarray(given if hasattr(given, "__array__") else list(given))
    except ValueError as error:
        raise InputError(f"query: expected vectors of one length: {error}") from error
    if not array.size or array.ndim not in (1, 2):
        raise InputError(f"query: expected ids, a vector or an (n, d) array, and got the shape {array.shape}")
    if array.dtype.kind == "f" or (array.ndim == 2 and array.dtype.kind in "iu"):
        return array.astype(np.float32)
    return [str(id) for id in array.tolist()]


def _joined(queries: Array | list[str], searches: Sequence[Neighbours]) -> Neighbours:
    names: Sequence[str | int] = queries if isinstance(queries, list) else range(len(queries))
    neighbours: list[Neighbour] = []
    for name, found in zip(names, searches, strict=True):
        neighbours += [NeighbourOf(**vars(neighbour), query=name) for neighbour in found.neighbours]
    return replace(searches[0], neighbours=neighbours)
