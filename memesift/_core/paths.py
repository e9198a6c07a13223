"""Find where an absolute path leads once the project folder around it has moved."""

import ntpath
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

_ON_WINDOWS = re.compile(r"[A-Za-z]:\\|\\\\")


def absolute(path: Path) -> Path:
    """Return the absolute form of a path without `..`, and leave its links as they are."""
    return Path(os.path.normpath(path.absolute()))


def pure(path: str) -> PurePath:
    """Parse a stored path in the syntax of the system that wrote it, and take out any `..`."""
    if _ON_WINDOWS.match(path):
        return PureWindowsPath(ntpath.normpath(path))
    return PurePosixPath(posixpath.normpath(path))


def rebased(path: PurePath, old: PurePath, new: PurePath) -> PurePath | None:
    """Return the path that lies relative to `new` as `path` lies relative to `old`, or None if there is none."""
    for above, counterpart in zip((old, *old.parents), (new, *new.parents), strict=False):
        if path.parts[: len(above.parts)] == above.parts:
            return counterpart.joinpath(*path.parts[len(above.parts) :])
    return None


def on_disk(path: str | PurePath) -> Path | None:
    """Return an absolute path if it exists, or else the archive or Parquet file that it lies in, or else None."""
    path = Path(path)
    if not path.is_absolute():
        return None
    if os.path.exists(path):  # noqa: PTH110  # unlike Path's, never raises
        return path
    for parent in path.parents:
        if os.path.exists(parent):  # noqa: PTH110
            return parent if parent.is_file() else None
    return None


def find_move(path: str, folder: Path) -> tuple[PurePath, Path] | None:
    """Return the old and the new path of the folder whose move explains why `path` is gone, or None.

    The new one is `folder` or one of its parents, whichever holds the longest ending of `path`.
    """
    written = pure(path)
    if not written.is_absolute() or on_disk(path):
        return None
    folder = absolute(folder)
    for old in reversed(written.parents):
        ending = written.relative_to(old).parts
        for new in (folder, *folder.parents):
            if on_disk(new.joinpath(*ending)):
                return old, new
    return None


def found_near(path: str, folder: Path) -> str:
    """Return where a path that is gone lies now, if it moved along with `folder`. Any other text is left as it is."""
    move = find_move(path, folder)
    if move is None:
        return path
    old, new = move
    return str(new.joinpath(*pure(path).relative_to(old).parts))


def with_checkpoints(identity: Mapping[str, Any], find: Callable[[str], str]) -> dict[str, Any]:
    """Return an identity's JSON, with its checkpoint and its parents' where `find` says that they are now.

    No key depends on where a checkpoint is.
    """
    parents = [with_checkpoints(parent, find) for parent in identity["parents"]]
    return {**identity, "checkpoint": find(identity["checkpoint"]), "parents": parents}
