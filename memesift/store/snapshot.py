"""Copy a store as it was at one commit, while others go on using it."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from memesift._core import files
from memesift.store.catalog import CATALOG, connect
from memesift.store.store import Store

_STORE_FILE_NAME = re.compile(r"zarr\.json|c(\.\d+)+|[0-9a-f]{32}(\.faiss)?")
_COARSEST_CLOCK = 3  # seconds. A file that is younger could be replaced by one with the same time


class _Mirror:
    """A mirror keeps a copy of a store's arrays, indexes and images in another folder."""

    def __init__(self, source: Path, target: Path) -> None:
        self._source = source
        self._target = target
        self._versions: dict[tuple[str, str], object] = {}

    def update(self) -> None:
        """Copy the files that have changed since the last update, and remove those that have gone."""
        versions: dict[tuple[str, str], object] = {}
        for folder, name in self._source_files():
            source = self._source / folder / name
            with suppress(FileNotFoundError):  # a writer has removed it
                # An image is named for its content, so it never changes.
                version = "constant" if folder.startswith("pictures") else _settled_version(source)
                if version is None or version != self._versions.get((folder, name)):
                    (self._target / folder).mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(source, self._target / folder / name)
                versions[folder, name] = version
        for folder, name in self._versions.keys() - versions.keys():
            (self._target / folder / name).unlink()
        self._versions = versions

    def _source_files(self) -> Iterator[tuple[str, str]]:
        """Yield the folder, relative to the store, and the name of each file to copy."""
        for top in ("features", "indexes", "pictures"):
            for folder, _, names in os.walk(self._source / top, onerror=_raise_unless_gone, followlinks=True):
                relative = os.path.relpath(folder, self._source)
                for name in names:
                    if _STORE_FILE_NAME.fullmatch(name):
                        yield relative, name


def _raise_unless_gone(error: OSError) -> None:
    """Raise an error from walking a folder, unless it only says that a writer has removed the folder."""
    if not isinstance(error, FileNotFoundError):
        raise error


def _settled_version(file: Path) -> tuple[int, int, int] | None:
    """Return a value that changes whenever the file does, or None if the file is too young for that to hold."""
    stat = file.stat()
    if time.time() - stat.st_mtime <= _COARSEST_CLOCK:
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size


def snapshot(store: Store, target: Path) -> float:
    """Copy a store into an empty folder, and return the seconds for which writers had to wait.

    Files are copied first, and again if they changed meanwhile. Only the catalog and the last changes need the lock.
    """
    mirror = _Mirror(store.folder, target)
    mirror.update()
    mirror.update()
    with closing(connect(target)) as copy:
        copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")  # it is synced once the lock is free
        with store.catalog.frozen() as db:
            began = time.monotonic()
            mirror.update()
            db.backup(copy)
        seconds_locked = time.monotonic() - began
        store.places.record(copy)
    _sync_tree(target)
    _copy_mode(store.folder / CATALOG, target / CATALOG, at_least=0o600)
    _copy_mode(store.folder, target, at_least=0o700)
    return seconds_locked


def _sync_tree(top: Path) -> None:
    """Flush every file and folder below `top` to the disk."""
    for folder, _, names in os.walk(top):
        for name in names:
            with Path(folder, name).open("r+b") as file:
                os.fsync(file.fileno())
        files.sync_folder(Path(folder))


def _copy_mode(source: Path, target: Path, at_least: int) -> None:
    """Make `target` as private as `source`, but with the permission bits `at_least`, so that its owner may write."""
    with suppress(PermissionError):  # a file system without modes
        mode = source.stat().st_mode & 0o2777
        target.chmod(mode | at_least)
