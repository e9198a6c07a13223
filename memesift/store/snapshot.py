"""Copy a store as it was at one commit, while others go on using it."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

from memesift._core import files
from memesift.store.catalog import CATALOG, connect
from memesift.store.store import Store

_OWN = re.compile(r"zarr\.json|c(\.\d+)+|[0-9a-f]{32}(\.faiss)?")
_COARSEST_CLOCK = 3  # seconds. A file that is younger could be replaced by one with the same time


class _Mirror:
    """Each `update` copies only the files that have changed since the last."""

    def __init__(self, source: Path, target: Path) -> None:
        self._source = source
        self._target = target
        self._versions: dict[tuple[str, str], object] = {}

    def update(self) -> None:
        versions: dict[tuple[str, str], object] = {}
        for folder, name in chain.from_iterable(map(self._files, ("features", "indexes", "pictures"))):
            with suppress(FileNotFoundError):  # a writer has removed it
                # An image is named for its content, so it never changes.
                version = folder.startswith("pictures") or _version(self._source / folder / name)
                if not version or version != self._versions.get((folder, name)):
                    (self._target / folder).mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(self._source / folder / name, self._target / folder / name)
                versions[folder, name] = version
        for folder, name in self._versions.keys() - versions.keys():
            (self._target / folder / name).unlink()
        self._versions = versions

    def _files(self, top: str) -> Iterator[tuple[str, str]]:
        for folder, _, names in os.walk(self._source / top, onerror=_raise_unless_gone, followlinks=True):
            relative = os.path.relpath(folder, self._source)
            yield from ((relative, name) for name in names if _OWN.fullmatch(name))


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _version(file: Path) -> object:
    stat = file.stat()
    return time.time() - stat.st_mtime > _COARSEST_CLOCK and (stat.st_ino, stat.st_mtime_ns, stat.st_size)


def snapshot(store: Store, target: Path) -> float:
    """Into an empty folder. Returns the seconds for which writers had to wait.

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
        locked = time.monotonic() - began
        store.places.record(copy)
    for folder, _, names in os.walk(target):
        for name in names:
            with Path(folder, name).open("r+b") as file:
                os.fsync(file.fileno())
        files.sync_folder(Path(folder))
    for name, least in ((CATALOG, 0o600), ("", 0o700)):  # as private as the store, and its owner may write
        with suppress(PermissionError):  # a file system without modes
            (target / name).chmod((store.folder / name).stat().st_mode & 0o2777 | least)
    return locked
