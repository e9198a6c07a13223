"""Load encoders when they are first needed, run them in batches, and tell a bad input from a broken encoder."""

import logging
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from PIL import Image

from memesift._core.errors import ItemError, MemesiftError
from memesift._core.records import Identity, Value, to_float16
from memesift._core.spelling import argument
from memesift.embedder import preprocessing, registry
from memesift.embedder.encoder import Encoded, Encoder, Map
from memesift.embedder.memory_cache import MemoryCache
from memesift.embedder.preprocessing import cause, failure
from memesift.embedder.protocols import Compilable, Overlapping
from memesift.embedder.runtime.probes import probes
from memesift.embedder.tokenising import Tokens

log = logging.getLogger(__name__)

_REMEMBERED_BYTES = 128_000_000

Queued = Callable[[], list[Value]]  # it waits for the device


class NotFiniteError(ValueError):
    """A value does not fit into float16."""


class Runner:
    """Loads encoders and runs them on one device. Several threads may share a runner.

    With `remember`, `memory_cache` keeps recent values. `ocr` reads the memes that come without text, in place of
    the store's.
    """

    def __init__(self, device: str = "auto", *, remember: bool = False, ocr: Identity | None = None) -> None:
        self.ocr = ocr
        self.device = device
        self.memory_cache = MemoryCache(_REMEMBERED_BYTES) if remember else None
        self._encoders: dict[str, Encoder] = {}
        self._compiled: set[str] = set()
        self._loading = threading.Lock()
        self._encoding = threading.Lock()

    @cached_property
    def thread(self) -> ThreadPoolExecutor:
        """Return the thread in which jobs encode. It outlives them, since torch keeps pools and caches per thread."""
        return ThreadPoolExecutor(1, "memesift-encode")

    def encoder(self, identity: Identity) -> Encoder:
        """Return a feature's encoder, and load it on first use. A load that fails is tried again by the next caller."""
        if identity.reads == "post":  # the same network reads both
            identity = replace(identity, reads="text")
        if identity.key not in self._encoders:
            self._load(identity)
        return self._encoders[identity.key]

    def _load(self, identity: Identity) -> None:
        """Load a feature's encoder and keep it, unless another thread has just done so."""
        with self._loading:
            if identity.key in self._encoders:
                return
            if identity.revision:
                log.info("Loading %s (%s)", identity.encoder, identity.checkpoint)
            self._encoders[identity.key] = registry.load(identity, self.device)

    def compile(self, identity: Identity) -> None:
        """Compile a feature's network for speed, if it can be compiled and has not been yet."""
        if identity.key not in self._compiled:
            self._compiled.add(identity.key)
            encoder = self.encoder(identity)
            if isinstance(encoder, Compilable):
                encoder.compile()

    def prepare(
        self, identity: Identity, image: Image.Image | None = None, text: str = "", parents: Sequence[Value] = ()
    ) -> Any:
        """Make one input for `encode` in the caller's thread. `parents` are the meme's values of `identity.parents`."""
        encoder = self.encoder(identity)
        prepared = None
        if image is not None and needs_image(encoder):
            try:
                prepared = preprocessing.prepare(encoder.preprocess, image, boxes_to_inpaint(identity, parents))
            except Exception as error:  # one odd input must not end the job
                raise failure(identity.encoder, error) from error
        return input_of(encoder, prepared, text, parents)

    def encode(
        self, identity: Identity, inputs: Sequence[Any], map: Map = map, stop: threading.Event | None = None
    ) -> list[Value | ItemError]:
        """Return each input's value or error. Values are rounded as in a store, so that cached and fresh scores agree.

        `map` runs work on the job's workers. Once `stop` is set, it raises `CancelledError` before the next batch.
        """
        return self.start(identity, inputs, map, stop)()

    def start(
        self, identity: Identity, inputs: Sequence[Any], map: Map = map, stop: threading.Event | None = None
    ) -> Callable[[], list[Value | ItemError]]:
        """Queue the work of `encode` on the device. Calling what it returns, in any thread, waits for the values."""
        if not inputs:  # as when a store has all of a policy's lines, and `train` must load no encoder
            return lambda: []
        order = list(range(len(inputs)))
        if identity.reads != "image" and not registry.traits_of(identity).derived:  # little padding in a batch
            texts = [text for _, text in inputs] if identity.reads == "both" else inputs
            lengths = [len(text.ids if isinstance(text, Tokens) else text) for text in texts]
            order.sort(key=lengths.__getitem__)
        ordered = [inputs[row] for row in order]
        queued = self._queue(identity, ordered, map, stop)

        def finish() -> list[Value | ItemError]:
            values = self._wait_isolating_failures(
                identity, ordered, queued, partial(self._queue, identity, map=map, stop=stop)
            )
            by_row = dict(zip(order, values, strict=True))
            return [by_row[row] for row in range(len(order))]

        return finish

    def _wait_isolating_failures(
        self, identity: Identity, inputs: Sequence[Any], queued: Queued, queue: Callable[[Sequence[Any]], Queued]
    ) -> list[Value | ItemError]:
        """Wait for the queued values. After a failure, each half is tried alone, to find the inputs at fault."""
        encoder = self.encoder(identity)
        try:
            return [*queued()]
        except CancelledError:
            raise
        except Exception as error:
            item_error = failure(identity.encoder, error)
            is_short_of_memory = is_out_of_memory(error)
            has_overflowed = isinstance(error, NotFiniteError)
        if is_short_of_memory:
            _halve_batch_size(identity, encoder, min(len(inputs), encoder.batch_size))
        if is_short_of_memory or (has_overflowed and self._give_up_float16(encoder)):
            return self._wait_isolating_failures(identity, inputs, queue(inputs), queue)
        self.check_health(identity)
        if len(inputs) == 1:
            return [item_error]
        middle = len(inputs) // 2
        outcomes = []
        for half in (inputs[:middle], inputs[middle:]):
            outcomes += self._wait_isolating_failures(identity, half, queue(half), queue)
        return outcomes

    def _give_up_float16(self, encoder: Encoder) -> bool:
        """Move an encoder's network from float16 to a wider type, and tell whether there was one to move."""
        tower = getattr(encoder, "tower", None)
        with self._encoding:
            return bool(tower and tower.give_up_float16())

    def _queue(self, identity: Identity, inputs: Sequence[Any], map: Map, stop: threading.Event | None) -> Queued:
        """Queue the inputs in batches. Return a function that waits for the values, or raises any error."""
        encoder = self.encoder(identity)
        batches: list[tuple[Callable[[], Encoded], int]] = []
        errors: list[Exception] = []
        size = encoder.batch_size
        try:
            for start in range(0, len(inputs), size):
                if stop and stop.is_set():
                    raise CancelledError
                batch = inputs[start : start + size]
                with self._encoding:
                    batches.append((_start_batch(encoder, batch, map), len(batch)))
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # they hold the device's memory
            errors.append(error)

        def wait() -> list[Value]:
            if errors:
                raise errors.pop()
            return [value for encoded, count in batches for value in _as_values(encoded(), count)]

        return wait

    def check_health(self, identity: Identity) -> None:
        """Raise `MemesiftError` if an encoder fails on a plain input, as after a CUDA error: no meme is to blame."""
        try:
            self._plain_value(identity)
        except Exception as error:
            raise MemesiftError(
                f"`{identity.encoder}` fails on every input, so the job has stopped: {cause(error)}"
            ) from error

    def _plain_value(self, identity: Identity) -> Value:
        """Encode a generated image and a short text, on which no working encoder fails."""
        parents = [self._plain_value(parent) for parent in identity.parents]
        plain = self.prepare(identity, probes(1)[0], "a plain text", parents)
        return self._queue(identity, [plain], map, None)()[0]


