"""Read the files inside zip and tar archives. Nothing is ever unpacked to the disk."""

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
    """A member is one file inside an archive."""

    name: PurePosixPath
    size: int
    read: Callable[[int], bytes]  # at most so many bytes
    offset: int | None = None  # in a tar file, before any compression


def is_archive(path: Path) -> bool:
    """Tell whether a path is a file with the extension of a zip or tar archive."""
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def _first_bytes(path: Path) -> bytes:
    """Return as much of a file's beginning as tells a zip from a plain tar."""
    with path.open("rb") as file:
        return file.read(262)


def _is_zip(path: Path) -> bool:
    return _first_bytes(path).startswith(b"PK") and not _is_plain_tar(path)


def _is_plain_tar(path: Path) -> bool:
    """Tell whether a file is a tar archive without compression."""
    return _first_bytes(path)[257:] == b"ustar"


def can_seek(path: Path) -> bool:
    """Tell whether one member of an archive can be read without those before it."""
    return _is_zip(path) or _is_plain_tar(path)


class _StrictHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """Read the next header, and raise `ReadError` if it is damaged or missing.

        tarfile takes such a header for the archive's end, and would lose the rest in silence.
        """
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(f"it is cut short or damaged ({error})") from error

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """Refuse a huge long name or PAX header, which tarfile would read at any size.

        This method is tarfile's place for subclasses to step in.
        """
        if self.type in (b"L", b"K", b"x", b"g", b"X") and self.size > MAX_HEADER:
            raise tarfile.ReadError(f"a header is larger than the limit of {MAX_HEADER // 10**6} MB")
        return super()._proc_member(archive)  # type: ignore[misc]


def members(path: Path) -> Iterator[Member]:
    """Yield an archive's files, or raise one of `DAMAGE`. Each can be read until the next is asked for."""
    if _is_zip(path):
        with zipfile.ZipFile(path) as zipped:
            for entry in sorted(zipped.infolist(), key=lambda entry: entry.filename):
                if not entry.is_dir():
                    yield Member(_member_name(entry.filename), entry.file_size, partial(_unzip, zipped, entry))
        return
    with tarfile.open(path, tarinfo=_StrictHeader) as tar:
        while header := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # it would remember every one
            if header.size > MAX_SKIPPED and not _is_plain_tar(path):
                raise tarfile.ReadError(f"{header.name} unpacks past the limit of {MAX_SKIPPED // 10**9} GB")
            if not header.isdir():
                yield Member(_member_name(header.name), header.size, partial(_untar, tar, header), header.offset_data)


def cause(error: Exception) -> str:
    """Return why an archive can't be read, for a message.

    tarfile lists what each compression made of a file that it could not open, and only one of those is of interest.
    """
    attempts = re.findall(r"- method \w+: \w+\(.(.*).\)", str(error))
    telling = [attempt for attempt in attempts if not attempt.startswith("not a")]
    return telling[0] if telling else str(error)


def _member_name(written: str) -> PurePosixPath:
    """Return a member's name as a relative path with forward slashes."""
    return PurePosixPath(written.replace("\\", "/").lstrip("/"))


def _unzip(zipped: zipfile.ZipFile, entry: zipfile.ZipInfo, max_bytes: int) -> bytes:
    """Return at most `max_bytes` of a zip archive's member."""
    with zipped.open(entry) as file:
        return file.read(max_bytes)


def _untar(tar: tarfile.TarFile, header: tarfile.TarInfo, max_bytes: int) -> bytes:
    """Return at most `max_bytes` of a tar archive's member. A link raises `ReadError`."""
    file = tar.extractfile(header) if header.isfile() else None
    if file is None:
        raise tarfile.ReadError("it is a link, and no file")
    return file.read(max_bytes)


def read_member(path: Path, name: PurePosixPath, max_bytes: int) -> bytes | None:
    """Return at most `max_bytes` of a member of an archive that `can_seek`, or None if it is absent or damaged."""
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
    """Return the names of all members of an archive that `can_seek`."""
    modified_ns = path.stat().st_mtime_ns
    if _is_zip(path):
        _, entries = _zip_index(path, modified_ns)
        return list(entries)
    return list(_tar_index(path, modified_ns))


@lru_cache(4)
def _zip_index(path: Path, modified_ns: int) -> tuple[zipfile.ZipFile, dict[PurePosixPath, zipfile.ZipInfo]]:
    """Return the open zip archive, and its entries by name. `modified_ns` keeps the cache from going stale."""
    zipped = zipfile.ZipFile(path)
    return zipped, {_member_name(entry.filename): entry for entry in zipped.infolist()}


@lru_cache(4)
def _tar_index(path: Path, modified_ns: int) -> dict[PurePosixPath, tuple[int | None, int]]:
    """Return each tar member's offset and size by its name. `modified_ns` keeps the cache from going stale."""
    index = {}
    with suppress(*DAMAGE):  # what lies before the damage is still good
        for member in members(path):
            index[member.name] = member.offset, member.size
    return index
