"""Find what a path or an id means after it has been through another machine, a labelling tool or a spreadsheet."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import Generic, TypeVar
from urllib.parse import unquote

from memesift._core import splits
from memesift.sources.image_decoding import has_image_suffix
from memesift.sources.labels import class_of

T = TypeVar("T")

_NUMBER = re.compile(r"\d{1,30}(?:[.,]0{1,2})?|\d{1,3}(?:,\d{3}){1,9}|\d(?:[.,]\d{1,25})?[eE]\+?[0-2]?\d", re.ASCII)
_SPREADSHEET_DIGITS = 15
_FEW = 32
# Label Studio puts eight characters before an upload's name, and Roboflow a hash after it.
_RENAMED = re.compile(r"(?:[0-9a-f]{8}-)?(.+?)(?:_([a-z]{3,4})\.rf\.[0-9a-z]{32}\.\w+)?")


def fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def is_inline(name: str) -> bool:
    return name.startswith("data:")


def parts_of(written: str) -> list[str]:
    """Of a path or an address, without a query unless that holds the path, as in `/data/local-files/?d=img/a.png`."""
    path, _, query = written.strip().replace("\\", "/").partition("?")
    inside = re.search(r"(?:^|&)(?:d|filepath)=([^&]+)", query)
    if inside:
        path = re.sub("%5C|%2F", "/", inside[1], flags=re.IGNORECASE)
    elif query and not has_image_suffix(path):
        path = f"{path}?{query}"
    return [part for part in path.split("/") if part not in ("", ".")]


def looks_like_image(cell: str) -> bool:
    if cell.startswith("data:image/"):
        return True
    return len(cell) < 4096 and "." in cell and "\n" not in cell.strip() and has_image_suffix("/".join(parts_of(cell)))


def stem(name: str) -> str:
    return name.rpartition(".")[0] if has_image_suffix(name) else name


def number_range(written: str) -> tuple[int, int] | None:
    """The whole numbers that a spreadsheet or pandas may have turned into this: `8291.0`, `8,291` or `1.23457E+17`."""
    if not _NUMBER.fullmatch(written):
        return None
    number = Decimal(re.sub(r",(?=\d{3}(,|$))", "", written).replace(",", "."))
    _, digits, exponent = number.normalize().as_tuple()
    whole = int(number)
    is_float = not written.isdecimal() or len(digits) <= _SPREADSHEET_DIGITS
    slack = 10 ** max(0, len(str(whole)) - _SPREADSHEET_DIGITS) - 1 if is_float else 0
    if "e" in written.lower() and len(str(whole)) > 11:  # shorter numbers are shown whole
        slack = max(slack, 10 ** min(max(0, int(exponent)), len(str(whole)) - 6) // 2)
    return (whole - slack, whole + slack) if number == whole else None


class Numbers(Generic[T]):
    """Things whose ids are numbers."""

    def __init__(self, named: Iterable[tuple[str, T]]) -> None:
        pairs = ((int(id), one) for id, one in named if id.isascii() and id.isdecimal() and len(id) <= 30)
        self._pairs = sorted(pairs, key=lambda pair: pair[0])

    def find(self, written: str) -> list[T]:
        span = number_range(written)
        if not span:
            return []
        start = bisect_left(self._pairs, span[0], key=lambda pair: pair[0])
        end = bisect_right(self._pairs, span[1], key=lambda pair: pair[0])
        return [one for _, one in self._pairs[start : min(end, start + 5)]]


def _original(name: str) -> str:
    """A file's name before a labelling tool changed it."""
    found = _RENAMED.fullmatch(name)
    return ".".join(filter(None, found.groups())) if found else name


def _loose(name: str) -> str:
    """Without its extension, and what tools make of spaces and punctuation."""
    return re.sub(r"[\W_]+", "", stem(_original(fold(unquote(name))))) or name


def is_same_file_name(one: str, other: str) -> bool:
    return _loose(one) == _loose(other)


