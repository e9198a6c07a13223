"""What moves through the stages: batches of memes, the values that they have, and the tasks that make the rest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from memesift._core.records import Identity, Meme, Problem, Value
from memesift.embedder import registry

BATCH_SIZE = 512
_MAX_BYTES = 64_000_000  # of the images in a batch that have no file of their own

Item = Meme | Problem
NewValues = list[tuple[Identity, dict[str, Value]]]  # by the hash of the input


def batched(items: Iterable[Item]) -> Iterator[list[Item]]:
    batch, held = [], 0
    for item in items:
        batch.append(item)
        held += len(item.content) if isinstance(item, Meme) and item.content else 0
        if len(batch) == BATCH_SIZE or held >= _MAX_BYTES:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


class Slot:
    """Where a value goes once it is encoded. All the batches in flight that need it share one."""

    __slots__ = ("failed", "value")

    def __init__(self) -> None:
        self.value: Value | None = None
        self.failed = False  # for one meme. Another with the same input may still succeed, from its own file


class Slots(defaultdict[str, dict[str, Slot]]):
    """A class of its own, since a plain dict takes no weak reference."""


@dataclass(slots=True)
class Task:
    """The features to encode for one meme."""

    row: int  # in its batch
    meme: Meme
    identities: list[Identity] = field(default_factory=list)
    parents: dict[str, list[Value]] = field(default_factory=dict)  # by the key of the feature that is made from them
    later: list[Identity] = field(default_factory=list)  # wait for its text, and can share this decoding
    check: bool = False  # whether to decode its image even if no feature needs it
    prepared: dict[str, Any] = field(default_factory=dict)  # its preprocessed image, by identity key

    @property
    def name(self) -> str:
        return str(self.meme.image) if self.meme.image.name else self.meme.id


@dataclass
class Batch:
    """One item for each input, in order. The dicts go from an identity's key and an input's hash."""

    items: list[Item]
    cached: defaultdict[str, dict[str, Value | None]] = field(default_factory=lambda: defaultdict(dict))  # None: unread
    slots: Slots = field(default_factory=lambda: Slots(dict))
    identities: dict[str, Identity] = field(default_factory=dict)  # those that have slots, or will once OCR has run

    @property
    def memes(self) -> list[Meme]:
        return [item for item in self.items if isinstance(item, Meme)]

    def part(self, start: int, stop: int) -> "Batch":
        return Batch(self.items[start:stop], self.cached, self.slots, self.identities)

    def value(self, identity: Identity, meme: Meme) -> Value | None:
        """One that was encoded or read, and not one that the meme brings along."""
        address = meme.address(identity.reads) or ""
        slot = self.slots[identity.key].get(address)
        return slot.value if slot else self.cached[identity.key].get(address)

    def values(self, identity: Identity) -> list[Value | None]:
        """For `memes`."""
        encoder = registry.encoder_of(identity)
        return [encoder.given(meme) or self.value(encoder.source, meme) for meme in self.memes]

    def new_values(self) -> NewValues:
        """Those that the store lacked, even if an earlier batch has them too: its meme may have been rejected."""
        found: NewValues = []
        memes = self.memes
        for key, identity in list(self.identities.items()):
            slots, addresses = self.slots[key], (meme.address(identity.reads) or "" for meme in memes)
            values = {address: slot.value for address in addresses if (slot := slots.get(address)) and slot.value}
            if values and registry.encoder_of(identity).stored:
                found.append((identity, values))
        return found

    def all_values(self, identities: Iterable[Identity]) -> NewValues:
        """With the cached values of these features: the store may never have had them, or may have lost them since."""
        found = self.new_values()
        for encoder in map(registry.encoder_of, identities):
            cached = self.cached[encoder.source.key]
            addresses = [meme.address(encoder.identity.reads) or "" for meme in self.memes] if cached else []
            if encoder.stored and (values := {one: value for one in addresses if (value := cached.get(one))}):
                found.append((encoder.source, values))
        return found
