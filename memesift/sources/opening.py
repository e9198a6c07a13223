"""Open all the sources of one job, and settle their schemas, with one label mapping for all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from memesift._core import text_files
from memesift._core.errors import InputError
from memesift._core.records import Meme, Problem
from memesift._core.spelling import argument
from memesift.sources import columns, described_images, discovery
from memesift.sources.folder import ImageFolder
from memesift.sources.image_decoding import is_image
from memesift.sources.inputs import GivenRows, Input
from memesift.sources.job import Job
from memesift.sources.job import Source as Source
from memesift.sources.label_file import LabelFile
from memesift.sources.label_map import LabelMap
from memesift.sources.labels import Votes
from memesift.sources.options import SourceOptions as SourceOptions
from memesift.sources.readers.archives import Archive
from memesift.sources.readers.document import Document
from memesift.sources.readers.sidecars import WithSidecars
from memesift.sources.streams import Stream


def open_sources(inputs: Sequence[Input], options: SourceOptions) -> tuple[list[Source], list[str]]:
    """Return the sources, and notes on what the user might not expect. No image has been opened yet."""
    columns.check_roles(options.columns)
    if options.images is not None and not options.images.is_dir():
        raise InputError(f"{argument('images', options.images)}: no such folder")
    job = open_job(inputs, options)
    _check_columns(job)
    _find_images(job)
    if options.labelled:
        described_images.describe_folders(job)
        _map_labels(job)
    return job.sources, [*job.notes, *_notes_on_files(job), *_notes_on_lacking_roles(job)]


def open_job(inputs: Sequence[Input], options: SourceOptions) -> Job:
    """Open and survey each source, and the label files that lie in it."""
    text_files.check_encoding(options.encoding)
    job = Job(options)
    folders = {path.resolve() for path in inputs if isinstance(path, Path) and path.is_dir()}
    for given in inputs:
        if isinstance(given, GivenRows):
            job.add_rows(given)
        elif options.labelled and _lies_in(given, folders):
            job.notes.append(f"{given}: lies in a folder that is a source too, so it is read once, with that")
        else:
            job.add_path(given, is_alone=len(inputs) == 1)
    if options.labelled:
        discovery.discover_label_files(job)
    if inputs and not options.allow_empty:
        _refuse_empty(job)
    return job


def bursts(sources: Sequence[Source]) -> Iterator[Iterable[Meme | Problem]]:
    """Yield all the sources' memes, in runs after each of which the next may be long in coming."""
    waiting: list[Source] = []
    for source in sources:
        if not isinstance(source, Stream):
            waiting.append(source)
            continue
        if waiting:
            yield chain(*waiting)
            waiting = []
        yield from source.bursts()
    if waiting:
        yield chain(*waiting)


def in_order_of_import(sources: Sequence[Source]) -> list[Source]:
    """Put the sources with texts first, since a text that one file gives spares another the OCR."""
    return sorted(sources, key=lambda source: not source.has_text)


def count_memes(sources: Sequence[Source]) -> int:
    """Count the memes to come. Where one file has a dataset's texts and another its labels, an id counts once."""
    by_dataset = defaultdict(list)
    for source in sources:
        if isinstance(source, LabelFile) and not source.table.embeds:
            by_dataset[source.dataset].append(source)
    count = sum(source.size for source in sources)
    for files in by_dataset.values():
        if len({file.has_text for file in files}) > 1:
            ids = [meme.id for file in files for meme in file.memes_without_bytes()]
            count -= len(ids) - len(set(ids))
    return count


def _lies_in(path: Path, folders: set[Path]) -> bool:
    """Tell whether a path is an image or a folder somewhere below one of these resolved folders."""
    if not folders or not (path.is_dir() or is_image(path)):
        return False
    return not folders.isdisjoint(path.resolve().parents)


def _refuse_empty(job: Job) -> None:
    """Raise `InputError` if a label file has no rows, or the whole job no images."""
    advice = f"If that can be right, as in a nightly job, use {argument('allow_empty', True)}."
    for file in job.files:
        if not file.size and not file.table.embeds:
            raise InputError(f"{file.path}: holds no rows. {advice}")
    if not job.has_stream and not any(source.size for source in job.sources):
        raise InputError(f"{job.sources[0].path}: holds no images. {advice}")


