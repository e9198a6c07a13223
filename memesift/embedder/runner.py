"""Load encoders when they are first needed, and run them in bounded batches."""

import logging
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from memesift.embedder import registry
from memesift.embedder.encoder import Encoder
from memesift.embedder.recent import Recent
from memesift.errors import ItemError, MemesiftError
from memesift.records import Identity, Value

log = logging.getLogger(__name__)

_REMEMBERED_BYTES = 128_000_000


class Runner:
    """Several threads may share one. With `remember`, `recent` has room for values.

    `ocr` reads the memes that come without text, in place of the store's.
    """

    def __init__(self, device: str = "auto", *, remember: bool = False, ocr: Identity | None = None) -> None:
        self.ocr = ocr
        self.device = device
        self.recent = Recent(_REMEMBERED_BYTES * remember)
        self._encoding = threading.Lock()
        self._encoders: dict[str, Encoder | MemesiftError] = {}
        self._loading = threading.Lock()
        self.encoded = 0  # inputs run through an encoder
        self.on_gpu = False  # whether any encoder is
        self.window = 32  # pictures worth collecting before encoding them

    def encoder(self, identity: Identity) -> Encoder:
        with self._loading:
            if identity.key not in self._encoders:
                log.info("Loading %s (%s)", identity.encoder, identity.checkpoint)
                try:
                    loaded = self._encoders[identity.key] = registry.load(identity, self.device)
                    self.window = max(self.window, 2 * loaded.batch_size)
                    self.on_gpu |= hasattr(loaded, "tower") and loaded.tower.device.type == "cuda"
                except MemesiftError as error:
                    self._encoders[identity.key] = error  # so that each waiting thread does not try again
        encoder = self._encoders[identity.key]
        if isinstance(encoder, MemesiftError):
            raise encoder
        return encoder

    def prepare(self, identity: Identity, item: Any, parents: Sequence[Value] = ()) -> Any:
        """`item` is a picture or a text, and `parents` its values of `identity.parents`. Safe in several threads."""
        encoder = self.encoder(identity)
        try:
            if identity.encoder == "tags":
                item = parents[0].array
            elif "inpaint" in identity.options:
                from memesift.embedder.inpaint import inpaint

                item = inpaint(item, parents[0].details or {})
            return encoder.prepare(item)
        except Exception as error:  # one odd input must not end the job
            raise _failure(identity, error) from error

    def encode(self, identity: Identity, prepared: Sequence[Any]) -> list[Value | ItemError]:
        """Values as a store holds them, so that a meme scores the same from the cache and afresh."""
        values: list[Value | ItemError] = []
        while len(values) < len(prepared):
            encoder = self.encoder(identity)
            batch = prepared[len(values) : len(values) + encoder.batch_size]
            with self._encoding:
                results = _attempt(identity, encoder, batch)
            if results is not None:
                values += results
                continue
            if len(batch) == 1:
                raise MemesiftError(
                    f"`{identity.encoder}` ran out of memory on a single input. "
                    "Free some, or use a smaller checkpoint or another --device."
                )
            from memesift.embedder.devices import release_memory

            release_memory()
            encoder.batch_size = len(batch) // 2
            log.warning("Out of memory: `%s` goes on in batches of %d", identity.encoder, encoder.batch_size)
        self.encoded += len(values)
        return values


def _attempt(identity: Identity, encoder: Encoder, batch: Sequence[Any]) -> list[Value | ItemError] | None:
    """None if memory ran out. After any other failure, the inputs are tried one by one."""
    try:
        return [_rounded(identity, value) for value in encoder.encode(batch)]
    except Exception as error:
        if _is_out_of_memory(error):
            return None
        if len(batch) == 1:
            return [_failure(identity, error)]
    alone = [_attempt(identity, encoder, [item]) for item in batch]
    return [results[0] for results in alone if results] if all(alone) else None


def _failure(identity: Identity, error: Exception) -> ItemError:
    return ItemError(f"`{identity.encoder}` failed on it: {type(error).__name__}: {str(error)[:300]}")


def _is_out_of_memory(error: Exception) -> bool:
    message = str(error).lower()
    return isinstance(error, MemoryError) or "out of memory" in message or "allocate memory" in message


def _rounded(identity: Identity, value: Value) -> Value | ItemError:
    if value.array is None:
        return value
    if not (np.abs(value.array) <= np.finfo(np.float16).max).all():  # NaN fails this too
        return ItemError(f"`{identity.encoder}` gave values that are not finite in float16")
    return Value(value.array.astype(np.float16), value.text, value.details)
