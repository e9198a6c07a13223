"""Read the files that lie beside an image under its name and give its cells: `1.json`, `1.txt` and `1.cls`.

That is the layout of a WebDataset.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from memesift._core import text_files
from memesift._core.errors import ItemError
from memesift._core.records import Problem
from memesift.sources.readers.table import Table
from memesift.sources.rows import EmbeddedImage, Fields, Record, parse_object

SUFFIXES = (".json", ".txt", ".cls")
MAX_SIDECAR = 1_000_000  # bytes

_COLUMNS = {".txt": "caption", ".cls": "cls"}  # a .txt describes the image, and is not the text in it


class WithSidecars(Table):
    """This table has a record for each image, whose fields come from that image's sidecars."""

    embeds = True
    needs_sidecars = True  # whether an image is rejected with a broken sidecar

    def __init__(self, path: Path, encoding: str) -> None:
        super().__init__(path)
        self._encoding = encoding

    def sample_record(self, number: int, sidecars: Mapping[str, bytes], image: EmbeddedImage) -> Record | Problem:
        """Make an image's record of its sidecars' contents, which come by suffix."""
        fields: Fields = {}
        for suffix in sorted(sidecars, key=lambda suffix: suffix == ".json"):
            try:
                fields |= self._fields(suffix, sidecars[suffix])
            except ItemError as error:
                if self.needs_sidecars:
                    return self.problem(number, f"its {suffix}: {error}", image.name)
                if not self.notes:
                    note = f"passed over the {suffix} of some images, like {image.name}: {error}"
                    self.notes.append(f"{self.path}: {note}")
        return Record(number, fields, image)

    def _fields(self, suffix: str, content: bytes) -> Fields:
        """Return the fields that one sidecar gives, or raise `ItemError`."""
        try:
            text = text_files.decode(content, self._encoding)
        except UnicodeError as error:
            raise ItemError(text_files.undecodable(self._encoding)) from error
        return parse_object(text) if suffix == ".json" else {_COLUMNS[suffix]: text}


class FolderSidecars(WithSidecars):
    """This table reads the sidecars in a folder. `images` yields the images that have a `.json` beside them."""

    needs_sidecars = False

    def __init__(self, path: Path, encoding: str, images: Callable[[], Iterator[Path]]) -> None:
        super().__init__(path, encoding)
        self._images = images

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield a record for each image that has a `.json`, or a problem if a sidecar can't be read."""
        for number, image in enumerate(self._images(), 1):
            name = image.relative_to(self.path).as_posix()
            files = [image.with_suffix(suffix) for suffix in SUFFIXES]
            try:
                sidecars = {file.suffix: file.read_bytes() for file in files if _is_sidecar(file)}
            except OSError as error:
                yield Problem(str(error.filename), None, name, f"can't be read: {error.strerror}")
            else:
                yield self.sample_record(number, sidecars, EmbeddedImage(name, image, content=None))


def _is_sidecar(file: Path) -> bool:
    """Tell whether a file exists, and is small enough to be read as a sidecar."""
    return file.is_file() and file.stat().st_size <= MAX_SIDECAR
