"""Turn a table's records into rows of text. The base class knows no tool, and each tool's reader extends it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from memesift._core.errors import ItemError
from memesift._core.records import Problem
from memesift.sources import columns
from memesift.sources.label_column import LabelColumn, LabelSearch
from memesift.sources.readers.table import Table
from memesift.sources.rows import Fields, Record, Row, flatten, printable

MAX_COLUMNS = 20_000  # of all rows together


class Reader:
    """This is the generic reader. `inner` is a reader that gives this one its records, in place of the table."""

    file_names: ClassVar[tuple[str, ...]] = ()  # of the label files that the tool leaves beside its images
    is_labelling_tool = False  # whether `id` numbers its tasks, and a row's labels are tags
    is_chat = False  # whether a row may be a message without an image
    knows_images = False  # whether its `image` role is certain

    def __init__(self, table: Table, inner: "Reader | None" = None) -> None:
        self.table = table
        self.columns = dict.fromkeys(table.header)  # an ordered set, which is complete once every row has been read
        self.notes: list[str] = []
        self._source = inner or table

    # How a tool is recognised, by the whole file or by one of the first records.

    @classmethod
    def wrote_file(cls, table: Table) -> bool:
        """Tell whether this reader's tool wrote the table, judging by its name or its structure."""
        return False

    @classmethod
    def wrote_record(cls, record: Record) -> bool:
        """Tell whether this reader's tool wrote the record, judging by its fields."""
        return False

    # What a tool does to files and folders.

    @staticmethod
    def original_name(name: str) -> str:
        """Return an image's file name, in lower case, as it was before the tool renamed it."""
        return name

    @staticmethod
    def is_part_of_dataset(folder: Path) -> bool:
        """Tell whether the tool has made this folder inside a dataset's own."""
        return False

    @staticmethod
    def is_shard(folder_name: str) -> bool:
        """Tell whether the tool gives this name to a folder that holds some of an export's images."""
        return False

    @staticmethod
    def find_logs(files: Sequence[Path]) -> tuple[list[Path], list[str]]:
        """Return those files that are the tool's logs and no label files, and notes on what they report."""
        return [], []

    # What its records and columns mean.

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield each record, or what is wrong with it. Without `with_images`, images' bytes may be left out."""
        return self._source.records(with_images=with_images)

    def tidy(self, record: Record) -> Record:
        """Return a record in the shape of a plain label file's, or raise `ItemError`. The given one stays as it is."""
        return record

    def roles(self, chosen: Mapping[str, str]) -> dict[str, str]:
        """Return the column or list of each role. `chosen` are those that the user has named."""
        roles = columns.assign_roles(self.columns, chosen)
        if self.table.image_column in self.columns:
            roles["image"] = str(self.table.image_column)
        return roles

    def image_folder(self) -> Path | None:
        """Return the folder where the tool has put the images, if that is known."""
        return None

    def label_column(self, search: LabelSearch) -> LabelColumn | None:
        """Return where the labels stand, if the user has not said."""
        return search.with_marks(search.by_names() or search.by_values(search.guesses()))

    def is_bookkeeping(self, column: str) -> bool:
        """Tell whether a column or list is the tool's own, and can have no role."""
        return False

    def kept_columns(self, cells: dict[str, str]) -> dict[str, str]:
        """Return what a meme keeps of its row's cells that have no role."""
        return cells

    # The same for every tool.

    def rows(self, *, with_images: bool = True) -> Iterator[Row | Problem]:
        """Yield each record as a row of text, or what is wrong with it."""
        for record in self.records(with_images=with_images):
            yield record if isinstance(record, Problem) else self.row(record)

    def row(self, record: Record) -> Row | Problem:
        """Tidy one record and flatten it to a row of text, or return what is wrong with it."""
        try:
            line, fields, image = self.tidy(record)
            return Row(line, self._cells(fields), image)
        except ItemError as error:
            return self.table.problem(record.line, error, self.name_of(record))

    def find_label_column(
        self, sample: Sequence[Row], roles: Mapping[str, str], positive: Sequence[str], *, is_chosen: bool
    ) -> LabelColumn | None:
        """Return where the sample's labels stand. With `is_chosen`, only the column with the role `label` counts."""
        search = LabelSearch(self.columns, sample, roles, tuple(positive), are_tags=self.is_labelling_tool)
        return search.named() if is_chosen else self.label_column(search)

    def name_of(self, record: Record) -> str | None:
        """Return what a message calls a record that can't be used."""
        if record.image:
            return record.image.name
        id = record.fields.get("id")
        return printable(id) if isinstance(id, str) else None

    def _cells(self, fields: Fields) -> dict[str, str]:
        """Return a record's filled cells as text, and note any new columns."""
        if fields.keys() <= self.columns.keys() and _are_sound_texts(fields.values()):  # the usual row, and quick
            return {name: value for name, value in fields.items() if value.strip()}
        cells = flatten(fields)
        new = [name for name in cells if name not in self.columns]
        if new:
            self._add_columns(new, cells)
        return {name: cell for name, cell in cells.items() if cell.strip()}

    def _add_columns(self, new: list[str], cells: dict[str, str]) -> None:
        """Note a row's new columns. One that differs from a known column only in case gets that one's name."""
        if len(self.columns) + len(new) > MAX_COLUMNS:
            raise ItemError(f"brings the file past the limit of {MAX_COLUMNS:,} columns. A list counts by its items")
        absent = {column.lower(): column for column in self.columns if column not in cells}
        for name in new:
            twin = absent.pop(name.lower(), None)
            if twin:
                cells[twin] = cells.pop(name)
            else:
                self.columns[name] = None


def _are_sound_texts(values: Iterable[Any]) -> bool:
    """Tell whether all the values are strings that UTF-8 can encode."""
    try:
        "".join(values).encode()
    except (TypeError, UnicodeError):
        return False
    return True
