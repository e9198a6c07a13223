"""Collect the sources of one job, while they are being opened."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from memesift._core.errors import InputError
from memesift._core.spelling import argument
from memesift.sources.folder import ImageFolder
from memesift.sources.folder_labels import FolderClasses, FolderLabels
from memesift.sources.image_decoding import is_image
from memesift.sources.inputs import GivenRows
from memesift.sources.label_file import LabelFile
from memesift.sources.layout import dataset_name
from memesift.sources.options import SourceOptions
from memesift.sources.readers.archive_members import is_archive
from memesift.sources.readers.archives import Archive
from memesift.sources.readers.data_frames import InMemory
from memesift.sources.readers.formats import open_table
from memesift.sources.readers.sidecars import WithSidecars
from memesift.sources.streams import StandardInput, Stream

Source = LabelFile | ImageFolder | Stream
Holder = ImageFolder | LabelFile  # a folder or an archive that the user has named


class Job:
    """A job holds the sources that have been opened so far, and the notes on them for the user."""

    def __init__(self, options: SourceOptions) -> None:
        self.options = options
        self.classes = FolderClasses(options.positive)
        self.sources: list[Source] = []
        self.notes: list[str] = []
        self.holders: list[Holder] = []
        self.discovered: dict[LabelFile, Holder] = {}  # the label files that nobody named, and where they lay

    @property
    def files(self) -> list[LabelFile]:
        """Return the sources that have rows: label files, data frames and archives."""
        return [source for source in self.sources if isinstance(source, LabelFile)]

    @property
    def has_stream(self) -> bool:
        return any(isinstance(source, Stream) for source in self.sources)

    def pass_over(self, file: LabelFile, note: str) -> None:
        """Take a file out of the job, with a note that says why."""
        self.sources.remove(file)
        self.notes.append(note)

    def add_rows(self, given: GivenRows) -> None:
        """Add a data frame or dicts as a source."""
        table = InMemory(given.rows, self.options)
        if given.is_stream:
            dataset = self.options.dataset or dataset_name(self.options.images or Path())
            self.sources.append(Stream(table, self.options, dataset))
        else:
            self.sources.append(LabelFile(table, self.options))

    def add_path(self, path: Path, *, is_alone: bool) -> None:
        """Add a folder, an image, an archive, a label file, or `-` for standard input.

        A missing path raises `InputError`, unless it is an image's, and not the job's only source.
        """
        if str(path) == "-":
            self.sources.append(StandardInput(self.options))
        elif not path.exists() and (is_alone or not is_image(path)):  # one missing image must not stop the others
            raise InputError(f"{path}: no such file or folder")
        elif path.is_dir() or is_image(path):
            self._add_folder(path)
        elif is_archive(path):
            self._add_archive(path)
        else:
            self.sources.append(LabelFile(open_table(path, self.options), self.options))

    def _add_folder(self, path: Path) -> None:
        """Add a folder or one image, and each archive or Parquet file of images in that folder."""
        options = self.options
        classes = self.classes if options.labelled and path.is_dir() else None
        folder = ImageFolder(path, options.dataset, options.split, classes)
        self.sources.append(folder)
        if path.is_dir():
            self.holders.append(folder)
        of_folder = replace(options, dataset=folder.dataset)
        for inside in folder.archives:
            if is_archive(inside):
                prefix = f"{inside.relative_to(path).as_posix()}/"
                file = LabelFile(Archive(inside, options.encoding, prefix), of_folder)
                self.distrust(file, also=["id"])
            else:
                file = LabelFile(open_table(inside, options), of_folder)
                if not options.labelled:
                    self.distrust(file)
            file.lies_in(folder.labels_of(inside))
            self.sources.append(file)

    def _add_archive(self, path: Path) -> None:
        """Add an archive that the user has named. Its sidecars' words are trusted, except in scoring."""
        options = self.options
        file = LabelFile(Archive(path, options.encoding, lists_labels=options.labelled), options)
        self.sources.append(file)
        self.holders.append(file)
        if options.labelled:
            file.lies_in(FolderLabels(self.classes, path))
        else:
            self.distrust(file)

    def distrust(self, file: LabelFile, also: Collection[str] = ()) -> None:
        """Drop a file's texts, posts and the roles `also`, since an upload must not speak for itself.

        A role whose column the user has chosen stays.
        """
        options = self.options
        dropped = [role for role in ("text", "post", *also) if role not in options.columns]
        roles = file.schema.roles
        unused = {role: roles[role] for role in ("text", "post") if role in dropped and role in roles}
        advice = f"To use them: {argument('columns', unused)}"
        note = f"its words for its images are not used, since it may be an upload. {advice}"
        if unused and not any(note in other for other in self.notes):
            self.notes.append(f"{file.path}: {note}")
        file.drop_roles(dropped)
        if isinstance(file.table, WithSidecars) and not (options.labelled or options.columns):
            file.table.needs_sidecars = False
        if not (options.labelled or options.needs_captions):
            file.schema = replace(file.schema, keeps_captions=False)
