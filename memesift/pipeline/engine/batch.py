"""What moves through the engine: batches of memes, and the tasks that make the values which they lack."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from memesift._core.errors import ItemError
from memesift._core.records import Identity, Meme, Problem, Value
from memesift._core.regions import WHOLE, Region

if TYPE_CHECKING:
    from memesift.pipeline.engine.cache import FeatureCache

T = TypeVar("T")

BATCH_SIZE = 512
_MAX_BYTES = 64_000_000  # of the images in a batch that have no file of their own

Item = Meme | Problem
NewValues = list[tuple[Identity, dict[str, Value]]]  # by the hash of the input
Outcome = Value | ItemError  # of a task


class ImageFile(NamedTuple):
    """An image as a worker gets it, with the hash that its content should have."""

    source: str | bytes  # a path, or the content of an image that has none
    hash: str | None

    @classmethod
    def of(cls, meme: Meme) -> ImageFile:
        """Return the meme's image: its content if the meme holds that, and else its path."""
        return cls(str(meme.image) if meme.content is None else meme.content, meme.image_hash)

    @property
    def name(self) -> str:
        """Return what a message calls this image."""
        return self.source if isinstance(self.source, str) else f"the image with the hash {self.hash}"


class Task(NamedTuple):
    """A task is one value to encode. It holds all that a worker on another machine needs."""

    identity: Identity
    file: ImageFile | None  # None if the encoder takes no pixels
    frame: int = 0
    region: Region = WHOLE
    text: str | None = None
    parents: Sequence[Value] = ()  # the values of `identity.parents`

    @property
    def name(self) -> str:
        """Return what a message calls this task's input."""
        return self.file.name if self.file else "a text"


class Batch(NamedTuple):
    """A batch holds one item for each input, in order. Its memes have their views, and `cache` has their values."""

    items: list[object]
    cache: FeatureCache

    @property
    def memes(self) -> list[Meme]:
        return memes_among(self.items)


def memes_among(items: Iterable[object]) -> list[Meme]:
    return [item for item in items if isinstance(item, Meme)]


def batched(items: Iterable[T]) -> Iterator[list[T]]:
    """Group items into lists of `BATCH_SIZE`, or into shorter ones where memes hold many bytes of images."""
    batch = []
    held_bytes = 0
    for item in items:
        batch.append(item)
        if isinstance(item, Meme) and item.content:
            held_bytes += len(item.content)
        if len(batch) == BATCH_SIZE or held_bytes >= _MAX_BYTES:
            yield batch
            batch = []
            held_bytes = 0
    if batch:
        yield batch
