"""The base class of all encoders: what one declares, and what it does."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from memesift._core.errors import InputError
from memesift._core.records import (
    IMAGE_MODALITY,
    JOINT,
    Array,
    Identity,
    Kind,
    PolicyScore,
    PolicyText,
    Reads,
    Value,
    View,
    l2_normalise,
)
from memesift.embedder import checkpoints
from memesift.embedder.preprocessing import Shrink

if TYPE_CHECKING:
    from PIL import Image

    from memesift.embedder.runtime.tracing import Trace
    from memesift.embedder.tokenising import Tokeniser

Options = Mapping[str, str | int | float | bool]
Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


@dataclass(frozen=True)
class Encoded:
    """A batch's values. Each part that is there has one entry for each input."""

    arrays: Any = None  # (n, d) or (n, t, d). A tensor may still be on its device: the runner fetches it later
    texts: Sequence[str] | None = None
    details: Sequence[Mapping[str, Any] | None] | None = None  # JSON, such as word boxes

    @classmethod
    def of(cls, output: Any) -> Encoded:
        if isinstance(output, list | tuple) and output and isinstance(output[0], str):
            return cls(texts=output)
        return output if isinstance(output, Encoded) else cls(output)

    def fetching(self) -> Callable[[], Encoded]:
        """Queue the copy of a tensor to the host. Calling what it returns waits for that, and has it in NumPy."""
        if not hasattr(self.arrays, "detach"):
            return lambda: self
        from memesift.embedder.runtime import devices

        arrays = devices.fetch(self.arrays.detach().half())  # as the store keeps them
        return lambda: replace(self, arrays=arrays())

    def fetched(self) -> Array:
        """`arrays` in NumPy, once the device has made them."""
        import numpy as np

        return np.asarray(self.arrays.detach().float().cpu() if hasattr(self.arrays, "detach") else self.arrays)


@dataclass(frozen=True)
class Part:
    """Columns of a feature that an explanation counts together. Parts of one name are joined across features."""

    name: str
    columns: Array | None = None  # None for all


class Overlapping(ABC):
    """An encoder that works in threads of its own, so that others can use the device meanwhile."""

    @abstractmethod
    def start(self, batch: Sequence[Any]) -> Callable[[], Encoded]:
        """Start to encode. Calling what it returns waits for the values."""


