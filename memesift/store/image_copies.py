"""Keep copies of the images that could not be read again where they came from."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from memesift._core import files
from memesift._core.records import Meme, digest
from memesift.store.catalog import Catalog

_COPY_NAME = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]{8}\.partial)?")


def copy_of(image_hash: str) -> str:
    """Return the path of an image's copy, relative to the store."""
    return f"pictures/{image_hash[:2]}/{image_hash}"


def is_sound(store_folder: Path, image_hash: str) -> bool:
    """Tell whether a store's copy of an image is there, and still has the hash that it is named for."""
    file = store_folder / copy_of(image_hash)
    return file.is_file() and digest(file.read_bytes()) == image_hash


def keep(catalog: Catalog, memes: Iterable[Meme]) -> None:
    """Write a copy of each image that needs one, unless a sound copy is there.

    Call it inside the commit that adds the memes, so that `remove_orphans` can't come between.
    """
    for meme in memes:
        if not meme.needs_copy:
            continue
        image_hash = meme.image_hash or ""
        if not is_sound(catalog.folder, image_hash):
            files.write(catalog.folder / copy_of(image_hash), meme.content or b"")


def remove_orphans(catalog: Catalog, unused: Callable[[Iterable[str]], list[str]]) -> None:
    """Remove half-written copies, and those that no meme has. `unused` picks out such hashes from a list."""
    for folder in catalog.folder.glob("pictures/[0-9a-f][0-9a-f]"):
        with catalog.writing():
            orphans = unused(file.name for file in folder.iterdir() if _COPY_NAME.fullmatch(file.name))
            if orphans:
                for name in orphans:
                    Path(folder, name).unlink()
                files.sync_folder(folder)
