"""Where a label file's images are, and what its dataset is called."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath

from memesift import splits
from memesift.errors import InputError, ItemError
from memesift.sources.columns import plain
from memesift.sources.image_decoding import SUFFIXES
from memesift.sources.labels import class_of

# Folders that are one part of a dataset, so that the dataset's own folder is further up.
_PARTS = {
    *("annotations", "annotation", "captions", "csv", "labels", "metadata", "split dataset", "splits"),
    *("images", "img", "imgs", "labelled images", "memes", "pictures"),
}
MAX_FOLDERS = 100


def _is_part(folder: Path) -> bool:
    if (own := class_of(folder.name)) is not None:  # a class, if the other lies beside it, and else a topic
        return any(class_of(entry.name) == 1 - own for entry in _entries(folder.parent))
    return plain(folder.name) in _PARTS or bool(splits.from_folder_name(folder.name))


def dataset_name(folder: Path) -> str:
    """`harmeme/annotations` and `harmeme/images` are both `harmeme`."""
    folder = folder.resolve()
    return next((f.name for f in (folder, *folder.parents) if not _is_part(f)), "") or "memes"


def is_clutter(name: str) -> bool:
    """What macOS leaves beside the real files."""
    return name.startswith("._") or name in (".DS_Store", "__MACOSX")


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class ImageFinder:
    """Finds the image that a row names, through the slips that label files make."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, name: str) -> Path:
        if "://" in name:
            raise ItemError(f"{name} is a web address. Download the images first, and name the files.")
        written = name.strip().replace("\\", "/")
        if os.path.isfile(plain_path := self.root / written):  # noqa: PTH113  # unlike Path's, never raises
            return plain_path
        relative = PurePosixPath(written)
        parts = relative.parts
        if len(parts) > 1 and parts[0] == self.root.name and not self._listing(self.root).get(_fold(parts[0])):
            parts = parts[1:]  # `img/1.png` with --images img
        path = self.root
        for part in parts:
            listing = self._listing(path)
            stem = PurePosixPath(part).stem if PurePosixPath(part).suffix.lower() in SUFFIXES else part
            matches = [part] if part in ("..", "/") else listing.get(_fold(part)) or listing.get(_fold(stem))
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
            for entry in _entries(folder):
                listing.setdefault(_fold(entry.name), []).append(entry.name)
                stem, suffix = os.path.splitext(entry.name)  # noqa: PTH122
                if suffix.lower() in SUFFIXES:
                    listing.setdefault(_fold(stem), []).append(entry.name)
        return self._listings[folder]

    def count(self, names: Iterable[str]) -> int:
        found = 0
        for name in names:
            try:
                found += self.find(name).is_file()
            except ItemError:
                continue
        return found


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not is_clutter(entry.name)]
    except (OSError, ValueError):
        return []


def _below(folders: list[Path]) -> list[Path]:
    found = (Path(entry) for folder in folders for entry in _entries(folder) if entry.is_dir() and entry.name[0] != ".")
    return sorted(islice(found, MAX_FOLDERS))


def find_image_folder(file: Path, names: Sequence[str], hint: Path | None) -> Path:
    """The folder near `file` that holds most of `names`. `hint` settles a tie."""
    parent_folder = file.absolute().parent
    # Look above the file only inside its own dataset: a neighbour may have a `1.jpg` too.
    for top in [parent_folder, parent_folder.parent] if _is_part(parent_folder) else [parent_folder]:
        children = _below([top])
        counts = {folder: ImageFinder(folder).count(names) for folder in [top, *children, *_below(children)]}
        if not (most := max(counts.values())):
            continue
        best = [folder for folder, count in counts.items() if count == most]
        # `captions/en.csv` goes with `memes/en`, and `train.csv` with `training_images`.
        split = splits.role(file.stem)
        named = [f for f in best if plain(f.name) == plain(file.stem) or (split and splits.role(f.name) == split)]
        for choice in (named, [f for f in best if f == top], [f for f in best if f == hint]):
            if len(choice) == 1:
                return choice[0]
        if len({_first_found(folder, names) for folder in best}) == 1:
            return best[0]
        raise InputError(f"{file}: its images could be those in {' or '.join(map(str, best))}. Choose with --images.")
    raise InputError(
        f"{file}: found none of its images (such as {names[0]!r}) near it. Name their folder with --images."
    )


def _first_found(root: Path, names: Sequence[str]) -> Path:
    folder = ImageFinder(root)
    return next(folder.find(name).resolve() for name in names if folder.count([name]))
