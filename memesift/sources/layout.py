"""What the folders around a label file are: its dataset, and the places where its images may lie."""

import os
from itertools import islice
from pathlib import Path

from memesift._core import splits
from memesift.sources.columns import plain
from memesift.sources.image_decoding import has_image_suffix
from memesift.sources.labels import class_of

# Folders that are one part of a dataset, so that the dataset's own folder is further up.
_PARTS = {
    *("annotations", "annotation", "captions", "csv", "labels", "metadata", "split dataset", "splits"),
    *("images", "img", "imgs", "labelled images", "memes", "pictures"),
}
_LABEL_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xml")
MAX_FOLDERS = 100


def _is_part(folder: Path) -> bool:
    own = class_of(folder.name)
    if own is not None:  # a class, if the other lies beside it, and else a topic
        return any(class_of(entry.name) == 1 - own for entry in entries(folder.parent))
    if folder.name == "data":  # where the Hugging Face hub keeps a dataset's shards
        return any(folder.glob("*-of-*.parquet"))
    return plain(folder.name) in _PARTS or bool(splits.from_folder_name(folder.name))


def dataset_name(folder: Path) -> str:
    """`harmeme/annotations` and `harmeme/images` are both `harmeme`."""
    folder = folder.resolve()
    return next((f.name for f in (folder, *folder.parents) if not _is_part(f)), "") or "memes"


def is_clutter(name: str) -> bool:
    """What macOS leaves beside the real files."""
    return name.startswith("._") or name in (".DS_Store", "__MACOSX")


def entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return [entry for entry in found if not is_clutter(entry.name)]
    except (OSError, ValueError):
        return []


def tops(folder: Path) -> list[Path]:
    """Look above a label file only inside its own dataset: a neighbour may have a `1.jpg` too."""
    return [folder, folder.parent] if _is_part(folder) else [folder]


def near(top: Path) -> list[Path]:
    """The folder, and two levels below it."""
    children = _below([top])
    return [top, *children, *_below(children)]


def _below(folders: list[Path]) -> list[Path]:
    found = (Path(entry) for folder in folders for entry in entries(folder) if entry.is_dir() and entry.name[0] != ".")
    return sorted(islice(found, MAX_FOLDERS))


def images_below(root: Path, max_files: int | None) -> list[str]:
    """Their paths from `root`. None of them where there are too many files, since a part could hide a namesake."""
    found = []
    count = 0
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith(".") and not is_clutter(name)]
        if max_files and (count := count + len(files) + len(folders)) > max_files:
            return []
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(root).parts)
        found += [prefix + name for name in files if has_image_suffix(name) and not is_clutter(name)]
    return found


def may_hold_labels(name: str) -> bool:
    """img2dataset's `00000_stats.json` holds only counts."""
    return name.lower().endswith(_LABEL_SUFFIXES) and not name.endswith("_stats.json")
