"""`Scorer`: load a model once, and score any stream of images."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, TypeAlias

from PIL import Image

from memesift._core.arguments import PathLike, checked
from memesift._core.errors import InputError, ItemError
from memesift._core.records import Meme, Problem
from memesift._core.tables import DataFrame, RecordStream
from memesift.moderation.judges.judge import JudgeOptions
from memesift.moderation.scoring.session import ScoreOptions, ScoringSession, open_scoring
from memesift.pipeline.built_in import choose_model, folder_of
from memesift.pipeline.results import Result
from memesift.sources import frames
from memesift.sources.columns import check_roles, find, listed
from memesift.sources.image_finder import ImageFinder
from memesift.sources.options import SourceOptions
from memesift.sources.readers.data_frames import InMemory, is_data_frame, is_gap
from memesift.sources.row_mapper import with_post, with_text, without_image
from memesift.sources.rows import printable
from memesift.sources.streams import Stream, in_bursts

ImageInput: TypeAlias = PathLike | bytes | Image.Image
WithWords: TypeAlias = tuple[ImageInput, str | None] | tuple[ImageInput | None, str | None, str | None]

_KEPT_COPIES = 4  # different scorers that stay loaded in a process that they were sent to


class Scorer:
    """A scorer loads a model once, and then scores any number of images. Use it from one thread at a time.

    The arguments are those of `score`, but a `store` is only read.

    It can be sent to another process that sees the same files. It loads there once, however often it is sent.
    """

    @checked
    def __init__(
        self,
        model: PathLike | None = None,
        *,
        policy: PathLike | None = None,
        store: PathLike | None = None,
        trust_text: bool = False,
        explain: bool = False,
        neighbours: int = 0,
        ocr: PathLike | None = None,
        fast: bool = False,
        judge: PathLike | None = None,
        judge_share: float | str | None = None,
        judge_model: str | None = None,
        judge_policy: PathLike | None = None,
        judge_prompt: PathLike | None = None,
        device: str = "auto",
    ) -> None:
        judging = JudgeOptions(
            judge=_absolute_if_path(judge),
            share=judge_share,
            model=judge_model,
            policy=_absolute_if_path(judge_policy),
            prompt=_absolute_if_path(judge_prompt),
        )
        options = ScoreOptions(
            trust_text=trust_text,
            explain=explain,
            neighbours=neighbours,
            ocr=_absolute_if_path(ocr),
            fast=fast,
            judge=judging,
        )
        trained = choose_model(model, policy, store, device)
        self._recipe = _Recipe(
            token=uuid.uuid4().hex,
            model=_absolute_if_path(model) if folder_of(model) else model,
            fingerprint=trained.fingerprint,
            policy=_absolute_if_path(policy),
            store=_absolute_if_path(store),
            options=options,
            device=device,
        )
        self._resources = ExitStack()
        self._session: ScoringSession | None = self._resources.enter_context(
            open_scoring(trained, store, options, device)
        )

    def __getstate__(self) -> "_Recipe":
        return self._recipe

    def __setstate__(self, recipe: "_Recipe") -> None:
        self._recipe = recipe
        self._resources = ExitStack()
        self._session = None  # it is loaded when it is first used, where an error can reach the caller

    def close(self) -> None:
        """Close the store and the connection to the judge."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def score(
        self,
        inputs: Iterable[ImageInput | WithWords | Mapping[str, Any]] | DataFrame,
        *,
        images: PathLike | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> RecordStream[Result]:
        """Give one result for each image, in order. An input that can't be used gets an `error`, and stops nothing.

        An input is a path, a file's content or a PIL image. A tuple adds its text, and then its post. A post whose
        image is None is judged by its words. A result's id is the path, or else the input's place from 0.

        The inputs may also be a pandas DataFrame, an Arrow table or dicts, whose rows are read as a label file's.
        Their paths start at `images`, or else at the working folder, and `columns` names the columns of roles.

        It reads up to a few thousand inputs ahead, in the caller's thread, but answers one that was slow in coming
        at once.
        """
        if isinstance(inputs, str | bytes | os.PathLike | Image.Image | Mapping):
            raise InputError("Expected several images. For one, pass a list of one.")
        check_roles(columns or {})
        options = SourceOptions(images=Path(images) if images else None, columns=columns or {}, labelled=False)
        table = InMemory(inputs if is_data_frame(inputs) else (), options)
        if table.names:
            _check_columns(options.columns, table.names)
        rows = Stream(table, options, dataset="")
        total = len(inputs) if isinstance(inputs, Sized) else 0

        def memes_of(numbered: Iterable[tuple[int, Any]]) -> Iterator[Meme | Problem]:
            """Yield the memes of inputs that come with their positions. A dict is read as a label file's row."""
            finder = ImageFinder(options.images or Path())
            for position, given in numbered:
                if isinstance(given, Mapping):
                    yield from rows.memes_of(table.record_of(position + 1, given), finder)
                else:
                    yield _meme_of(str(position), given)

        if is_data_frame(inputs):
            bursts: Iterable[Iterable[Meme | Problem]] = [rows]
        elif total:
            bursts = [memes_of(enumerate(inputs))]
        else:
            bursts = map(memes_of, in_bursts(enumerate(inputs)))
        session = self._session
        if session is None:
            session, _ = _load_once(self._recipe, os.getpid())
        return RecordStream((scored.result for scored in session.run(bursts, total=total)), Result)


