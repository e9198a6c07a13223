"""Open all the sources of one job, with one label mapping for all."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path

from memesift.errors import InputError
from memesift.records import Meme, Problem
from memesift.sources import columns
from memesift.sources.archive_members import is_archive
from memesift.sources.archives import Archive
from memesift.sources.folder import ImageFolder
from memesift.sources.folder_labels import FolderClasses, FolderLabels
from memesift.sources.image_decoding import is_image
from memesift.sources.label_file import LabelFile
from memesift.sources.labels import map_labels
from memesift.sources.layout import ImageFinder, find_image_folder
from memesift.sources.rows import Table
from memesift.sources.stdin import StandardInput
from memesift.sources.tables import open_table

Source = LabelFile | ImageFolder | StandardInput


@dataclass(frozen=True)
class SourceOptions:
    """What the user says about the sources. Whatever is left out is recognised."""

    images: Path | None = None
    dataset: str | None = None
    split: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    positive: Sequence[str] = ()
    labelled: bool = True  # scoring ignores labels, so it must not stumble over them


def open_sources(paths: Sequence[Path], options: SourceOptions) -> tuple[list[Source], list[str]]:
    """The sources, and notes on what the user might not expect."""
    columns.check_roles(options.columns)
    if options.images is not None and not options.images.is_dir():
        raise InputError(f"--images {options.images}: no such folder")
    folder_classes = FolderClasses(options.positive) if options.labelled else None
    sources = [source for path in paths for source in _open(path, options, folder_classes, alone=len(paths) == 1)]
    files = [source for source in sources if isinstance(source, LabelFile)]
    if sources and not any(source.size or isinstance(source, StandardInput) for source in sources):
        raise InputError(f"{paths[0]}: holds no images")
    piped = any(isinstance(source, StandardInput) for source in sources)
    for role, name in options.columns.items():
        if not piped and not any(role in file.roles for file in files):
            known = ", ".join(dict.fromkeys(column for file in files for column in file.table.columns))
            raise InputError(f"--column {role}={name}: no such column. The columns are {known or 'none'}.")
    hint = None
    for file in sorted(files, key=lambda file: not file.has_text):
        hint = file.images = _image_folder(file, options.images, hint)
    notes = _notes(sources, files, options)
    notes += folder_classes.resolve() if folder_classes else []
    if folder_classes and (files or not piped):
        places = {value: place for file in files for value, place in file.label_places().items()}
        labels = map_labels(folder_classes.names() | places, options.positive)
        for file in files:
            file.labels = labels
        if options.positive and places:
            negative = [repr(value) for value in places if labels.get(value) == 0]
            notes.append(f"--positive leaves these labels negative: {', '.join(negative[:20]) or 'none'}")
    return sources, notes


def bursts(sources: Sequence[Source]) -> Iterator[Iterable[Meme | Problem]]:
    """All their rows, in runs after each of which the next may be long in coming."""
    for is_piped, alike in groupby(sources, lambda source: isinstance(source, StandardInput)):
        if is_piped:
            yield from chain.from_iterable(source.bursts() for source in alike if isinstance(source, StandardInput))
        else:
            yield chain(*alike)


def _open(path: Path, options: SourceOptions, folder_classes: FolderClasses | None, *, alone: bool) -> list[Source]:
    if str(path) == "-":
        positive = options.positive if options.labelled else None
        return [
            StandardInput(
                options.images or Path(), options.columns, options.dataset or "stdin", options.split, positive
            )
        ]
    if not path.exists() and (alone or not is_image(path)):  # one missing image must not stop the others
        raise InputError(f"{path}: no such file or folder")

    def table_of(file: Path, prefix: str = "") -> Table:
        return (
            Archive(file, prefix)
            if is_archive(file)
            else open_table(file, lambda c: columns.is_key(c, options.columns))
        )

    if not (path.is_dir() or is_image(path)):
        folder_labels = FolderLabels(folder_classes, path) if folder_classes and is_archive(path) else None
        return [LabelFile(table_of(path), options.columns, options.dataset, options.split, folder_labels)]
    folder = ImageFolder(path, options.dataset, options.split, folder_classes if path.is_dir() else None)
    tables = [table_of(file, f"{file.relative_to(path).as_posix()}/") for file in folder.archives]
    found = [
        LabelFile(one, options.columns, folder.dataset, options.split, folder.labels_of(one.path)) for one in tables
    ]
    for file in found:
        # An archive that merely lies in a folder may be an upload, and must not speak for its own images.
        for role in {"id", "text", "dataset"} - set(options.columns) if isinstance(file.table, Archive) else ():
            file.roles.pop(role, None)
    return [folder, *found]


def _image_folder(file: LabelFile, images: Path | None, hint: Path | None) -> Path:
    if images is None:
        return find_image_folder(file.path, file.sample, hint) if file.sample else file.images
    if len(file.sample) > 1 and not ImageFinder(images).count(file.sample):
        raise InputError(f"--images {images}: holds none of {file.path}'s images, such as {file.sample[0]!r}")
    return images


def _notes(sources: list[Source], files: list[LabelFile], options: SourceOptions) -> list[str]:
    notes = [f"{file.path}: holds no images" for file in files if not file.size]
    for holder in (*sources, *(file.table for file in files)):
        if isinstance(holder, ImageFolder | Archive) and holder.passed_over[0]:
            count, example = holder.passed_over
            notes.append(f"{holder.path}: passed over {count} hidden folders or other files, like {example}")
    shards = [file for file in files if isinstance(file.table, Archive)]
    if described := [file for file in shards if file.has_captions and not file.has_text]:
        notes.append(
            f"{described[0].path}: a sample's .txt counts as its caption, and OCR reads the image. "
            "If the .txt is the meme's own text, use --column text=caption."
        )
    for file in (file for file in files if file not in shards):
        if not file.table.encoding.startswith("utf"):
            notes.append(f"{file.path}: not UTF-8, so read as {file.table.encoding.removeprefix('sloppy-')}")
        spare = ", ".join(column for column in file.table.columns if column not in file.roles.values())
        for role in ("text", "label") if options.labelled else ("text",):
            if spare and not any(role in f.roles for f in files if f.dataset == file.dataset):
                notes.append(f"{file.path}: no {role} column. If it is among {spare}, use --column {role}=NAME.")
    return notes
