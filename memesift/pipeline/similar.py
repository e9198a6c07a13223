"""`similar`: the stored memes nearest to a stored meme, a new image or a text."""

from pathlib import Path

from memesift._core import arguments, files
from memesift._core.arguments import PathLike, checked
from memesift._core.errors import InputError
from memesift._core.records import Meme
from memesift.embedder.runner import Runner
from memesift.pipeline.neighbours import Neighbours, near, near_words, page_of
from memesift.sources.row_mapper import with_text
from memesift.store import Store
from memesift.store.find import stored_meme


@checked
def similar(
    query: PathLike | None = None,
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
    """`query` is a stored id or an image file; `text` stands in for its text, or is searched for alone.

    `by` is `image`, `text`, `meme` (both; the default where both are at hand) or a feature's name. A text alone with
    `by="image"` finds the images that show it. A stored meme is not its own neighbour. `dataset` says whose id it is,
    where several datasets have it. `out` is an HTML file to write.
    """
    if query is None and not (text or "").strip():
        raise InputError("Name a stored id or an image, or search by words with --text.")
    if k < 1:
        raise InputError(f"-k {k}: expected 1 or more")
    page = arguments.page("--out", out)
    runner = Runner(device)
    with Store(Path(store)) as source:
        stored = None if query is None else stored_meme(source, query, dataset)
        meme = with_text(stored or Meme("", Path(query or "").name, Path(query or "")), text)
        if query is None:
            found = near_words(source, meme.text or "", k, runner, by, label)
        else:
            found = near(source, meme, k, runner, by, label)
    if page:
        files.write(page, page_of(found, meme).encode())
    return found
