"""A label file as a source of memes."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from memesift import splits
from memesift.errors import InputError, ItemError
from memesift.records import Meme, Problem, is_caption
from memesift.sources import columns
from memesift.sources.layout import PictureFolder, dataset_name
from memesift.sources.pictures import SUFFIXES
from memesift.sources.tables import Row, Table

_SAMPLE = 50


class LabelFile:
    """Surveyed once when opened, so that a file that can't be used stops the job before it starts."""

    def __init__(self, path: Path, chosen: Mapping[str, str], dataset: str | None, split: str | None) -> None:
        self.path = path
        self.dataset = dataset or dataset_name(path.absolute().parent)
        self.split = split
        home = splits.canonical(path.absolute().parent.name)
        self._named_split = splits.from_file_name(path.stem) or (home if home in ("train", "val", "test") else None)
        self.table = Table(path, lambda column: columns.is_key(column, chosen))
        broken = [isinstance(row, Problem) for row in self.table]
        if all(broken):
            raise InputError(str(next(iter(self.table), f"{path}: holds no rows")))
        self.size = len(broken)
        self.roles = columns.assign_roles(path, list(self.table.columns), chosen)
        if "image" not in self.roles:  # then ids name the pictures, unless another column plainly does
            cells = next(row for row in self.table if isinstance(row, Row)).cells
            plainly = [column for column, cell in cells.items() if cell.strip().lower().endswith(tuple(SUFFIXES))]
            if len(plainly) == 1 and plainly[0] not in self.roles.values():
                self.roles["image"] = plainly[0]
        self.has_text = "text" in self.roles
        self.has_captions = any(map(is_caption, set(self.table.columns) - set(self.roles.values())))
        self.label_places: dict[str, str] = {}  # each label value, and where it first stands
        self.sample: list[str] = []  # picture names from all over the file
        for index, row in enumerate(self.table):
            if isinstance(row, Row):
                if label := self._cell(row, "label"):
                    self.label_places.setdefault(label, f"{path}:{row.line}")
                if (name := self._picture(row)) and len(self.sample) * self.size <= index * _SAMPLE:
                    self.sample.append(name)
        # Settled by `open_sources`, which sees every file of the job.
        self.images = path.absolute().parent
        self.labels: Mapping[str, int | None] = {}

    def __iter__(self) -> Iterator[Meme | Problem]:
        folder, source = PictureFolder(self.images), str(self.path.resolve())
        for row in self.table:
            if isinstance(row, Problem):
                yield row
                continue
            try:
                yield self._meme(row, folder, source)
            except ItemError as error:
                yield Problem(str(self.path), row.line, self._id(row), str(error))

    def _cell(self, row: Row, role: str) -> str | None:
        value = row.cells.get(self.roles.get(role, ""))
        return value and value.strip()

    def _picture(self, row: Row) -> str | None:
        return self._cell(row, "image" if "image" in self.roles else "id")

    def _id(self, row: Row) -> str | None:
        return self._cell(row, "id") or self._picture(row)

    def _meme(self, row: Row, folder: PictureFolder, source: str) -> Meme:
        name = self._picture(row)
        if not name:
            raise ItemError(f"names no picture: {self.roles.get('image') or self.roles['id']} is empty")
        text = row.cells.get(self.roles.get("text", ""))
        if text and self.roles["text"] == "Translation":
            text = text.replace(" <sep> ", "\n").replace("<sep>", "\n")  # Multi3Hate's line break
        split = self.split or self._cell(row, "split") or self._named_split
        used = {column for role, column in self.roles.items() if role != "label"}
        return Meme(
            dataset=self.dataset,
            id=self._id(row) or name,
            picture=folder.find(name),
            text=text,
            text_source="given" if text else None,
            label=self.labels.get(self._cell(row, "label") or ""),
            columns={column: value.strip() for column, value in row.cells.items() if column not in used},
            listings=frozenset([(splits.canonical(split), source)] if split else []),
            file=str(self.path),
            line=row.line,
        )
