"""Where an absolute path leads once the project folder around it has moved."""

import ntpath
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

_ON_WINDOWS = re.compile(r"[A-Za-z]:\\|\\\\")


def absolute(path: Path) -> Path:
    """Without `..`, and with its links as they are."""
    return Path(os.path.normpath(path.absolute()))


def pure(path: str) -> PurePath:
    """In the syntax of the system that wrote it, and without `..`."""
    if _ON_WINDOWS.match(path):
        return PureWindowsPath(ntpath.normpath(path))
    return PurePosixPath(posixpath.normpath(path))


def rebased(path: PurePath, old: PurePath, new: PurePath) -> PurePath | None:
    """The path that is to `new` as this one is to `old`, if there is one."""
    for above, counterpart in zip((old, *old.parents), (new, *new.parents), strict=False):
        if path.parts[: len(above.parts)] == above.parts:
            return counterpart.joinpath(*path.parts[len(above.parts) :])
    return None


def on_disk(path: str | PurePath) -> Path | None:
    """Itself if it exists, or else the archive or Parquet file that it lies in."""
    for one in (own := Path(path), *own.parents) if Path(path).is_absolute() else ():
        if os.path.exists(one):  # noqa: PTH110  # unlike Path's, never raises
            return one if one is own or one.is_file() else None
    return None


def find_move(path: str, folder: Path) -> tuple[PurePath, Path] | None:
    """For a path that is gone, the folder that moved: as it was, and as it is. That is `folder` or one of its parents,
    whichever holds the longest ending of the path."""
    written = pure(path)
    if not written.is_absolute() or on_disk(path):
        return None
    folder = absolute(folder)
    moves = ((old, new) for old in reversed(written.parents) for new in (folder, *folder.parents))
    return next(((old, new) for old, new in moves if on_disk(new.joinpath(*written.relative_to(old).parts))), None)


def found_near(path: str, folder: Path) -> str:
    """By `find_move`. Any other text comes back as it is."""
    move = find_move(path, folder)
    if move:
        return str(move[1].joinpath(*pure(path).relative_to(move[0]).parts))
    return path


def with_checkpoints(identity: Mapping[str, Any], find: Callable[[str], str]) -> dict[str, Any]:
    """An identity's JSON, with its checkpoint and its parents' where they are now. No key depends on that."""
    parents = [with_checkpoints(parent, find) for parent in identity["parents"]]
    return {**identity, "checkpoint": find(identity["checkpoint"]), "parents": parents}
