"""Read a label file, a data frame or an archive as a source of memes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from memesift._core import splits
from memesift._core.errors import InputError
from memesift._core.records import Meme, Problem, is_caption
from memesift.sources import columns, labels
from memesift.sources.class_numbers import check_class_numbers
from memesift.sources.folder_labels import FolderLabels
from memesift.sources.image_finder import EndingFinder, ImageFinder, ImageName
from memesift.sources.image_names import is_web_address, looks_like_image, names_in
from memesift.sources.image_search import ImageColumn, ImageSearch, further_images
from memesift.sources.label_column import LabelColumn
from memesift.sources.labels import Votes
from memesift.sources.layout import dataset_name
from memesift.sources.options import SourceOptions
from memesift.sources.readers.table import Table
from memesift.sources.recognition import open_reader
from memesift.sources.row_mapper import RowMapper
from memesift.sources.rows import Row
from memesift.sources.schema import Schema
from memesift.sources.survey import MAX_LABELS, KeptRows, survey


class _GatheredVotes(NamedTuple):
    """These are the votes in all of one meme's rows."""

    first_line: int
    votes: Votes


class LabelFile:
    """This source yields the memes of a table's rows.

    The table is surveyed when it is opened, so that a file that can't be used stops the job before it starts. Its
    schema then has the columns' roles. `open_sources`, which sees all the job's files, has it find its images and its
    labels.
    """

    def __init__(self, table: Table, options: SourceOptions) -> None:
        self.table = table
        self.path = table.path
        self.chosen = options.columns
        self.reader = open_reader(table)
        self.survey = survey(self.reader, self.chosen)
        self.size = self.survey.count
        if self.size and not self.survey.sample and not table.embeds:
            raise InputError(str(self.survey.first_problem))
        self.schema = self._first_schema(options)
        self.folder_labels: FolderLabels | None = None  # of the folder or archive that its images lie in
        self.is_described: Callable[[Path], bool] = lambda _: False  # whether another source has this image
        self._remarks: list[str] = []
        self._kept: KeptRows | None = None
        self._gathered: dict[tuple[object, ...], _GatheredVotes] = {}  # by meme, where each rater has a row

    def _first_schema(self, options: SourceOptions) -> Schema:
        """Return the schema that the options and the columns' names give, before images and labels are found."""
        folder = self.path.absolute().parent
        named_split = None
        if self.table.is_file:
            named_split = _named_split(self.path)
        elif options.images:
            folder = options.images
        roles = self.reader.roles(self.chosen)
        if options.dataset:
            roles.pop("dataset", None)
        schema = Schema(
            dataset=options.dataset or dataset_name(folder),
            finder=ImageFinder(folder),
            split=options.split,
            named_split=named_split,
            is_chat=self.reader.is_chat,
            takes_messages=not options.labelled,
        )
        return schema.with_roles(roles, self.reader.columns)

    @property
    def dataset(self) -> str:
        return self.schema.dataset

    @dataset.setter
    def dataset(self, name: str) -> None:
        self.schema = replace(self.schema, dataset=name)

    @property
    def has_text(self) -> bool:
        """Tell whether a column gives the texts in the images."""
        return "text" in self.schema.roles

    @property
    def has_captions(self) -> bool:
        """Tell whether a column without a role describes the images, and may be used."""
        spare = columns.without(self.reader.columns, self.schema.roles.values())
        return self.schema.keeps_captions and any(map(is_caption, spare))

    @property
    def notes(self) -> list[str]:
        """Return all the notes for the user on how this file was read."""
        return [*self.table.notes, *self.reader.notes, *self._remarks]

    def mapper(self) -> RowMapper:
        """Return a mapper from rows to memes, for the schema as it is now."""
        return RowMapper(self.reader, self.schema)

    def rows(self) -> Iterator[Row]:
        """Yield the sound rows for a further pass, perhaps without their images' bytes."""
        if not (self._kept or self.table.is_in_memory or self.table.embeds):
            self._kept = KeptRows(self.reader.rows())
        rows = self._kept or self.reader.rows(with_images=False)
        return (row for row in rows if isinstance(row, Row))

    def all_rows(self) -> Iterable[Row | Problem]:
        """Return every row with its image's bytes, and a problem for each broken one."""
        return self._kept or self.reader.rows()

    def spare_columns(self) -> list[str]:
        """Return the columns without a role. A list counts as one, and a tool's own records as none."""
        schema = self.schema
        used = [*schema.roles.values(), *schema.used_columns, *schema.fallback_images]
        if schema.label_column:
            used += schema.label_column.members
        spare = columns.families(columns.without(self.reader.columns, used))
        return [name for name in spare if not self.reader.is_bookkeeping(name)]

    def drop_roles(self, roles: Collection[str]) -> None:
        """Make the columns that have these roles ordinary ones."""
        self.schema = self.schema.without_roles(roles)

    def lies_in(self, folder_labels: FolderLabels | None) -> None:
        """Let an archive's folders give its images labels and splits."""
        self.folder_labels = folder_labels
        if folder_labels:
            for folder in self.survey.image_folders:
                folder_labels.survey(folder)

    def find_images(self, images: Path | None, hint: Path | None = None, members: Sequence[str] | None = None) -> None:
        """Settle the image column and its folder in the schema, or raise `InputError`.

        `images` is the folder that the user has named, and `hint` that of the job's last label file. `members` are the
        images below `images`, if that lies in an archive.
        """
        if self.table.embeds or not self.survey.sample:
            return
        roles = self.schema.roles
        search = ImageSearch(
            reader=self.reader,
            sample=self.survey.sample,
            roles=roles,
            is_chosen="image" in self.chosen,
            images=images,
            hint=hint,
            members=members,
        )
        try:
            column = search.choose()
        except InputError:
            if images or not self._holds_only_posts():
                raise
            self.schema = replace(self.schema, has_images=False)
            self._remark("names no images, so its posts are judged by their words alone")
            return
        expected = roles.get("image") or roles.get("id")
        if expected not in (None, column.name, roles.get("id")) and not self.schema.is_chat:
            self._remark(f"`{column.name}` names the images, since `{expected}` leads to none")
        further = () if "image" in self.chosen else further_images(column.name, self.survey.sample)
        schema = replace(self.schema, finder=column.finder, fallback_images=column.fallbacks, further_images=further)
        self.schema = schema.with_roles({**roles, "image": column.name}, self.reader.columns)
        if isinstance(column.finder, EndingFinder):
            column.finder.claim(self._all_image_names())
            if members is None:
                self._remark_on_endings(column)
        has_several = any(len(names_in(row.cells.get(column.name, ""))) > 1 for row in self.survey.sample)
        if self.schema.is_chat or "image" in self.schema.lists or has_several:
            self._count_images()

    def _all_image_names(self) -> Iterator[ImageName]:
        """Yield every image as its row names it, with that row's split."""
        mapper = self.mapper()
        for row in self.rows():
            for name in mapper.image_names(row):
                yield name, mapper.split_of(row)

    def _remark(self, remark: str) -> None:
        """Add a note on this file for the user."""
        self._remarks.append(f"{self.path}: {remark}")

    def _remark_on_endings(self, column: ImageColumn) -> None:
        """Note the first image, if any, that was found by its path's ending and not where the row says."""
        for (name, _), path in column.paths.items():
            if path != column.finder.root / name:
                self._remark(f"its images were found by their paths' endings: {name} is {path}")
                return

    def _count_images(self) -> None:
        """Correct the size of a table whose rows may have several images, or none."""
        mapper = self.mapper()
        passed_over = 0
        for row in self.rows():
            count = len(mapper.image_names(row))
            if count:
                self.size += count - 1
            elif self.schema.is_chat and not mapper.has_only_words(row):
                passed_over += 1
        self.size -= passed_over
        if passed_over:
            self._remark(f"passed over {passed_over:,} messages without an image")

    def _holds_only_posts(self) -> bool:
        """Tell whether the table has posts, and nothing that could be the name or the address of an image."""
        roles = self.schema.roles
        if "post" not in roles or self.schema.is_chat or "image" in self.chosen or self.table.holds_bytes:
            return False
        for row in self.survey.sample:
            cells = [cell for name, cell in row.cells.items() if name != roles["post"]]
            if roles.get("image") in row.cells or any(looks_like_image(cell) or is_web_address(cell) for cell in cells):
                return False
        return True

    def label_column(self, positive: Sequence[str], *, is_chosen: bool) -> LabelColumn | None:
        """Return where the labels stand, or raise `InputError` if a guess could give wrong ones."""
        sample = self.survey.sample
        column = self.reader.find_label_column(sample, self.schema.roles, positive, is_chosen=is_chosen)
        if column:
            check_class_numbers(self.table, column, sample)
        return column

    def find_labels(self, positive: Sequence[str]) -> dict[Votes, str]:
        """Settle the label column. Return each row's votes, and where they first stand."""
        column = self.label_column(positive, is_chosen="label" in self.chosen)
        if column is None:
            self.drop_labels()
            return {}
        self.schema = replace(self.schema, label_column=column, roles={**self.schema.roles, "label": column.name})
        lines = self._first_lines_of_votes(column)
        first_values = {ballot[:1] for votes in lines for ballot in votes}
        if len(first_values) > MAX_LABELS:
            raise InputError(f"{self.path}: {column.name} has too many values to be a label")
        return {votes: f"{self.path}:{line}" for votes, line in lines.items()}

    def _first_lines_of_votes(self, column: LabelColumn) -> dict[Votes, int]:
        """Return the line where each distinct set of votes first stands.

        Where each rater has a row of their own, this also gathers every meme's votes from its rows.
        """
        lines: dict[Votes, int] = {}
        has_raters = any(columns.plain(name) in columns.RATERS for name in self.reader.columns)
        if column.is_plain and column.name == self.survey.label_column and not has_raters:
            for cell, line in self.survey.label_lines.items():
                lines.setdefault((labels.items(cell, column.positive),), line)
            return lines
        mapper = self.mapper()
        self._gathered = {}
        for row in self.rows():
            votes = column.votes(row)
            lines.setdefault(votes, row.line)
            if has_raters:  # a meme's rows are its raters' annotations
                key = _meme_key(mapper, row)
                first_line, earlier = self._gathered.get(key, (row.line, ()))
                self._gathered[key] = _GatheredVotes(first_line, earlier + votes)
        for line, votes in self._gathered.values():
            lines.setdefault(votes, line)
        return lines

    def drop_labels(self) -> None:
        """Take no labels from this table's columns."""
        self.schema = replace(self.schema.without_roles(["label"]), label_column=None)
        self._gathered = {}

    def __iter__(self) -> Iterator[Meme | Problem]:
        return self._memes(self.all_rows())

    def memes_without_bytes(self) -> Iterator[Meme]:
        """Yield the sound memes in a pass before the job's own."""
        return (meme for meme in self._memes(self.rows()) if isinstance(meme, Meme))

    def _memes(self, rows: Iterable[Row | Problem]) -> Iterator[Meme | Problem]:
        """Yield the memes of these rows, except for the images that another source describes."""
        mapper = self.mapper()
        for row in rows:
            if isinstance(row, Problem):
                yield row
                continue
            if row.image and self.is_described(row.image.place):
                continue
            gathered = self._gathered.get(_meme_key(mapper, row)) if self._gathered else None
            for meme in mapper.memes(row, gathered.votes if gathered else None):
                if gathered and isinstance(meme, Meme):
                    meme = meme.changed(line=gathered.first_line)  # so that it counts as one meme, and no repeated id
                if self.folder_labels and isinstance(meme, Meme):
                    meme = self._with_folders(meme, row, mapper, self.folder_labels)
                yield meme

    def _with_folders(self, meme: Meme, row: Row, mapper: RowMapper, folders: FolderLabels) -> Meme:
        """Let the image's folders give the split and the label that its row leaves open."""
        folder = meme.image.parent
        if not folders.holds(folder):
            return meme
        has_split = self.schema.split or mapper.cell(row, "split") or (meme.listings and not row.image)
        split = None if has_split else folders.split(folder)
        if split:
            meme = meme.changed(listings=mapper.listing(split))
        column = self.schema.label_column
        if column and not row.image and column.votes(row):
            return meme
        return folders.labelled(meme, folder)


def _named_split(file: Path) -> str | None:
    """Return the split that a label file, or else its folder, is named after."""
    of_folder = splits.from_folder_name(file.absolute().parent.name)
    if of_folder == "dev":  # a home's `dev` folder holds anything
        of_folder = None
    return splits.from_file_name(file.stem) or of_folder


def _meme_key(mapper: RowMapper, row: Row) -> tuple[object, ...]:
    """Return what the rows of one meme's raters have in common."""
    id = mapper.cell(row, "id")
    if row.image:
        return id or row.line, mapper.cell(row, "split")
    return id, mapper.cell(row, "split"), *(name[-4096:] for name in mapper.image_names(row))
