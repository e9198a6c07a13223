"""Find what a path from another machine means, by the longest ending that it shares with a known path."""

import re
from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import unquote

from memesift._core import splits
from memesift.sources import tools
from memesift.sources.image_names import fold, is_web_address, may_be_several, parts_of, stem
from memesift.sources.labels import class_of

T = TypeVar("T")

_FEW = 32  # namesakes, which are compared one by one


class Likeness(IntEnum):
    """This ranks how alike two file names are that differ at most in extension, punctuation and a tool's renaming."""

    NONE = 0
    PUNCTUATION_DIFFERS = 1
    EXTENSION_DIFFERS = 2
    RENAMED = 3
    SAME = 4


class Fit(NamedTuple):
    """A fit says how well a written path matches a known one. A greater fit is a better one."""

    shared_folders: int = 0
    has_same_folders: bool = False
    likeness: Likeness = Likeness.NONE


class SuffixIndex(Generic[T]):
    """This finds things by the endings of their paths."""

    def __init__(self, paths: Iterable[tuple[str, T]]) -> None:
        self._by_name: defaultdict[str, list[tuple[str, T]]] = defaultdict(list)
        for path, thing in paths:
            self._by_name[_loose(path.rpartition("/")[2])].append((fold(path), thing))
        self._by_folder: dict[tuple[str, ...], dict[str, list[tuple[str, T]]]] = {}

    def find(self, written: str, split: str | None = None) -> tuple[list[T], Fit]:
        """Return the entries whose paths best match a path that a label file has `written`, and how well they match.

        The list is empty if none matches. `split` settles a tie, such as that between two splits' `1.png`.
        """
        raw_parts = parts_of(written)
        if not raw_parts or may_be_several(written):
            return [], Fit()
        *folders, name = [fold(unquote(part)) for part in raw_parts]
        namesakes = self._namesakes(name, folders)
        if len(namesakes) > _FEW:
            return [thing for _, thing in namesakes[:_FEW]], Fit()
        least = Likeness.RENAMED if is_web_address(written) else Likeness.PUNCTUATION_DIFFERS  # many a site has `1.gif`
        ranked: defaultdict[tuple[Fit, bool], list[T]] = defaultdict(list)
        for path, thing in namesakes:
            *known_folders, known_name = path.split("/")
            likeness = Likeness.SAME if known_name == fold(raw_parts[-1]) else _likeness(name, known_name)
            if likeness < least or self._lies_elsewhere(folders, known_folders, split):
                continue
            fit = Fit(_count_shared(folders, known_folders), folders == known_folders, likeness)
            is_in_split = bool(split) and splits.canonical(split or "") in map(splits.canonical, known_folders)
            ranked[fit, is_in_split].append(thing)
        best = max(ranked, default=(Fit(), False))
        return ranked[best], best[0]

    def _namesakes(self, name: str, folders: list[str]) -> list[tuple[str, T]]:
        """Return the paths with this name. Where there are many, return those that share the most folders."""
        ending: tuple[str, ...] = (_loose(name),)
        namesakes = self._by_name.get(ending[0], [])
        if len(namesakes) <= _FEW:
            return namesakes
        for folder in reversed(folders):
            if ending not in self._by_folder:
                self._by_folder[ending] = _group_by_folder(namesakes, height=len(ending))
            if folder not in self._by_folder[ending]:
                break
            namesakes = self._by_folder[ending][folder]
            ending = (*ending, folder)
        return namesakes

    @cached_property
    def _folders(self) -> set[str]:
        """Return the name of every folder in any known path."""
        paths = (path for namesakes in self._by_name.values() for path, _ in namesakes)
        return {folder for path in paths for folder in path.split("/")[:-1]}

    def _lies_elsewhere(self, written: list[str], known: list[str], split: str | None) -> bool:
        """Tell whether the folders of a written path rule out those of a known path with the same file name.

        `test/1.png` is not `train/1.png`, even where the first is missing. Nor is `batch2/1.png` `batch1/1.png`.
        """
        if not written or not known or written[-1] == known[-1]:
            return False
        pair = written[-1], known[-1]
        known_split = splits.from_folder_name(known[-1])
        if {splits.role(split or ""), splits.role(known_split or "")} == {"train", "test"}:
            return True
        named_splits = [splits.from_folder_name(folder) for folder in pair]
        classes = [class_of(folder) for folder in pair]
        if None not in named_splits or None not in classes:
            return splits.role(pair[0]) != splits.role(pair[1]) or classes[0] != classes[1]
        if named_splits != [None, None] or classes != [None, None]:
            return False
        is_numbered_alike = re.sub(r"\d+", "0", pair[0]) == re.sub(r"\d+", "0", pair[1])
        return is_numbered_alike or written[-1] in self._folders


def is_same_file_name(first: str, second: str) -> bool:
    """Tell whether two names differ at most in case, extension, punctuation and a tool's renaming."""
    return _loose(first) == _loose(second)


def _loose(name: str) -> str:
    """Return a name without its extension, spaces and punctuation, and as it was before a tool renamed it."""
    original = tools.original_name(fold(unquote(name)))
    return re.sub(r"[\W_]+", "", stem(original)) or name


def _likeness(written: str, known: str) -> Likeness:
    """Rank how alike two folded file names are, which have the same loose form."""
    if written == known:
        return Likeness.SAME
    written_before = tools.original_name(written)
    known_before = tools.original_name(known)
    if written_before == known or written == known_before:
        return Likeness.RENAMED
    were_renamed = [written_before != written, known_before != known]
    if all(were_renamed):  # they are two uploads
        return Likeness.NONE
    if stem(written_before) == stem(known_before):
        return Likeness.EXTENSION_DIFFERS
    return Likeness.PUNCTUATION_DIFFERS if any(were_renamed) else Likeness.NONE


def _count_shared(written: list[str], known: list[str]) -> int:
    """Count the last folders that two paths have in common."""
    count = 0
    for written_folder, known_folder in zip(reversed(written), reversed(known), strict=False):
        if written_folder != known_folder:
            break
        count += 1
    return count


def _group_by_folder(paths: list[tuple[str, T]], height: int) -> dict[str, list[tuple[str, T]]]:
    """Group paths by the folder that lies so many levels above the file."""
    groups = defaultdict(list)
    for path, thing in paths:
        parts = path.split("/")
        folder = parts[-height - 1] if len(parts) > height else ""
        groups[folder].append((path, thing))
    return groups