def _check_columns(job: Job) -> None:
    """Refuse a chosen column that no file has."""
    is_empty = not any(source.size for source in job.sources)
    if job.has_stream or (is_empty and job.options.allow_empty):
        return
    for role, name in job.options.columns.items():
        if role == "rows":
            is_known = any(isinstance(file.table, Document) and file.table.section for file in job.files)
        else:
            is_known = any(role in file.schema.roles for file in job.files)
        if not is_known:
            known = columns.listed(column for file in job.files for column in file.reader.columns)
            raise InputError(f"{columns.argument_for(role, name)}: no such column. The columns are {known}.")


def _find_images(job: Job) -> None:
    """Have each label file find its images. A discovered file that finds none is passed over.

    Files with texts go first. Their names often tell a folder, which is then the hint for the others.
    """
    hint = None
    for file in sorted(job.files, key=lambda file: not file.has_text):
        holder = job.discovered.get(file)
        if holder is None or not holder.size:
            file.find_images(job.options.images, hint)
        else:
            try:
                if isinstance(holder, ImageFolder):
                    file.find_images(None, hint)
                else:
                    file.find_images(file.path.parent.absolute(), members=discovery.images_beside(file, holder.path))
            except InputError as error:
                job.pass_over(file, f"passed over {error}")
        if not file.table.embeds:
            hint = file.schema.finder.root


def _map_labels(job: Job) -> None:
    """Settle each file's label column, and give all the files one label map."""
    positive = job.options.positive
    job.notes += job.classes.resolve()
    of_folders: dict[Votes, str] = {((name,),): folder for name, folder in job.classes.names().items()}
    of_files: dict[Votes, str] = {}
    for file in job.files:
        for votes, place in _votes_of(job, file).items():
            of_files.setdefault(votes, place)
    if job.has_stream and not job.files:
        return
    LabelMap(of_folders | of_files, positive).check_positive()
    labels = LabelMap(of_files, positive)
    job.notes += labels.notes()
    for file in job.files:
        file.schema = replace(file.schema, labels=labels)


def _votes_of(job: Job, file: LabelFile) -> dict[Votes, str]:
    """Settle a file's label column, and return where each distinct set of votes first stands.

    A column that the user may not have meant is dropped if its values are unclear.
    """
    places = file.find_labels(job.options.positive)
    column = file.schema.label_column
    if column is None:
        return {}
    if file.reader.is_labelling_tool:
        is_meant = "image" not in file.chosen
    else:
        is_meant = not column.is_guess and file not in job.discovered
    if not is_meant and "label" not in file.chosen:
        try:
            LabelMap(places, job.options.positive)
        except InputError as error:
            file.drop_labels()
            job.notes.append(f"no labels were taken from {error}")
            return {}
    if column.is_guess:
        job.notes.append(f"{file.path}: the labels are taken from `{column.name}`")
    return places


def _notes_on_files(job: Job) -> list[str]:
    """Return the files' own notes, and notes on empty files, skipped files and captions."""
    notes = [f"{file.path}: holds no images" for file in job.files if not file.size and file not in job.holders]
    notes += [note for file in job.files for note in file.notes]
    for holder in (*job.sources, *(file.table for file in job.files)):
        if isinstance(holder, ImageFolder | Archive) and holder.passed_over.count:
            others = holder.passed_over
            what = f"{others.count} hidden folders or other files, like {others.example}"
            notes.append(f"{holder.path}: passed over {what}")
    for file in job.files:
        if isinstance(file.table, WithSidecars) and file.has_captions and not file.has_text:
            notes.append(
                f"{file.path}: a sample's .txt counts as its caption, and OCR reads the image. "
                f"If the .txt is the meme's own text, use {columns.argument_for('text', 'caption')}."
            )
            break
    return notes


def _notes_on_lacking_roles(job: Job) -> list[str]:
    """Name the spare columns of a dataset without texts or labels, once, however many its shards."""
    roles = ("text", "label") if job.options.labelled else ("text",)
    settled = {(file.dataset, role) for file in job.files for role in file.schema.roles}
    notes = []
    for file in job.files:
        spare = file.spare_columns()
        if isinstance(file.table, WithSidecars) or file.reader.is_chat or not spare:
            continue
        for role in roles:
            if (file.dataset, role) not in settled:
                settled.add((file.dataset, role))
                advice = f"If it is among {columns.listed(spare)}, use {columns.argument_for(role)}."
                notes.append(f"{file.path}: no {role} column. {advice}")
    return notes