class Endings(Generic[T]):
    """Things with paths, found by the longest ending that a written path shares with them."""

    def __init__(self, paths: Iterable[tuple[str, T]]) -> None:
        self._by_name: defaultdict[str, list[tuple[str, T]]] = defaultdict(list)
        for path, one in paths:
            self._by_name[_loose(path.rpartition("/")[2])].append((fold(path), one))
        self._by_folder: dict[tuple[str, ...], defaultdict[str, list[tuple[str, T]]]] = {}

    @cached_property
    def _folders(self) -> set[str]:
        return {part for alike in self._by_name.values() for path, _ in alike for part in path.split("/")[:-1]}

    def _namesakes(self, parts: list[str]) -> list[tuple[str, T]]:
        """Where there are many, only those that share the most folders with the path."""
        ending: tuple[str, ...] = (_loose(parts[-1]),)
        alike = self._by_name.get(ending[0], [])
        for folder in reversed(parts[:-1]) if len(alike) > _FEW else ():
            if ending not in self._by_folder:
                groups = self._by_folder.setdefault(ending, defaultdict(list))
                for path, one in alike:
                    groups["".join(path.split("/")[-len(ending) - 1 : -len(ending)])].append((path, one))
            if folder not in self._by_folder[ending]:
                break
            alike = self._by_folder[ending][folder]
            ending = (*ending, folder)
        return alike

    def find(self, written: str, split: str | None = None) -> tuple[list[T], int]:
        """All that fit best, and how well. `split` settles a tie, such as that between the splits' own `1.png`."""
        parts = [fold(unquote(part)) for part in parts_of(written)] or [""]
        names = fold(parts_of(written)[-1] if parts[-1] else ""), parts[-1]
        ranked: defaultdict[tuple[int, int, bool], list[T]] = defaultdict(list)
        alike = self._namesakes(parts)
        if len(alike) > _FEW:
            return [one for _, one in alike[:_FEW]], 0
        for path, one in alike:
            *own, name = path.split("/")
            closeness = _closeness(names, name)
            if closeness < (3 if "://" in written else 1):  # the web has many a `1.gif`
                continue
            pairs = list(zip(reversed(parts[:-1]), reversed(own), strict=False))
            shared = next((count for count, pair in enumerate(pairs) if pair[0] != pair[1]), len(pairs))
            if shared or not pairs or not (self._contradict(*pairs[0]) or _is_other_split(split, own[-1])):
                is_in_split = splits.canonical(split or "/") in map(splits.canonical, own)
                ranked[2 * shared + (parts[:-1] == own), closeness, is_in_split].append(one)
        best = max(ranked, default=(0, 0, False))
        return ranked[best], 10 * best[0] + best[1]

    def _contradict(self, written: str, own: str) -> bool:
        """`test/1.png` is not `train/1.png`, even where the first is missing."""
        roles = splits.from_folder_name(written), splits.from_folder_name(own)
        classes = class_of(written), class_of(own)
        if None not in roles or None not in classes:
            return splits.role(written) != splits.role(own) or classes[0] != classes[1]
        is_numbered_alike = re.sub(r"\d+", "0", written) == re.sub(r"\d+", "0", own)  # `batch1` and `batch2`
        return (is_numbered_alike or written in self._folders) and roles == classes == (None, None)


def _is_other_split(split: str | None, folder: str) -> bool:
    roles = {splits.role(split or ""), splits.role(splits.from_folder_name(folder) or "")}
    return roles == {"train", "test"}


def _closeness(written: tuple[str, str], own: str) -> int:
    """Of two file names that are loosely the same. Two renamed ones are different uploads, so they have none."""
    name = written[1]
    if own in written:
        return 4
    if _original(name) == own or name == _original(own):
        return 3
    if _original(name) != name and _original(own) != own:
        return 0
    if stem(_original(name)) == stem(_original(own)):
        return 2
    return int(_original(name) != name or _original(own) != own)  # only a tool's renaming excuses other punctuation
