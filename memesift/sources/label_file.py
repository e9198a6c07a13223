"""A label file or an archive as a source of memes."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from memesift._core import splits
from memesift._core.errors import InputError
from memesift._core.records import Meme, Problem, is_caption
from memesift.sources import columns, labels
from memesift.sources.folder_labels import FolderLabels
from memesift.sources.image_column import ImageSearch
from memesift.sources.image_finder import EndingFinder, ImageFinder
from memesift.sources.label_column import find_label_column
from memesift.sources.labels import Votes
from memesift.sources.layout import dataset_name
from memesift.sources.names import looks_like_image
from memesift.sources.row_mapper import RowMapper
from memesift.sources.rows import Row, Table

_SAMPLE = 50
MAX_LABELS = 10_000
_SENDERS = {"from", "from id", "sender", "sender name", "actor", "author name", "object attributedto", "user"}


class LabelFile(RowMapper):
    """Surveyed when opened, so that a file that can't be used stops the job before it starts.

    `open_sources`, which sees every file, then has it find its images and its labels.
    """

    def __init__(self, table: Table, chosen: Mapping[str, str], dataset: str | None, split: str | None) -> None:
        path = table.path
        self.table = table
        self.chosen = chosen
        folder = splits.from_folder_name(path.absolute().parent.name)
        named_split = splits.from_file_name(path.stem) or (None if folder == "dev" else folder)  # ~/dev holds anything
        super().__init__(path, dataset or dataset_name(path.absolute().parent), split, named_split)
        self.keeps_datasets = dataset is None
        self.finder = ImageFinder(path.absolute().parent)
        self.folder_labels: FolderLabels | None = None  # of the folder or archive that its images lie in
        self.is_described: Callable[[Path], bool] = lambda _: False  # whether another source has this image
        self.remarks: list[str] = []
        self._surveyed: str | None = None  # the column whose values are in `_places`
        self._places: dict[str, str] = {}
        self._annotations: dict[tuple[str | None, ...], tuple[int, Votes]] = {}
        self._holders: set[Path] = set()
        self.size, self.sample = self._survey()
        if self.size and not self.sample and not table.embeds:
            raise InputError(str(next(table.survey())))
        self.assign(table.columns, columns.assign_roles(table.columns, chosen))
        self._fit_roles()
        self.has_captions = any(map(is_caption, set(table.columns) - set(self.roles.values())))

    @property
    def has_text(self) -> bool:
        return "text" in self.roles

    @property
    def is_tool_export(self) -> bool:
        return self.table.is_xml or columns.is_tool_export(self.table.columns)

    def _survey(self) -> tuple[int, list[Row]]:
        """How many rows there are, and a sample: some from all over the file, and the first to fill each column.

        It also notes the values of what the first row makes the label column, which mostly spares a second pass.
        """
        count = 0
        rows = list[tuple[int, Row]]()
        firsts = dict[int, Row]()
        filled = set[str]()
        rng = random.Random(0)
        for count, row in enumerate(self.table.survey(), 1):
            if isinstance(row, Problem):
                continue
            if not rows:
                self._surveyed = columns.assign_roles(self.table.columns, self.chosen).get("label")
            label = row.cells.get(self._surveyed or "", "").strip()
            if label and label not in self._places and len(self._places) <= MAX_LABELS:
                self._places[label] = f"{self.path}:{row.line}"
            if row.image and self.path.suffix != ".parquet":
                self._holders.add(row.image.place.parent)
            if not row.cells.keys() <= filled:
                if not {*map(columns.family, row.cells)} <= filled and len(firsts) < 4 * _SAMPLE:
                    firsts[count] = _clipped(row)
                filled.update(row.cells, map(columns.family, row.cells))
            place = len(rows) if len(rows) < _SAMPLE else int(rng.random() * count)
            if place < _SAMPLE:
                rows[place : place + 1] = [(count, _clipped(row))]
        return count, [row for _, row in sorted((firsts | dict(rows)).items())]

    def _fit_roles(self) -> None:
        """What a name means in a chat or a labelling tool."""
        names = self.table.columns
        roles = dict(self.roles)
        has_senders = bool(_SENDERS & set(map(columns.plain, names)))
        section = self.table.section
        has_messages = has_senders and any(row.cells.get("type") in ("message", "Create") for row in self.sample)
        is_listed = (section or "").rpartition(".")[2] in ("messages", "orderedItems")
        if is_listed or (has_messages and (section is not None or roles.get("image") in (None, "file", "file_name"))):
            self.is_chat = True
            words = next(filter(None, (columns.find(name, names) for name in ("content", "message"))), None)
            if "text" not in self.chosen and has_senders:  # else a harmless message would stand for the image's text
                words = roles.pop("text", words)
            if words and "post" not in {*roles, *self.chosen} and words not in roles.values():
                roles["post"] = words
                self.remarks.append(
                    f"{self.path}: `{words}` is taken for the post beside the image, whose text OCR reads"
                )
        if self.path.name == "_classes.csv":  # Roboflow's, where a class may be called `text`
            roles = {role: name for role, name in roles.items() if role in ("image", "label", *self.chosen)}
        if self.table.is_xml and "tag.0.label" in names and "id" not in self.chosen:
            roles.pop("id", None)  # CVAT numbers each task's images from 0
        self.assign(names, roles)

    def lies_in(self, folder_labels: FolderLabels | None) -> None:
        """For an archive, whose folders may give labels and splits."""
        self.folder_labels = folder_labels
        for folder in self._holders if folder_labels else ():
            folder_labels.survey(folder)  # type: ignore[union-attr]

    def find_images(self, images: Path | None, hint: Path | None, members: Sequence[str] | None = None) -> None:
        if self.table.embeds or not self.sample:
            return
        search = ImageSearch(self.path, self.table.columns, self.sample, self.roles, images, hint, members)
        try:
            located = search.choose(is_chosen="image" in self.chosen, is_chat=self.is_chat)
        except InputError:
            if images or not self._holds_only_posts():
                raise
            self.has_images = False
            self.remarks.append(f"{self.path}: names no images, so its posts are judged by their words alone")
            return
        self.finder = located.finder
        self.other_images = located.others
        guessed = self.roles.get("image") or self.roles.get("id")
        self.assign(self.table.columns, self.roles | {"image": located.column})
        if guessed not in (None, located.column, self.roles.get("id")) and not self.is_chat:
            self.remarks.append(f"{self.path}: `{located.column}` names the images, since `{guessed}` leads to none")
        if isinstance(self.finder, EndingFinder):
            self.finder.claim((name, self.split_of(row)) for row in self.rows() for name in self.image_names(row))
            moved = [(name, path) for (name, _), path in located.found.items() if path != self.finder.root / name]
            for name, path in moved[:1] if members is None else ():
                self.remarks.append(f"{self.path}: its images were found by their paths' endings: {name} is {path}")
        if self.is_chat or located.column not in self.table.columns:  # a row may have no image, or several
            counts = [len(self.image_names(row)) or int(self.has_only_words(row)) for row in self.rows()]
            self.size += sum(count - 1 for count in counts if count or self.is_chat)
            if self.is_chat and 0 in counts:
                self.remarks.append(f"{self.path}: passed over {counts.count(0):,} messages without an image")

    def _holds_only_posts(self) -> bool:
        """Tell whether it has posts, and nothing that could be the name or the address of an image."""
        if "post" not in self.roles or self.is_chat or "image" in self.chosen:
            return False
        for row in self.sample:
            cells = [cell for name, cell in row.cells.items() if name != self.roles["post"]]
            if self.cell(row, "image") or any(looks_like_image(cell) or "://" in cell for cell in cells):
                return False
        return True

    def rows(self) -> Iterator[Row]:
        return (row for row in self.table.survey() if isinstance(row, Row))

    def find_labels(self, positive: Sequence[str]) -> dict[Votes, str]:
        """Settles the label column. Gives each row's labels, and where they first stand."""
        column = self.label_column = find_label_column(
            self.path, self.table.columns, self.sample, self.roles, positive, is_chosen="label" in self.chosen
        )
        if column is None:
            self.roles.pop("label", None)
            return {}
        self.roles["label"] = column.name
        places: dict[Votes, str] = {}
        has_raters = any(columns.plain(name) in columns.RATERS for name in self.table.columns)
        if column.is_plain and column.name == self._surveyed and not has_raters:
            for cell, place in self._places.items():
                places.setdefault((labels.items(cell, column.positive),), place)
        else:
            for row in self.rows():
                places.setdefault(votes := column.votes(row), f"{self.path}:{row.line}")
                if has_raters:  # a meme's rows are its raters' annotations
                    line, earlier = self._annotations.get(key := self._key(row), (row.line, ()))
                    self._annotations[key] = line, earlier + votes
            for line, votes in self._annotations.values():
                places.setdefault(votes, f"{self.path}:{line}")
        if len({ballot[:1] for votes in places for ballot in votes}) > MAX_LABELS:
            raise InputError(f"{self.path}: {column.name} has too many values to be a label")
        return places

    def spare_columns(self) -> list[str]:
        """Those without a role. A list counts as one, and a tool's own records as none."""
        used = {*self.roles.values(), *self.other_images, *(self.label_column.members if self.label_column else ())}
        spare = (name for name in self.table.columns if not {name, columns.family(name)} & used)
        return [name for name in dict.fromkeys(map(columns.family, spare)) if not columns.BOOKKEEPING.fullmatch(name)]

    def drop_labels(self) -> None:
        self.label_column = None
        self._annotations = {}
        self.roles.pop("label", None)

    def _key(self, row: Row) -> tuple[str | None, ...]:
        return self.cell(row, "id"), self.cell(row, "split"), *(name[-4096:] for name in self.image_names(row))

    def __iter__(self) -> Iterator[Meme | Problem]:
        for row in self.table:
            if isinstance(row, Problem):
                yield row
            elif not (row.image and self.is_described(row.image.place)):
                line, votes = self._annotations[self._key(row)] if self._annotations else (row.line, None)
                for meme in self.memes(row, self.finder, votes):
                    if isinstance(meme, Meme) and line != row.line:
                        meme = meme.changed(line=line)  # so that it counts as the same meme, and no repeated id
                    yield self._in_folder(meme, row) if self.folder_labels and isinstance(meme, Meme) else meme

    def _in_folder(self, meme: Meme, row: Row) -> Meme:
        if self.folder_labels is None or not self.folder_labels.holds(folder := meme.image.parent):
            return meme
        is_settled = self.split or self.cell(row, "split") or (meme.listings and not row.image)
        if not is_settled and (split := self.folder_labels.split(folder)):
            meme = meme.changed(listings=self.listing(split))
        is_marked = self.label_column and not row.image and self.label_column.votes(row)
        return meme if is_marked else self.folder_labels.labelled(meme, folder)


def _clipped(row: Row) -> Row:
    return Row(row.line, {name: cell[:4096] for name, cell in row.cells.items()})
