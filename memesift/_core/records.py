"""Define the records that the subpackages hand to each other, and the hashes and array forms that they agree on."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property, lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from memesift._core.regions import WHOLE, Region

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array: TypeAlias = NDArray[Any]
else:
    Array = Any

# NumPy is imported only where it is used, here and in the store: it would be a fifth of the time of `info`.
Kind = Literal["vector", "tokens", "text"]
Reads = Literal["image", "text", "both", "post"]
Vote = Literal["positive", "negative", "not a meme"]
Action = Literal["block", "allow"]
Verdict = Literal[Vote, "tie"]
READS: tuple[Reads, ...] = ("image", "text", "both", "post")
# Stores and models say "picture" for the image, and that spelling feeds the cache keys.
STORED_READS: dict[Reads, str] = {"image": "picture", "text": "text", "both": "both", "post": "post"}
_READS_BY_STORED = {stored: reads for reads, stored in STORED_READS.items()}
IMAGE_MODALITY = "image"
JOINT = "image with text"  # the modality of features that read both


def digest(content: bytes | str) -> str:
    """Return the first 128 bits of SHA-256 in hex. That is the address of an image, a text or an identity."""
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:32]


# A post without an image gets this one, a grey PNG file, so that stores and pages need no second kind of meme.
NO_IMAGE = bytes.fromhex(
    "89504e470d0a1a0a0000000d494844520000002000000020080000000056112528000000184944415478da636c60c00f9818"
    "46158c2a1855304215000097be00c0fc5a49d90000000049454e44ae426082"
)
NO_IMAGE_HASH = digest(NO_IMAGE)


# A job asks for a text's hash at each stage, and for each feature.
_text_digest = lru_cache(4096)(digest)


def both_address(image_hash: str, text_hash: str) -> str:
    """Return the hash of an image together with a text, for the features that read both."""
    return digest(image_hash + text_hash)


def content_address(image_hash: str | None, given_text_hash: str | None, post_hash: str | None) -> str:
    """Spell a content as the catalog's column `content` does."""
    return f"{image_hash}/{given_text_hash or ''}/{post_hash or ''}"


def l2_normalise(vectors: Array) -> Array:
    """Scale vectors to length 1 along the last axis, in float32. The store keeps vectors as encoders give them."""
    import numpy as np

    vectors = np.asarray(vectors, dtype=np.float32)
    scaled: Array = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)
    return scaled


def to_float16(arrays: Array) -> Array | None:
    """Round to float16, as a store keeps values, or return None if any value is not finite there."""
    import numpy as np

    with np.errstate(over="ignore"):
        rounded = arrays.astype(np.float16, copy=False)
    exponents = rounded.view(np.uint16) & 0x7C00  # all ones in NaN and infinity. `isfinite` is ten times as slow
    return None if (exponents == 0x7C00).any() else rounded


def text_to_array(text: str) -> Array:
    """Return a text as an array of bytes, to save among weights. `array.tobytes().decode()` undoes it."""
    import numpy as np

    return np.frombuffer(text.encode(), dtype=np.uint8)


@dataclass(frozen=True)
class Problem:
    """This input could not be used. `line` also counts Parquet rows and archive members; an image file has none."""

    file: str
    line: int | None
    id: str | None
    cause: str

    def __str__(self) -> str:
        location = self.file if self.line is None else f"{self.file}:{self.line}"
        return f"{location}: {self.cause}"


