"""Define what every format gives: records, in order, as often as they are asked for."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from memesift._core.errors import InputError
from memesift._core.records import Problem
from memesift.sources.rows import EmbeddedImage, Record

TITLE_LINES = 20  # that may stand above a header


class Table:
    """A table gives the records of one file or data frame."""

    embeds = False  # whether records bring their images along
    image_column: str | None = None  # the column that holds those images
    holds_bytes = False  # whether some column does, and so may hold images
    is_file = True
    is_in_memory = False  # whether another pass reads nothing from the disk
    metadata: Mapping[bytes, bytes] = {}  # of an Arrow schema

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header: list[str] = []  # the columns, where the format declares them
        self.notes: list[str] = []

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield each record, or what is wrong with it. Without `with_images`, an image's bytes may be left out."""
        raise NotImplementedError

    def set_header(self, names: list[str], line: int) -> None:
        """Keep the filled names as the header, which stands on `line`. A repeated one raises `InputError`."""
        repeated = [name for name, count in Counter(names).items() if name and count > 1]
        if repeated:
            raise InputError(f"{self.path}:{line}: the header repeats {', '.join(sorted(repeated))}")
        self.header = [name for name in names if name]

    def record(self, line: int, fields: object, image: EmbeddedImage | None = None) -> Record | Problem:
        """Return a parsed value as a record if it is an object, and else as a problem."""
        if isinstance(fields, dict):
            return Record(line, fields, image)
        return self.problem(line, "expected an object with an image and a text")

    def problem(self, line: int, cause: object, id: str | None = None) -> Problem:
        """Return a problem that points to a line of this table."""
        return Problem(str(self.path), line, id, str(cause))
