"""Read the images in a zip or tar archive as records. Members of the same name are their sidecars."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from memesift._core.records import Problem
from memesift.sources import image_decoding
from memesift.sources.layout import PassedOver, is_clutter, may_hold_labels
from memesift.sources.readers import archive_members, sidecars
from memesift.sources.readers.archive_members import Member
from memesift.sources.rows import EmbeddedImage, Record, printable

_MAX_IN_SAMPLE = 8
_MAX_LABEL_FILES = 1000
_HEADER_BYTES = 1 << 16


@dataclass
class _Sample:
    """A sample holds neighbouring members whose names differ only in the extension."""

    key: PurePosixPath | None = None
    images: list[tuple[int, EmbeddedImage] | Problem] = field(default_factory=list)
    sidecars: dict[str, bytes] = field(default_factory=dict)


class Archive(sidecars.WithSidecars):
    """This table has a record for each image in an archive.

    `prefix` goes before the members' names in their ids. With `lists_labels`, the members that may hold labels are
    listed in `label_files`.
    """

    def __init__(self, path: Path, encoding: str, prefix: str = "", *, lists_labels: bool = False) -> None:
        super().__init__(path, encoding)
        self._prefix = prefix
        self._lists_labels = lists_labels
        self.passed_over = PassedOver()
        self.label_files: list[Path] = []

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield a record or a problem for each image. Damage to the archive gives one last problem."""
        max_bytes = image_decoding.MAX_BYTES + 1 if with_images else 0
        self.passed_over = PassedOver()
        self.label_files = []
        sample = _Sample()
        number = 0
        try:
            can_seek = archive_members.can_seek(self.path)
            for number, member in enumerate(archive_members.members(self.path), 1):
                if number > archive_members.MAX_MEMBERS:
                    raise ValueError(f"it has more members than the limit of {archive_members.MAX_MEMBERS:,}")
                if not member.name.name or any(map(is_clutter, member.name.parts)):
                    continue
                key = member.name.parent / member.name.stem
                if key != sample.key or len(sample.images) == _MAX_IN_SAMPLE:
                    yield from self._records_of(sample)
                    sample = _Sample(key)
                self._add(sample, number, member, max_bytes, can_seek=can_seek)
        except archive_members.DAMAGE as error:
            yield from self._records_of(sample)
            yield self.problem(number + 1, f"the archive can't be read from here on: {archive_members.cause(error)}")
        else:
            yield from self._records_of(sample)

    def _add(self, sample: _Sample, number: int, member: Member, max_bytes: int, *, can_seek: bool) -> None:
        """Read a member into its sample, as a sidecar, an image or a problem, or else pass it over."""
        name = printable(str(member.name))
        id = self._prefix + name
        suffix = member.name.suffix.lower()
        try:
            if suffix in sidecars.SUFFIXES and member.size <= sidecars.MAX_SIDECAR:
                sample.sidecars[suffix] = member.read(member.size)
                return
            content = _image_in(member, max_bytes)
        except archive_members.DAMAGE as error:
            sample.images.append(self.problem(number, f"{name} can't be read: {error}", id))
            return
        if content is None:
            self._pass_over(name)
        elif member.size > image_decoding.MAX_BYTES:
            sample.images.append(self.problem(number, f"{name}: {image_decoding.TOO_LARGE}", id))
        else:
            needs_copy = not can_seek or ".." in member.name.parts or name != str(member.name)
            sample.images.append((number, EmbeddedImage(id, self.path / name, content, needs_copy)))

    def _pass_over(self, name: str) -> None:
        """Note a member that is no image, as a possible label file or else as just another file."""
        is_listed = self._lists_labels and may_hold_labels(name) and ".." not in name
        if is_listed and len(self.label_files) < _MAX_LABEL_FILES:
            self.label_files.append(self.path / name)
        else:
            self.passed_over.add(name)

    def _records_of(self, sample: _Sample) -> Iterator[Record | Problem]:
        """Yield a record for each image of a sample. Sidecars without an image are passed over."""
        if not sample.images:
            for suffix in sample.sidecars:
                self._pass_over(printable(f"{sample.key}{suffix}"))
        for entry in sample.images:
            if isinstance(entry, Problem):
                yield entry
            else:
                number, image = entry
                yield self.sample_record(number, sample.sidecars, image)


def _image_in(member: Member, max_bytes: int) -> bytes | None:
    """Return at most `max_bytes` of a member, or None if it is no image by its name or its first bytes.

    It is read only once, since going back in a compressed tar starts from its top.
    """
    if member.size > image_decoding.MAX_BYTES:
        max_bytes = 0
    if image_decoding.has_image_suffix(member.name.name):
        return member.read(max_bytes)
    content = member.read(max(max_bytes, _HEADER_BYTES))
    return content if image_decoding.has_image_header(content[:_HEADER_BYTES]) else None