class Encoder:
    """Turns images, texts or both into one feature. A subclass sets `name`, writes `encode`, and may write `load`.

    Making an instance must be cheap: `train` makes one and never loads it. Values are cached in float16, under the
    name, `version`, `options` and the checkpoint's revision.
    """

    # The other members serve the built-in encoders, and may change.
    _PUBLIC = (
        "name reads kind version checkpoint options embeds_policy batch_size preprocess "
        "load encode resolve folder torch_device"
    )

    name: ClassVar[str]  # as `--features` and stores spell it
    reads: ClassVar[Reads] = "image"  # image, text or both
    kind: ClassVar[Kind] = "vector"  # of a value: vector (d,), tokens (t, d) or text
    version: ClassVar[int] = 1  # raise it when the code gives other values, so that old and new never mix
    checkpoint: ClassVar[str] = ""  # the default hub name or folder, if it has weights. `NAME=CHECKPOINT` takes another
    options: ClassVar[Options] = {}  # all else that decides its values, as JSON scalars
    embeds_policy: ClassVar[bool] = False  # whether a policy's lines can be compared with this text encoder's vectors

    variants: ClassVar[Mapping[str, str]] = {}  # the default checkpoints of names such as `sbert.multilingual`
    modifiers: ClassVar[tuple[str, ...]] = ()  # which of +fast, +inpaint, +grid and +prefix it takes
    fast_options: ClassVar[Options] = {}  # what +fast adds

    requestable: ClassVar[bool] = True  # whether `--features` takes it
    stored: ClassVar[bool] = True  # whether its values go into a store
    replaceable: ClassVar[bool] = False  # whether a store's name for it may move to another identity
    derived: ClassVar[bool] = False  # whether `encode` takes lists of its parents' values
    column: ClassVar[str | None] = None  # a label file's column that can take its place
    trains_by_default: ClassVar[bool] = True
    computed: ClassVar[bool] = True  # False if its values can only be imported
    perturbed: ClassVar[bool] = True  # whether an explanation encodes it again for a masked meme

    # `load` may change these two.
    batch_size: int = 32  # inputs for one call of `encode`
    # From an RGB PIL image to what `encode` takes: by default (h, w, 3) uint8, at most 1024 on a side. A function or a
    # `staticmethod` runs in worker processes, so it must not hold the model. A method runs in threads.
    preprocess: Callable[[Image.Image], Any] = Shrink(1024)
    # The runner sets this. `self.map(function, items)` spreads CPU work over the job's workers.
    map: Map = map

    # With this, `encode` may get a worker's `Tokens` in place of a text.
    tokeniser: Tokeniser | None = None

    def __init__(self, identity: Identity) -> None:
        self.identity = identity

    # Encoding

    def load(self, device: str) -> None:
        """Import libraries and read weights, once in each process that encodes. `device` may be `auto`."""

    @property
    def folder(self) -> Path:
        """The checkpoint's files at the stored revision. They are downloaded if need be."""
        return checkpoints.fetch(self.identity)

    @staticmethod
    def torch_device(device: str) -> str:
        """What `load`'s argument means on this machine, such as `cuda`."""
        from memesift.embedder.runtime import devices

        return str(devices.choose(device))

    def encode(self, batch: Sequence[Any]) -> Encoded | Any:
        """One value for each input, whatever else is in the batch. Returns an array, a tensor or a list.

        An input is a preprocessed image, a text, or for `both` a pair of the two.
        """
        raise NotImplementedError

    @property
    def inputs_at_once(self) -> int:
        """How many inputs a job should collect for it. Several such lots wait in memory, preprocessed."""
        return 4 * self.batch_size

    def compile(self) -> None:
        """Called once in a job so long that a minute spent on a faster network repays."""

    # Identities

    @classmethod
    def resolve(cls, checkpoint: str) -> tuple[str, str]:
        """Where a checkpoint is, and its revision. Override it for weights that are not in the hub's layout."""
        return checkpoints.resolve(checkpoint) if checkpoint else (cls.name, "1")

    @classmethod
    def identify(cls, checkpoint: str | None, decoder_version: int) -> Identity:
        """With this checkpoint, or the default one. `decoder_version` is the image decoder's version."""
        where, revision = cls.resolve(checkpoint or cls.checkpoint)
        version = None if cls.reads == "text" else decoder_version
        return Identity(cls.name, cls.kind, cls.reads, revision, where, cls._versioned_options(), version)

    @classmethod
    def _versioned_options(cls) -> Options:
        return cls.options if cls.version == 1 else {**cls.options, "version": cls.version}

    @classmethod
    def is_outdated(cls, identity: Identity) -> bool:
        """Whether a plug-in has changed since it made this identity."""
        return bool(identity.plugin) and dict(identity.options) != dict(cls._versioned_options())

    @classmethod
    def choose(cls, name: str, checkpoint: str | None, known: Mapping[str, Identity], decoder_version: int) -> Identity:
        """What `name=checkpoint` means beside the `known` features. A new variant starts from its plain name's."""
        if name not in known:
            checkpoint = checkpoint or cls.variants.get(name.partition(".")[2])
        base = known.get(name) or (None if checkpoint else known.get(cls.name))
        # The same hub name means the same commit, whatever the hub or its cache has moved on to.
        if base is None or (checkpoint and (checkpoint != base.checkpoint or Path(checkpoint).is_dir())):
            return cls.identify(checkpoint, decoder_version)
        if base.encoder != cls.name or (name not in known and cls.is_outdated(base)):
            return cls.identify(checkpoint, decoder_version)
        return base

    def fast(self) -> Identity:
        """The same feature by its quick, lossy path, if it has one. Its values lie in the same space."""
        if self.identity.parents:
            return self.identity
        return replace(self.identity, options={**self.identity.options, **self.fast_options})

    def exact(self) -> Identity:
        """Undo `fast`."""
        options = {name: value for name, value in self.identity.options.items() if name not in self.fast_options}
        return replace(self.identity, options=options)

    def earlier_versions(self) -> list[Identity]:
        """Return the identities under which older stores hold this feature, the newest first."""
        return []

    def inpainted(self, ocr: Identity) -> Identity:
        """The same feature, of the image without its text."""
        from memesift.embedder.inpaint import VERSION

        if "inpaint" in self.identity.options:
            return self.identity
        if "fast" in self.identity.options:
            raise InputError(
                "+inpaint and +fast don't go together. Name the checkpoint, as in image.clean=NAME+inpaint."
            )
        return replace(self.identity, options={**self.identity.options, "inpaint": VERSION}, parents=(ocr,))

    def for_prompts(self) -> Identity | None:
        """The text encoder that puts a policy's words into this feature's space, if there is one."""
        return self.identity if self.embeds_policy and self.reads == "text" else None

    def with_policy(self, policy: PolicyText, *, default: bool) -> Identity:
        """The same feature under this policy, if it reads one. A `default` one only fills the place of none."""
        return self.identity

    def policy_score(self, policy: PolicyText, flagged: Array | None) -> PolicyScore | None:
        """For a feature that holds a score. `flagged` (p, d) are the lines to flag, if it has `for_prompts`."""
        return None

    # Search

    @property
    def search_rank(self) -> int | None:
        """`similar` uses the lowest of each side, and one with None only by name. Banks' cosines are for the rank 0."""
        return 5 if self.identity.plugin or not self.computed else None

    @property
    def finds_duplicates(self) -> bool:
        return self.identity.reads == "image" and self.identity.kind != "text"

    def duplicate_space(self, values: Sequence[Value]) -> tuple[Array, float | None]:
        """Vectors (n, d) for finding near-duplicates, and their least cosine if it is not the usual one.

        Many features crowd into a narrow cone, where all would be near-duplicates, so the mean is taken out.
        """
        import numpy as np

        pooled = l2_normalise(np.array([np.atleast_2d(np.asarray(value.array)).mean(axis=0) for value in values]))
        return pooled - pooled.mean(axis=0), None

    # Values that are not encoded

    @property
    def source(self) -> Identity:
        """The identity that its values are kept under. A post's words are a text like any other."""
        return replace(self.identity, reads="text") if self.identity.reads == "post" else self.identity

    def given(self, view: View) -> Value | None:
        """The value that a meme brings along, which is then neither encoded nor stored."""
        return None

    def require(self, view: View) -> None:
        """Raise `ItemError` for a meme that brings no value along, if none can be encoded for it."""

    # Training

    def for_heads(self, vectors: Array) -> Array:
        """What a head takes for these values (n, d)."""
        return vectors

    @property
    def languages(self) -> frozenset[str]:
        """The ISO 639-1 codes of those that it was trained on. Empty if they are unknown."""
        return frozenset()

    def stand_ins(self, name: str) -> dict[str, Identity]:
        """Other features that a store offers because it has this one, under this name."""
        return {}

    def note(self, name: str, views: Sequence[View]) -> str | None:
        """What someone who trains on it should know."""
        return None

    def advice(self, name: str, command: str, known: Mapping[str, Identity]) -> str:
        """Ends "N memes ...", for those that lack it. `command` adds features to a store that has the `known` ones."""
        origin = self.identity.spec
        request = name if name in known else f"{name}={origin}"
        return f"lack `{name}` from {origin} at {self.identity.revision[:15]}. Add it with: {command} {request}"

    # Attribution

    def parts(self, value: Array, *, detailed: bool) -> list[Part]:
        """How Shapley values split one meme's value. Only `detailed` parts may differ from meme to meme."""
        return [Part({"image": IMAGE_MODALITY, "both": JOINT}.get(self.identity.reads, self.identity.reads))]

    @property
    def differentiable(self) -> bool:
        """Whether `trace` is worth loading it for."""
        return False

    def trace(self, item: Any, *, zero: bool) -> Trace | None:
        """Itself as a differentiable function of an image or a text. With `zero`, words start from zero vectors."""
        return None


def truncations(tokenizer: Any, texts: Sequence[str], limit: int) -> list[dict[str, int] | None]:
    """Details that mark the texts with more tokens than an encoder takes, for `audit` to list."""
    long = [text for text in texts if not text.isascii() or len(text) + 8 > limit]  # a token has a character at least
    lengths = dict(zip(long, map(len, tokenizer(long, verbose=False).input_ids), strict=True)) if long else {}
    return [{"truncated_at": limit} if lengths.get(text, 0) > limit else None for text in texts]
