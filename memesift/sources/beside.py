"""Label files that lie beside the images, in a folder or an archive. They are used or named, but never in scoring."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from memesift._core.errors import InputError
from memesift.sources import columns, tools
from memesift.sources.folder import ImageFolder
from memesift.sources.folder_labels import is_part_of_export
from memesift.sources.image_decoding import has_image_suffix
from memesift.sources.job import Holder, Job
from memesift.sources.label_file import LabelFile
from memesift.sources.layout import is_clutter
from memesift.sources.reader import Reader
from memesift.sources.readers import archive_members
from memesift.sources.readers.archives import Archive
from memesift.sources.readers.formats import open_table
from memesift.sources.readers.sidecars import FolderSidecars
from memesift.sources.readers.unpacked import open_member

_SHOWN = 5  # files, in a note


def open_files_beside(job: Job) -> None:
    """Add the tools' label files that lie in the job's folders and archives. A file of another name may be anything."""
    named = {file.path.resolve() for file in job.files}
    known_names = {name for tool in tools.readers() for name in tool.file_names}
    for holder in job.holders:
        paths = [path for path in _label_files_of(holder) if path.resolve() not in named]
        unused = []
        for path in _without_logs(paths, job.notes):
            is_export = path.name in known_names and _is_in_place(path, holder.path)
            if not (is_export and _open_export(job, holder, path)):
                unused.append(path)
        if isinstance(holder, ImageFolder) and holder.sidecar:
            _open_sidecars(job, holder)
        if unused:
            job.notes.append(_unused_note(holder.path, unused))


def _label_files_of(holder: Holder) -> list[Path]:
    if isinstance(holder, ImageFolder):
        return holder.label_files
    return holder.table.label_files if isinstance(holder.table, Archive) else []


def _without_logs(paths: list[Path], notes: list[str]) -> list[Path]:
    for tool in tools.readers():
        logs, remarks = tool.find_logs(paths)
        notes += remarks
        paths = sorted(set(paths).difference(logs))
    return paths


def _is_in_place(file: Path, holder: Path) -> bool:
    """Tell whether a file lies where an export has it, and not in some folder that an upload may have brought."""
    folders = file.parent.relative_to(holder).parts
    if not holder.is_dir():  # an archive often holds one folder, of any name
        folders = folders[1:]
    return all(is_part_of_export(name) or any(tool.is_shard(name) for tool in tools.readers()) for name in folders)


def _open_export(job: Job, holder: Holder, path: Path) -> bool:
    """Add the file, or note why it can't be read. Return False if no tool has written it."""
    options = replace(job.options, dataset=holder.dataset)
    try:
        if holder.path.is_dir():
            table = open_table(path, options)
        else:
            table = open_member(holder.path, PurePosixPath(path.relative_to(holder.path).as_posix()), options)
        file = LabelFile(table, options)
    except InputError as error:
        job.notes.append(f"passed over {error}")
        return True
    if type(file.reader) is Reader:
        return False
    _add_found(job, file, holder)
    return True


def _open_sidecars(job: Job, folder: ImageFolder) -> None:
    options = replace(job.options, dataset=folder.dataset)
    file = LabelFile(FolderSidecars(folder.path, options.encoding, folder.with_sidecars), options)
    is_telling = bool(file.find_labels(options.positive)) or type(file.reader) is not Reader
    is_complete = file.size >= folder.size and all(_is_in_place(image, folder.path) for image in folder.with_sidecars())
    is_asked_for = any(role in file.schema.roles for role in options.columns)
    if is_asked_for or (is_complete and is_telling):
        job.distrust(file, also=["id"])
        _add_found(job, file, folder)
    else:
        job.notes.append(
            f"{folder.path}: passed over the files beside its images, like {folder.sidecar}. "
            f"If a label is among {columns.listed(file.reader.columns)}, use --column label=NAME."
        )


