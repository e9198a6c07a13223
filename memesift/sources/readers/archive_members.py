"""The files inside zip and tar archives. Nothing is ever unpacked to the disk."""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Any, Self

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MAX_MEMBERS = 5_000_000
MAX_SKIPPED = 2_000_000_000  # bytes of one member of a compressed tar, which must be unpacked to get past it
MAX_HEADER = 1_000_000
# zipfile raises RuntimeError for a password or an unknown compression.
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


@dataclass(frozen=True)
class Member:
    name: PurePosixPath
    size: int
    read: Callable[[int], bytes]  # at most so many bytes
    offset: int | None = None  # in a tar file, before any compression


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(262)


def _is_zip(path: Path) -> bool:
    return _start(path).startswith(b"PK") and not _is_plain_tar(path)


def _is_plain_tar(path: Path) -> bool:
    return _start(path)[257:] == b"ustar"


def can_seek(path: Path) -> bool:
    """Whether one member can be read without those before it."""
    return _is_zip(path) or _is_plain_tar(path)


class _Header(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """tarfile takes a damaged or missing header for the archive's end, and would lose the rest in silence."""
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(f"it is cut short or damaged ({error})") from error

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile's place for subclasses to step in. It would read a long name or a PAX header of any size."""
        if self.type in (b"L", b"K", b"x", b"g", b"X") and self.size > MAX_HEADER:
            raise tarfile.ReadError(f"a header is larger than the limit of {MAX_HEADER // 10**6} MB")
        return super()._proc_member(archive)  # type: ignore[misc]


def members(path: Path) -> Iterator[Member]:
    """Each can be read until the next is asked for. Raises one of `DAMAGE`."""
    if _is_zip(path):
        with zipfile.ZipFile(path) as zipped:
            for entry in sorted(zipped.infolist(), key=lambda entry: entry.filename):
                if not entry.is_dir():
                    yield Member(_name(entry.filename), entry.file_size, partial(_unzip, zipped, entry))
        return
    with tarfile.open(path, tarinfo=_Header) as tar:
        while header := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # it would remember every one
            if header.size > MAX_SKIPPED and not _is_plain_tar(path):
                raise tarfile.ReadError(f"{header.name} unpacks past the limit of {MAX_SKIPPED // 10**9} GB")
            if not header.isdir():
                yield Member(_name(header.name), header.size, partial(_untar, tar, header), header.offset_data)


def cause(error: Exception) -> str:
    """tarfile lists what each compression made of a file that it could not open. Only one is of interest."""
    tried = [text for text in re.findall(r"- method \w+: \w+\(.(.*).\)", str(error)) if not text.startswith("not a")]
    return tried[0] if tried else str(error)


def _name(written: str) -> PurePosixPath:
    return PurePosixPath(written.replace("\\", "/").lstrip("/"))


def _unzip(zipped: zipfile.ZipFile, entry: zipfile.ZipInfo, max_bytes: int) -> bytes:
    with zipped.open(entry) as file:
        return file.read(max_bytes)


def _untar(tar: tarfile.TarFile, header: tarfile.TarInfo, max_bytes: int) -> bytes:
    if not header.isfile() or (file := tar.extractfile(header)) is None:
        raise tarfile.ReadError("it is a link, and no file")
    return file.read(max_bytes)


def read_member(path: Path, name: PurePosixPath, max_bytes: int) -> bytes | None:
    """From an archive that `can_seek`. None if it is not there."""
    with suppress(KeyError, *DAMAGE):
        if _is_zip(path):
            zipped, entries = _zip_index(path, path.stat().st_mtime_ns)
            return _unzip(zipped, entries[name], max_bytes)
        offset, size = _tar_index(path, path.stat().st_mtime_ns)[name]
        with path.open("rb") as file:
            file.seek(offset or 0)
            return file.read(min(size, max_bytes))
    return None


def names(path: Path) -> list[PurePosixPath]:
    """Of an archive that `can_seek`."""
    changed = path.stat().st_mtime_ns
    return list(_zip_index(path, changed)[1] if _is_zip(path) else _tar_index(path, changed))


@lru_cache(4)
def _zip_index(path: Path, changed: int) -> tuple[zipfile.ZipFile, dict[PurePosixPath, zipfile.ZipInfo]]:
    zipped = zipfile.ZipFile(path)
    return zipped, {_name(entry.filename): entry for entry in zipped.infolist()}


@lru_cache(4)
def _tar_index(path: Path, changed: int) -> dict[PurePosixPath, tuple[int | None, int]]:
    index = {}
    with suppress(*DAMAGE):  # what lies before the damage is still good
        for member in members(path):
            index[member.name] = member.offset, member.size
    return index
