"""`preview`, or `embed --dry-run`, shows how sources would be read. It decodes no image and touches no store."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from memesift._core import arguments
from memesift._core.arguments import Names, PathLike, checked
from memesift._core.errors import InputError, ItemError
from memesift._core.records import Meme, Problem, digest
from memesift._core.tables import Tabular
from memesift._core.text_files import UTF_8
from memesift.pipeline.engine.ids import IdResolver
from memesift.sources import image_decoding
from memesift.sources.inputs import Sources, inputs_of
from memesift.sources.label_file import LabelFile
from memesift.sources.opening import Source, SourceOptions, in_order_of_import, open_sources

_ROWS_SHOWN = 5
_BATCH = 256


@dataclass(frozen=True)
class FirstRow:
    """This is one of a source's first rows, as `embed` would read it."""

    id: str
    image: str
    text: str | None
    post: str | None
    label: int | None
    splits: list[str]


@dataclass(frozen=True)
class SourcePreview:
    """This says how one source would be read."""

    source: str
    rows: int
    images: str | None  # the folder where a label file's were found
    roles: dict[str, str]  # and their columns
    other_columns: list[str]
    first_rows: list[FirstRow]


@dataclass(frozen=True)
class SplitPreview:
    """This counts the memes that one split of one dataset would get."""

    dataset: str
    split: str | None
    memes: int
    positive: int
    negative: int
    without_text: int  # which OCR would read


@dataclass(frozen=True)
class Preview(Tabular):
    """This says what `embed` would import from some sources, and what it would reject."""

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
    sources: Sources,
    *,
    images: PathLike | None = None,
    dataset: str | None = None,
    split: str | None = None,
    columns: Mapping[str, str] | None = None,
    positive: Names = (),
    encoding: str = UTF_8,
    allow_empty: bool = False,
) -> Preview:
    """Show how `embed` would read these sources into a new store: the columns' roles, labels, splits and first rows.

    It finds the images and does not decode them, so `embed` may still reject a damaged one.
    """
    inputs = inputs_of(sources)
    if not inputs:
        raise InputError("A dry run shows how sources are read, and none was named.")
    options = SourceOptions(
        images=Path(images) if images else None,
        dataset=dataset,
        split=split,
        columns=columns or {},
        positive=arguments.values(positive),
        encoding=encoding,
        allow_empty=allow_empty,
    )
    opened, notes = open_sources(inputs, options)
    run = _DryRun()
    described = {source: run.read(source) for source in in_order_of_import(opened)}
    previews = [described[source] for source in opened if described[source].rows]
    read = sum(source.rows for source in previews)
    return Preview(
        read=read,
        usable=read - len(run.problems),
        rejected=len(run.problems),
        sources=previews,
        splits=run.splits(),
        problems=run.problems,
        notes=notes + run.ids.notes,
    )


class _Counted(NamedTuple):
    """This is all that a dry run keeps of a meme, to count it in its splits."""

    label: int | None
    has_text: bool
    splits: list[str]


class _DryRun:
    """This settles the rows' ids as `embed` does, and counts the memes in place of storing them."""

    def __init__(self) -> None:
        self.ids = IdResolver(store=None)
        self.problems: list[Problem] = []
        self._memes: dict[tuple[str, str], _Counted] = {}
        self._first_images: dict[tuple[str, str], Path] = {}

    def read(self, source: Source) -> SourcePreview:
        """Go through a source's rows, record its memes and problems, and describe how it was read."""
        count = 0
        first_rows: list[FirstRow] = []
        items = (self._with_hash(item) if isinstance(item, Meme) else item for item in source)
        while batch := list(islice(items, _BATCH)):
            count += len(batch)
            for item in self.ids(batch):
                if isinstance(item, Problem):
                    self.problems.append(item)
                    continue
                self._memes[item.dataset, item.id] = _Counted(
                    label=item.label, has_text=bool(item.text), splits=item.splits
                )
                if len(first_rows) < _ROWS_SHOWN:
                    first_rows.append(_first_row(item))
        if not isinstance(source, LabelFile):
            return SourcePreview(
                source=str(source.path), rows=count, images=None, roles={}, other_columns=[], first_rows=first_rows
            )
        return SourcePreview(
            source=str(source.path),
            rows=count,
            images=None if source.table.embeds else str(source.schema.finder.root),
            roles=dict(source.schema.roles),
            other_columns=source.spare_columns(),
            first_rows=first_rows,
        )

    def _with_hash(self, meme: Meme) -> Meme:
        """Return the meme with a stand-in for its image's hash, which is the hash of the image's path.

        Files are read only where one id comes with two paths, to tell whether they hold the same image.
        """
        if meme.content is not None:
            return meme.changed(image_hash=digest(meme.content), content=None)
        first = self._first_images.setdefault((meme.dataset, meme.id), meme.image)
        is_same_image = first == meme.image or _have_same_bytes(first, meme.image)
        path = first if is_same_image else meme.image
        return meme.changed(image_hash=digest(os.fsencode(path)))

    def splits(self) -> list[SplitPreview]:
        """Count the memes that were read so far, for each split of each dataset."""
        by_split = defaultdict(list)
        for (dataset, _), meme in self._memes.items():
            for split in meme.splits or [""]:
                by_split[dataset, split].append(meme)
        return [
            SplitPreview(
                dataset=dataset,
                split=split or None,
                memes=len(memes),
                positive=sum(meme.label == 1 for meme in memes),
                negative=sum(meme.label == 0 for meme in memes),
                without_text=sum(not meme.has_text for meme in memes),
            )
            for (dataset, split), memes in sorted(by_split.items())
        ]


def _first_row(meme: Meme) -> FirstRow:
    """Return the fields of a meme that a preview shows."""
    return FirstRow(
        id=meme.id, image=str(meme.image), text=meme.text, post=meme.post, label=meme.label, splits=meme.splits
    )


def _have_same_bytes(first: Path, second: Path) -> bool:
    """Tell whether two image files are identical. One that can't be read is like no other."""
    try:
        return image_decoding.read(first) == image_decoding.read(second)
    except ItemError:
        return False
