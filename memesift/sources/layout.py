"""Tell what the folders around a label file are: its dataset, and the places where its images may lie."""

import os
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from memesift._core import splits
from memesift.sources import tools
from memesift.sources.columns import plain
from memesift.sources.image_decoding import has_image_suffix
from memesift.sources.labels import class_of

# Folders that are one part of a dataset, so that the dataset's own folder is further up.
_PARTS = {
    *("annotations", "annotation", "captions", "csv", "labels", "metadata", "split dataset", "splits"),
    *("images", "img", "imgs", "labelled images", "memes", "pictures"),
}
_LABEL_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xml")
_MAX_FOLDERS = 100


@dataclass
class PassedOver:
    """This counts the files and hidden folders of a source that are no images, and keeps the first one's name."""

    count: int = 0
    example: str = ""

    def add(self, name: str) -> None:
        """Count one more file or folder, and keep its name if it is the first."""
        self.count += 1
        self.example = self.example or name


def dataset_name(folder: Path) -> str:
    """Name a dataset after its folder. `harmeme/annotations` and `harmeme/images` are both `harmeme`."""
    folder = folder.resolve()
    for candidate in (folder, *folder.parents):
        if candidate.name and not _is_part_of_dataset(candidate):
            return candidate.name
    return "memes"


def _is_part_of_dataset(folder: Path) -> bool:
    """Tell whether a folder is one part of a dataset, such as a split, a class or `images`, and not its top."""
    label = class_of(folder.name)
    if label is not None:  # it is a class if the other class lies beside it, and else a topic
        return any(class_of(entry.name) == 1 - label for entry in entries(folder.parent))
    if plain(folder.name) in _PARTS or splits.from_folder_name(folder.name):
        return True
    return any(tool.is_part_of_dataset(folder) for tool in tools.readers())


def is_clutter(name: str) -> bool:
    """Tell whether a name is that of a file or folder that macOS leaves beside the real ones."""
    return name.startswith("._") or name in (".DS_Store", "__MACOSX")


def may_hold_labels(name: str) -> bool:
    """Tell whether a file's name has the extension of a label file."""
    return name.lower().endswith(_LABEL_SUFFIXES)


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """Return a folder's entries without macOS's clutter, or none if it can't be listed."""
    try:
        with os.scandir(folder) as listing:
            return [entry for entry in listing if not is_clutter(entry.name)]
    except (OSError, ValueError):
        return []


def search_roots(folder: Path) -> list[Path]:
    """Return the folders below which to look for images, given a label file's folder.

    They all lie within the dataset, since a neighbouring one has a `1.jpg` too.
    """
    return [folder, folder.parent] if _is_part_of_dataset(folder) else [folder]


def folders_near(root: Path) -> list[Path]:
    """Return the folder, and those up to two levels below it."""
    children = _subfolders([root])
    return [root, *children, *_subfolders(children)]


def _subfolders(folders: list[Path]) -> list[Path]:
    """Return the first visible folders directly inside these, sorted."""
    inside = (entry for folder in folders for entry in entries(folder))
    visible = (Path(entry) for entry in inside if entry.is_dir() and not entry.name.startswith("."))
    return sorted(islice(visible, _MAX_FOLDERS))


def images_below(root: Path, max_files: int | None) -> list[str]:
    """Return the paths of all images below `root`, relative to it.

    Return none if there are more than `max_files` files, since a part of them could hide a namesake.
    """
    images = []
    count = 0
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith(".") and not is_clutter(name)]
        count += len(files) + len(folders)
        if max_files and count > max_files:
            return []
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(root).parts)
        images += [prefix + name for name in files if has_image_suffix(name) and not is_clutter(name)]
    return images
