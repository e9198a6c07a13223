"""The look-up stage: ask the store once for each feature of a batch, and turn what is missing into tasks."""

import threading
from collections.abc import Callable, Iterable, Sequence
from weakref import WeakValueDictionary

from memesift.embedder import registry
from memesift.embedder.encoder import Encoder
from memesift.embedder.recent import Recent
from memesift.embedder.runner import needs_image
from memesift.errors import ItemError
from memesift.pipeline.extraction.batch import Batch, Slot, Task
from memesift.records import Identity, Meme
from memesift.store import Store

Rows = dict[int, Meme]  # by their place in a batch


class Lookup:
    """With `fetch`, cached values are read. Without, it is enough that the store has them."""

    def __init__(
        self,
        identities: Sequence[Identity],
        ocr: Callable[[], Identity],
        store: Store | None,
        recent: Recent | None,
        *,
        fetch: bool,
    ) -> None:
        self._identities, self._ocr = identities, ocr
        self._store, self._recent, self._fetch = store, recent, fetch
        self._needs_text = any(identity.reads != "picture" for identity in identities)
        # A slot lives as long as a batch that holds it, and so until the store has its value.
        self._in_flight: WeakValueDictionary[tuple[str, str], Slot] = WeakValueDictionary()
        self._claiming = threading.Lock()

    def __call__(self, batch: Batch, rows: Iterable[int], *, first: bool) -> tuple[list[Task], set[int]]:
        """The tasks that can start now, and all the rows that still lack something.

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
        return tasks, plan.unfinished | set(plan.tasks)

    def _need(self, plan: "_Plan", identity: Identity, memes: Rows, *, fetch: bool) -> None:
        encoder, batch = registry.encoder_of(identity), plan.batch
        addresses = {row: meme.address(identity.reads) for row, meme in memes.items() if not encoder.given(meme)}
        cached, slots = batch.cached[identity.key], batch.slots[identity.key]
        asked = {address for address in addresses.values() if address and address not in slots}
        asked = {address for address in asked if address not in cached or (fetch and cached[address] is None)}
        plan.claimed |= {(identity.key, address) for address in self._find(batch, identity, asked, fetch=fetch)}
        missing: Rows = {}
        for row, address in addresses.items():
            if address is None:
                plan.wait_for_text(row, encoder)
            elif (slot := slots.get(address)) and slot.value is None:
                missing[row] = memes[row]
        for parent in identity.parents if missing else ():
            self._need(plan, parent, missing, fetch=True)
        for row, meme in missing.items():
            plan.add(row, meme, encoder, addresses[row] or "")

    def _find(self, batch: Batch, identity: Identity, addresses: set[str], *, fetch: bool) -> set[str]:
        """Give each a cached value or a slot. Returns those whose slot is new."""
        cached, slots = batch.cached[identity.key], batch.slots[identity.key]
        # In this order: a slot that is gone by now has been committed, so the store has its value.
        if self._in_flight:
            slots.update({one: slot for one in addresses if (slot := self._in_flight.get((identity.key, one)))})
            addresses = {address for address in addresses if address not in slots}
        if self._recent and addresses:
            cached.update(found := self._recent.get(identity, addresses))
            addresses = addresses - found.keys()
        if self._store and addresses:
            features = self._store.features
            stored = (
                features.get(identity, addresses) if fetch else dict.fromkeys(features.present(identity, addresses))
            )
            cached.update(stored)
            addresses = addresses - stored.keys()
        with self._claiming:
            slots.update({one: self._in_flight.setdefault((identity.key, one), Slot()) for one in addresses})
        if slots:
            batch.identities[identity.key] = identity
        return addresses

    def _check_new_images(self, plan: "_Plan", memes: Rows) -> None:
        """A new image is decoded even if no feature needs it: a broken one is no meme."""
        of_images = [one.key for one in self._identities if one.reads == "picture"]
        found = [table[key] for key in of_images for table in (plan.batch.cached, plan.batch.slots)]
        hashes = {meme.picture_hash for meme in memes.values() if meme.picture_hash}
        for table in found:
            hashes = {one for one in hashes if one not in table}
        if hashes and self._store:
            hashes = set(self._store.memes.unused(hashes))
        for row, meme in memes.items() if hashes else ():
            if meme.picture_hash in hashes:
                plan.task(row, meme).check = True


class _Plan:
    """One round's tasks."""

    def __init__(self, batch: Batch, first: bool) -> None:
        self.batch, self._first = batch, first
        self.tasks: dict[int, Task] = {}
        self.unfinished: set[int] = set()
        self.claimed: set[tuple[str, str]] = set()  # the slots that this round made
        self._assigned: set[tuple[str, str]] = set()

    def task(self, row: int, meme: Meme) -> Task:
        if row not in self.tasks:
            self.tasks[row] = Task(row, meme)
        return self.tasks[row]

    def wait_for_text(self, row: int, encoder: Encoder) -> None:
        self.unfinished.add(row)
        if row in self.tasks and needs_image(encoder) and not encoder.identity.parents:
            self.tasks[row].later.append(encoder.identity)

    def add(self, row: int, meme: Meme, encoder: Encoder, address: str) -> None:
        """Each distinct input gets one task, once the values that it is made from are there."""
        identity, name = encoder.identity, (encoder.identity.key, address)
        self.unfinished.add(row)
        try:
            encoder.require(meme)
        except ItemError as error:
            self.batch.items[row] = meme.problem(error)
            return
        parents = [value for parent in identity.parents if (value := self.batch.value(parent, meme))]
        is_taken = name in self._assigned or (self._first and name not in self.claimed)
        if len(parents) < len(identity.parents) or (is_taken and not self.batch.slots[identity.key][address].failed):
            return
        self._assigned.add(name)
        task = self.task(row, meme)
        if identity.key not in task.parents:
            task.identities.append(identity)
            task.parents[identity.key] = parents
