"""Read one image, or a folder of images, as a source of memes."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from memesift._core import splits
from memesift._core.errors import InputError
from memesift._core.records import Meme, Problem
from memesift.sources.folder_labels import FolderClasses, FolderLabels
from memesift.sources.image_decoding import has_image_suffix, is_image
from memesift.sources.layout import PassedOver, dataset_name, is_clutter, may_hold_labels
from memesift.sources.readers import sidecars
from memesift.sources.readers.archive_members import is_archive
from memesift.sources.rows import printable


class ImageFolder:
    """This source yields a meme for each image, whose id is its path below the folder that was named.

    Only one folder's names are in memory at a time. With `classes`, the folders' names give labels and splits.
    """

    has_text = False
    has_captions = False

    def __init__(self, path: Path, dataset: str | None, split: str | None, classes: FolderClasses | None) -> None:
        self.path = path
        self._split = split and splits.canonical(split)
        self._source = str(path.resolve())
        self._root = path if path.is_dir() else path.parent
        self._resolved_root = self._root.resolve()
        self.dataset = dataset or dataset_name(self._resolved_root)
        self.folder_labels = None
        if classes:
            top = self._resolved_root.parent
            if classes.is_class(self._resolved_root):  # in `test/hateful`, the folder above speaks too
                top = top.parent
            self.folder_labels = FolderLabels(classes, top)
        self.size = 0
        self.archives: list[Path] = []  # and Parquet files with images, which are sources of their own
        self.passed_over = PassedOver()
        self.label_files: list[Path] = []
        self.sidecar: Path | None = None  # one of the `.json` files that have an image's name
        self.is_described: Callable[[Path], bool] = lambda _: False  # whether another source has this image
        self._problems: list[Problem] = []
        for entries in self._walk(self._problems):
            self._survey(entries)
        self.size += len(self._problems)

    def _survey(self, entries: list[Path]) -> None:
        """Count the images of one folder, and sort its other files."""
        images = [entry for entry in entries if _counts_as_image(entry)]
        self.size += len(images)
        if images and self.folder_labels:
            self.folder_labels.survey(self._resolved(images[0].parent))
        described = _stems_with_json(entries)
        for entry in sorted(set(entries).difference(images)):
            try:
                self._note_other_file(entry, is_sidecar=entry.stem in described and entry.suffix in sidecars.SUFFIXES)
            except InputError as error:
                self._problems.append(Problem(str(entry), None, None, str(error).removeprefix(f"{entry}: ")))

    def _note_other_file(self, entry: Path, *, is_sidecar: bool) -> None:
        """Note a file that is no image as an archive, a sidecar, a label file, or one to pass over."""
        if _holds_images(entry):
            self.archives.append(entry)
        elif self.folder_labels and is_sidecar:
            self.sidecar = self.sidecar or entry.with_suffix(".json")
        elif self.folder_labels and may_hold_labels(entry.name) and entry.is_file():
            self.label_files.append(entry)
        else:
            self.passed_over.add(str(entry))

    def _resolved(self, folder: Path) -> Path:
        """Return the absolute path of a folder below the source, without following the links on the way down."""
        return self._resolved_root / folder.relative_to(self._root)

    def labels_of(self, archive: Path) -> FolderLabels | None:
        """Return the folders that label an archive's images. Only those above it count, since it may be an upload."""
        return replace(self.folder_labels, only=self._resolved(archive.parent)) if self.folder_labels else None

    def with_sidecars(self) -> Iterator[Path]:
        """Yield the images that have a `.json` of their name."""
        for entries in self._walk([]):
            described = _stems_with_json(entries)
            for entry in entries:
                if entry.stem in described and has_image_suffix(entry.name) and _is_printable(entry):
                    yield entry

    def _walk(self, problems: list[Problem]) -> Iterator[list[Path]]:
        """Yield each folder's files, with its hidden folders, which are not entered.

        A folder that can't be listed is added to `problems`.
        """
        if not self.path.is_dir():
            yield [self.path]
            return

        def note(error: OSError) -> None:
            problems.append(Problem(str(error.filename), None, None, f"can't be listed: {error.strerror}"))

        visited = set()  # links may form a loop
        for parent, folders, files in os.walk(self.path, onerror=note, followlinks=True):
            visited.add(Path(parent).resolve())
            below = [Path(parent, name) for name in sorted(folders) if not is_clutter(name)]
            hidden = [folder for folder in below if folder.name.startswith(".")]
            folders[:] = [folder.name for folder in below if folder not in hidden and folder.resolve() not in visited]
            yield hidden + [Path(parent, name) for name in sorted(files) if not is_clutter(name)]

    def __iter__(self) -> Iterator[Meme | Problem]:
        problems = list(self._problems)
        for entries in self._walk(problems):
            for entry in entries:
                if _counts_as_image(entry) and not self.is_described(entry):
                    yield self._meme(entry)
        yield from dict.fromkeys(problems)

    def _meme(self, file: Path) -> Meme | Problem:
        """Make the meme of one image file, with the split and the label that its folders give."""
        name = file.relative_to(self._root).as_posix()
        shown = name.encode(errors="replace").decode()
        if shown != name:
            return Problem(str(self._root / shown), None, shown, "its name is not UTF-8. Rename it.")
        meme = Meme(self.dataset, name, file)
        split = self._split
        if self.folder_labels:
            folder = self._resolved(file.parent)
            split = split or self.folder_labels.split(folder)
            meme = self.folder_labels.labelled(meme, folder)
        return meme.changed(listings=frozenset([(split, self._source)])) if split else meme


def _stems_with_json(entries: list[Path]) -> set[str]:
    """Return the names that both an image and a `.json` file have."""
    stems = {entry.stem for entry in entries if entry.name.endswith(".json")}
    if not stems:
        return stems
    return stems.intersection(entry.stem for entry in entries if has_image_suffix(entry.name))


def _is_printable(path: Path) -> bool:
    """Tell whether a path is valid UTF-8."""
    return printable(str(path)) == str(path)


def _counts_as_image(entry: Path) -> bool:
    """Tell whether a file gets a result of its own: it is an image, or an archive whose name can't be used."""
    if is_image(entry):
        return not (entry.name.startswith(".") and entry.is_dir())
    return not _is_printable(entry) and (is_archive(entry) or entry.suffix.lower() == ".parquet")


def _holds_images(entry: Path) -> bool:
    """Tell whether a file is an archive, or a Parquet file with images in it."""
    if entry.suffix.lower() != ".parquet" or not entry.is_file():
        return is_archive(entry)
    from memesift.sources.readers.parquet import Parquet

    return Parquet(entry).embeds
