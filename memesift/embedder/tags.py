"""`tags`: how near a picture's `image` vector lies to each of a list of nameable concepts."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from memesift.embedder.encoder import Encoder
from memesift.records import Array, Identity, Value, unit

_BATCH = 16


def concepts(identity: Identity) -> list[str]:
    """In the order of a value's scores. A list never changes: stores and models depend on it by its number."""
    file = Path(__file__).with_name(f"concepts-{identity.options['concepts']}.txt")
    lines = [line for line in file.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]
    return [name.strip() for line in lines for name in line.split(",") if name.strip()]


class Tags:
    """A value holds each concept's cosine, and as its text the names of the nearest few."""

    batch_size = _BATCH

    def __init__(self, identity: Identity, text_tower: Encoder) -> None:
        self._names, self._named = concepts(identity), int(identity.options["named"])
        prompts = [text_tower.prepare(f"a picture of {name}.") for name in self._names]
        batches = [text_tower.encode(prompts[start : start + _BATCH]) for start in range(0, len(prompts), _BATCH)]
        self._vectors = unit(np.array([value.array for batch in batches for value in batch]))  # (concepts, d)

    def prepare(self, item: Array) -> Array:
        return unit(item)

    def encode(self, batch: Sequence[Array]) -> list[Value]:
        return [
            Value(cosines, ", ".join(self._names[place] for place in np.argsort(-cosines)[: self._named]))
            for cosines in np.array(batch) @ self._vectors.T
        ]
