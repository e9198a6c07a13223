"""Read a label file that lies inside a zip or a plain tar."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from memesift._core.errors import InputError
from memesift._core.records import Problem
from memesift.sources.options import SourceOptions
from memesift.sources.readers import archive_members
from memesift.sources.readers.document import MAX_DOCUMENT, Document
from memesift.sources.readers.formats import open_table
from memesift.sources.readers.table import Table
from memesift.sources.rows import Record


def open_member(archive: Path, name: PurePosixPath, options: SourceOptions) -> Table:
    """Read a label file inside an archive into memory. Messages name it by a path below the archive's."""
    path = archive / name
    if not archive_members.can_seek(archive):
        raise InputError(f"{path}: lies in a compressed tar file. Unpack that, and name the folder")
    content = archive_members.read_member(archive, name, MAX_DOCUMENT + 1)
    if content is None or len(content) > MAX_DOCUMENT:
        raise InputError(f"{path}: damaged, or past the limit of {MAX_DOCUMENT // 10**6} MB")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, name.name)
        copy.write_bytes(content)
        try:
            table = open_table(copy, options)
            if isinstance(table, Document):
                return Document(path, table.content, options, table.xml_root)
            return _Unpacked(path, table)
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(path))) from error


class _Unpacked(Table):
    """This table keeps all the records of a temporary copy, and gives them under the member's own path."""

    is_in_memory = True

    def __init__(self, path: Path, copy: Table) -> None:
        super().__init__(path)
        self.header = copy.header
        self.metadata = copy.metadata
        self._records = list(copy.records())

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield the kept records. Problems name the member, and not its temporary copy."""
        for record in self._records:
            yield replace(record, file=str(self.path)) if isinstance(record, Problem) else record