@dataclass(frozen=True)
class _Recipe:
    """This holds what another process needs to load the same scorer. The copies of one scorer are equal."""

    token: str
    model: PathLike | None = field(compare=False)
    fingerprint: str = field(compare=False)
    policy: PathLike | None = field(compare=False)
    store: PathLike | None = field(compare=False)
    options: ScoreOptions = field(compare=False)
    device: str = field(compare=False)


@lru_cache(_KEPT_COPIES)
def _load_once(recipe: _Recipe, process: int) -> tuple[ScoringSession, ExitStack]:
    """Return the session that a scorer's copies share in one process, and what keeps it open."""
    trained = choose_model(recipe.model, recipe.policy, recipe.store, recipe.device)
    if folder_of(recipe.model) and trained.fingerprint != recipe.fingerprint:
        raise InputError(f"{recipe.model}: has changed since this Scorer was made. Make the Scorer anew.")
    opened = ExitStack()
    return opened.enter_context(open_scoring(trained, recipe.store, recipe.options, recipe.device)), opened


def _check_columns(columns: Mapping[str, str], names: list[str]) -> None:
    """Raise `InputError` if a role's column is not among a table's names. For `a.b`, the column `a` will do."""
    for role, name in columns.items():
        parent = name.partition(".")[0]
        if not (find(name, names) or find(parent, names)):
            raise InputError(f"columns: there is no {name!r} for the {role}, among {listed(names)}")


def _absolute_if_path(name: PathLike | None) -> PathLike | None:
    """Make a file's or a folder's path absolute, since another process may work in another folder."""
    return Path(name).absolute() if name and os.path.exists(name) else name  # noqa: PTH110  # it may be an address


def _meme_of(id: str, given: object) -> Meme | Problem:
    """Make a meme of an image or of a tuple with its words, or else a problem. A path takes the place of `id`."""
    image, text, post = _image_text_and_post(given)
    path = os.fspath(image) if isinstance(image, str | os.PathLike) else None
    meme = Meme(dataset="", id=printable(id if path is None else path), image=Path(path or ""))
    for words in (text, post):
        if not isinstance(words, str | None):
            return meme.problem(f"expected a text, and got {type(words).__name__}")
    try:
        meme = with_post(with_text(meme, text), post)
    except ItemError as error:
        return meme.problem(error)
    if path is not None:
        return meme
    if image is None and meme.post:
        return without_image(meme)
    if isinstance(image, Image.Image):
        try:
            image = frames.file_of(image)
        except ItemError as error:
            return meme.problem(error)
    if isinstance(image, bytes | bytearray | memoryview):
        return replace(meme, content=bytes(image), needs_copy=True)
    return meme.problem(f"expected a path, bytes or a PIL image, and got {type(image).__name__}")


def _image_text_and_post(given: object) -> list[Any]:
    """Split one of a scorer's inputs into its three parts. A part that is absent, or a gap such as NaN, is None."""
    if isinstance(given, tuple) and len(given) == 3:
        parts = given
    elif isinstance(given, tuple) and len(given) == 2:
        parts = (*given, None)
    else:
        parts = (given, None, None)
    return [None if is_gap(part) else part for part in parts]
