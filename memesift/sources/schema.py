"""Hold all that is settled about a table before its first row becomes a meme."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from memesift.sources import columns
from memesift.sources.image_finder import ImageFinder
from memesift.sources.label_column import LabelColumn
from memesift.sources.label_map import LabelMap


@dataclass(frozen=True)
class Schema:
    """A schema says what a table's columns mean, where its images lie, and how far it is trusted."""

    dataset: str
    finder: ImageFinder
    roles: Mapping[str, str] = field(default_factory=dict)  # the column or list of each role
    lists: Mapping[str, frozenset[str]] = field(default_factory=dict)  # the columns of each role that has several
    fallback_images: tuple[str, ...] = ()  # in a chat, the columns that name an image when the first is empty
    further_images: tuple[str, ...] = ()  # such as `image2` beside `image`
    has_images: bool = True  # False for a table of posts alone, whose ids name no files
    label_column: LabelColumn | None = None
    labels: LabelMap = field(default_factory=lambda: LabelMap({}, ()))
    split: str | None = None  # it overrides the split column
    named_split: str | None = None  # it stands in for the split column
    id_root: Path | None = None  # if images without an id are named by their paths below a folder
    is_chat: bool = False  # whether a row without an image is only a message
    takes_messages: bool = False  # whether such a message is still a meme, to be judged by its words
    trusts_text: bool = True  # whether its texts take the place of OCR
    keeps_captions: bool = True

    def with_roles(self, roles: Mapping[str, str], names: Collection[str]) -> Self:
        """Return a copy with these roles, for a table that has the columns `names`."""
        lists = {}
        for role in ("image", "text", "post"):
            if role not in roles:
                continue
            members = columns.members(roles[role], names)
            if role == "image":
                members |= frozenset(self.further_images)
            else:
                members |= columns.members(f"{roles[role]}.text", names)  # pieces of a formatted text
            if members != {roles[role]}:
                lists[role] = members
        return replace(self, roles=dict(roles), lists=lists)

    def without_roles(self, dropped: Collection[str]) -> Self:
        """Return a copy in which no column has any of these roles."""
        roles = {role: name for role, name in self.roles.items() if role not in dropped}
        lists = {role: names for role, names in self.lists.items() if role not in dropped}
        return replace(self, roles=roles, lists=lists)

    @cached_property
    def used_columns(self) -> frozenset[str]:
        """Return the columns that a meme does not keep as they were written. It does keep its label's."""
        used = {column for role, column in self.roles.items() if role != "label"}
        return frozenset(used.union(*self.lists.values()))
