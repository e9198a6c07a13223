"""The plain records that the subpackages hand to each other, with the hashes and array forms that they agree on."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from memesift._core.view import View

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
IMAGE_MODALITY = "image"
JOINT = "image with text"  # the modality of features that read both


def digest(content: bytes | str) -> str:
    """The first 128 bits of SHA-256, in hex: the address of an image, a text or an identity."""
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:32]


def both_address(image_hash: str, text_hash: str) -> str:
    return digest(image_hash + text_hash)


def l2_normalise(vectors: Array) -> Array:
    """In float32 and of length 1, along the last axis. The store keeps vectors as encoders give them."""
    import numpy as np

    vectors = np.asarray(vectors, dtype=np.float32)
    scaled: Array = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)
    return scaled


def to_float16(arrays: Array) -> Array | None:
    """In float16, as a store keeps them. None if a value is not finite there."""
    import numpy as np

    with np.errstate(over="ignore"):
        rounded = arrays.astype(np.float16, copy=False)
    exponents = rounded.view(np.uint16) & 0x7C00  # all ones in NaN and infinity. `isfinite` is ten times as slow
    return None if (exponents == 0x7C00).any() else rounded


def text_to_array(text: str) -> Array:
    """A text as an array of bytes, so that it can be saved among weights. `array.tobytes().decode()` undoes it."""
    import numpy as np

    return np.frombuffer(text.encode(), dtype=np.uint8)


@dataclass(frozen=True)
class Problem:
    """An input that could not be used. `line` also counts Parquet rows and archive members; an image file has none."""

    file: str
    line: int | None
    id: str | None
    cause: str

    def __str__(self) -> str:
        return f"{self.file}{'' if self.line is None else f':{self.line}'}: {self.cause}"


@dataclass(frozen=True)
class Meme:
    """One row of a dataset."""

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
    view: View | None = None  # what the encoders see of its image, if not all of it

    @property
    def splits(self) -> list[str]:
        return sorted({split for split, _ in self.listings})

    def address(self, reads: Reads) -> str | None:
        """The hash of what a feature reads from this meme, or None while that part is unknown."""
        if reads == "text":
            return None if self.text is None else digest(self.text)
        if reads == "post":
            return digest(self.post or "")
        seen = self.image_hash
        if seen and self.view and self.view.changes_image:
            seen = digest(seen + self.view.name)
        if reads == "image":
            return seen
        return None if self.text is None else seen and both_address(seen, digest(self.text))

    def as_post(self) -> Meme:
        """Its image with its post in place of its text."""
        return self.changed(view=View("post"), text=self.post)

    def words(self, reads: Reads) -> str | None:
        """The text that a feature reads."""
        return (self.post or "") if reads == "post" else self.text

    def changed(self, **fields: Any) -> Meme:
        """As `dataclasses.replace`, in a fifth of the time: every meme of a job is copied several times."""
        meme = object.__new__(Meme)
        vars(meme).update(vars(self), **fields)
        return meme

    def problem(self, cause: object) -> Problem:
        if self.line is None:
            return Problem(str(self.image) if self.image.name else self.id, None, self.id, str(cause))
        return Problem(str(self.file), self.line, self.id, f"{self.image}: " * bool(self.image.name) + str(cause))


@dataclass(frozen=True)
class Identity:
    """All that decides a feature's values."""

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
        decisive = self.to_json() | {"parents": [parent.key for parent in self.parents]}
        del decisive["checkpoint"]
        decisive.pop("plugin", None)
        return digest(json.dumps(decisive, sort_keys=True))

    @property
    def spec(self) -> str:
        """Its checkpoint and options, as a user would ask for them."""
        made_from = [parent for parent in self.parents if parent.revision == self.revision]
        options = (made_from[0] if made_from else self).options
        grid = f"+grid={options['grid']}" if "grid" in options else ""
        prefix = f"+prefix={options['prefix']}" if "prefix" in options and not self.plugin else ""
        return self.checkpoint + grid + "+fast" * ("fast" in options) + "+inpaint" * ("inpaint" in options) + prefix

    def to_json(self) -> dict[str, Any]:
        return {
            "encoder": self.encoder,
            "kind": self.kind,
            "reads": STORED_READS[self.reads],
            "revision": self.revision,
            "checkpoint": self.checkpoint,
            "options": dict(self.options),
            "decoder": self.decoder_version,
            "parents": [parent.to_json() for parent in self.parents],
        } | ({"plugin": self.plugin} if self.plugin else {})

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Identity:
        reads = {stored: reads for reads, stored in STORED_READS.items()}[fields["reads"]]
        rest = {name: value for name, value in fields.items() if name not in ("reads", "decoder", "parents")}
        parents = tuple(map(cls.from_json, fields["parents"]))
        return cls(**rest, reads=reads, decoder_version=fields["decoder"], parents=parents)


@dataclass(frozen=True)
class PolicyText:
    flag: list[str]
    allow: list[str]
    names: list[str] = field(default_factory=list)  # of each flagged line's rule. Empty where it has none

    @property
    def lines(self) -> list[str]:
        return [*self.flag, *self.allow]

    @property
    def rules(self) -> dict[str, list[str]]:
        """Each rule's lines. A line outside any named rule is a rule of its own, and its own name."""
        rules: dict[str, list[str]] = {}
        for name, line in zip_longest(self.names, self.flag):
            rules.setdefault(name or line, []).append(line)
        return rules

    def __str__(self) -> str:
        """As a policy file."""
        flagged = [f"Flag {name}:\n- {line}" for name, line in zip_longest(self.names, self.flag, fillvalue="")]
        return "\n".join([*flagged, "\n- ".join(["Allow:", *self.allow])])


@dataclass(frozen=True)
class PolicyScore:
    """How a feature that was made to judge memes scores them under a policy."""

    direction: Array  # (d,): a meme's score is its vector's length along this
    weight: float  # against 1 for all image features. It is 0 if the feature says nothing of this policy
    unscaled: Array | None = None  # a further direction, whose term is added without being standardised


def is_caption(column: str) -> bool:
    return column.strip().casefold() == "caption"


@dataclass(frozen=True)
class Bank:
    name: str
    action: Action
    entries: int


@dataclass(frozen=True)
class BankEntry:
    """One entry of a bank: a stored meme, or a hash from someone's list."""

    pdq: str | None  # None for an image too plain to hash
    printed: str | None  # as OCR reads it. None if that is unknown or unreadable
    text: str | None = None  # as it was given
    dataset: str | None = None
    id: str | None = None
    image_hash: str | None = None


@dataclass(frozen=True)
class Value:
    """A feature's value for one input: an array for vectors (d,) and tokens (t, d), else a text."""

    array: Array | None = None
    text: str | None = None
    details: Mapping[str, Any] | None = None  # JSON that goes with it, such as word boxes
