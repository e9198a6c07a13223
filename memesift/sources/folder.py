"""One picture, or a folder of pictures, as a source of memes."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from memesift import splits
from memesift.errors import InputError
from memesift.records import Meme, Problem
from memesift.sources.labels import names_a_class
from memesift.sources.layout import dataset_name, is_clutter
from memesift.sources.members import is_archive
from memesift.sources.pictures import is_picture
from memesift.sources.rows import printable


class Pictures:
    """A picture's id is its path below the folder that was named. One folder's names are in memory at a time."""

    has_text = has_captions = False

    def __init__(self, path: Path, dataset: str | None, split: str | None) -> None:
        self.path = path
        self._root = path if path.is_dir() else path.parent
        own = self._root.resolve()
        self._own_class = own.name if path.is_dir() and names_a_class(own.name) else None
        self.dataset = dataset or dataset_name(own.parent if self._own_class else own)
        self._split, self._source = split, str(path.resolve())
        self.labels: Mapping[str, int | None] = {}  # settled by `open_sources`
        self._places: dict[str, str] = {}
        self.size = 0
        self.archives: list[Path] = []  # and Parquet files with pictures: sources of their own
        self.passed_over: tuple[int, str] = (0, "")  # how many files and hidden folders, and one of them
        for entry in self._walk():
            if isinstance(entry, OSError) or _is_meant(entry):
                self.size += 1
                if isinstance(entry, Path) and (named := self._class_of(entry)):
                    self._places.setdefault(named, str(entry.parent))
            elif _holds_pictures(entry):
                self.archives.append(entry)
            else:
                self.passed_over = self.passed_over[0] + 1, self.passed_over[1] or str(entry)

    def _class_of(self, file: Path) -> str | None:
        """The nearest folder above it that is named after a class."""
        return next(filter(names_a_class, reversed(file.relative_to(self._root).parent.parts)), self._own_class)

    def label_places(self) -> dict[str, str]:
        return self._places

    def _meme(self, name: str, file: Path) -> Meme:
        named = self._class_of(file)
        split = splits.canonical(self._split) if self._split else splits.from_folder_name(name.partition("/")[0])
        return Meme(
            self.dataset,
            name,
            file,
            label=self.labels.get(named or ""),
            columns={"label": named} if named else {},
            listings=frozenset([(split, self._source)] if split else []),
        )

    def _walk(self) -> Iterator[Path | OSError]:
        """Files, and the hidden folders that are not entered."""
        if not self.path.is_dir():
            yield self.path
            return
        visited, unreadable = set(), list[OSError]()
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
            elif _is_meant(entry):
                name = entry.relative_to(self._root).as_posix()
                if (shown := name.encode(errors="replace").decode()) != name:
                    yield Problem(str(self._root / shown), None, shown, "its name is not UTF-8. Rename it.")
                else:
                    yield self._meme(name, entry)


def _is_meant(entry: Path) -> bool:
    """Whether it gets a result of its own: a picture, or an archive whose name can't be used."""
    if is_picture(entry):
        return not (entry.name.startswith(".") and entry.is_dir())
    return printable(str(entry)) != str(entry) and _holds_pictures(entry)


def _holds_pictures(entry: Path) -> bool:
    if entry.suffix.lower() != ".parquet" or not entry.is_file():
        return is_archive(entry)
    from memesift.sources.parquet import Parquet

    try:
        return Parquet(entry).embeds
    except InputError:
        return False
