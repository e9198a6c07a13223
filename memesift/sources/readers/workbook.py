"""Read records from an Excel workbook: those of the one sheet that lists images or ids."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import openpyxl

from memesift._core.errors import InputError, MemesiftError
from memesift._core.records import Problem
from memesift.sources import columns
from memesift.sources.options import SourceOptions
from memesift.sources.readers.table import TITLE_LINES, Table
from memesift.sources.rows import Record

MAX_UNPACKED = 1_000_000_000  # bytes


class Workbook(Table):
    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(path)
        with _opened(path) as book:
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            header_by_sheet = {sheet.title: _find_header(sheet, options) for sheet in visible}
        headers = {title: header for title, header in header_by_sheet.items() if header}
        if not headers:
            advice = f"Choose with {columns.argument_for('image')}."
            raise InputError(f"{path}: no sheet has a column of images or ids. {advice}")
        if len(headers) > 1:
            raise InputError(f"{path}: the sheets {' and '.join(headers)} list memes. Save each as a file of its own.")
        (self._sheet,) = headers
        self._header_line, self._names = headers[self._sheet]
        self.set_header(self._names, self._header_line)
        self._refuse_bare_formulas()

    def _refuse_bare_formulas(self) -> None:
        """Raise `InputError` if a formula was saved without its result, since it would read as empty or as 0."""
        with _opened(self.path, formulas=True) as book:
            cells = chain.from_iterable(_rows(book[self._sheet]))
            formulas = {cell.coordinate for cell in cells if cell.data_type == "f"}
        if not formulas:
            return
        with _opened(self.path) as book, zipfile.ZipFile(self.path) as parts:
            is_pending = b'fullCalcOnLoad="1"' in parts.read("xl/workbook.xml")  # its results may all be 0
            for cell in chain.from_iterable(_rows(book[self._sheet])):
                if getattr(cell, "coordinate", None) not in formulas:
                    continue
                if is_pending or (cell.value is None and cell.data_type == "n"):
                    cause = "a formula has no result yet. Open the file, and save it."
                    raise InputError(f"{self.path}:{cell.row}: {cause}")

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield a record for each filled row below the sheet's header."""
        with _opened(self.path) as book:
            for line, cells in islice(_lines(book[self._sheet]), self._header_line, None):
                if any(cell is not None and str(cell).strip() for cell in cells):
                    yield Record(line, {name: cell for name, cell in zip(self._names, cells, strict=False) if name})


@contextmanager
def _opened(path: Path, *, formulas: bool = False) -> Iterator[Any]:
    """Open a workbook for its values, or for its `formulas`. Any error inside the block becomes an `InputError`."""
    try:
        with zipfile.ZipFile(path) as parts:
            if sum(part.file_size for part in parts.infolist()) > MAX_UNPACKED:
                raise InputError(f"{path}: unpacks past the limit of {MAX_UNPACKED // 10**9} GB. Save it as CSV.")
        with path.open("rb") as file:  # by a name, openpyxl would go by its extension
            with warnings.catch_warnings(action="ignore"):  # on styles and other parts that hold no cells
                book = openpyxl.load_workbook(file, read_only=True, data_only=not formulas)
            with closing(book):
                yield book
    except MemesiftError:
        raise
    except Exception as error:  # its parsers raise many kinds
        raise InputError(f"{path}: neither an .xlsx workbook nor named as a .zip archive ({error})") from error


def _find_header(sheet: Any, options: SourceOptions) -> tuple[int, list[str]] | None:
    """Return the first line that names an image or id column, and its names."""
    for line, cells in islice(_lines(sheet), TITLE_LINES):
        if any(isinstance(cell, str) and columns.is_key(cell, options.columns) for cell in cells):
            return line, ["" if cell is None else str(cell).strip() for cell in cells]
    return None


def _rows(sheet: Any) -> Any:
    """Return all of a sheet's rows of cells, whatever size the sheet declares."""
    sheet.reset_dimensions()  # some programs write wrong ones, and rows beyond them would be lost
    return sheet.iter_rows()


def _lines(sheet: Any) -> Iterator[tuple[int, list[object]]]:
    """Yield each row's number from 1, and its values as the sheet shows them."""
    for line, row in enumerate(_rows(sheet), 1):
        yield line, [_shown(cell) for cell in row]


def _shown(cell: Any) -> object:
    """Return a value as the sheet shows it: 7 in the format 000 is the id 007."""
    value = cell.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int and re.fullmatch("0+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return value.replace("_x000D_", "") if isinstance(value, str) else value
