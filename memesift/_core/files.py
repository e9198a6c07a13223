"""Write files and folders that appear whole and survive a power cut, and lock folders between processes."""

import errno
import glob
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PARTIAL = f".{'[0-9a-f]' * 8}.partial"
_PATIENCE = 60  # seconds to wait for a file's readers, on Windows


def sync_folder(folder: Path) -> None:
    """Flush a folder's list of names to the disk, where the system can do that."""
    if sys.platform == "win32":  # it can't open a folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF):  # as from SMB, and some FUSE file systems
            raise
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Make a folder and any missing parents, so that they survive a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def _partial(path: Path) -> Path:
    """Return a new temporary name beside `path`, to write under until the content is complete."""
    return path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a private folder to fill and sync, which gets the name `path` at the end.

    Whatever a killed process left on its way to that name is removed first.
    """
    make_folder(path.parent)
    with locked(path.parent):
        for leftover in path.parent.glob(glob.escape(path.name) + _PARTIAL):
            shutil.rmtree(leftover)
        partial = _partial(path)
        partial.mkdir(0o700)
        try:
            yield partial
            with suppress(FileNotFoundError):
                path.rmdir()
            partial.rename(path)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    sync_folder(path.parent)


@contextmanager
def replacing(path: Path, *, sync: bool = True) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is complete and on the disk. It keeps the old one's mode.

    Without `sync`, the new name is durable only after the caller's own `sync_folder`.
    """
    make_folder(path.parent)
    partial = _partial(path)
    try:
        with partial.open("wb") as file:
            with suppress(OSError):  # there is no old file, or the file system has no modes
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    if sync:
        sync_folder(path.parent)


def _replace(new: Path, old: Path) -> None:
    """Rename `new` to `old`. Windows refuses while any process has the old file open, so there it tries for a while."""
    deadline = time.monotonic() + _PATIENCE
    while sys.platform == "win32" and old.is_file() and time.monotonic() < deadline:
        with suppress(PermissionError):
            new.replace(old)
            return
        time.sleep(0.02)
    new.replace(old)


def write(path: Path, content: bytes) -> None:
    """Write a file so that it appears whole and survives a power cut."""
    with replacing(path) as file:
        file.write(content)


@contextmanager
def locked(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """Lock a folder, after waiting for the processes that hold it. On a file system without locks, go on without."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def is_locked(folder: Path) -> bool:
    """Tell whether anyone holds this folder by `locked`. Where that can't be known, nobody does."""
    if sys.platform == "win32":
        return False
    import fcntl

    with suppress(OSError), ExitStack() as opened:
        descriptor = os.open(folder, os.O_RDONLY)
        opened.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def remove_partials(folder: Path, pattern: str) -> None:
    """Remove what a killed `replacing` left of the files that match this glob pattern."""
    for file in folder.glob(pattern + _PARTIAL):
        file.unlink()
