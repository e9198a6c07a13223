"""Turn a row into a meme, once it is known what its columns mean."""

import base64
import html
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path

from memesift._core import splits
from memesift._core.errors import ItemError
from memesift._core.records import NO_IMAGE, Meme, Problem, digest, is_caption
from memesift.sources import columns
from memesift.sources.image_decoding import has_image_suffix
from memesift.sources.image_finder import ImageFinder
from memesift.sources.label_column import LabelColumn
from memesift.sources.labels import LabelMap, Votes
from memesift.sources.names import Numbers, is_inline, stem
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
    if not (text and text.strip()):
        return meme
    return meme.changed(text=printable(text), text_source="given", plain_text=None, text_is_trusted=True)


def with_post(meme: Meme, post: str | None) -> Meme:
    _check(post, "post")
    return meme.changed(post=printable(post)) if post and post.strip() else meme


def without_image(meme: Meme) -> Meme:
    """Make it a post that is judged by its words alone."""
    return meme.changed(image=Path(), content=NO_IMAGE, needs_copy=True, text=meme.text or "")


class RowMapper:
    """`split` overrides the split column, and `named_split` stands in for it."""

    def __init__(self, path: Path, dataset: str, split: str | None, named_split: str | None = None) -> None:
        self.path = path
        self.dataset = dataset
        self.split = split
        self._named_split = named_split
        self._source = str(path.resolve())
        self._file = str(path)
        self.roles: dict[str, str] = {}
        self._lists: dict[str, frozenset[str]] = {}  # the columns of each role that is a list
        self._used: set[str] = set()
        self.keeps_datasets = False  # whether the rows of an export go back to their own
        self.keeps_captions = True
        self.is_chat = False  # whether a row without an image is only a message
        self.takes_messages = False  # whether such a message is still a meme, to be judged by its words
        self.has_images = True  # False for a file of posts alone, whose ids name no files
        self.trusts_text = True  # whether its texts take the place of OCR
        self.other_images: tuple[str, ...] = ()
        self.id_root: Path | None = None  # if images without an id are named by their paths below a folder
        self.label_column: LabelColumn | None = None
        self.labels = LabelMap({}, ())

    def assign(self, names: Collection[str], roles: dict[str, str]) -> None:
        self.roles = roles
        self._lists = {}
        for role in {"image", "text", "post"} & roles.keys():
            own = columns.members(roles[role], names)
            own |= columns.members(f"{roles[role]}.text", names) if role != "image" else set()  # Telegram's links
            if own != {roles[role]} and "dataset" not in roles:
                self._lists[role] = own
        self._used = {column for role, column in roles.items() if role != "label"}.union(*self._lists.values())

    def cell(self, row: Row, role: str) -> str | None:
        value = row.cells.get(self.roles.get(role, ""))
        return value and value.strip()

    def split_of(self, row: Row) -> str | None:
        """As the file has it."""
        return self.cell(row, "split") or self._named_split

    def _items(self, row: Row, role: str) -> list[str]:
        own = [name for name in row.cells if name in self._lists[role]]
        if own and (first_rater := re.match(r"annotations\.\d+\.", own[0])):
            own = [name for name in own if name.startswith(first_rater[0])]
        return [row.cells[name].strip() for name in own]

    def _words(self, row: Row, role: str) -> str | None:
        words = row.cells.get(self.roles.get(role, ""))
        if words is None and role in self._lists:
            words = " ".join(self._items(row, role)) or None
        _check(words, role)
        if self.is_chat and words and words.startswith("<p"):  # Mastodon's posts are HTML
            return " ".join(html.unescape(re.sub(r"<[^<>]*>", "", re.sub(r"<(br|/p)\b", r" \g<0>", words))).split())
        return words

    def image_names(self, row: Row) -> list[str]:
        if row.image:
            return [row.image.name]
        if not self.has_images:
            return []
        name = self.cell(row, "image" if "image" in self.roles else "id")
        names = self._items(row, "image") if "image" in self._lists else [name] if name else []
        if not self.is_chat:
            return names
        names = names or [row.cells[column].strip() for column in self.other_images if column in row.cells][:1]
        is_media = "media_type" in row.cells  # Telegram's, for sounds and videos
        return [name for name in names if has_image_suffix(name) or not (is_media or re.search(r"\.\w{2,4}$", name))]

    def has_only_words(self, row: Row) -> bool:
        """Tell whether a row that names no image is a post, and not a failed download or a message to pass over."""
        if row.cells.get("status", "").startswith("failed") or (self.is_chat and not self.takes_messages):
            return False
        has_list = "post" in self._lists and any(self._items(row, "post"))
        return bool(self.cell(row, "post")) or has_list

    def memes(self, row: Row, finder: ImageFinder, votes: Votes | None = None) -> Iterator[Meme | Problem]:
        """One for each of its images. `votes` take the place of its own."""
        names = self.image_names(row)
        id = self.cell(row, "id")
        if not names and self.has_only_words(row):
            try:
                yield self._meme(row, id or f"{self.path.name}:{row.line}", None, finder, votes)
            except ItemError as error:
                yield self._problem(row, id, str(error))
        elif not names and not self.is_chat:
            column = self.roles.get("image") or self.roles.get("id") or "its image"
            yield self._problem(row, id or row.cells.get("key"), f"names no image: {column} is empty")
        for number, name in enumerate(names, 1):
            own = (id if number == 1 else id and f"{id}/{number}") or (digest(name)[:16] if is_inline(name) else name)
            try:
                yield self._meme(row, own, name, finder, votes)
            except ItemError as error:
                yield self._problem(row, own, str(error))

    def _problem(self, row: Row, id: str | None, cause: str) -> Problem:
        if row.cells.get("status", "").startswith("failed") and (message := row.cells.get("error_message")):
            cause = f"has no image, since it {row.cells['status'].replace('_', ' ')}: {message[:200]}"  # img2dataset
        return Problem(self._file, row.line, id, cause)

    def listing(self, split: str | None) -> frozenset[tuple[str, str]]:
        return _listing(split, self._source)

    def _meme(self, row: Row, id: str, name: str | None, finder: ImageFinder, votes: Votes | None) -> Meme:
        text = self._words(row, "text")
        post = self._words(row, "post")
        if text in ("#NAME?", "#VALUE!", "#REF!"):  # what becomes of a text that starts with = or -
            raise ItemError(f"its text is a spreadsheet's error, {text}. Restore it, or empty it for OCR to read")
        if text and self.roles["text"] == "Translation":
            text = text.replace(" <sep> ", "\n").replace("<sep>", "\n")  # Multi3Hate's line break
        split = self.cell(row, "split")
        inside = row.image
        if name is None:
            inside = EmbeddedImage("", Path(), NO_IMAGE, needs_copy=True)
        elif inside is None and is_inline(name):
            inside = inline_image(name)
        image = inside.place if inside else finder.find(name or "", self.split_of(row))
        if id[0].isdigit() and (id == name or not id.isdecimal()) and not inside:
            id = next(iter(Numbers([(stem(image.name),) * 2]).find(id)), id)  # 8291.0 is 08291 again
        if self.id_root and not self.cell(row, "id") and image.is_relative_to(self.id_root):
            id = image.relative_to(self.id_root).as_posix()
        if votes is None and self.label_column:
            votes = self.label_column.votes(row)
        meme = Meme(
            dataset=(self.keeps_datasets and self.cell(row, "dataset")) or self.dataset,
            id=id,
            image=image,
            text=text,
            text_source="given" if text else None,
            label=self.labels[votes] if votes else None,
            post=post or None,
            columns=self._others(row),
            listings=self.listing(self.split or split or self._named_split),
            file=self._file,
            line=row.line,
            text_is_trusted=self.trusts_text,
        )
        if name is None:
            return without_image(meme)
        return meme.changed(content=inside.content, needs_copy=inside.needs_copy) if inside else meme

    def _others(self, row: Row) -> dict[str, str]:
        others = {column: value.strip() for column, value in row.cells.items() if column not in self._used}
        if "dataset" in self.roles:
            return {name.removeprefix("columns."): c for name, c in others.items() if not _EXPORTED.fullmatch(name)}
        return others if self.keeps_captions else {f"upload.{n}" if is_caption(n) else n: c for n, c in others.items()}


@lru_cache(256)
def _listing(split: str | None, source: str) -> frozenset[tuple[str, str]]:
    """Return one set for all the memes of a split."""
    return frozenset([(splits.canonical(split), source)] if split else [])


def inline_image(address: str) -> EmbeddedImage:
    try:
        return EmbeddedImage("", Path(), base64.b64decode(address.partition(";base64,")[2]), needs_copy=True)
    except ValueError as error:
        raise ItemError(f"its data: address is not base64 ({error})") from error