def needs_image(encoder: Encoder) -> bool:
    """Tell whether an encoder takes a decoded image, and not just a text or its parents' values."""
    return encoder.identity.reads in ("image", "both") and not encoder.traits.derived


def boxes_to_inpaint(identity: Identity, parents: Sequence[Value]) -> Any:
    """Return the OCR details whose text is painted out for a feature with +inpaint, and None for any other."""
    return parents[0].details if "inpaint" in identity.options else None


def input_of(encoder: Encoder, prepared: Any, text: str | None, parents: Sequence[Value]) -> Any:
    """Return what an encoder takes for one meme: its preprocessed image, its text, both, or its parents' values."""
    if encoder.traits.derived:
        return parents
    reads = encoder.identity.reads
    if reads == "image":
        return prepared
    if reads == "both":
        return prepared, text
    return text


def is_out_of_memory(error: Exception) -> bool:
    message = str(error).lower()
    return isinstance(error, MemoryError) or "out of memory" in message or "allocate memory" in message


def _halve_batch_size(identity: Identity, encoder: Encoder, size: int) -> None:
    """Give an encoder that ran out of memory on `size` inputs half as many. Raise if it was a single input."""
    if size == 1:
        raise MemesiftError(
            f"`{identity.encoder}` ran out of memory on a single input. "
            f"Free some, or use a smaller checkpoint or another {argument('device')}."
        )
    from memesift.embedder.runtime.devices import release_memory

    release_memory()
    encoder.batch_size = size // 2
    log.warning("Out of memory: `%s` goes on in batches of %d", identity.encoder, encoder.batch_size)


def _start_batch(encoder: Encoder, batch: Sequence[Any], map: Map) -> Callable[[], Encoded]:
    """Start to encode one batch, and return a function that waits until its values are on the host."""
    if isinstance(encoder, Overlapping):
        return encoder.start(batch, map)
    return Encoded.of(encoder.encode(batch)).start_fetch()


def _as_values(encoded: Encoded, count: int) -> list[Value]:
    """Split a batch into `count` values in float16. Raise if the count is wrong or a number is not finite."""
    arrays = None
    if encoded.arrays is not None:
        arrays = to_float16(encoded.to_numpy())
        if arrays is None:
            raise NotFiniteError("its values are not finite in float16")
    columns = [[None] * count if part is None else part for part in (arrays, encoded.texts, encoded.details)]
    for column in columns:
        if len(column) != count:
            raise ValueError(f"it gave {len(column)} values for {count} inputs")
    return [Value(*row) for row in zip(*columns, strict=True)]
