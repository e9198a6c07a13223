"""Read img2dataset's output, as `files`, `webdataset` or `parquet`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from memesift._core.errors import InputError, ItemError
from memesift._core.records import Problem
from memesift.sources.options import SourceOptions
from memesift.sources.reader import Reader
from memesift.sources.readers.archives import Archive
from memesift.sources.readers.formats import open_table
from memesift.sources.rows import Fields, Record, printable

_SHARD_DIGITS = 5


class Img2dataset(Reader):
    """Each sample has a `key`, which also names its files, and the `status` of its download."""

    @classmethod
    def wrote_record(cls, record: Record) -> bool:
        return "key" in record.fields and (record.image is not None or "error_message" in record.fields)

    @staticmethod
    def is_shard(folder_name: str) -> bool:
        return folder_name.isdecimal() and len(folder_name) == _SHARD_DIGITS

    @staticmethod
    def find_logs(files: Sequence[Path]) -> tuple[list[Path], list[str]]:
        """Return the files that are img2dataset's logs, and a note that counts the failed downloads.

        Beside each shard lie its counts, and a Parquet file that has the failed downloads too.
        """
        logs = [file for file in files if file.name.endswith("_stats.json")]
        count = 0
        example = ""
        for file in files:
            has_shard = file.with_suffix(".tar").is_file() or file.with_suffix("").is_dir()
            failures = _failures_in(file) if file.suffix == ".parquet" and has_shard else None
            if failures is not None:
                logs.append(file)
                count += len(failures)
                if failures and not example:
                    example = failures[0]
        if not count:
            return logs, []
        return logs, [f"failed downloads, which have no image: {count:,}, as at {example}"]

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield the records, with each sample's key as its id in a shard. A second image keeps its own name."""
        last_key = None
        for record in super().records(with_images=with_images):
            if isinstance(record, Record) and record.image and isinstance(self.table, Archive):
                key = record.image.place.relative_to(self.table.path).with_suffix("").as_posix()
                if key.isdecimal() and record.fields.get("key") == key and key != last_key:
                    record = record._replace(image=replace(record.image, name=key))
                last_key = key
            yield record

    def tidy(self, record: Record) -> Record:
        """Return the record as it is, or raise `ItemError` with the tool's own cause if its download failed."""
        has_image = record.image is not None and record.image.content != b""
        if _has_failed(record.fields) and not has_image:
            status = record.fields["status"].replace("_", " ")
            raise ItemError(printable(f"has no image, since it {status}: {_message(record.fields)}"))
        return record

    def name_of(self, record: Record) -> str | None:
        """Return what a message calls a record that can't be used: its name or id, or else its key."""
        return super().name_of(record) or printable(str(record.fields.get("key", ""))) or None


def _has_failed(fields: Fields) -> bool:
    """Tell whether a sample's status says that its download failed."""
    return str(fields.get("status")).startswith("failed")


def _message(fields: Fields) -> str:
    """Return the beginning of a sample's error message."""
    return str(fields.get("error_message") or "")[:200]


def _failures_in(file: Path) -> list[str] | None:
    """Return the place and the cause of each failed download in a log, or None if the file is no such log."""
    failures = []
    try:
        for record in open_table(file, SourceOptions()).records(with_images=False):
            if isinstance(record, Problem) or "status" not in record.fields:
                return None
            if _has_failed(record.fields):
                failures.append(f"{file}:{record.line}: {_message(record.fields)}")
    except InputError:
        return None
    return failures


READER = Img2dataset