@dataclass(frozen=True)
class Meme:
    """A meme is one row of a dataset."""

    dataset: str
    id: str
    image: Path  # inside an archive or a Parquet file, the path goes on below that file's
    image_hash: str | None = None  # known once the file has been read
    text: str | None = None
    text_source: Literal["given", "ocr"] | None = None
    label: int | None = None  # 1 is the class to flag
    columns: Mapping[str, str] = field(default_factory=dict)  # its other columns and its label's, as written
    listings: frozenset[tuple[str, str]] = frozenset()  # (split, the source that lists the meme in it)
    file: str | None = None
    line: int | None = None
    verdict: Verdict | None = None  # of its raters' votes, which then decide `label`
    content: bytes | None = field(default=None, compare=False, repr=False)  # an image that has no file of its own
    needs_copy: bool = False  # whether `content` can't be read again from `image`, so that a store keeps a copy
    post: str | None = None  # the words posted beside the image
    plain_text: str | None = None  # its text without disguises, which the cache key is made of. None until it is known
    text_is_trusted: bool = True  # whether a given text takes the place of OCR
    layout: str | None = field(default=None, compare=False, repr=False)  # its image's frames and panels, as JSON
    is_stored: bool = field(default=False, compare=False)  # whether it comes from a store, which may outlast its file
    # The engine fills these in.
    printed: str | None = field(default=None, compare=False)  # all that OCR read, in any frame
    views: tuple[View, ...] = field(default=(), compare=False, repr=False)

    @property
    def splits(self) -> list[str]:
        return sorted({split for split, _ in self.listings})

    @property
    def content_key(self) -> str:
        """Return the key that this meme's copies share: the hashes of its image, its given text and its post."""
        text = self.address("text") if self.text_source == "given" else None
        post = digest(self.post) if self.post else None
        return content_address(self.image_hash, text, post)

    @property
    def has_image(self) -> bool:
        """Tell whether this meme has a real image, and is not a post with the grey placeholder."""
        return not (self.post and self.image_hash == NO_IMAGE_HASH)

    @property
    def has_further_inputs(self) -> bool:
        """Tell whether this meme's views read anything besides its whole image and its text."""
        if len(self.views) != 1:
            return bool(self.views)
        view = self.views[0]
        return bool(view.region.name or self.post) or view.text != self.plain_text

    def whole(self) -> View:
        """Return the view that a store files this meme under: its whole first frame, with its text and its post."""
        text = self.text if self.plain_text is None else self.plain_text
        return View(self, text, post=self.post or "")

    def address(self, reads: Reads) -> str | None:
        """Return the hash of what a feature that `reads` this sees of the whole meme, or None while it is unknown."""
        return self.whole().address(reads)

    def changed(self, **fields: Any) -> Meme:
        """Return a copy with these fields changed. It takes a fifth of the time of `dataclasses.replace`.

        That counts, since every meme of a job is copied several times.
        """
        meme = object.__new__(Meme)
        object.__setattr__(meme, "__dict__", self.__dict__ | fields)
        return meme

    def problem(self, cause: object) -> Problem:
        """Return a `Problem` with this cause, which points to the meme's line in its source, or else to its image."""
        if self.line is None:
            file = str(self.image) if self.image.name else self.id
            return Problem(file=file, line=None, id=self.id, cause=str(cause))
        message = f"{self.image}: {cause}" if self.image.name else str(cause)
        return Problem(file=str(self.file), line=self.line, id=self.id, cause=message)


class Role(Enum):
    """A role says what a view shows of its meme. The values are the names that results give them."""

    IMAGE = "whole"  # a region of the image, with the text that lies in it
    GIVEN_TEXT = "given text"  # the image with a text that came with it, where OCR read another
    POST = "post"  # the post's words alone
    POST_AS_TEXT = "post as text"  # the image, with the post's words in place of its text
    POST_WITH_MEME = "post with meme"  # the image and its text, with the post, for a model that has features of posts

    @property
    def is_post(self) -> bool:
        """Tell whether a view in this role reads the post."""
        return self not in (Role.IMAGE, Role.GIVEN_TEXT)


class View(NamedTuple):
    """A view is what an encoder sees: a region of an image, with a text. Every feature is a function of a view."""

    meme: Meme
    text: str | None  # None while it is unknown
    region: Region = WHOLE
    frame: int = 0  # of an animation, or the page of a document
    frame_hash: str | None = None  # of a later frame's pixels
    role: Role = Role.IMAGE
    window: int | None = None  # from 1, for a part of a long text
    post: str = ""  # what the features of posts read
    unread: bool = False  # whether it has words that could not be read

    @property
    def name(self) -> str:
        """Return the name that results give this view: that of its region, or else that of its role."""
        return self.region.name if self.role is Role.IMAGE and self.region.name else self.role.value

    def address(self, reads: Reads) -> str | None:
        """Return the hash of what a feature that `reads` this sees in the view, or None while it is unknown."""
        if reads == "post":
            return digest(self.post)
        if reads == "text":
            return None if self.text is None else _text_digest(self.text)
        image = self.frame_hash or self.meme.image_hash
        if image and self.region.name:
            image = digest(image + self.region.name)
        if reads == "image":
            return image
        if image is None or self.text is None:
            return None
        return both_address(image, digest(self.text))

    def words(self, reads: Reads) -> str | None:
        """Return the view's post for a feature that reads posts, and its text for any other."""
        return self.post if reads == "post" else self.text


