"""The look-up stage: ask the store once for each feature of a batch, and turn what is missing into tasks."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from weakref import WeakValueDictionary

from memesift._core.errors import ItemError
from memesift._core.records import Identity, Meme
from memesift.embedder import registry
from memesift.embedder.encoder import Encoder
from memesift.embedder.memory_cache import MemoryCache
from memesift.embedder.runner import needs_image
from memesift.pipeline.engine.batch import Batch, Slot, Slots, Task
from memesift.store import Store

Rows = dict[int, Meme]  # by their place in a batch


class Lookup:
    """With `fetch`, cached values are read. Without, it is enough that the store has them."""

    def __init__(
        self,
        identities: Sequence[Identity],
        ocr: Callable[[], Identity],
        store: Store | None,
        memory_cache: MemoryCache | None,
        *,
        fetch: bool,
    ) -> None:
        self._identities, self._ocr = identities, ocr
        self._store, self._memory_cache, self._fetch = store, memory_cache, fetch
        self._needs_text = any(identity.reads in ("text", "both") for identity in identities)
        # A batch's slots live as long as the batch, and so until the store has their values.
        self._in_flight: WeakValueDictionary[int, Slots] = WeakValueDictionary()
        self._claiming = threading.Lock()

    def __call__(self, batch: Batch, rows: Iterable[int], *, first: bool) -> tuple[list[Task], set[int]]:
        """The tasks that can start now, and the rows that need another look once those are done.

        Text that is read by OCR, and features that are made from others, take a further round. In the `first`, a value
        that an earlier batch is making gets no task.
        """
        plan = _Plan(batch, first)
        memes = {row: item for row in rows if isinstance(item := batch.items[row], Meme)}
        if self._needs_text and (bare := {row: meme for row, meme in memes.items() if meme.text is None}):
            self._need(plan, ocr := self._ocr(), bare, fetch=True)
            for row, meme in bare.items():
                if read := batch.value(ocr, meme):
                    memes[row] = batch.items[row] = meme.changed(text=read.text, text_source="ocr")
        for identity in self._identities:
            self._need(plan, identity, memes, fetch=self._fetch)
        if first:
            self._check_new_images(plan, memes)
        tasks = [task for row, task in sorted(plan.tasks.items()) if isinstance(batch.items[row], Meme)]
        return tasks, plan.unfinished

    def _need(self, plan: "_Plan", identity: Identity, memes: Rows, *, fetch: bool) -> None:
        encoder, batch = registry.encoder_of(identity), plan.batch
        addresses = {row: meme.address(identity.reads) for row, meme in memes.items() if not encoder.given(meme)}
        cached, slots = batch.cached[identity.key], batch.slots[identity.key]
        asked = {address for address in addresses.values() if address and address not in slots}
        asked = {address for address in asked if address not in cached or (fetch and cached[address] is None)}
        with self._claiming:
            claimed = self._find(batch, identity, asked, fetch=fetch) if asked else set()
        plan.claimed[identity.key] |= claimed
        missing: Rows = {}
        for row, address in addresses.items():
            if address is None:
                plan.wait_for_text(row, encoder)
            elif (slot := slots.get(address)) and slot.value is None:
                missing[row] = memes[row]
        for parent in identity.parents if missing else ():
            self._need(plan, parent, missing, fetch=True)
        plan.add(encoder, missing, addresses)

    def _find(self, batch: Batch, identity: Identity, addresses: set[str], *, fetch: bool) -> set[str]:
        """Give each a cached value or a slot. Returns those whose slot is new."""
        cached, slots = batch.cached[identity.key], batch.slots[identity.key]
        # In this order: a slot that is gone by now has been committed, so the store has its value.
        self._in_flight[id(batch.slots)] = batch.slots
        for table in list(self._in_flight.values()):
            if shared := table.get(identity.key, {}).keys() & addresses:
                slots.update({address: table[identity.key][address] for address in shared})
                addresses = addresses - shared
        if self._memory_cache and addresses:
            cached.update(found := self._memory_cache.get(identity, addresses))
            addresses = addresses - found.keys()
        if self._store and addresses:
            features = self._store.features
            stored = (
                features.get(identity, addresses) if fetch else dict.fromkeys(features.present(identity, addresses))
            )
            cached.update(stored)
            addresses = addresses - stored.keys()
        slots.update({address: Slot() for address in addresses})
        if slots:
            batch.identities[identity.key] = identity
        return addresses

    def _check_new_images(self, plan: "_Plan", memes: Rows) -> None:
        """A new image is decoded even if no feature needs it: a broken one is no meme."""
        of_images = [one.key for one in self._identities if one.reads == "image"]
        found = [table[key] for key in of_images for table in (plan.batch.cached, plan.batch.slots)]
        hashes = {meme.image_hash for meme in memes.values() if meme.image_hash and not meme.view}
        for table in found:
            hashes = {one for one in hashes if one not in table}
        if hashes and self._store:
            hashes = set(self._store.memes.unused(hashes))
        for row, meme in memes.items() if hashes else ():
            if meme.image_hash in hashes:
                plan.task(row, meme).check = True


class _Plan:
    """One round's tasks."""

    def __init__(self, batch: Batch, first: bool) -> None:
        self.batch, self._first = batch, first
        self.tasks: dict[int, Task] = {}
        self.unfinished: set[int] = set()
        self.claimed: defaultdict[str, set[str]] = defaultdict(set)  # the slots that this round made
        self._assigned: defaultdict[str, set[str]] = defaultdict(set)

    def task(self, row: int, meme: Meme) -> Task:
        if row not in self.tasks:
            self.tasks[row] = Task(row, meme)
        self.tasks[row].meme = meme  # another thread may have read its text since the task was made
        return self.tasks[row]

    def wait_for_text(self, row: int, encoder: Encoder) -> None:
        self.unfinished.add(row)
        if row in self.tasks:
            self.batch.identities[encoder.identity.key] = encoder.identity
        if row in self.tasks and needs_image(encoder) and not encoder.identity.parents:
            self.tasks[row].later.append(encoder.identity)

    def add(self, encoder: Encoder, memes: Rows, addresses: Mapping[int, str | None]) -> None:
        """Each distinct input gets one task, once the values that it is made from are there."""
        identity, batch = encoder.identity, self.batch
        slots, claimed, assigned = batch.slots[identity.key], self.claimed[identity.key], self._assigned[identity.key]
        for row, meme in memes.items():
            try:
                encoder.require(meme)
            except ItemError as error:
                batch.items[row] = meme.problem(error)
                continue
            address = addresses[row] or ""
            is_taken = address in assigned or (self._first and address not in claimed)
            parents = [value for parent in identity.parents if (value := batch.value(parent, meme))]
            if len(parents) < len(identity.parents) or (is_taken and not slots[address].failed):
                self.unfinished.add(row)
                continue
            assigned.add(address)
            if identity.key not in (task := self.task(row, meme)).parents:
                task.identities.append(identity)
                task.parents[identity.key] = parents
