"""Turn a row into a meme, once it is known what its columns mean."""

import base64
import re
from collections.abc import Mapping
from pathlib import Path

from memesift import splits
from memesift.errors import ItemError
from memesift.records import Meme, Problem, digest
from memesift.sources.layout import ImageFinder
from memesift.sources.rows import EmbeddedImage, Row, printable

MAX_TEXT = 100_000  # characters
# The columns that an export adds to a meme's own: what the store knows of it, and its vectors.
_EXPORTED = re.compile(r"text_source|verdict|label|votes\..*|(?!columns\.).*\.\d+")


def _check(text: str | None, role: str = "text") -> None:
    if text and len(text) > MAX_TEXT:
        raise ItemError(f"its {role} is longer than the limit of {MAX_TEXT:,} characters")


def with_text(meme: Meme, text: str | None) -> Meme:
    """A blank text is none, so that OCR reads the image."""
    _check(text)
    return meme.changed(text=printable(text), text_source="given") if text and text.strip() else meme


def with_post(meme: Meme, post: str | None) -> Meme:
    _check(post, "post")
    return meme.changed(post=printable(post)) if post and post.strip() else meme


def is_inline(name: str) -> bool:
    return name.startswith("data:")


class RowMapper:
    """`split` overrides the split column, and `named_split` stands in for it."""

    def __init__(self, path: Path, dataset: str, split: str | None, named_split: str | None = None) -> None:
        self.path, self.dataset = path, dataset
        self._split, self._named_split = split, named_split
        self._source = str(path.resolve())
        self.roles: dict[str, str] = {}
        self.keeps_datasets = False  # whether the rows of an export go back to their own
        self.labels: Mapping[str, int | None] = {}

    def cell(self, row: Row, role: str) -> str | None:
        value = row.cells.get(self.roles.get(role, ""))
        return value and value.strip()

    def image_name(self, row: Row) -> str | None:
        return row.image.name if row.image else self.cell(row, "image" if "image" in self.roles else "id")

    def id(self, row: Row) -> str | None:
        name = self.image_name(row)
        return self.cell(row, "id") or (digest(name)[:16] if name and is_inline(name) else name)

    def meme(self, row: Row, folder: ImageFinder, split: str | None = None) -> Meme | Problem:
        """`split` is that of the image's own folder."""
        try:
            return self._meme(row, folder, split)
        except ItemError as error:
            return Problem(str(self.path), row.line, self.id(row), str(error))

    def _meme(self, row: Row, folder: ImageFinder, split: str | None) -> Meme:
        name = self.image_name(row)
        if not name:
            column = self.roles.get("image") or self.roles.get("id") or "its image"
            raise ItemError(f"names no image: {column} is empty")
        text = row.cells.get(self.roles.get("text", ""))
        _check(text)
        _check(post := row.cells.get(self.roles.get("post", "")), "post")
        if text in ("#NAME?", "#VALUE!", "#REF!"):  # what becomes of a text that starts with = or -
            raise ItemError(f"its text is a spreadsheet's error, {text}. Restore it, or empty it for OCR to read")
        if text and self.roles["text"] == "Translation":
            text = text.replace(" <sep> ", "\n").replace("<sep>", "\n")  # Multi3Hate's line break
        split = self._split or self.cell(row, "split") or split or self._named_split
        used = {column for role, column in self.roles.items() if role != "label"}
        others = {column: value.strip() for column, value in row.cells.items() if column not in used}
        if "dataset" in self.roles:
            others = {
                name.removeprefix("columns."): cell for name, cell in others.items() if not _EXPORTED.fullmatch(name)
            }
        inside = row.image or (_decoded(name) if is_inline(name) else None)
        meme = Meme(
            dataset=(self.keeps_datasets and self.cell(row, "dataset")) or self.dataset,
            id=self.id(row) or name,
            image=inside.place if inside else folder.find(name),
            text=text,
            text_source="given" if text else None,
            label=self.labels.get(self.cell(row, "label") or ""),
            post=post,
            columns=others,
            listings=frozenset([(splits.canonical(split), self._source)] if split else []),
            file=str(self.path),
            line=row.line,
        )
        return meme.changed(content=inside.content, needs_copy=inside.needs_copy) if inside else meme


def _decoded(address: str) -> EmbeddedImage:
    try:
        return EmbeddedImage("", Path(), base64.b64decode(address.partition(";base64,")[2]), needs_copy=True)
    except ValueError as error:
        raise ItemError(f"its data: address is not base64 ({error})") from error
