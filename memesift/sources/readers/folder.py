"""One image, or a folder of images, as a source of memes."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from memesift._core import splits
from memesift._core.errors import InputError
from memesift._core.records import Meme, Problem
from memesift.sources.folder_labels import FolderClasses, FolderLabels
from memesift.sources.image_decoding import has_image_suffix, is_image
from memesift.sources.layout import dataset_name, is_clutter, may_hold_labels
from memesift.sources.readers.archive_members import is_archive
from memesift.sources.readers.sidecars import SUFFIXES
from memesift.sources.rows import printable


class ImageFolder:
    """An image's id is its path below the folder that was named. One folder's names are in memory at a time."""

    has_text = has_captions = False

    def __init__(
        self, path: Path, dataset: str | None, split: str | None, folder_classes: FolderClasses | None = None
    ) -> None:
        self.path = path
        self._split = split and splits.canonical(split)
        self._source = str(path.resolve())
        self._root = path if path.is_dir() else path.parent
        self._resolved_root = parent_folder = self._root.resolve()
        self.dataset = dataset or dataset_name(parent_folder)
        # In `test/hateful`, the folder above speaks too.
        top = (
            parent_folder.parent.parent
            if folder_classes and folder_classes.is_class(parent_folder)
            else parent_folder.parent
        )
        self.folder_labels = FolderLabels(folder_classes, top) if folder_classes else None
        self.size = 0
        self.archives: list[Path] = []  # and Parquet files with images: sources of their own
        self.passed_over: tuple[int, str] = (0, "")  # how many files and hidden folders, and one of them
        self.label_files: list[Path] = []
        self.sidecar: Path | None = None  # one of the `.json` files that have an image's name
        self.is_described: Callable[[Path], bool] = lambda _: False  # whether another source has this image
        self._damaged: list[Problem] = []
        for folder, _ in groupby(self._survey(), lambda file: file.parent):
            if self.folder_labels:
                self.folder_labels.survey(self._resolved(folder))

    def _resolved(self, folder: Path) -> Path:
        return self._resolved_root / folder.relative_to(self._root)

    def labels_of(self, archive: Path) -> FolderLabels | None:
        """Only the folders above it count, since it may be an upload."""
        return replace(self.folder_labels, only=self._resolved(archive.parent)) if self.folder_labels else None

    def _survey(self) -> Iterator[Path]:
        """Counts what there is, and gives the images."""
        for entry, has_json in self._with_json():
            if isinstance(entry, OSError) or _is_meant(entry):
                self.size += 1
                yield from [entry] if isinstance(entry, Path) else []
                continue
            try:
                if _holds_images(entry):
                    self.archives.append(entry)
                elif self.folder_labels and has_json and entry.suffix in SUFFIXES:
                    self.sidecar = self.sidecar or entry.with_suffix(".json")
                elif self.folder_labels and may_hold_labels(entry.name) and entry.is_file():
                    self.label_files.append(entry)
                else:
                    self.passed_over = self.passed_over[0] + 1, self.passed_over[1] or str(entry)
            except InputError as error:
                self.size += 1
                self._damaged.append(Problem(str(entry), None, None, str(error).removeprefix(f"{entry}: ")))

    def _with_json(self) -> Iterator[tuple[Path | OSError, bool]]:
        """Each entry, and whether both an image and a `.json` file have its name."""
        for _, alike in groupby(self._walk(), lambda entry: isinstance(entry, Path) and entry.parent):
            entries = list(alike)
            files = [entry for entry in entries if isinstance(entry, Path)]
            stems = {file.stem for file in files if file.name.endswith(".json")}
            stems &= {file.stem for file in files if stems and has_image_suffix(file.name)}
            yield from ((entry, bool(stems) and isinstance(entry, Path) and entry.stem in stems) for entry in entries)

    def with_sidecars(self) -> Iterator[Path]:
        found = (entry for entry, has_json in self._with_json() if has_json and isinstance(entry, Path))
        return (entry for entry in found if has_image_suffix(entry.name) and printable(str(entry)) == str(entry))

    def _meme(self, name: str, file: Path) -> Meme:
        split = self._split
        meme = Meme(self.dataset, name, file)
        if self.folder_labels:
            folder = self._resolved(file.parent)
            split = split or self.folder_labels.split(folder)
            meme = self.folder_labels.labelled(meme, folder)
        return meme.changed(listings=frozenset([(split, self._source)])) if split else meme

    def _walk(self) -> Iterator[Path | OSError]:
        """Files, and the hidden folders that are not entered."""
        if not self.path.is_dir():
            yield self.path
            return
        visited = set()
        unreadable = list[OSError]()
        for parent, folders, files in os.walk(self.path, onerror=unreadable.append, followlinks=True):
            visited.add(Path(parent).resolve())  # links may form a loop
            below = [Path(parent, name) for name in sorted(folders) if not is_clutter(name)]
            yield from (folder for folder in below if folder.name.startswith("."))
            folders[:] = [f.name for f in below if not f.name.startswith(".") and f.resolve() not in visited]
            yield from (Path(parent, name) for name in sorted(files) if not is_clutter(name))
        yield from unreadable

    def __iter__(self) -> Iterator[Meme | Problem]:
        for entry in self._walk():
            if isinstance(entry, OSError):
                yield Problem(str(entry.filename), None, None, f"can't be listed: {entry.strerror}")
            elif _is_meant(entry) and not self.is_described(entry):
                name = entry.relative_to(self._root).as_posix()
                shown = name.encode(errors="replace").decode()
                if shown != name:
                    yield Problem(str(self._root / shown), None, shown, "its name is not UTF-8. Rename it.")
                else:
                    yield self._meme(name, entry)
        yield from self._damaged


def _is_meant(entry: Path) -> bool:
    """Whether it gets a result of its own: an image, or an archive whose name can't be used."""
    if is_image(entry):
        return not (entry.name.startswith(".") and entry.is_dir())
    return printable(str(entry)) != str(entry) and (is_archive(entry) or entry.suffix.lower() == ".parquet")


def _holds_images(entry: Path) -> bool:
    if entry.suffix.lower() != ".parquet" or not entry.is_file():
        return is_archive(entry)
    from memesift.sources.readers.parquet import Parquet

    return Parquet(entry).embeds
