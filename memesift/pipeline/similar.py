"""`similar` finds the stored memes nearest to a stored meme, a new image, a text or a vector."""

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
from memesift._core.spelling import argument
from memesift.embedder.runner import Runner
from memesift.pipeline.neighbours import (
    Neighbour,
    NeighbourOf,
    Neighbours,
    meme_of_words,
    near,
    near_vector,
    near_words,
    page_of,
)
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
    """Find the `k` stored memes that are nearest to a query.

    `query` is a stored id, an image file or a vector; `text` stands in for its text, or is searched for alone.

    For a list of ids or files, or an (n, d) array, each gets `k` neighbours, whose `query` says which they are near to.

    `by` is `image`, `text`, `meme` (both; the default where both are at hand) or a feature's name. A text alone with
    `by="image"` finds the images that show it. A vector needs `by` only where several features have its length. A
    stored meme is not its own neighbour. `dataset` says whose id it is, where several datasets have it. `out` is an
    HTML file to write.
    """
    if query is None and not (text or "").strip():
        raise InputError(f"Name a stored id or an image, or search by words with {argument('text')}.")
    if k < 1:
        raise InputError(f"{argument('k', k)}: expected 1 or more")
    page = arguments.page("out", out)
    runner = Runner(device)
    query_meme = None
    with Store(Path(store)) as source:
        if query is None:
            query_meme = meme_of_words(text)
            result = near_words(source, query_meme.text or "", k, runner, by, label)
        elif isinstance(query, str | os.PathLike):
            query_meme = with_text(_stored_or_new_meme(source, query, dataset), text)
            result = near(source, query_meme, k, runner, by, label)
        elif text:
            raise InputError(
                f"{argument('text')} stands in for the text of one meme, so it takes no vector and no list."
            )
        else:
            queries = _vectors_or_ids(query)
            if isinstance(queries, list):
                memes = [_stored_or_new_meme(source, id, dataset) for id in queries]
                searches = [near(source, meme, k, runner, by, label) for meme in memes]
                result = _joined(queries, searches)
            elif queries.ndim == 1:
                result = near_vector(source, queries, k, by, label)
            else:
                searches = [near_vector(source, vector, k, by, label) for vector in queries]
                result = _joined(range(len(queries)), searches)
    if page:
        files.write(page, page_of(result, query_meme).encode())
    return result


def _stored_or_new_meme(store: Store, query: PathLike, dataset: str | None) -> Meme:
    """Return the stored meme with this id, or else a new meme of the image file at this path."""
    return stored_meme(store, query, dataset) or Meme(dataset="", id=Path(query).name, image=Path(query))


def _vectors_or_ids(given: Any) -> Array | list[str]:
    """Read a query as a (d,) or (n, d) float32 array, or as ids and files. Whole numbers in a flat list are ids."""
    try:
        array = np.asarray(given if hasattr(given, "__array__") else list(given))
    except ValueError as error:
        raise InputError(f"query: expected vectors of one length: {error}") from error
    if not array.size or array.ndim not in (1, 2):
        raise InputError(f"query: expected ids, a vector or an (n, d) array, and got the shape {array.shape}")
    if array.dtype.kind == "f" or (array.ndim == 2 and array.dtype.kind in "iu"):
        return array.astype(np.float32)
    ids = array.tolist()
    if not all(isinstance(id, str | int | os.PathLike) for id in ids):
        raise InputError(f"query: expected a flat list of ids or files, or vectors, and got {repr(ids)[:80]}")
    return [str(id) for id in ids]


def _joined(query_names: Sequence[str | int], searches: Sequence[Neighbours]) -> Neighbours:
    """Join several searches into one result, in which each neighbour names the query that it is near to."""
    neighbours: list[Neighbour] = []
    for name, search in zip(query_names, searches, strict=True):
        neighbours += [NeighbourOf(**vars(neighbour), query=name) for neighbour in search.neighbours]
    return replace(searches[0], neighbours=neighbours)