def _add_found(job: Job, file: LabelFile, holder: Holder) -> None:
    """Nobody has named this file, so OCR still reads its images."""
    if file.size:
        file.schema = replace(file.schema, id_root=holder.path.absolute(), trusts_text="text" in job.options.columns)
        job.found[file] = holder
        job.sources.append(file)


def _unused_note(holder: Path, files: Sequence[Path]) -> str:
    shown = ", ".join(map(str, files[:_SHOWN]))
    if len(files) > _SHOWN:
        shown += f" and {len(files) - _SHOWN:,} more"
    advice = "name it as a source too" if holder.is_dir() else "unpack the archive, and name that file"
    return f"{holder}: passed over what may be label files: {shown}. To use one, {advice}"


def images_beside(file: LabelFile, archive: Path) -> list[str]:
    """Return the paths of an archive's images, from the folder where its label file lies."""
    folder = PurePosixPath(file.path.parent.relative_to(archive).as_posix())
    names = [name for name in archive_members.names(archive) if not any(map(is_clutter, name.parts))]
    return [str(name.relative_to(folder)) for name in names if has_image_suffix(name.name) and folder in name.parents]


class Described:
    """The images that a job's label files name, so that one file on disk is one meme."""

    def __init__(self) -> None:
        self._images: set[str] = set()
        self._resolved = cache(Path.resolve)  # of folders. An image may itself be a link to a cache's blob

    def __call__(self, image: Path) -> bool:
        return bool(self._images) and self._key(image) in self._images

    def images_of(self, file: LabelFile) -> set[str]:
        return {self._key(meme.image) for meme in file.memes_without_bytes()}

    def has_any(self, images: set[str]) -> bool:
        return not images.isdisjoint(self._images)

    def add(self, images: set[str]) -> None:
        self._images |= images

    def count_below(self, folder: Path) -> int:
        prefix = str(self._resolved(folder) / "x").removesuffix("x")
        return sum(image.startswith(prefix) for image in self._images)

    def _key(self, image: Path) -> str:
        return str(self._resolved(image.parent) / image.name)


def describe_folders(job: Job) -> None:
    """Make an image that a label file names that file's meme. Its folder only fills what the row leaves open."""
    if job.found:
        _pass_over_partial_files(job)
    described = Described()
    for file in sorted(job.files, key=lambda file: file in job.found):
        holder = job.found.get(file) or _folder_around(job, file)
        if holder is None:
            continue
        images = described.images_of(file)
        if file in job.found and described.has_any(images):
            job.pass_over(file, f"{file.path}: passed over its labels, since another file describes those images")
            continue
        described.add(images)
        file.folder_labels = holder.folder_labels
        if file in job.found and not isinstance(file.table, FolderSidecars):
            note = f"{file.path}: describes {len(images):,} of the images"
            words = " and ".join(f"{role}s" for role in ("text", "post") if role in file.schema.roles)
            job.notes.append(f"{note}, with their {words}" if words else note)
    for holder in job.holders:
        holder.is_described = described
        holder.size = max(0, holder.size - described.count_below(holder.path))


def _folder_around(job: Job, file: LabelFile) -> Holder | None:
    """Return a folder of the job that may hold the images of a label file that the user has named."""
    if file.table.embeds:
        return None
    root = file.schema.finder.root.resolve()
    for holder in job.holders:
        folder = holder.path.resolve()
        if folder.is_dir() and (root.is_relative_to(folder) or folder.is_relative_to(root)):
            return holder
    return None


def _pass_over_partial_files(job: Job) -> None:
    """An export describes all its images. A file that describes only some may have come with an upload."""
    described = Described()
    for file in job.files:
        if file in job.found or not file.table.embeds:
            described.add(described.images_of(file))
    for file, holder in job.found.items():
        if file not in job.sources or file.reader.is_chat or isinstance(file.table, FolderSidecars):
            continue
        others = holder.size - described.count_below(holder.path)
        if others > 0:
            advice = "name it as a source too" if holder.path.is_dir() else "unpack and name it"
            cause = f"since {others:,} of the images have no row"
            job.pass_over(file, f"{file.path}: passed over, {cause}. To use it, {advice}")
