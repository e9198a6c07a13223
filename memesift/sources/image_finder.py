"""Find the image that a row names, through the slips that label files make."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from memesift._core.errors import ItemError
from memesift.sources.image_decoding import SUFFIXES, has_image_suffix
from memesift.sources.layout import entries
from memesift.sources.names import Endings, Numbers, fold, looks_like_image, parts_of, stem

Named = tuple[str, str | None]  # an image as a row names it, and the row's split


class ImageFinder:
    """By a path below `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._numbers: dict[Path, Numbers[str]] = {}

    def find(self, name: str, split: str | None = None) -> Path:
        if "://" in name:
            raise ItemError(f"{name} is a web address. Download the images first, and name the files.")
        written = name.strip().replace("\\", "/")
        if os.path.isfile(plain_path := self.root / written):  # noqa: PTH113  # unlike Path's, never raises
            return plain_path
        relative = PurePosixPath(written)
        parts = relative.parts
        if len(parts) > 1 and parts[0] == self.root.name and not self._listing(self.root).get(fold(parts[0])):
            parts = parts[1:]  # `img/1.png` with --images img
        path = self.root
        for part in parts:
            listing = self._listing(path)
            bare = stem(part) if PurePosixPath(part).suffix.lower() in SUFFIXES else part
            matches = [part] if part in ("..", "/") else listing.get(fold(part)) or listing.get(fold(bare))
            matches = matches or (self._numbered(path, part) if len(parts) == 1 else [])
            if not matches:
                raise ItemError(f"no such image: {self.root / relative}")
            if part not in matches and len(matches) > 1:
                raise ItemError(f"{name} could be any of {', '.join(sorted(matches))} in {path}")
            path /= part if part in matches else matches[0]
        return path

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        """Entries by folded name, and images by folded stem too."""
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for entry in entries(folder):
                listing.setdefault(fold(entry.name), []).append(entry.name)
                bare, suffix = os.path.splitext(entry.name)  # noqa: PTH122
                if suffix.lower() in SUFFIXES:
                    listing.setdefault(fold(bare), []).append(entry.name)
        return self._listings[folder]

    def _numbered(self, folder: Path, id: str) -> list[str]:
        if folder not in self._numbers:
            names = {name for alike in self._listing(folder).values() for name in alike if has_image_suffix(name)}
            self._numbers[folder] = Numbers((stem(name), name) for name in names)
        return self._numbers[folder].find(id)

    def found(self, names: Iterable[Named]) -> dict[Named, Path]:
        found = {}
        for named in names:
            try:
                if self._is_file(path := self.find(*named)):
                    found[named] = path
            except ItemError:
                continue
        return found

    def _is_file(self, path: Path) -> bool:
        return path.is_file()


class EndingFinder(ImageFinder):
    """For paths from another machine: by the longest ending that fits one of `images`, the paths below `root`."""

    def __init__(self, root: Path, images: Endings[str]) -> None:
        super().__init__(root)
        self._images = images
        self._claims: dict[str, dict[str, int]] = {}  # for each image, the paths that lead to it, and their fit
        self._kept: set[tuple[str, ...]] = set()  # the beginnings of paths whose last folder is here too

    def _fitting(self, name: str, split: str | None) -> tuple[list[str], int]:
        return self._images.find(name, split) if looks_like_image(name) else ([], 0)

    def count_fitting(self, names: Iterable[Named]) -> int:
        return sum(len(self._fitting(*named)[0]) == 1 for named in names)

    def claim(self, names: Iterable[Named]) -> None:
        """With all of a file's, so that `2019/a.png` and `2020/a.png` are not both taken for the one `a.png`."""
        for name, split in names:
            fitting, fit = self._fitting(name, split)
            if len(fitting) == 1:
                self._claims.setdefault(fitting[0], {})[fold("/".join(parts_of(name)))] = fit
                self._kept.update([tuple(parts_of(name)[:-2])] if _is_in_same_folder(name, fitting[0]) else [])

    def find(self, name: str, split: str | None = None) -> Path:
        try:
            return super().find(name)
        except ItemError:
            fitting, fit = self._fitting(name, split)
            # Where `cats/2.png` is found in `cats`, `dogs/1.png` is missing, and not `cats/1.png`.
            is_kept = len(parts := parts_of(name)) > 1 and tuple(parts[:-2]) in self._kept
            if not fitting or (is_kept and not _is_in_same_folder(name, fitting[0])):
                raise
        if len(fitting) > 1:
            raise ItemError(f"{name} could be any of {', '.join(sorted(fitting)[:5])} in {self.root}")
        own = fold("/".join(parts_of(name)))
        rivals = [other for other, its in self._claims.get(fitting[0], {}).items() if other != own and its >= fit]
        if rivals:
            raise ItemError(f"both {name} and {rivals[0]} end like {self.root / fitting[0]}, which can be only one")
        return self.root / fitting[0]

    def _is_file(self, path: Path) -> bool:
        return not path.is_dir()  # it may be an archive's member


def _is_in_same_folder(written: str, own: str) -> bool:
    folders = [fold(unquote(parts[-2])) for parts in map(parts_of, (written, own)) if len(parts) > 1]
    return len(folders) == 2 and folders[0] == folders[1]
