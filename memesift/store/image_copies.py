"""Copies of the images that could not be read again where they came from."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from memesift._core import files
from memesift._core.records import Meme
from memesift.store.catalog import Catalog

_OWN = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]{8}\.partial)?")


def copy_of(image_hash: str) -> str:
    """Its path below the store."""
    return f"pictures/{image_hash[:2]}/{image_hash}"


def keep(catalog: Catalog, memes: Iterable[Meme]) -> None:
    """Inside the commit that adds the memes, so that `remove_orphans` can't come between."""
    for meme in memes:
        if meme.needs_copy and not (file := catalog.folder / copy_of(meme.image_hash or "")).exists():
            files.write(file, meme.content or b"")


def remove_orphans(catalog: Catalog, unused: Callable[[Iterable[str]], list[str]]) -> None:
    """Remove the copies that no meme has, and half-written ones."""
    for folder in catalog.folder.glob("pictures/[0-9a-f][0-9a-f]"):
        with catalog.writing():
            loose = unused(file.name for file in folder.iterdir() if _OWN.fullmatch(file.name))
            if loose:
                for name in loose:
                    Path(folder, name).unlink()
                files.sync_folder(folder)
