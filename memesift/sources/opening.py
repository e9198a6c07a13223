"""Open all the sources of one job, with one label mapping for all."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path, PurePosixPath

from memesift._core.errors import InputError
from memesift._core.records import Meme, Problem
from memesift.sources import beside, columns
from memesift.sources.folder_labels import FolderClasses, FolderLabels
from memesift.sources.image_decoding import is_image
from memesift.sources.label_file import LabelFile
from memesift.sources.labels import LabelMap, Votes
from memesift.sources.readers.archive_members import is_archive
from memesift.sources.readers.archives import Archive
from memesift.sources.readers.folder import ImageFolder
from memesift.sources.readers.sidecars import Sidecars
from memesift.sources.readers.stdin import StandardInput
from memesift.sources.rows import Table
from memesift.sources.tables import open_table

Source = LabelFile | ImageFolder | StandardInput


@dataclass(frozen=True)
class SourceOptions:
    """What the user says about the sources. Whatever is left out is recognised."""

    images: Path | None = None
    dataset: str | None = None
    split: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    positive: Sequence[str] = ()
    labelled: bool = True  # scoring ignores labels, so it must not stumble over them
    allow_empty: bool = False
    needs_captions: bool = False  # whether a model has nothing else to take them from


def open_sources(paths: Sequence[Path], options: SourceOptions) -> tuple[list[Source], list[str]]:
    """The sources, and notes on what the user might not expect."""
    columns.check_roles(options.columns)
    if options.images is not None and not options.images.is_dir():
        raise InputError(f"--images {options.images}: no such folder")
    job = Opener(options)
    job.open(paths)
    job.check_columns()
    job.find_images()
    if options.labelled:
        job.describe_folders()
        job.map_labels()
    return job.sources, job.notes + job.more_notes()


def bursts(sources: Sequence[Source]) -> Iterator[Iterable[Meme | Problem]]:
    """All their rows, in runs after each of which the next may be long in coming."""
    for is_piped, alike in groupby(sources, lambda source: isinstance(source, StandardInput)):
        if is_piped:
            yield from chain.from_iterable(source.bursts() for source in alike if isinstance(source, StandardInput))
        else:
            yield chain(*alike)


class Opener:
    """The steps of `open_sources`."""

    def __init__(self, options: SourceOptions) -> None:
        self._options = options
        self._classes = FolderClasses(options.positive)
        self.sources: list[Source] = []
        self.notes: list[str] = []
        self.found: dict[LabelFile, ImageFolder | LabelFile] = {}  # label files that lay in a folder or an archive
        self._holders: list[ImageFolder | LabelFile] = []

    @property
    def files(self) -> list[LabelFile]:
        return [source for source in self.sources if isinstance(source, LabelFile)]

    @property
    def _is_piped(self) -> bool:
        return any(isinstance(source, StandardInput) for source in self.sources)

    def open(self, paths: Sequence[Path]) -> None:
        folders = {path.resolve() for path in paths if path.is_dir()} if self._options.labelled else set()
        for path in paths:
            if folders and (path.is_dir() or is_image(path)) and not folders.isdisjoint(path.resolve().parents):
                self.notes.append(f"{path}: lies in a folder that is a source too, so it is read once, with that")
            else:
                self._open(path, alone=len(paths) == 1)
        named = {file.path.resolve() for file in self.files}
        for holder in self._holders if self._options.labelled else ():
            self._open_beside(holder, named)
        empty = [file for file in self.files if not file.size and not file.table.embeds]
        if not (empty or not any(source.size for source in self.sources)) or not paths or self._options.allow_empty:
            return
        if empty or not self._is_piped:
            what = f"{empty[0].path}: holds no rows" if empty else f"{paths[0]}: holds no images"
            raise InputError(f"{what}. If that can be right, as in a nightly job, use --allow-empty.")

    def _table(self, file: Path) -> Table:
        chosen = self._options.columns
        return open_table(file, lambda column: columns.is_key(column, chosen), chosen.get("rows"))

    def _file(self, table: Table, dataset: str | None) -> LabelFile:
        file = LabelFile(table, self._options.columns, dataset, self._options.split)
        file.takes_messages = not self._options.labelled
        return file

    def _open(self, path: Path, *, alone: bool) -> None:
        options = self._options
        if str(path) == "-":
            positive = options.positive if options.labelled else None
            images = options.images or Path()
            self.sources += [
                StandardInput(images, options.columns, options.dataset or "stdin", options.split, positive)
            ]
        elif not path.exists() and (alone or not is_image(path)):  # one missing image must not stop the others
            raise InputError(f"{path}: no such file or folder")
        elif path.is_dir() or is_image(path):
            classes = self._classes if options.labelled and path.is_dir() else None
            self.sources.append(folder := ImageFolder(path, options.dataset, options.split, classes))
            self._holders += [folder] if path.is_dir() else []
            for inside in folder.archives:
                prefix = f"{inside.relative_to(path).as_posix()}/"
                file = self._file(
                    Archive(inside, prefix) if is_archive(inside) else self._table(inside), folder.dataset
                )
                file.lies_in(folder.labels_of(inside))
                if is_archive(inside) or not options.labelled:
                    self._distrust(file, {"id", "dataset"} if is_archive(inside) else set())
                self.sources.append(file)
        elif is_archive(path):
            self.sources.append(file := self._file(Archive(path, lists_labels=options.labelled), options.dataset))
            self._holders.append(file)
            if options.labelled:
                file.lies_in(FolderLabels(self._classes, path))
            else:
                self._distrust(file, set())
        else:
            self.sources.append(self._file(self._table(path), options.dataset))

    def _distrust(self, file: LabelFile, more: set[str]) -> None:
        """It may be an upload, which must not speak for its own images."""
        roles = {"text", "post", *more} - set(self._options.columns)
        said = [f"--column {role}={file.roles[role]}" for role in ("text", "post") if role in roles & {*file.roles}]
        if said:
            note = f"its words for its images are not used, since it may be an upload. To use them: {' '.join(said)}"
            self.notes += [] if any(note in other for other in self.notes) else [f"{file.path}: {note}"]
        file.assign(file.table.columns, {role: name for role, name in file.roles.items() if role not in roles})
        file.table.needs_sidecars &= self._options.labelled or bool(self._options.columns)
        if not (self._options.labelled or self._options.needs_captions):
            file.keeps_captions = file.has_captions = False

    def _open_beside(self, holder: ImageFolder | LabelFile, named: set[Path]) -> None:
        paths = [path for path in beside.label_files_of(holder) if path.resolve() not in named]
        unused, failures = beside.without_download_logs([p for p in paths if p.name not in beside.KNOWN_NAMES])
        self.notes += failures
        of_tools = [path for path in paths if path.name in beside.KNOWN_NAMES]
        unused += [path for path in of_tools if not beside.is_in_place(path, holder.path)]
        for path in (path for path in of_tools if beside.is_in_place(path, holder.path)):
            try:
                inside = PurePosixPath(path.relative_to(holder.path).as_posix())
                table = self._table(path) if holder.path.is_dir() else beside.Unpacked(holder.path, inside, self._table)
                self._add_found(self._file(table, holder.dataset), holder)
            except InputError as error:
                self.notes.append(f"passed over {error}")
        if isinstance(holder, ImageFolder) and holder.sidecar:
            file = self._file(Sidecars(holder.path, holder.with_sidecars), holder.dataset)
            has_labels = file.find_labels(self._options.positive)
            is_asked_for = bool(set(self._options.columns) & set(file.roles))
            is_export = file.size >= holder.size and all(
                beside.is_in_place(one, holder.path) for one in holder.with_sidecars()
            )
            if is_asked_for or (is_export and (has_labels or "key" in file.table.columns)):
                self._distrust(file, {"id", "dataset"})
                self._add_found(file, holder)
            else:
                known = columns.listed(file.table.columns)
                self.notes.append(
                    f"{holder.path}: passed over the files beside its images, like {holder.sidecar}. "
                    f"If a label is among {known}, use --column label=NAME."
                )
        self.notes += beside.unused_note(holder.path, unused)

    def _add_found(self, file: LabelFile, holder: ImageFolder | LabelFile) -> None:
        if file.size:
            file.id_root = holder.path.absolute()
            file.trusts_text = "text" in self._options.columns  # nobody named this file, so OCR still reads its images
            self.found[file] = holder
            self.sources.append(file)

    def check_columns(self) -> None:
        files = [] if self._is_piped else self.files
        for role, name in () if self._is_piped else self._options.columns.items():
            is_known = any(file.table.section if role == "rows" else role in file.roles for file in files)
            if not is_known and (any(source.size for source in self.sources) or not self._options.allow_empty):
                known = columns.listed(column for file in files for column in file.table.columns)
                raise InputError(f"--column {role}={name}: no such column. The columns are {known}.")

    def find_images(self) -> None:
        hint = None
        for file in sorted(self.files, key=lambda file: not file.has_text):
            holder = self.found.get(file)
            try:
                if isinstance(holder, LabelFile) and holder.size:
                    inside = PurePosixPath(file.path.parent.relative_to(holder.path).as_posix())
                    file.find_images(file.path.parent.absolute(), None, beside.images_in(holder.path, inside))
                else:
                    file.find_images(None if holder and holder.size else self._options.images, hint)
            except InputError as error:
                if not (holder and holder.size):
                    raise
                self._pass_over(file, f"passed over {error}")
            hint = hint if file.table.embeds else file.finder.root

    def _pass_over(self, file: LabelFile, note: str) -> None:
        self.sources.remove(file)
        self.notes.append(note)

    def _pass_over_partial_files(self) -> None:
        """An export describes all its images. A file that describes only some may have come with an upload."""
        described = beside.Described()
        for file in self.files if self.found else ():
            if file in self.found or not file.table.embeds:
                described.add(file, unless_known=False)
        for file, holder in list(self.found.items()):
            if file not in self.sources or file.is_chat or isinstance(file.table, Sidecars):
                continue
            others = holder.size - described.count_below(holder.path)
            if others > 0:
                advice = (
                    "To use it, name it as a source too" if holder.path.is_dir() else "To use it, unpack and name it"
                )
                self._pass_over(file, f"{file.path}: passed over, since {others:,} of the images have no row. {advice}")

    def describe_folders(self) -> None:
        """An image that a label file names is that file's meme, and its folder only fills what the row leaves open."""
        self._pass_over_partial_files()
        described = beside.Described()
        for file in sorted(self.files, key=self.found.__contains__):
            root = file.finder.root.resolve()
            folders = [one for one in self._holders if one.path.is_dir() and _overlap(root, one.path.resolve())]
            holder = self.found.get(file) or (None if file.table.embeds else next(iter(folders), None))
            if holder is None:
                continue
            count = described.add(file, unless_known=file in self.found)
            if count is None:
                self._pass_over(file, f"{file.path}: passed over its labels, since another file describes those images")
                continue
            file.folder_labels = holder.folder_labels
            if file in self.found and not isinstance(file.table, Sidecars):
                given = " and ".join(f"{role}s" for role in ("text", "post") if role in file.roles)
                self.notes.append(f"{file.path}: describes {count:,} of the images{given and f', with their {given}'}")
        for holder in self._holders:
            holder.is_described = described
            holder.size = max(0, holder.size - described.count_below(holder.path))

    def map_labels(self) -> None:
        positive = self._options.positive
        self.notes += self._classes.resolve()
        places: dict[Votes, str] = {((name,),): place for name, place in self._classes.names().items()}
        of_files: dict[Votes, str] = {}
        for file in self.files:
            own = file.find_labels(positive)
            column = file.label_column
            is_sure = column and not column.is_guess and file not in self.found
            try:
                if not is_sure or (file.is_tool_export and "image" in file.chosen):
                    LabelMap(own, positive)
            except InputError as error:
                if "label" in file.chosen or (file.is_tool_export and "image" not in file.chosen):
                    raise
                file.drop_labels()
                self.notes.append(f"no labels were taken from {error}")
                continue
            if column and column.is_guess:
                self.notes.append(f"{file.path}: the labels are taken from `{column.name}`")
            of_files |= {votes: place for votes, place in own.items() if votes not in of_files}
        if self.files or not self._is_piped:
            LabelMap(places | of_files, positive).check_positive()
            labels = LabelMap(of_files, positive)
            self.notes += labels.notes()
            for file in self.files:
                file.labels = labels

    def more_notes(self) -> list[str]:
        files = self.files
        notes = [f"{file.path}: holds no images" for file in files if not file.size and file not in self._holders]
        notes += [note for file in files for note in (*file.table.notes, *file.remarks)]
        for holder in (*self.sources, *(file.table for file in files)):
            if isinstance(holder, ImageFolder | Archive) and holder.passed_over[0]:
                count, example = holder.passed_over
                notes.append(f"{holder.path}: passed over {count} hidden folders or other files, like {example}")
        shards = [file for file in files if isinstance(file.table, Archive | Sidecars)]
        described = [file for file in shards if file.has_captions and not file.has_text]
        if described:
            notes.append(
                f"{described[0].path}: a sample's .txt counts as its caption, and OCR reads the image. "
                "If the .txt is the meme's own text, use --column text=caption."
            )
        lacking: dict[tuple[str, str], str] = {}  # once for a dataset, however many its shards
        for file in (file for file in files if file not in shards and not file.is_chat):
            spare = file.spare_columns()
            for role in ("text", "label") if self._options.labelled else ("text",):
                if spare and not any(role in other.roles for other in files if other.dataset == file.dataset):
                    advice = f"If it is among {columns.listed(spare)}, use --column {role}=NAME."
                    lacking.setdefault((file.dataset, role), f"{file.path}: no {role} column. {advice}")
        return [*notes, *lacking.values()]


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
