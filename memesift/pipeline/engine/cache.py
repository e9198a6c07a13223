"""The feature cache gives the values of features for views: from memory, from the store, or by encoding."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from memesift._core.errors import ItemError
from memesift._core.records import Array, Identity, Meme, Value, View
from memesift.embedder.encoders.layout import LAYOUT
from memesift.embedder.memory_cache import MemoryCache
from memesift.embedder.protocols import Advises, for_heads, given_values, stored_form
from memesift.embedder.registry import encoder_of, traits_of
from memesift.embedder.runner import needs_image
from memesift.pipeline.engine import image_tasks, stand_ins
from memesift.pipeline.engine.tasks import ImageFile, Outcome, Task
from memesift.pipeline.engine.timing import Stopwatch
from memesift.store import Store

Request = tuple[Sequence[View], Sequence[Identity]]  # these features of each of these views
NewValues = list[tuple[Identity, dict[str, Value]]]  # by the hash of the input
Encode = Callable[[Sequence[Task]], list[Outcome]]

_NOT_READ = Value()  # the store has it, and that is all that `embed` needs to know


class Slot:
    """A slot holds one value. All the batches in flight that need the value share its slot, so it is encoded once."""

    __slots__ = ("claim", "is_in_store", "value")

    def __init__(self, value: Value | None = None, *, is_in_store: bool = False) -> None:
        self.value = value
        self.is_in_store = is_in_store
        self.claim: threading.Event | None = None  # set when the batch that took it on has finished, or failed


class Need(NamedTuple):
    """A need is one feature of one view that has to be encoded, with the slot that awaits the value."""

    view: View
    feature: Identity
    slot: Slot


@dataclass
class Job:
    """A job holds the settings, counts and lock that the caches of its batches share."""

    store: Store | None
    memory: MemoryCache | None
    encode: Encode
    stopwatch: Stopwatch
    embedded: frozenset[str] = frozenset()  # the keys of the features that the job is to store. Nothing stands in
    unread: frozenset[str] = frozenset()  # the keys of the features whose stored values it does not need
    is_rough: bool = False  # whether a fast value stands in even where the exact one could be made
    encoded: int = 0  # inputs that it has run through a network
    approximated: Counter[str] = field(default_factory=Counter)  # fast values that stood in, by encoder
    # A cache lives as long as its batch, and so until the store has its values.
    in_flight: WeakSet[FeatureCache] = field(default_factory=WeakSet)
    lock: threading.Lock = field(default_factory=threading.Lock)


class FeatureCache:
    """It holds the values of one batch, and the new ones until they are committed. One thread uses it at a time."""

    def __init__(self, job: Job, parent: FeatureCache | None = None) -> None:
        """A `parent` stays in flight as long as this cache, so that what it has looked up is not asked for again."""
        self._job = job
        self._parent = parent
        self._slots: dict[str, dict[str, Slot]] = {}  # by the identity's key, and then by the input's hash
        self._identities: dict[str, Identity] = {}
        self._stand_ins: defaultdict[str, dict[str, Value]] = defaultdict(dict)
        self._failures: dict[int, tuple[View, ItemError]] = {}  # by the view's `id`, which holding it keeps unique
        self._file_errors: dict[ImageFile, ItemError | None] = {}
        with job.lock:
            job.in_flight.add(self)

    def fill(self, *requests: Request, encode: Encode | None = None) -> None:
        """Find these values, or make them with the job's encoders, unless `encode` takes their place.

        A view that can't be encoded then has a `failure`. A stored meme whose file is gone just lacks its value.
        """
        needs = self.needs(*requests)
        while needs:
            ready = [need for need in needs if not need.feature.parents or self._parent_values(need)]
            if not ready:
                return
            self._encode(ready, encode or self._job.encode)
            needs = [need for need in needs if need.slot.value is None and id(need.view) not in self._failures]

    def needs(self, *requests: Request) -> list[Need]:
        """Look these values up, and return those that would have to be encoded."""
        needs = []
        with self._job.stopwatch("look up"):
            for views, features in requests:
                for feature in features:
                    needs += self._needs_of(feature, views)
        return [need for need in needs if id(need.view) not in self._failures]

    def values(self, views: Sequence[View], feature: Identity) -> list[Value | None]:
        """Return each view's value as `fill` has found it, or None.

        A value that a meme brings along, such as its caption, comes first.
        """
        key = stored_form(feature).key
        slots = self._slots.get(key, {})
        borrowed = self._stand_ins[key]
        values = []
        for view, given in zip(views, given_values(feature, views), strict=True):
            address = view.address(feature.reads) or ""
            slot = slots.get(address)
            value = slot.value if slot else None
            values.append(given or value or borrowed.get(address))
        return values

    def value(self, view: View, feature: Identity) -> Value | None:
        """Return one view's value as `fill` has found it, or None."""
        return self.values([view], feature)[0]

    def inputs(self, views: Sequence[View], features: Mapping[str, Identity]) -> dict[str, Array]:
        """Return the arrays that a head takes, for views that have all these values."""
        return {name: as_input(feature, self.values(views, feature)) for name, feature in features.items()}

    @property
    def has_errors(self) -> bool:
        """Tell whether any view could not be encoded, or any stored meme's file could not be read."""
        return bool(self._failures) or any(self._file_errors.values())

    def failure(self, views: Iterable[View]) -> ItemError | None:
        """Return why one of these views could not be encoded, if that is so."""
        for view in views:
            if id(view) in self._failures:
                _, error = self._failures[id(view)]
                return error
        return None

    def file_error(self, meme: Meme) -> ItemError | None:
        """Return why a stored meme's file could not be read, if it was needed and that is so."""
        return self._file_errors.get(ImageFile.of(meme)) if self._file_errors else None

    def to_commit(self, *, with_stored: bool = False) -> NewValues:
        """Return the values that the store lacked. `with_stored` adds the others, which it may have lost since."""
        new_values = []
        for key, identity in self._identities.items():
            values = {
                address: slot.value
                for address, slot in self._slots[key].items()
                if slot.value and (with_stored or not slot.is_in_store)
            }
            if values and traits_of(identity).stored:
                new_values.append((identity, values))
        return new_values

    def found_in_store(self, feature: Identity) -> set[str]:
        """Return the hashes of the inputs whose values the store had when they were looked up."""
        return {address for address, slot in self._slots.get(feature.key, {}).items() if slot.is_in_store}

    def _needs_of(self, feature: Identity, views: Sequence[View]) -> list[Need]:
        """Look one feature up for these views. Return what has to be encoded, with the needs of its parents first."""
        source = stored_form(feature)
        given = given_values(feature, views)
        not_given = [view for view, value in zip(views, given, strict=True) if not value]
        addressed = [(view, view.address(feature.reads)) for view in not_given]
        slots = self._look_up(source, [address for _, address in addressed if address])
        lacking = [(view, address) for view, address in addressed if address and slots[address].value is None]
        if any(view.meme.is_stored for view, _ in lacking):
            lacking = self._without_stand_ins(source, lacking)

        # The cache keeps a post's values as those of a text, and a need remembers which words to read.
        wanted = feature if feature.reads == "post" else source
        encoder = encoder_of(feature)
        refusal = encoder.refusal() if isinstance(encoder, Advises) else None
        needs = []
        for view, address in lacking:
            if refusal:
                self._failures[id(view)] = view, ItemError(refusal)
            else:
                needs.append(Need(view, wanted, slots[address]))

        parent_needs = []
        for parent in source.parents:
            parent_needs += self._needs_of(parent, [need.view for need in needs])
        return parent_needs + needs

    def _look_up(self, identity: Identity, addresses: Sequence[str]) -> dict[str, Slot]:
        """Give each input's hash a slot, and return all the feature's slots by hash.

        The value comes from another batch, from memory or from the store. A slot stays empty if none has it.
        """
        job = self._job
        slots = self._slots.get(identity.key, {})
        new_addresses = [address for address in dict.fromkeys(addresses) if address not in slots]
        if not new_addresses:
            return slots
        known_slots: dict[str, Slot] = {}
        unknown = set(new_addresses)
        with job.lock:
            # The batches come before the store: one that is gone by now has been committed.
            for other in list(job.in_flight):
                other_slots = other._slots.get(identity.key, {})
                shared = other_slots.keys() & unknown
                known_slots.update({address: other_slots[address] for address in shared})
                unknown -= shared
            if job.memory and unknown:
                remembered = job.memory.get(identity, unknown)
                known_slots.update({address: Slot(value) for address, value in remembered.items()})
                unknown -= remembered.keys()
            if job.store and unknown:
                stored = _from_store(job.store, identity, unknown, is_read=identity.key not in job.unread)
                known_slots.update({address: Slot(value, is_in_store=True) for address, value in stored.items()})
            slots.update({address: known_slots.get(address) or Slot() for address in new_addresses})
            self._slots[identity.key] = slots
            self._identities[identity.key] = identity
        return slots

    def _without_stand_ins(self, identity: Identity, lacking: list[tuple[View, str]]) -> list[tuple[View, str]]:
        """Borrow stand-ins for stored memes. Return the views, with their hashes, that remain and can be encoded."""
        if identity.key not in self._job.embedded:
            stored_addresses = {address for view, address in lacking if view.meme.is_stored}
            self._borrow(identity, stand_ins.equivalents(identity), stored_addresses)
            if self._job.is_rough:
                self._approximate(identity, stored_addresses)
        borrowed = self._stand_ins[identity.key]
        lacking = [(view, address) for view, address in lacking if address not in borrowed]
        if not needs_image(encoder_of(identity)):
            return lacking
        gone = {address for view, address in lacking if self._is_gone(view.meme)}
        if identity.key not in self._job.embedded:
            self._approximate(identity, gone)
        return [(view, address) for view, address in lacking if not self._is_gone(view.meme)]

    def _approximate(self, identity: Identity, addresses: set[str]) -> None:
        """Let stored fast values stand in for the exact ones of these inputs, and count them for the job's notes."""
        count = self._borrow(identity, stand_ins.approximations(identity), addresses)
        with self._job.lock:
            self._job.approximated += Counter({identity.encoder: count})

    def _borrow(self, identity: Identity, others: Sequence[Identity], addresses: set[str]) -> int:
        """Let the stored values of the `others` stand in for this feature's, and return how many there were."""
        borrowed = self._stand_ins[identity.key]
        before = len(borrowed)
        for other in others:
            if self._job.store and addresses - borrowed.keys():
                borrowed |= self._job.store.features.get(other, addresses - borrowed.keys())
        return len(borrowed) - before

    def _is_gone(self, meme: Meme) -> bool:
        """Tell whether a stored meme's file is missing or has changed, and remember the error for `file_error`."""
        if not meme.is_stored:
            return False
        file = ImageFile.of(meme)
        if file not in self._file_errors:
            try:
                image_tasks.read_unchanged(file)
                self._file_errors[file] = None
            except ItemError as error:
                self._file_errors[file] = ItemError(str(error))  # without its traceback, which holds this cache
        return self._file_errors[file] is not None

    def _parent_values(self, need: Need) -> list[Value]:
        """Return the values that the needed feature is computed from, or an empty list while any of them is lacking."""
        values = [self.value(need.view, parent) for parent in need.feature.parents]
        return [value for value in values if value] if all(values) else []

    def _encode(self, needs: Sequence[Need], encode: Encode) -> None:
        """Encode the needs that no other batch has claimed, and then wait for the batches that claimed the rest."""
        claim = threading.Event()
        to_encode = []
        awaited = set()
        with self._job.lock:
            for need in needs:
                slot = need.slot
                if slot.value is not None:
                    continue
                if slot.claim is None:
                    slot.claim = claim
                    to_encode.append(need)
                elif slot.claim.is_set():  # it failed for another meme, and may still work from this one's file
                    to_encode.append(need)
                else:
                    awaited.add(slot.claim)
        try:
            if to_encode:
                self._record(to_encode, encode(self._tasks(to_encode)))
        finally:
            claim.set()
        for other in awaited:
            other.wait()

    def _tasks(self, needs: Sequence[Need]) -> list[Task]:
        """Turn each need into a task that an executor can run."""
        features = {need.feature.key: need.feature for need in needs}
        takes_pixels = {key: needs_image(encoder_of(feature)) for key, feature in features.items()}
        tasks = []
        for need in needs:
            view, feature, _ = need
            file = ImageFile.of(view.meme) if takes_pixels[feature.key] else None
            parents = self._parent_values(need) if feature.parents else ()
            text = view.words(feature.reads)
            task = Task(identity=feature, file=file, frame=view.frame, region=view.region, text=text, parents=parents)
            tasks.append(task)
        return tasks

    def _record(self, needs: Sequence[Need], outcomes: Sequence[Outcome]) -> None:
        """Put each new value in its slot and in the memory cache, and record each error as its view's failure."""
        made = []
        for need, outcome in zip(needs, outcomes, strict=True):
            if isinstance(outcome, ItemError):
                self._failures[id(need.view)] = need.view, outcome
            elif need.slot.value is None:
                need.slot.value = outcome
                made.append((need, outcome))
        with self._job.lock:
            self._job.encoded += sum(1 for need, _ in made if need.feature.revision)
        if self._job.memory:
            for (view, feature, _), value in made:
                self._job.memory.put(stored_form(feature), {view.address(feature.reads) or "": value})


def _from_store(store: Store, identity: Identity, addresses: set[str], *, is_read: bool) -> dict[str, Value]:
    """Return the store's values of these inputs, by hash. Unless `is_read`, a placeholder marks each as present."""
    if identity.key == LAYOUT.key:
        return {address: Value(text=layout) for address, layout in store.memes.layouts(addresses).items()}
    if is_read:
        return store.features.get(identity, addresses)
    return dict.fromkeys(store.features.present(identity, addresses), _NOT_READ)


def as_input(feature: Identity, values: Sequence[Value | None]) -> Array:
    """Stack the values as a head takes them, and refuse any that is None. Tokens, being large, stay in float16."""
    present = [value for value in values if value is not None]
    if len(present) < len(values):
        raise ValueError(f"{len(values) - len(present)} values of `{feature.encoder}` were never filled in")
    if feature.kind == "text":
        return np.array([value.text for value in present], dtype=object)
    if feature.kind == "tokens":
        return np.array([value.array for value in present], dtype=np.float16)
    return for_heads(feature, np.array([value.array for value in present], dtype=np.float32))