@dataclass(frozen=True)
class Identity:
    """An identity holds all that decides a feature's values."""

    encoder: str
    kind: Kind
    reads: Reads
    revision: str  # a hub commit, or "sha256:..." over a local folder's files
    checkpoint: str = field(compare=False)  # only where to find the revision: a moved folder keeps its key
    options: Mapping[str, str | int | float | bool] = field(default_factory=dict)
    decoder_version: int | None = None  # of the image decoder, for features that read images
    parents: tuple[Identity, ...] = ()  # the features that this one is made from
    plugin: str = field(default="", compare=False)  # where an outside encoder came from, to name it when it is absent

    @cached_property
    def key(self) -> str:
        """Return the hash of all the fields that decide the values. With an input's hash, it is the cache key."""
        decisive = self.to_json() | {"parents": [parent.key for parent in self.parents]}
        del decisive["checkpoint"]
        decisive.pop("plugin", None)
        return digest(json.dumps(decisive, sort_keys=True))

    @property
    def spec(self) -> str:
        """Spell the checkpoint and options as a user would ask for them, such as `CHECKPOINT+fast`."""
        made_from = [parent for parent in self.parents if parent.revision == self.revision]
        options = made_from[0].options if made_from else self.options
        parts = [self.checkpoint]
        if "grid" in options:
            parts.append(f"grid={options['grid']}")
        if "fast" in options:
            parts.append("fast")
        if "inpaint" in options:
            parts.append("inpaint")
        if "prefix" in options and not self.plugin:
            parts.append(f"prefix={options['prefix']}")
        return "+".join(parts)

    @property
    def of_post(self) -> Identity:
        """Return the identity of the same text feature when it reads the post instead."""
        return replace(self, reads="post")

    def to_json(self) -> dict[str, Any]:
        """Return the fields as stores and models save them."""
        fields = {
            "encoder": self.encoder,
            "kind": self.kind,
            "reads": STORED_READS[self.reads],
            "revision": self.revision,
            "checkpoint": self.checkpoint,
            "options": dict(self.options),
            "decoder": self.decoder_version,
            "parents": [parent.to_json() for parent in self.parents],
        }
        if self.plugin:
            fields["plugin"] = self.plugin
        return fields

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Identity:
        """Build an identity from what `to_json` returned."""
        reads = _READS_BY_STORED[fields["reads"]]
        rest = {name: value for name, value in fields.items() if name not in ("reads", "decoder", "parents")}
        parents = tuple(map(cls.from_json, fields["parents"]))
        return cls(**rest, reads=reads, decoder_version=fields["decoder"], parents=parents)


@dataclass(frozen=True)
class PolicyText:
    """A policy's lines say in plain words what to flag and what to allow."""

    flag: list[str]
    allow: list[str]
    names: list[str] = field(default_factory=list)  # of each flagged line's rule. Empty where it has none
    groups: list[str] = field(default_factory=list)  # whom it protects

    @property
    def group_lines(self) -> list[str]:
        """Return a line to encode for each protected group."""
        return [f"a meme about {group}" for group in self.groups]

    @property
    def lines(self) -> list[str]:
        """Return the lines to flag, and then those to allow."""
        return [*self.flag, *self.allow]

    @property
    def rules(self) -> dict[str, list[str]]:
        """Return each rule's lines by its name. A line outside any named rule is its own rule, and its own name."""
        rules: dict[str, list[str]] = {}
        for name, line in zip_longest(self.names, self.flag):
            rules.setdefault(name or line, []).append(line)
        return rules

    def __str__(self) -> str:
        """Return the text of a policy file that says the same."""
        flagged = [f"Flag {name}:\n- {line}" for name, line in zip_longest(self.names, self.flag, fillvalue="")]
        sections = [*flagged, "\n- ".join(["Allow:", *self.allow])]
        if self.groups:
            sections.append("\n- ".join(["Groups:", *self.groups]))
        return "\n".join(sections)


@dataclass(frozen=True)
class PolicyScore:
    """This says how a feature that was made to judge memes scores them under a policy."""

    direction: Array  # (d,): a meme's score is its vector's length along this
    weight: float  # against 1 for all image features. It is 0 if the feature says nothing of this policy
    unscaled: Array | None = None  # a further direction, whose term is added without being standardised


def is_caption(column: str) -> bool:
    """Tell whether a column's name is `caption`, whatever its case and padding."""
    return column.strip().casefold() == "caption"


@dataclass(frozen=True)
class Bank:
    name: str
    action: Action
    entries: int


@dataclass(frozen=True)
class BankEntry:
    """An entry of a bank is a stored meme, or a hash from someone's list."""

    pdq: str | None  # None for an image too plain to hash
    printed: str | None  # as OCR reads it. None if that is unknown or unreadable
    text: str | None = None  # as it was given
    dataset: str | None = None
    id: str | None = None
    image_hash: str | None = None


@dataclass(frozen=True)
class Value:
    """A feature's value for one input is an array for vectors (d,) and tokens (t, d), and else a text."""

    array: Array | None = None
    text: str | None = None
    details: Mapping[str, Any] | None = None  # JSON that goes with it, such as word boxes
