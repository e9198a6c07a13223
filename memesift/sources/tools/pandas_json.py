"""Read pandas' `to_json` in the orientations `split` and `table`. Its others are plain JSON tables."""

from collections.abc import Iterator
from typing import Any, cast

from memesift._core.records import Problem
from memesift.sources.reader import Reader
from memesift.sources.readers.document import Document
from memesift.sources.readers.keyed_tables import Item, indexed, numbered
from memesift.sources.readers.table import Table
from memesift.sources.rows import Fields, Record


class PandasJson(Reader):
    @classmethod
    def wrote_file(cls, table: Table) -> bool:
        if not (isinstance(table, Document) and isinstance(table.content.get("data"), list)):
            return False
        return isinstance(table.content.get("columns"), list) or isinstance(table.content.get("schema"), dict)

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield a record for each row of the saved frame."""
        frame = cast(Document, self.table).content
        items = _split_rows(frame) if isinstance(frame.get("columns"), list) else numbered(frame["data"])
        for line, fields in items:
            yield self.table.record(line, fields)


def _split_rows(frame: Fields) -> list[Item]:
    """Return the rows of a frame in the orientation `split`, each with its value of the index."""
    names = list(map(str, frame["columns"]))
    rows = [_row(names, cells) for cells in frame["data"]]
    index: Any = frame.get("index")
    if not (isinstance(index, list) and len(index) == len(rows)):
        index = range(len(rows))
    return indexed(zip(index, rows, strict=True))


def _row(names: list[str], cells: object) -> Fields | None:
    """Pair the columns' names with a row's cells, or return None if those are no list of the same length."""
    if isinstance(cells, list) and len(cells) == len(names):
        return dict(zip(names, cells, strict=True))
    return None


READER = PandasJson
