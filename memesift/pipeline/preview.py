"""`embed --dry-run`: how sources would be read. No image is decoded, and no store is touched."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from memesift._core import arguments
from memesift._core.arguments import Names, PathLike, checked
from memesift._core.errors import InputError
from memesift._core.records import Meme, Problem
from memesift._core.tables import Tabular
from memesift.sources.label_file import LabelFile
from memesift.sources.opening import Source, SourceOptions, open_sources

_FIRST = 5


@dataclass(frozen=True)
class FirstRow:
    id: str
    image: str
    text: str | None
    post: str | None
    label: int | None
    splits: list[str]


@dataclass(frozen=True)
class SourcePreview:
    source: str
    rows: int
    images: str | None  # the folder where a label file's were found
    roles: dict[str, str]  # and their columns
    other_columns: list[str]
    first_rows: list[FirstRow]


@dataclass(frozen=True)
class SplitPreview:
    dataset: str
    split: str | None
    memes: int
    positive: int
    negative: int
    without_text: int  # which OCR would read


@dataclass(frozen=True)
class Preview(Tabular):
    read: int  # usable + rejected
    usable: int
    rejected: int
    sources: list[SourcePreview]
    splits: list[SplitPreview]
    problems: list[Problem]
    notes: list[str]

    def _rows(self) -> list[SplitPreview]:
        return self.splits


@checked
def preview(
    sources: PathLike | Iterable[PathLike],
    *,
    images: PathLike | None = None,
    dataset: str | None = None,
    split: str | None = None,
    columns: Mapping[str, str] | None = None,
    positive: Names = (),
    allow_empty: bool = False,
) -> Preview:
    """How `embed` would read these sources: their columns' roles, label counts, splits and first rows.

    It finds the images and does not open them, so `embed` may still reject a damaged one.
    """
    folder = Path(images) if images else None
    values = arguments.values(positive)
    paths = arguments.paths(sources)
    if not paths:
        raise InputError("--dry-run shows how sources are read, and none was named.")
    options = SourceOptions(folder, dataset, split, columns or {}, values, allow_empty=allow_empty)
    opened, notes = open_sources(paths, options)
    memes = _Memes()
    described = list[SourcePreview]()
    problems = list[Problem]()
    for source in opened:
        count = 0
        first = list[FirstRow]()
        for item in source:
            count += 1
            item = memes.add(item) if isinstance(item, Meme) else item
            if isinstance(item, Problem):
                problems.append(item)
            elif len(first) < _FIRST:
                first.append(FirstRow(item.id, str(item.image), item.text, item.post, item.label, item.splits))
        described += [_described(source, count, first)] if count else []
    read = sum(source.rows for source in described)
    return Preview(read, read - len(problems), len(problems), described, memes.splits(), problems, notes)


def _described(source: Source, count: int, first: list[FirstRow]) -> SourcePreview:
    if not isinstance(source, LabelFile):
        return SourcePreview(str(source.path), count, None, {}, [], first)
    images = None if source.table.embeds else str(source.finder.root)
    return SourcePreview(str(source.path), count, images, dict(source.roles), source.spare_columns(), first)


class _Memes:
    """Rows with one id and image are one meme, as in `embed`."""

    def __init__(self) -> None:
        self._first: dict[tuple[object, ...], int | None] = {}
        self._memes: dict[tuple[str, str, str], tuple[int | None, bool, frozenset[str]]] = {}

    def add(self, meme: Meme) -> Meme | Problem:
        line = self._first.setdefault((meme.dataset, meme.id, meme.file, meme.listings), meme.line)
        label, has_text, splits = self._memes.get(key := (meme.dataset, meme.id, str(meme.image.absolute())), _NEW)
        if line != meme.line or (None not in (label, meme.label) and label != meme.label):
            cause = f"repeats line {line}" if line != meme.line else "has another label in an earlier row"
            return Problem(meme.file or str(meme.image), meme.line, meme.id, f"the id {meme.id!r} {cause}")
        self._memes[key] = meme.label if label is None else label, has_text or bool(meme.text), splits | {*meme.splits}
        return meme

    def splits(self) -> list[SplitPreview]:
        counts: dict[tuple[str, str], Counter[object]] = {}
        for (dataset, *_), (label, has_text, splits) in self._memes.items():
            for split in splits or [""]:
                counts.setdefault((dataset, split), Counter()).update(["all", label, "text" * has_text])
        return [
            SplitPreview(dataset, split or None, own["all"], own[1], own[0], own[""])
            for (dataset, split), own in sorted(counts.items())
        ]


_NEW: tuple[int | None, bool, frozenset[str]] = None, False, frozenset()
