"""A task asks an executor for one value that the feature cache lacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from memesift._core.errors import ItemError
from memesift._core.records import Identity, Meme, Value
from memesift._core.regions import WHOLE, Region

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
