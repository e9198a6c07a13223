"""Make one meme of an image that both a label file and a folder of the same job name."""

from functools import cache
from pathlib import Path

from memesift.sources.job import Holder, Job
from memesift.sources.label_file import LabelFile
from memesift.sources.readers.sidecars import FolderSidecars


class DescribedImages:
    """This is the set of images that a job's label files name, so that one file on disk is one meme."""

    def __init__(self) -> None:
        self._images: set[str] = set()
        self._resolved = cache(Path.resolve)  # of folders. An image may itself be a link to a cache's blob

    def __call__(self, image: Path) -> bool:
        """Tell whether a label file names this image."""
        return bool(self._images) and self._key(image) in self._images

    def images_of(self, file: LabelFile) -> set[str]:
        """Return the keys of the images that a label file names, without adding them to the set."""
        return {self._key(meme.image) for meme in file.memes_without_bytes()}

    def has_any(self, images: set[str]) -> bool:
        """Tell whether any of these keys, from `images_of`, is in the set."""
        return not images.isdisjoint(self._images)

    def add(self, images: set[str]) -> None:
        """Add these keys, from `images_of`, to the set."""
        self._images |= images

    def count_below(self, folder: Path) -> int:
        """Count the described images that lie anywhere below a folder or in an archive."""
        prefix = str(self._resolved(folder) / "x").removesuffix("x")
        return sum(image.startswith(prefix) for image in self._images)

    def _key(self, image: Path) -> str:
        """Return an image's path with its folder resolved, but not its own name."""
        return str(self._resolved(image.parent) / image.name)


def describe_folders(job: Job) -> None:
    """Make an image that a label file names that file's meme. Its folder only fills what the row leaves open."""
    if job.discovered:
        _pass_over_partial_files(job)
    described = DescribedImages()
    for file in sorted(job.files, key=lambda file: file in job.discovered):
        holder = job.discovered.get(file) or _folder_around(job, file)
        if holder is None:
            continue
        images = described.images_of(file)
        if file in job.discovered and described.has_any(images):
            job.pass_over(file, f"{file.path}: passed over its labels, since another file describes those images")
            continue
        described.add(images)
        file.folder_labels = holder.folder_labels
        if file in job.discovered and not isinstance(file.table, FolderSidecars):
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
    """Take the discovered label files out of the job if some images of their folder have no row.

    An export describes all its images. A file that describes only some may have come with an upload.
    """
    described = DescribedImages()
    for file in job.files:
        if file in job.discovered or not file.table.embeds:
            described.add(described.images_of(file))
    for file, holder in job.discovered.items():
        if file not in job.sources or file.reader.is_chat or isinstance(file.table, FolderSidecars):
            continue
        others = holder.size - described.count_below(holder.path)
        if others > 0:
            advice = "name it as a source too" if holder.path.is_dir() else "unpack and name it"
            cause = f"since {others:,} of the images have no row"
            job.pass_over(file, f"{file.path}: passed over, {cause}. To use it, {advice}")
