"""Load encoders when they are first needed, run them in batches, and tell a bad input from a broken encoder."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from memesift._core.errors import ItemError, MemesiftError
from memesift._core.records import Identity, Value, to_float16
from memesift.embedder import preprocessing, registry
from memesift.embedder.encoder import Encoded, Encoder, Map
from memesift.embedder.memory_cache import MemoryCache
from memesift.embedder.preprocessing import cause, failure
from memesift.embedder.runtime.probes import probes

log = logging.getLogger(__name__)

_REMEMBERED_BYTES = 128_000_000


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
            self.encoder(identity).compile()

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
        if not inputs:
            return []
        order = list(range(len(inputs)))
        if identity.reads != "image" and not registry.encoder_of(identity).derived:  # little padding in a batch
            order.sort(key=lambda row: len(inputs[row][1] if identity.reads == "both" else inputs[row]))
        values = self._isolating(identity, [inputs[row] for row in order], map, stop)
        return [values[place] for place in np.argsort(order).tolist()]

    def _isolating(
        self, identity: Identity, inputs: Sequence[Any], map: Map, stop: threading.Event | None
    ) -> list[Value | ItemError]:
        """After a failure, each half is tried alone, until the inputs that cause it are found."""
        encoder = self.encoder(identity)
        try:
            return [*self._run(identity, inputs, map, stop)]
        except CancelledError:
            raise
        except Exception as error:
            item_error = failure(identity.encoder, error)
            out_of_memory = _is_out_of_memory(error)
        if out_of_memory:
            _halve(identity, encoder, min(len(inputs), encoder.batch_size))
            return self._isolating(identity, inputs, map, stop)
        self.check_health(identity)
        if len(inputs) == 1:
            return [item_error]
        halves = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
        return [value for half in halves for value in self._isolating(identity, half, map, stop)]

    def _run(self, identity: Identity, inputs: Sequence[Any], map: Map, stop: threading.Event | None) -> list[Value]:
        """Every batch is queued on the device before the first is waited for."""
        encoder = self.encoder(identity)
        queued = []
        size = encoder.batch_size
        for start in range(0, len(inputs), size):
            if stop and stop.is_set():
                raise CancelledError
            batch = inputs[start : start + size]
            with self._encoding:
                encoder.map = map
                queued.append((encoder.encode(batch), len(batch)))
        return [value for encoded, count in queued for value in _values(encoded, count)]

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
        return self._run(identity, [plain], map, None)[0]


def needs_image(encoder: Encoder) -> bool:
    return encoder.identity.reads in ("image", "both") and not encoder.derived


def boxes_to_inpaint(identity: Identity, parents: Sequence[Value]) -> Any:
    return parents[0].details if "inpaint" in identity.options else None


def input_of(encoder: Encoder, prepared: Any, text: str | None, parents: Sequence[Value]) -> Any:
    """What `Encoder.encode` takes for one meme."""
    if encoder.derived:
        return parents
    reads = encoder.identity.reads
    return prepared if reads == "image" else (prepared, text) if reads == "both" else text


def _is_out_of_memory(error: Exception) -> bool:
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


def _values(output: Any, count: int) -> list[Value]:
    encoded = Encoded.of(output)
    arrays = None
    if encoded.arrays is not None and (arrays := to_float16(encoded.fetched())) is None:
        raise ValueError("its values are not finite in float16")
    columns = [[None] * count if part is None else part for part in (arrays, encoded.texts, encoded.details)]
    wrong = [len(column) for column in columns if len(column) != count]
    if wrong:
        raise ValueError(f"it gave {wrong[0]} values for {count} inputs")
    return [Value(*row) for row in zip(*columns, strict=True)]
