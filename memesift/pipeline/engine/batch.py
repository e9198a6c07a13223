"""Memes move through the engine in batches."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from memesift._core.records import Meme, Problem
from memesift.pipeline.engine.cache import FeatureCache

T = TypeVar("T")

BATCH_SIZE = 512
_MAX_BYTES = 64_000_000  # of the images in a batch that have no file of their own

Item = Meme | Problem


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
