"""A label file or an archive as a source of memes."""

import random
from collections.abc import Iterator, Mapping

from memesift import splits
from memesift.errors import InputError
from memesift.records import Meme, Problem, is_caption
from memesift.sources import columns
from memesift.sources.folder_labels import FolderLabels
from memesift.sources.image_decoding import SUFFIXES
from memesift.sources.layout import ImageFinder, dataset_name
from memesift.sources.row_mapper import RowMapper, is_inline
from memesift.sources.rows import Row, Table

_SAMPLE = 50
MAX_LABELS = 10_000


class LabelFile(RowMapper):
    """Surveyed when opened, so that a file that can't be used stops the job before it starts."""

    def __init__(
        self,
        table: Table,
        chosen: Mapping[str, str],
        dataset: str | None,
        split: str | None,
        folder_labels: FolderLabels | None = None,
    ) -> None:
        """`folder_labels` is for an archive whose folders may give labels and splits."""
        path, self.table, self._folder_labels = table.path, table, folder_labels
        parent_folder = splits.from_folder_name(path.absolute().parent.name)
        named_split = splits.from_file_name(path.stem) or (
            None if parent_folder == "dev" else parent_folder
        )  # ~/dev holds anything
        super().__init__(path, dataset or dataset_name(path.absolute().parent), split, named_split)
        self.keeps_datasets = dataset is None
        self.images = path.absolute().parent  # it and `labels` are settled by `open_sources`, which sees every file
        self._surveyed: str | None = None  # the column whose values are in `_places`
        self._places: dict[str, str] = {}
        self.size, rows = self._survey(chosen)
        if not rows and not table.embeds:
            raise InputError(str(next(table.survey(), f"{path}: holds no rows")))
        self.roles = columns.assign_roles(path, list(table.columns), chosen, required=not table.embeds)
        if "image" not in self.roles and not table.embeds:  # ids name the images, unless another column plainly does
            plainly = [name for name, cell in rows[0].cells.items() if cell.strip().lower().endswith(tuple(SUFFIXES))]
            if len(plainly) == 1 and plainly[0] not in self.roles.values():
                self.roles["image"] = plainly[0]
        self.has_captions = any(map(is_caption, set(table.columns) - set(self.roles.values())))
        names = [] if table.embeds else map(self.image_name, rows)
        self.sample = [name for name in names if name and not is_inline(name)]  # of the images that are files

    @property
    def has_text(self) -> bool:
        return "text" in self.roles

    def _survey(self, chosen: Mapping[str, str]) -> tuple[int, list[Row]]:
        """How many rows there are, and some from all over the file.

        It also notes the values of what the first row makes the label column, which mostly spares a second pass.
        """
        count, rows, rng = 0, list[Row](), random.Random(0)
        for count, row in enumerate(self.table.survey(), 1):
            if isinstance(row, Row):
                if not rows:
                    roles = columns.assign_roles(self.path, list(self.table.columns), chosen, required=False)
                    self._surveyed = roles.get("label")
                self._note_label(row)
                if self._folder_labels and row.image:
                    self._folder_labels.survey(row.image.place.parent)
                place = len(rows) if len(rows) < _SAMPLE else int(rng.random() * count)
                if place < _SAMPLE:
                    rows[place : place + 1] = [Row(row.line, {name: cell[:4096] for name, cell in row.cells.items()})]
        return count, sorted(rows, key=lambda row: row.line)

    def label_places(self) -> dict[str, str]:
        """Each label value, and where it first stands."""
        if self._surveyed != self.roles.get("label"):
            self._surveyed, self._places = self.roles.get("label"), {}
            for row in self.table.survey():
                if isinstance(row, Row):
                    self._note_label(row)
        if len(self._places) > MAX_LABELS:
            raise InputError(f"{self.path}: {self.roles['label']} has too many values to be a label")
        return self._places

    def _note_label(self, row: Row) -> None:
        label = row.cells.get(self._surveyed or "", "").strip()
        if label and label not in self._places and len(self._places) <= MAX_LABELS:
            self._places[label] = f"{self.path}:{row.line}"

    def __iter__(self) -> Iterator[Meme | Problem]:
        folder = ImageFinder(self.images)
        for row in self.table:
            if isinstance(row, Problem):
                yield row
            elif self._folder_labels and row.image:
                meme = self.meme(row, folder, self._folder_labels.split(place := row.image.place.parent))
                yield meme if isinstance(meme, Problem) else self._folder_labels.labelled(meme, place)
            else:
                yield self.meme(row, folder)
