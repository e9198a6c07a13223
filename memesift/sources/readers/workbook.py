"""Rows from an Excel workbook: the one sheet that lists images or ids."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from memesift._core.errors import InputError, MemesiftError
from memesift._core.records import Problem
from memesift.sources.rows import TITLE_LINES, Row, Table

MAX_UNPACKED = 1_000_000_000

warnings.filterwarnings("ignore", module=r"openpyxl\.")  # on styles and other parts that hold no cells


@contextmanager
def _opened(path: Path, *, formulas: bool = False) -> Iterator[Any]:
    try:
        with zipfile.ZipFile(path) as parts:
            if sum(part.file_size for part in parts.infolist()) > MAX_UNPACKED:
                raise InputError(f"{path}: unpacks past the limit of {MAX_UNPACKED // 10**9} GB. Save it as CSV.")
        with path.open("rb") as file:  # by a name, openpyxl would go by its extension
            book = openpyxl.load_workbook(file, read_only=True, data_only=not formulas)
            with closing(book):
                yield book
    except MemesiftError:
        raise
    except Exception as error:  # its parsers raise many kinds
        raise InputError(f"{path}: neither an .xlsx workbook nor named as a .zip archive ({error})") from error


def _text(cell: Any) -> object:
    """As the sheet shows it: 7 in the format 000 is the id 007."""
    value = int(cell.value) if isinstance(cell.value, float) and cell.value.is_integer() else cell.value
    if type(value) is int and re.fullmatch("0+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return value.replace("_x000D_", "") if isinstance(value, str) else value


def _rows(sheet: Any) -> Any:
    sheet.reset_dimensions()  # some programs write wrong ones, and rows beyond them would be lost
    return sheet.iter_rows()


def _lines(sheet: Any) -> Iterator[tuple[int, list[object]]]:
    return enumerate(([_text(cell) for cell in row] for row in _rows(sheet)), 1)


class Workbook(Table):
    def __init__(self, path: Path, is_key: Callable[[str], bool]) -> None:
        super().__init__(path)
        headers = {}
        with _opened(path) as book:
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                for line, cells in islice(_lines(sheet), TITLE_LINES):
                    if any(isinstance(cell, str) and is_key(cell) for cell in cells):
                        headers[sheet.title] = line, ["" if cell is None else str(cell).strip() for cell in cells]
                        break
        if not headers:
            raise InputError(f"{path}: no sheet has a column of images or ids. Choose with --column image=NAME.")
        if len(headers) > 1:
            raise InputError(f"{path}: the sheets {' and '.join(headers)} list memes. Save each as a file of its own.")
        ((self._sheet, (self._header, self._names)),) = headers.items()
        self.name_columns(self._names, self._header)
        self._refuse_bare_formulas()

    def _refuse_bare_formulas(self) -> None:
        """A program that writes formulas without their results leaves cells that would read as empty, or as 0."""
        with _opened(self.path, formulas=True) as book:
            formulas = {cell.coordinate for row in _rows(book[self._sheet]) for cell in row if cell.data_type == "f"}
        if not formulas:
            return
        with _opened(self.path) as book, zipfile.ZipFile(self.path) as parts:
            pending = b'fullCalcOnLoad="1"' in parts.read("xl/workbook.xml")  # its results may all be 0
            for cell in (cell for row in _rows(book[self._sheet]) for cell in row):
                if getattr(cell, "coordinate", None) in formulas and (
                    pending or (cell.value, cell.data_type) == (None, "n")
                ):
                    raise InputError(
                        f"{self.path}:{cell.row}: a formula has no result yet. Open the file, and save it."
                    )

    def __iter__(self) -> Iterator[Row | Problem]:
        with _opened(self.path) as book:
            for line, cells in islice(_lines(book[self._sheet]), self._header, None):
                if any(cell is not None and str(cell).strip() for cell in cells):
                    yield self.row(line, {name: cell for name, cell in zip(self._names, cells, strict=False) if name})
