"""The images in a zip or tar archive as rows. Files of the same name give their cells, as in a WebDataset shard."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from memesift._core.records import Problem
from memesift.sources import image_decoding
from memesift.sources.layout import is_clutter, may_hold_labels
from memesift.sources.readers import archive_members, sidecars
from memesift.sources.rows import EmbeddedImage, Row, Table, printable

MAX_IN_SAMPLE = 8
_HEADER_BYTES = 1 << 16


@dataclass
class _Sample:
    """Neighbouring members whose names differ only in the extension."""

    key: PurePosixPath | None = None
    images: list[tuple[int, EmbeddedImage] | Problem] = field(default_factory=list)
    sidecars: dict[str, str] = field(default_factory=dict)


class Archive(Table):
    """`prefix` goes before the members' names in their ids. The keys of a shard's samples do without."""

    embeds = True

    def __init__(self, path: Path, prefix: str = "", *, lists_labels: bool = False) -> None:
        super().__init__(path)
        self._prefix = prefix
        self._lists_labels = lists_labels
        self.passed_over: tuple[int, str] = (0, "")  # how many members are no images, and one of them
        self.label_files: list[Path] = []

    def __iter__(self) -> Iterator[Row | Problem]:
        return self._rows(image_decoding.MAX_BYTES + 1)

    def survey(self) -> Iterator[Row | Problem]:
        return self._rows(0)

    def _rows(self, max_bytes: int) -> Iterator[Row | Problem]:
        sample = _Sample()
        number = 0
        self.passed_over = (0, "")
        self.label_files = []
        try:
            in_place = archive_members.can_seek(self.path)
            for number, member in enumerate(archive_members.members(self.path), 1):
                if number > archive_members.MAX_MEMBERS:
                    raise ValueError(f"it has more members than the limit of {archive_members.MAX_MEMBERS:,}")
                if not member.name.name or any(map(is_clutter, member.name.parts)):
                    continue
                key = member.name.parent / member.name.stem
                if key != sample.key or len(sample.images) == MAX_IN_SAMPLE:
                    yield from self._finish(sample)
                    sample = _Sample(key)
                self._add(sample, number, member, max_bytes, in_place)
        except archive_members.DAMAGE as error:
            yield from self._finish(sample)
            yield self.problem(number + 1, f"the archive can't be read from here on: {archive_members.cause(error)}")
        else:
            yield from self._finish(sample)

    def _add(
        self, sample: _Sample, number: int, member: archive_members.Member, max_bytes: int, in_place: bool
    ) -> None:
        name = printable(str(member.name))
        suffix = member.name.suffix.lower()
        try:
            if suffix in sidecars.SUFFIXES and member.size <= sidecars.MAX_SIDECAR:
                sample.sidecars[suffix] = self.decoder.decode(member.read(member.size), str(self.path / name))
            elif (content := _image_in(member, max_bytes)) is None:
                self._pass_over(name)
            elif member.size > image_decoding.MAX_BYTES:
                sample.images.append(self.problem(number, f"{name}: {image_decoding.TOO_LARGE}", self._prefix + name))
            else:
                needs_copy = not in_place or ".." in member.name.parts or name != str(member.name)
                sample.images.append((number, EmbeddedImage(name, self.path / name, content, needs_copy)))
        except archive_members.DAMAGE as error:
            sample.images.append(self.problem(number, f"{name} can't be read: {error}", self._prefix + name))

    def _pass_over(self, name: str) -> None:
        if self._lists_labels and may_hold_labels(name) and ".." not in name and len(self.label_files) < 1000:
            self.label_files.append(self.path / name)
        else:
            self.passed_over = self.passed_over[0] + 1, self.passed_over[1] or name

    def _finish(self, sample: _Sample) -> Iterator[Row | Problem]:
        for suffix in () if sample.images else sample.sidecars:
            self._pass_over(printable(f"{sample.key}{suffix}"))
        for found in sample.images:
            if isinstance(found, Problem):
                yield found
                continue
            number, image = found
            image = replace(image, name=self._prefix + image.name)
            row = sidecars.sidecar_row(self, number, sample.sidecars, image)
            stem = str(sample.key)
            if isinstance(row, Row) and stem.isdecimal() and row.cells.get("key") == stem and len(sample.images) == 1:
                row = row._replace(image=replace(image, name=stem))
            yield row


def _image_in(member: archive_members.Member, max_bytes: int) -> bytes | None:
    """None if it is no image. It is read once: going back in a compressed tar starts from its beginning."""
    max_bytes = 0 if member.size > image_decoding.MAX_BYTES else max_bytes
    if image_decoding.has_image_suffix(member.name.name):
        return member.read(max_bytes)
    content = member.read(max(max_bytes, _HEADER_BYTES))
    return content if image_decoding.has_image_header(content[:_HEADER_BYTES]) else None
