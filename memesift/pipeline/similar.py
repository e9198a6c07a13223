"""`similar`: the stored memes nearest to a stored meme, a new image or a text."""

from pathlib import Path

from memesift.arguments import PathLike
from memesift.embedder.runner import Runner
from memesift.errors import InputError
from memesift.pipeline.scoring.neighbours import Neighbours, near
from memesift.records import Meme
from memesift.sources.row_mapper import with_text
from memesift.store import Store
from memesift.store.find import stored_meme


def similar(
    query: PathLike | None = None,
    *,
    store: PathLike,
    k: int = 10,
    by: str | None = None,
    text: str | None = None,
    label: str | int | None = None,
    dataset: str | None = None,
    device: str = "auto",
) -> Neighbours:
    """`query` is a stored id or an image file; `text` stands in for its text, or is searched for alone.

    `by` is `image`, `text` or `meme` (both; the default where both are at hand). A stored meme is not its own
    neighbour. `dataset` says whose id it is, where several datasets have it.
    """
    if query is None and (not (text or "").strip() or by not in (None, "text")):
        raise InputError("Name a stored id or an image, or search by text alone with --text.")
    if k < 1:
        raise InputError(f"-k {k}: expected 1 or more")
    with Store(Path(store)) as source:
        stored = None if query is None else stored_meme(source, query, dataset)
        meme = with_text(stored or Meme("", "", Path(query or "")), text)
        return near(source, meme, k, Runner(device), "text" if query is None else by, label)
