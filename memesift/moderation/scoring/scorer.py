"""`Scorer`: load a model once, and score any stream of images."""

import os
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

from PIL import Image

from memesift._core.arguments import PathLike, checked
from memesift._core.errors import InputError, ItemError
from memesift._core.records import Meme, Problem
from memesift._core.tables import RecordStream
from memesift.moderation.judges.judge import JudgeOptions
from memesift.moderation.scoring.session import ScoreOptions, open_scoring
from memesift.pipeline.built_in import choose_model
from memesift.pipeline.results import Result
from memesift.sources import frames
from memesift.sources.row_mapper import with_post, with_text, without_image
from memesift.sources.rows import printable

ImageInput: TypeAlias = PathLike | bytes | Image.Image
T = TypeVar("T")

_PATIENCE = 0.1  # seconds


class Scorer:
    """The arguments are those of `score`, but a `store` is only read. Use it from one thread at a time."""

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
        self._open = ExitStack()
        options = ScoreOptions(
            trust_text=trust_text,
            explain=explain,
            neighbours=neighbours,
            ocr=ocr,
            fast=fast,
            judge=JudgeOptions(
                judge=judge, share=judge_share, model=judge_model, policy=judge_policy, prompt=judge_prompt
            ),
        )
        chosen = choose_model(model, policy, store, device)
        self._scoring = self._open.enter_context(open_scoring(chosen, store, options, device))

    def close(self) -> None:
        self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def score(
        self,
        inputs: Iterable[ImageInput | tuple[ImageInput, str | None] | tuple[ImageInput | None, str | None, str | None]],
    ) -> RecordStream[Result]:
        """One result for each path, file content or PIL image, in order. A tuple adds its text, and then its post.

        A post whose image is None is judged by its words.

        It reads up to a few thousand inputs ahead, in the caller's thread, but answers one that was slow in coming
        at once. A result's id is the path, or else the input's place from 0.
        """
        if isinstance(inputs, str | bytes | os.PathLike | Image.Image):
            raise InputError("Expected several images. For one, pass a list of one.")
        total = len(inputs) if isinstance(inputs, Sized) else 0
        runs = [inputs] if total else _bursts(inputs)
        places = map(str, count())
        memes = ((as_meme(next(places), one) for one in run) for run in runs)
        return RecordStream(scored.result for scored in self._scoring.run(memes, total=total))


def _bursts(inputs: Iterable[T]) -> Iterator[Iterator[T]]:
    """The first input alone, and then runs that each end once they have been waited for long enough."""
    rest = iter(inputs)
    ended = False

    def burst(patience: float) -> Iterator[T]:
        nonlocal ended
        while patience >= 0:
            began = time.monotonic()
            try:
                one = next(rest)
            except StopIteration:
                ended = True
                return
            patience -= time.monotonic() - began
            yield one

    yield islice(burst(0), 1)
    while not ended:
        yield burst(_PATIENCE)


def as_meme(id: str, given: object) -> Meme | Problem:
    parts: tuple[Any, ...] = given if isinstance(given, tuple) and len(given) in (2, 3) else (given,)
    image, text, post = (*parts, None, None)[:3]
    path = os.fspath(image) if isinstance(image, str | os.PathLike) else None
    meme = Meme("", printable(id if path is None else path), Path(path or ""))
    wrong = [one for one in (text, post) if not isinstance(one, str | None)]
    if wrong:
        return meme.problem(f"expected a text, and got {type(wrong[0]).__name__}")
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
