"""Find the image that a row names, through the slips that label files make."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from memesift._core.errors import ItemError
from memesift.sources.image_decoding import SUFFIXES, has_image_suffix
from memesift.sources.image_names import fold, is_web_address, looks_like_image, parts_of, stem
from memesift.sources.layout import entries
from memesift.sources.retyped_ids import NumberIndex
from memesift.sources.suffix_index import Fit, SuffixIndex

ImageName = tuple[str, str | None]  # an image as a row names it, and the row's split


class ImageFinder:
    """This finds an image by its path below `root`, also in another case, Unicode form or extension."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._numbers: dict[Path, NumberIndex[str]] = {}

    def find(self, name: str, split: str | None = None) -> Path:
        """Return the image's path, or raise `ItemError`."""
        if is_web_address(name):
            raise ItemError(f"{name} is a web address. Download the images first, and name the files.")
        written = name.strip().replace("\\", "/")
        path = self.root / written
        if os.path.isfile(path):  # noqa: PTH113  # unlike Path's, it never raises
            return path
        parts = PurePosixPath(written).parts
        if len(parts) > 1 and parts[0] == self.root.name and fold(parts[0]) not in self._listing(self.root):
            parts = parts[1:]  # `img/1.png` where the root is `img`
        path = self.root
        for part in parts:
            matches = self._matches(path, part)
            if not matches and len(parts) == 1:
                matches = self._numbered(path, part)
            if not matches:
                raise ItemError(f"no such image: {self.root / written}")
            if part not in matches and len(matches) > 1:
                raise ItemError(f"{name} could be any of {', '.join(sorted(matches))} in {path}")
            path /= part if part in matches else matches[0]
        return path

    def find_all(self, names: Iterable[ImageName]) -> dict[ImageName, Path]:
        """Return the paths of those images that are there."""
        paths = {}
        for named in names:
            try:
                path = self.find(*named)
            except ItemError:
                continue
            if self._is_file(path):
                paths[named] = path
        return paths

    def _is_file(self, path: Path) -> bool:
        """Tell whether a path that `find` has returned can be an image, and is no folder."""
        return path.is_file()

    def _matches(self, folder: Path, part: str) -> list[str]:
        """Return the entries of a folder that one part of a written path may mean."""
        if part in ("..", "/"):
            return [part]
        listing = self._listing(folder)
        bare = stem(part) if PurePosixPath(part).suffix.lower() in SUFFIXES else part
        return listing.get(fold(part)) or listing.get(fold(bare)) or []

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        """Return a folder's entries by their folded names, and its images by their folded stems too."""
        if folder not in self._listings:
            listing = defaultdict(list)
            for entry in entries(folder):
                listing[fold(entry.name)].append(entry.name)
                bare, suffix = os.path.splitext(entry.name)  # noqa: PTH122
                if suffix.lower() in SUFFIXES:
                    listing[fold(bare)].append(entry.name)
            self._listings[folder] = dict(listing)
        return self._listings[folder]

    def _numbered(self, folder: Path, id: str) -> list[str]:
        """Return the images in a folder whose names a spreadsheet may have turned into the number `id`."""
        if folder not in self._numbers:
            names = {
                name for namesakes in self._listing(folder).values() for name in namesakes if has_image_suffix(name)
            }
            self._numbers[folder] = NumberIndex((stem(name), name) for name in names)
        return self._numbers[folder].find(id)


class EndingFinder(ImageFinder):
    """This also finds a path from another machine, by its ending. `images` are the paths below `root`.

    Only with `takes_stems` does it search for a name without an extension, since a bare id fits too easily.
    """

    def __init__(self, root: Path, images: SuffixIndex[str], *, takes_stems: bool = False) -> None:
        super().__init__(root)
        self._takes_stems = takes_stems
        self._images = images
        self._claims: defaultdict[str, dict[str, Fit]] = defaultdict(dict)  # the written paths that fit each image
        self._kept_roots: set[tuple[str, ...]] = set()  # written folders, some of whose subfolders are here too

    def count_fitting(self, names: Iterable[ImageName]) -> int:
        """Count the names whose endings fit exactly one image."""
        matches = (self._fitting(name, split)[0] for name, split in names)
        return sum(len(paths) == 1 for paths in matches)

    def claim(self, names: Iterable[ImageName]) -> None:
        """Note all of a file's paths, so that `2019/a.png` and `2020/a.png` are not both taken for one `a.png`."""
        for name, split in names:
            fitting, fit = self._fitting(name, split)
            if len(fitting) != 1:
                continue
            self._claims[fitting[0]][_normalised(name)] = fit
            if _is_in_same_folder(name, fitting[0]):
                self._kept_roots.add(tuple(parts_of(name)[:-2]))

    def find(self, name: str, split: str | None = None) -> Path:
        """Return the image at this path, or else the only one that ends like it. Otherwise raise `ItemError`."""
        try:
            return super().find(name)
        except ItemError:
            fitting, fit = self._fitting(name, split)
            if not fitting or self._is_missing_from_its_folder(name, fitting[0]):
                raise
        if len(fitting) > 1:
            raise ItemError(f"{name} could be any of {', '.join(sorted(fitting)[:5])} in {self.root}")
        path = self.root / fitting[0]
        for rival, rival_fit in self._claims[fitting[0]].items():
            if rival != _normalised(name) and rival_fit >= fit:
                raise ItemError(f"both {name} and {rival} end like {path}, which can be only one")
        return path

    def _fitting(self, name: str, split: str | None) -> tuple[list[str], Fit]:
        """Return the images whose paths end most like this name, and how well they fit."""
        if self._takes_stems or looks_like_image(name):
            return self._images.find(name, split)
        return [], Fit()

    def _is_missing_from_its_folder(self, name: str, namesake: str) -> bool:
        """Tell whether an image is missing, although another folder has a `namesake`.

        Where `/x/cats/2.png` is found in `cats`, `/x/dogs/1.png` is missing, and is not `cats/1.png`.
        """
        parts = parts_of(name)
        keeps_folders = len(parts) > 1 and tuple(parts[:-2]) in self._kept_roots
        return keeps_folders and not _is_in_same_folder(name, namesake)

    def _is_file(self, path: Path) -> bool:
        """Tell whether a path is no folder. It need not exist on disk, since it may be an archive's member."""
        return not path.is_dir()


def _normalised(name: str) -> str:
    """Return one spelling for a path's separators, cases and Unicode forms."""
    return fold("/".join(parts_of(name)))


def _is_in_same_folder(written: str, known: str) -> bool:
    """Tell whether two paths have the same name for the folder that the file lies in."""
    folders = [fold(unquote(parts[-2])) for parts in (parts_of(written), parts_of(known)) if len(parts) > 1]
    return len(folders) == 2 and folders[0] == folders[1]
