"""One picture, or a folder of pictures, as a source of memes."""

import os
from collections.abc import Iterator
from pathlib import Path

from memesift import splits
from memesift.errors import InputError
from memesift.records import Meme, Problem
from memesift.sources.layout import dataset_name, is_clutter
from memesift.sources.pictures import is_picture


class Pictures:
    """A picture's id is its path below the folder that was named."""

    has_text = has_captions = False

    def __init__(self, path: Path, dataset: str | None, split: str | None) -> None:
        self.path = path
        self._root = path if path.is_dir() else path.parent
        self._dataset = dataset or dataset_name(self._root)
        self._listings = frozenset([(splits.canonical(split), str(path.resolve()))] if split else [])
        self._unreadable: list[OSError] = []
        self._files: list[Path] = []
        self.passed_over: list[Path] = []
        for file in self._walk() if path.is_dir() else [path]:
            (self._files if is_picture(file) else self.passed_over).append(file)
        self.size = len(self._files) + len(self._unreadable)
        if not self.size:
            raise InputError(f"{path}: holds no pictures")

    def _walk(self) -> Iterator[Path]:
        visited = set()
        for parent, folders, files in os.walk(self.path, onerror=self._unreadable.append, followlinks=True):
            visited.add(Path(parent).resolve())  # links may form a loop
            below = [Path(parent, name) for name in sorted(folders) if not is_clutter(name)]
            self.passed_over += [folder for folder in below if folder.name.startswith(".")]
            folders[:] = [f.name for f in below if not f.name.startswith(".") and f.resolve() not in visited]
            yield from (Path(parent, name) for name in sorted(files) if not is_clutter(name))

    def __iter__(self) -> Iterator[Meme | Problem]:
        for error in self._unreadable:
            yield Problem(str(error.filename), None, None, f"can't be listed: {error.strerror}")
        for file in self._files:
            name = file.relative_to(self._root).as_posix()
            if (printable := name.encode(errors="replace").decode()) != name:
                yield Problem(str(self._root / printable), None, printable, "its name is not UTF-8. Rename it.")
            else:
                yield Meme(self._dataset, name, file, listings=self._listings)
