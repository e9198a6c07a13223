"""Discover the label files that lie among the images of a folder or an archive.

Each is used, or named in a note. Scoring never looks for them.
"""

from collections.abc import Sequence
from dataclasses import replace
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


def discover_label_files(job: Job) -> None:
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
    """Return the files in a folder or an archive whose extensions are those of label files."""
    if isinstance(holder, ImageFolder):
        return holder.label_files
    return holder.table.label_files if isinstance(holder.table, Archive) else []


def _without_logs(paths: list[Path], notes: list[str]) -> list[Path]:
    """Return the paths that are no tool's logs. What the logs report is added to `notes`."""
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
    """Add a label file to the job, or note why it can't be read. Return False if no tool has written it."""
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
    _add_discovered(job, file, holder)
    return True


def _open_sidecars(job: Job, folder: ImageFolder) -> None:
    """Add a folder's sidecars to the job as one label file, or note that they were passed over.

    They are used if the user has chosen one of their columns, or if every image has one and they hold labels or come
    from a known tool.
    """
    options = replace(job.options, dataset=folder.dataset)
    file = LabelFile(FolderSidecars(folder.path, options.encoding, folder.with_sidecars), options)
    is_telling = bool(file.find_labels(options.positive)) or type(file.reader) is not Reader
    is_complete = file.size >= folder.size and all(_is_in_place(image, folder.path) for image in folder.with_sidecars())
    is_asked_for = any(role in file.schema.roles for role in options.columns)
    if is_asked_for or (is_complete and is_telling):
        job.distrust(file, also=["id"])
        _add_discovered(job, file, folder)
    else:
        job.notes.append(
            f"{folder.path}: passed over the files beside its images, like {folder.sidecar}. "
            f"If a label is among {columns.listed(file.reader.columns)}, use {columns.argument_for('label')}."
        )


def _add_discovered(job: Job, file: LabelFile, holder: Holder) -> None:
    """Add a label file that nobody has named to the job, if it has rows. OCR still reads its images."""
    if file.size:
        file.schema = replace(file.schema, id_root=holder.path.absolute(), trusts_text="text" in job.options.columns)
        job.discovered[file] = holder
        job.sources.append(file)


def _unused_note(holder: Path, files: Sequence[Path]) -> str:
    """Return the note that names the possible label files that were not used, and says how to use one."""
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
