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
    """Several threads may share one. With `remember`, `memory_cache` keeps recent values.

    `ocr` reads the memes that come without text, in place of the store's.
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
        """Where jobs encode. It outlives them, since torch keeps its thread pool and its caches for each thread."""
        return ThreadPoolExecutor(1, "memesift-encode")

    def encoder(self, identity: Identity) -> Encoder:
        """Load it on first use. A load that fails is tried again by the next caller."""
        if identity.reads == "post":  # the same network reads both
            identity = replace(identity, reads="text")
        if identity.key not in self._encoders:
            self._load(identity)
        return self._encoders[identity.key]

    def _load(self, identity: Identity) -> None:
        with self._loading:
            if identity.key in self._encoders:
                return
            if identity.revision:
                log.info("Loading %s (%s)", identity.encoder, identity.checkpoint)
            self._encoders[identity.key] = registry.load(identity, self.device)

    def compile(self, identity: Identity) -> None:
        if identity.key not in self._compiled:
            self._compiled.add(identity.key)
            encoder = self.encoder(identity)
            if isinstance(encoder, Compilable):
                encoder.compile()

    def prepare(
        self, identity: Identity, image: Image.Image | None = None, text: str = "", parents: Sequence[Value] = ()
    ) -> Any:
        """One input for `encode`, made in the caller's thread. `parents` are its values of `identity.parents`."""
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
        """Values as a store holds them, so that a meme scores the same from the cache and afresh.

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
            values = self._isolating(identity, ordered, queued, partial(self._queue, identity, map=map, stop=stop))
            by_row = dict(zip(order, values, strict=True))
            return [by_row[row] for row in range(len(order))]

        return finish

    def _isolating(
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
            _halve(identity, encoder, min(len(inputs), encoder.batch_size))
        if is_short_of_memory or (has_overflowed and self._give_up_float16(encoder)):
            return self._isolating(identity, inputs, queue(inputs), queue)
        self.check_health(identity)
        if len(inputs) == 1:
            return [item_error]
        halves = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
        return [value for half in halves for value in self._isolating(identity, half, queue(half), queue)]

    def _give_up_float16(self, encoder: Encoder) -> bool:
        tower = getattr(encoder, "tower", None)
        with self._encoding:
            return bool(tower and tower.give_up_float16())

    def _queue(self, identity: Identity, inputs: Sequence[Any], map: Map, stop: threading.Event | None) -> Queued:
        """Queue every batch. An error is raised only once the values are waited for."""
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
                    batches.append((_started(encoder, batch, map), len(batch)))
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # they hold the device's memory
            errors.append(error)

        def wait() -> list[Value]:
            if errors:
                raise errors.pop()
            return [value for encoded, count in batches for value in _values(encoded(), count)]

        return wait

    def check_health(self, identity: Identity) -> None:
        """An encoder that fails on a plain input is broken, as after a CUDA error, and no meme is to blame."""
        try:
            self._plain_value(identity)
        except Exception as error:
            raise MemesiftError(
                f"`{identity.encoder}` fails on every input, so the job has stopped: {cause(error)}"
            ) from error

    def _plain_value(self, identity: Identity) -> Value:
        parents = [self._plain_value(parent) for parent in identity.parents]
        plain = self.prepare(identity, probes(1)[0], "a plain text", parents)
        return self._queue(identity, [plain], map, None)()[0]


def needs_image(encoder: Encoder) -> bool:
    return encoder.identity.reads in ("image", "both") and not encoder.traits.derived


def boxes_to_inpaint(identity: Identity, parents: Sequence[Value]) -> Any:
    return parents[0].details if "inpaint" in identity.options else None


def input_of(encoder: Encoder, prepared: Any, text: str | None, parents: Sequence[Value]) -> Any:
    """What `Encoder.encode` takes for one meme."""
    if encoder.traits.derived:
        return parents
    reads = encoder.identity.reads
    return prepared if reads == "image" else (prepared, text) if reads == "both" else text


def is_out_of_memory(error: Exception) -> bool:
    message = str(error).lower()
    return isinstance(error, MemoryError) or "out of memory" in message or "allocate memory" in message


def _halve(identity: Identity, encoder: Encoder, size: int) -> None:
    if size == 1:
        raise MemesiftError(
            f"`{identity.encoder}` ran out of memory on a single input. "
            "Free some, or use a smaller checkpoint or another --device."
        )
    from memesift.embedder.runtime.devices import release_memory

    release_memory()
    encoder.batch_size = size // 2
    log.warning("Out of memory: `%s` goes on in batches of %d", identity.encoder, encoder.batch_size)


def _started(encoder: Encoder, batch: Sequence[Any], map: Map) -> Callable[[], Encoded]:
    if isinstance(encoder, Overlapping):
        return encoder.start(batch, map)
    return Encoded.of(encoder.encode(batch)).start_fetch()


def _values(encoded: Encoded, count: int) -> list[Value]:
    arrays = None
    if encoded.arrays is not None:
        arrays = to_float16(encoded.to_numpy())
        if arrays is None:
            raise NotFiniteError("its values are not finite in float16")
    columns = [[None] * count if part is None else part for part in (arrays, encoded.texts, encoded.details)]
    wrong = [len(column) for column in columns if len(column) != count]
    if wrong:
        raise ValueError(f"it gave {wrong[0]} values for {count} inputs")
    return [Value(*row) for row in zip(*columns, strict=True)]
