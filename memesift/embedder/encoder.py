"""The base class of all encoders. What only some of them can do is in `protocols`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from memesift._core.records import Array, Identity, Kind, Reads
from memesift.embedder import checkpoints
from memesift.embedder.preprocessing import Shrink

if TYPE_CHECKING:
    from PIL import Image

Options = Mapping[str, str | int | float | bool]
Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]  # like the built-in `map`, but on a job's workers


@dataclass(frozen=True)
class Encoded:
    """The values of one batch. Each field that is not None has one entry for each input."""

    arrays: Any = None  # (n, d) or (n, t, d). A tensor may still be on its device: the runner fetches it later
    texts: Sequence[str] | None = None
    details: Sequence[Mapping[str, Any] | None] | None = None  # JSON, such as word boxes

    @classmethod
    def of(cls, output: Any) -> Encoded:
        """Wrap whatever `Encoder.encode` returned: a list of strings as `texts`, and anything else as `arrays`."""
        if isinstance(output, Encoded):
            return output
        if isinstance(output, list | tuple) and output and isinstance(output[0], str):
            return cls(texts=output)
        return cls(arrays=output)

    def start_fetch(self) -> Callable[[], Encoded]:
        """Queue the copy of a tensor to the host. Return a function that waits for it and gives the batch in NumPy."""
        if not hasattr(self.arrays, "detach"):
            return lambda: self
        from memesift.embedder.runtime import devices

        wait = devices.fetch(self.arrays.detach().half())  # as the store keeps them
        return lambda: replace(self, arrays=wait())

    def to_numpy(self) -> Array:
        """Return `arrays` as a NumPy array, waiting for the device if they are still a tensor."""
        import numpy as np

        if hasattr(self.arrays, "detach"):
            return np.asarray(self.arrays.detach().float().cpu())
        return np.asarray(self.arrays)


@dataclass(frozen=True, kw_only=True)
class Traits:
    """How the commands treat an encoder's feature. Every plug-in has these defaults."""

    # Asking for it
    requestable: bool = True  # whether `features` takes its name
    variants: Mapping[str, str] = field(default_factory=dict)  # the checkpoints of names such as `sbert.multilingual`
    modifiers: tuple[str, ...] = ()  # which of +fast, +inpaint, +grid and +prefix it takes

    # Making and keeping its values
    computed: bool = True  # False if its values can only be imported
    derived: bool = False  # whether `encode` takes lists of its parents' values
    batches_at_once: int = 4  # that a job collects for it. Several such lots wait in memory, preprocessed
    stored: bool = True  # whether its values go into a store
    kept_in_parent: bool = False  # whether its values are a part of its parent's, and are read from there
    replaceable: bool = False  # whether a store's name for it may move to another identity
    column: str | None = None  # a label file's column that can take its place

    # Using its values
    trains_by_default: bool = True
    text_tower: str | None = None  # the encoder that puts words into its space, with the same checkpoint
    search_rank: int | None = None  # see `protocols.search_rank`
    perturbed: bool = True  # whether an explanation encodes it again for a masked meme
    part_name: str | None = None  # what an explanation calls it, if not after what it reads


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

    # `load` may change these two.
    batch_size: int = 32  # inputs for one call of `encode`
    # From an RGB PIL image to what `encode` takes: by default (h, w, 3) uint8, at most 1024 on a side. A function or a
    # `staticmethod` runs in worker processes, so it must not hold the model. A method runs in threads.
    preprocess: Callable[[Image.Image], Any] = Shrink(1024)

    traits: Traits = Traits()

    def __init__(self, identity: Identity) -> None:
        self.identity = identity

    def load(self, device: str) -> None:
        """Import libraries and read weights, once in each process that encodes. `device` may be `auto`."""

    def encode(self, batch: Sequence[Any]) -> Encoded | Any:
        """Return one value for each input, as an array, a tensor or a list. No value may depend on the other inputs.

        An input is a preprocessed image, a text, or a pair of the two if `reads` is "both".
        """
        raise NotImplementedError

    @property
    def folder(self) -> Path:
        """Return the folder of the checkpoint's files at the stored revision, and download them if need be."""
        return checkpoints.fetch(self.identity)

    @staticmethod
    def torch_device(device: str) -> str:
        """Return the torch device that `load`'s argument means on this machine, such as `cuda` for `auto`."""
        from memesift.embedder.runtime import devices

        return str(devices.choose(device))

    @classmethod
    def resolve(cls, checkpoint: str) -> tuple[str, str]:
        """Return a checkpoint's location and revision. Override it for weights that are not in the hub's layout."""
        if not checkpoint:
            return cls.name, "1"
        return checkpoints.resolve(checkpoint)

    @classmethod
    def identify(cls, checkpoint: str | None, decoder_version: int) -> Identity:
        """Make a new identity for this checkpoint or the default one, and for this version of the image decoder."""
        location, revision = cls.resolve(checkpoint or cls.checkpoint)
        return Identity(
            encoder=cls.name,
            kind=cls.kind,
            reads=cls.reads,
            revision=revision,
            checkpoint=location,
            options=_versioned_options(cls),
            decoder_version=None if cls.reads == "text" else decoder_version,
        )

    @classmethod
    def choose(cls, name: str, checkpoint: str | None, known: Mapping[str, Identity], decoder_version: int) -> Identity:
        """Return the identity that the request `name=checkpoint` means: a `known` one that fits, or else a new one.

        A new name without a checkpoint, such as `image.clean`, starts from the known feature of its plain name.
        """
        is_new_name = name not in known
        if is_new_name and not checkpoint:
            checkpoint = cls.traits.variants.get(name.partition(".")[2])
        existing = known.get(name)
        if is_new_name and not checkpoint:
            existing = known.get(cls.name)
        if existing is None or existing.encoder != cls.name:
            return cls.identify(checkpoint, decoder_version)
        # The same hub name means the same commit, whatever the hub or its cache has moved on to.
        may_be_other_weights = checkpoint and (checkpoint != existing.checkpoint or Path(checkpoint).is_dir())
        if may_be_other_weights or (is_new_name and is_outdated(cls, existing)):
            return cls.identify(checkpoint, decoder_version)
        return existing


def is_outdated(cls: type[Encoder], identity: Identity) -> bool:
    """Tell whether a plug-in's version or options have changed since it made this identity."""
    return bool(identity.plugin) and dict(identity.options) != dict(_versioned_options(cls))


def _versioned_options(cls: type[Encoder]) -> Options:
    """Return an encoder's options as its identities hold them, with its version unless that is the first."""
    if cls.version == 1:
        return cls.options
    return {**cls.options, "version": cls.version}
