"""Files that lie beside an image under its name, and give its cells: img2dataset's `1.json` and `1.txt`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from memesift._core.records import Problem
from memesift.sources.rows import EmbeddedImage, Row, Table

SUFFIXES = (".json", ".txt", ".cls")
MAX_SIDECAR = 1_000_000


def sidecar_row(table: Table, number: int, sidecars: Mapping[str, str], image: EmbeddedImage) -> Row | Problem:
    """`sidecars` are the files' texts, by suffix."""
    # img2dataset's .txt is the web page's description of the image, and not the text in it.
    cells = {name: sidecars[suffix] for suffix, name in ((".txt", "caption"), (".cls", "cls")) if suffix in sidecars}
    row = table.json_row(number, sidecars.get(".json", "{}"), image)
    if isinstance(row, Problem) and table.needs_sidecars:
        return row
    if isinstance(row, Problem) and not table.remarks:
        table.remarks.append(f"{table.path}: passed over the .json of some images, like {image.name}: {row.cause}")
    return table.row(number, cells | (row.cells if isinstance(row, Row) else {}), image)


class Sidecars(Table):
    """Those in a folder. `images` gives the images that have a `.json` beside them."""

    embeds = True
    needs_sidecars = False

    def __init__(self, path: Path, images: Callable[[], Iterator[Path]]) -> None:
        super().__init__(path)
        self._images = images

    def __iter__(self) -> Iterator[Row | Problem]:
        for number, image in enumerate(self._images(), 1):
            name = image.relative_to(self.path).as_posix()
            texts = {}
            try:
                for file in map(image.with_suffix, SUFFIXES):
                    if file.is_file() and file.stat().st_size <= MAX_SIDECAR:
                        texts[file.suffix] = self.decoder.decode(file.read_bytes(), str(file))
            except (OSError, UnicodeError) as error:
                yield Problem(str(file), None, name, f"can't be read: {error}")
                continue
            row = sidecar_row(self, number, texts, EmbeddedImage(name, image, None))
            yield row if isinstance(row, Row) else replace(row, file=str(image.with_suffix(".json")), line=None)
