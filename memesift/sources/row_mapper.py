"""Turn a row into a meme, by its table's schema."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path

from memesift._core import splits
from memesift._core.errors import ItemError
from memesift._core.records import NO_IMAGE, Meme, Problem, digest, is_caption
from memesift.sources.image_decoding import has_image_suffix
from memesift.sources.image_names import is_inline, names_in, stem
from memesift.sources.labels import Votes
from memesift.sources.reader import Reader
from memesift.sources.retyped_ids import NumberIndex
from memesift.sources.rows import EmbeddedImage, Row, printable
from memesift.sources.schema import Schema

MAX_TEXT = 100_000  # characters

_SPREADSHEET_ERRORS = ("#NAME?", "#VALUE!", "#REF!")  # what becomes of a text that starts with = or -
_EXTENSION = re.compile(r"\.\w{2,4}$")


def _check_length(text: str | None, role: str) -> None:
    """Raise `ItemError` if a text or a post is too long. `role` says which it is."""
    if text and len(text) > MAX_TEXT:
        raise ItemError(f"its {role} is longer than the limit of {MAX_TEXT:,} characters")


def with_text(meme: Meme, text: str | None) -> Meme:
    """Give a meme its text. A blank one is none, so that OCR reads the image."""
    _check_length(text, "text")
    if not (text and text.strip()):
        return meme
    return meme.changed(text=printable(text), text_source="given", plain_text=None, text_is_trusted=True)


def with_post(meme: Meme, post: str | None) -> Meme:
    """Give a meme its post, unless that is blank."""
    _check_length(post, "post")
    return meme.changed(post=printable(post)) if post and post.strip() else meme


def without_image(meme: Meme) -> Meme:
    """Return the meme as a post that is judged by its words alone."""
    return meme.changed(image=Path(), content=NO_IMAGE, needs_copy=True, text=meme.text or "")


def inline_image(address: str) -> EmbeddedImage:
    """Return the image that a base64 `data:` address holds, or raise `ItemError`."""
    try:
        content = base64.b64decode(address.partition(";base64,")[2])
    except ValueError as error:
        raise ItemError(f"its data: address is not base64 ({error})") from error
    return EmbeddedImage("", Path(), content, needs_copy=True)


class RowMapper:
    """A mapper makes memes of one table's rows, as its schema says."""

    def __init__(self, reader: Reader, schema: Schema) -> None:
        self.schema = schema
        self._reader = reader
        self._path = reader.table.path
        self._file = str(self._path)
        self._listings: dict[str | None, frozenset[tuple[str, str]]] = {None: frozenset()}

    def cell(self, row: Row, role: str) -> str | None:
        """Return a row's stripped cell in the column that has this role, or None if it has none."""
        value = row.cells.get(self.schema.roles.get(role, ""))
        return value and value.strip()

    def split_of(self, row: Row) -> str | None:
        """Return the row's split as the file has it."""
        return self.cell(row, "split") or self.schema.named_split

    def listing(self, split: str | None) -> frozenset[tuple[str, str]]:
        """Return the `listings` of a meme that this file puts into a split. A split's memes share one set."""
        if split not in self._listings:
            self._listings[split] = frozenset([(splits.canonical(split or ""), str(self._path.resolve()))])
        return self._listings[split]

    def image_names(self, row: Row) -> list[str]:
        """Return the names of a row's images. Without an image column, its id is the name."""
        schema = self.schema
        if row.image:
            return [row.image.name]
        if not schema.has_images:
            return []
        if "image" in schema.lists:
            cells = self._items(row, "image")
        else:
            cell = self.cell(row, "image" if "image" in schema.roles else "id")
            cells = [cell] if cell else []
        if not cells:
            cells = [row.cells[column].strip() for column in schema.fallback_images if column in row.cells][:1]
        names = []
        for cell in cells:
            names += self._names_in(cell)
        if schema.is_chat:  # a message may also carry a sound or a document
            return [name for name in names if has_image_suffix(name) or not _EXTENSION.search(name)]
        return names

    def _names_in(self, cell: str) -> list[str]:
        """Split a cell into images' names, unless the whole cell is the name of one file."""
        names = names_in(cell)
        if names != [cell] and not is_inline(cell) and self.schema.finder.find_all([(cell, None)]):  # it is one name
            return [cell]
        return names

    def has_only_words(self, row: Row) -> bool:
        """Tell whether a row that names no image is a post, and not a message to pass over."""
        if self.schema.is_chat and not self.schema.takes_messages:
            return False
        return bool(self.cell(row, "post") or self._items(row, "post"))

    def memes(self, row: Row, votes: Votes | None = None) -> Iterator[Meme | Problem]:
        """Yield a meme for each of the row's images. `votes` take the place of the row's own."""
        names = self.image_names(row)
        id = self.cell(row, "id")
        for number, name in enumerate(names, 1):
            yield self._meme_or_problem(row, _id_of_image(id, number, name), name, votes)
        if names:
            return
        if self.has_only_words(row):
            yield self._meme_or_problem(row, id or f"{self._path.name}:{row.line}", None, votes)
        elif not self.schema.is_chat:
            column = self.schema.roles.get("image") or self.schema.roles.get("id") or "its image"
            yield Problem(self._file, row.line, id, f"names no image: {column} is empty")

    def _meme_or_problem(self, row: Row, id: str, name: str | None, votes: Votes | None) -> Meme | Problem:
        """Make the meme of one image, or of the post alone if `name` is None."""
        try:
            if name is None:
                return without_image(self._meme(row, id, Path(), votes))
            embedded = row.image or (inline_image(name) if is_inline(name) else None)
            path = embedded.place if embedded else self.schema.finder.find(name, self.split_of(row))
            meme = self._meme(row, self._final_id(row, id, name, path), path, votes)
        except ItemError as error:
            return Problem(self._file, row.line, id, str(error))
        return meme.changed(content=embedded.content, needs_copy=embedded.needs_copy) if embedded else meme

    def _final_id(self, row: Row, id: str, name: str, image: Path) -> str:
        """Return the id to store: `id`, or what the image's path says if the row has none or a retyped one."""
        root = self.schema.id_root
        if root and not self.cell(row, "id") and image.is_relative_to(root):
            return image.relative_to(root).as_posix()
        if id[0].isdigit() and (id == name or not id.isdecimal()) and not row.image:
            return _as_first_written(id, image)
        return id

    def _meme(self, row: Row, id: str, image: Path, votes: Votes | None) -> Meme:
        """Make the meme of a row, whose image has been found, or raise `ItemError`."""
        schema = self.schema
        text = self._words(row, "text")
        if text in _SPREADSHEET_ERRORS:
            raise ItemError(f"its text is a spreadsheet's error, {text}. Restore it, or empty it for OCR to read")
        if votes is None and schema.label_column:
            votes = schema.label_column.votes(row)
        return Meme(
            dataset=self.cell(row, "dataset") or schema.dataset,
            id=id,
            image=image,
            text=text,
            text_source="given" if text else None,
            label=schema.labels[votes] if votes else None,
            post=self._words(row, "post"),
            columns=self._other_cells(row),
            listings=self.listing(schema.split or self.split_of(row)),
            file=self._file,
            line=row.line,
            text_is_trusted=schema.trusts_text,
        )

    def _items(self, row: Row, role: str) -> list[str]:
        """Return a row's cells in the columns of a role that has several."""
        members = self.schema.lists.get(role, ())
        return [cell.strip() for name, cell in row.cells.items() if name in members]

    def _words(self, row: Row, role: str) -> str | None:
        """Return a row's text or post, as `role` says, joined if it comes in pieces."""
        words = row.cells.get(self.schema.roles.get(role, ""))
        if words is None and role in self.schema.lists:
            words = " ".join(self._items(row, role)) or None
        _check_length(words, role)
        return words

    def _other_cells(self, row: Row) -> dict[str, str]:
        """Return the cells that a meme keeps as its columns. An untrusted caption gets the prefix `upload.`."""
        used = self.schema.used_columns
        cells = self._reader.kept_columns({name: cell.strip() for name, cell in row.cells.items() if name not in used})
        if self.schema.keeps_captions:
            return cells
        return {f"upload.{name}" if is_caption(name) else name: cell for name, cell in cells.items()}


def _id_of_image(id: str | None, number: int, name: str) -> str:
    """Return the id of a row's image with this `number`, from 1: `id`, then `id/2`, or else its name."""
    if id is None:
        return digest(name)[:16] if is_inline(name) else name
    return id if number == 1 else f"{id}/{number}"


def _as_first_written(id: str, image: Path) -> str:
    """Turn `8291.0` back into `08291`, if that is the image's name."""
    name = stem(image.name)
    return name if NumberIndex([(name, name)]).find(id) else id
