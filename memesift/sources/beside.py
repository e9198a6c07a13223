"""Labels that lie beside the images, in a folder or an archive: they are used, or named. Scoring never opens them."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from memesift._core.errors import InputError
from memesift._core.records import Meme, Problem
from memesift.sources.folder_labels import is_part_of_export
from memesift.sources.image_decoding import has_image_suffix
from memesift.sources.label_file import LabelFile
from memesift.sources.layout import is_clutter
from memesift.sources.readers import archive_members
from memesift.sources.readers.archives import Archive
from memesift.sources.readers.documents import MAX_DOCUMENT
from memesift.sources.readers.folder import ImageFolder
from memesift.sources.rows import Row, Table
from memesift.sources.tables import open_table

# Hugging Face's imagefolder, Roboflow, CVAT, Telegram and Mastodon. A file of another name may be about anything.
KNOWN_NAMES = (
    *("metadata.csv", "metadata.jsonl", "metadata.parquet"),
    *("_classes.csv", "annotations.xml", "result.json", "outbox.json"),
)
_SHARD_DIGITS = 5  # of the folders that img2dataset writes


def is_in_place(file: Path, holder: Path) -> bool:
    """Tell whether a file lies where an export has it, and not in some folder that an upload may have brought."""
    folders = file.parent.relative_to(holder).parts
    if not holder.is_dir():  # an archive often holds one folder, of any name
        folders = folders[1:]
    return all(is_part_of_export(name) or (name.isdecimal() and len(name) == _SHARD_DIGITS) for name in folders)


class Unpacked(Table):
    """A label file inside an archive, as rows in memory."""

    def __init__(self, archive: Path, name: PurePosixPath, opened: Callable[[Path], Table]) -> None:
        super().__init__(archive / name)
        if not archive_members.can_seek(archive):
            raise InputError(f"{self.path}: lies in a compressed tar file. Unpack that, and name the folder")
        content = archive_members.read_member(archive, name, MAX_DOCUMENT + 1)
        if content is None or len(content) > MAX_DOCUMENT:
            raise InputError(f"{self.path}: damaged, or past the limit of {MAX_DOCUMENT // 10**6} MB")
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, name.name)).write_bytes(content)
            try:
                rows = list(table := opened(copy))
            except InputError as error:
                raise InputError(str(error).replace(str(copy), str(self.path))) from error
        self._rows = [row if isinstance(row, Row) else replace(row, file=str(self.path)) for row in rows]
        self.columns = table.columns
        self.is_xml = table.is_xml
        self.section = table.section
        self.remarks = [note.replace(str(copy), str(self.path)) for note in table.notes]

    def __iter__(self) -> Iterator[Row | Problem]:
        return iter(self._rows)


def images_in(archive: Path, folder: PurePosixPath) -> list[str]:
    """The paths of an archive's images from one of its folders."""
    names = (name for name in archive_members.names(archive) if not any(map(is_clutter, name.parts)))
    return [str(name.relative_to(folder)) for name in names if has_image_suffix(name.name) and folder in name.parents]


def label_files_of(holder: ImageFolder | LabelFile) -> list[Path]:
    """The files in a folder or a named archive that may hold labels."""
    if isinstance(holder, ImageFolder):
        return holder.label_files
    return holder.table.label_files if isinstance(holder.table, Archive) else []


class Described:
    """The images that a job's label files name, so that one file on disk is one meme."""

    def __init__(self) -> None:
        self._images: set[str] = set()
        self._resolved = cache(Path.resolve)  # of folders. An image may itself be a link to a cache's blob

    def _key(self, image: Path) -> str:
        return str(self._resolved(image.parent) / image.name)

    def __call__(self, image: Path) -> bool:
        return bool(self._images) and self._key(image) in self._images

    def add(self, file: LabelFile, *, unless_known: bool) -> int | None:
        """How many images it names. None, and none is added, if `unless_known` and another file has one of them."""
        images = {self._key(meme.image) for meme in file if isinstance(meme, Meme)}
        if unless_known and not images.isdisjoint(self._images):
            return None
        self._images |= images
        return len(images)

    def count_below(self, folder: Path) -> int:
        prefix = str(self._resolved(folder) / "x")[:-1]
        return sum(image.startswith(prefix) for image in self._images)


def without_download_logs(files: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """img2dataset puts `00000.parquet` beside each shard, with the rows that failed too. Those get a note."""
    others = []
    failed = 0
    example = ""
    for file in files:
        has_shard = file.suffix == ".parquet" and (file.with_suffix(".tar").is_file() or file.with_suffix("").is_dir())
        is_log, failures = _read_download_log(file) if has_shard else (False, [])
        if not is_log:
            others.append(file)
        failed += len(failures)
        example = example or next(iter(failures), "")
    return others, [f"failed downloads, which have no image: {failed:,}, as at {example}"] * bool(failed)


def _read_download_log(file: Path) -> tuple[bool, list[str]]:
    """Whether every row has a status, and the failures. No row is kept, since the file may be a shard of images."""
    has_status = set()
    failures = []
    try:
        for row in (row for row in open_table(file, lambda _: False) if isinstance(row, Row)):
            has_status.add("status" in row.cells)
            if row.cells.get("status", "").startswith("failed"):
                failures.append(f"{file}:{row.line}: {row.cells.get('error_message', '')[:200]}")
    except InputError:
        return False, []
    return has_status == {True}, failures


def unused_note(holder: Path, files: Sequence[Path]) -> list[str]:
    shown = ", ".join(map(str, files[:5])) + f" and {len(files) - 5:,} more" * (len(files) > 5)
    advice = "name it as a source too" if holder.is_dir() else "unpack the archive, and name that file"
    return [f"{holder}: passed over what may be label files: {shown}. To use one, {advice}"] if files else []
