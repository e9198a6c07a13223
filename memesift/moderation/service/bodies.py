"""Declare the parts of requests that several routes share."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, StringConstraints

from memesift._core.errors import NotFoundError
from memesift._core.records import Meme
from memesift.store import Store

# A constraint also makes pydantic refuse half an emoji, which SQLite could not take.
Text = Annotated[str, StringConstraints(min_length=1)]
Words = Annotated[str, StringConstraints(strip_whitespace=True, max_length=1000)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100, pattern=r"^[^\x00]*$")]
Count = Annotated[int, Field(ge=0, lt=2**62)]


@dataclass(frozen=True)
class MemeId:
    dataset: Text
    id: Text

    def find(self, store: Store) -> Meme:
        """Return the stored meme that has this dataset and id, or raise `NotFoundError`."""
        meme = store.memes.get(self.dataset, self.id)
        if meme is None:
            raise NotFoundError(f"No meme in {self.dataset} has the id {self.id!r}. It may have been deleted.")
        return meme


@dataclass(frozen=True)
class NextRequest:
    rater: Name
    skipped: Annotated[list[MemeId], Field(max_length=5000)] = field(default_factory=list)
    wanted: MemeId | None = None  # to get this one, even if a colleague holds it

    def skipped_content_keys(self, store: Store) -> set[str]:
        """Return the content keys of the skipped memes, which their copies share."""
        memes = store.memes.get_many((meme.dataset, meme.id) for meme in self.skipped)
        return {meme.content_key for meme in memes.values()}

    def wanted_meme(self, store: Store) -> Meme | None:
        """Return the meme that the rater asked for by id. Return None if none was asked for, or if it is gone."""
        return store.memes.get(self.wanted.dataset, self.wanted.id) if self.wanted else None
