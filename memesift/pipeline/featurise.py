"""Get a stream of memes their features, encoding only what the store lacks.

Threads read, hash, decode and resize ahead. The caller's thread encodes a window of memes at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from memesift.embedder.runner import Runner
from memesift.embedder.threads import cores, prefetch
from memesift.errors import InputError, ItemError
from memesift.pipeline import decoding
from memesift.pipeline.choose import ocr_identity
from memesift.records import GIVEN_CAPTION, Identity, Meme, Problem, Value, digest
from memesift.sources import pictures
from memesift.store import Store

_THREADS = min(16, cores())
_MOST_MEMES = 512  # in a window, however few of them need encoding
_MOST_BYTES = 200_000_000  # of the fleeting pictures in a window

T = TypeVar("T")
R = TypeVar("R")
Fresh = list[tuple[Identity, dict[str, Value]]]


@dataclass
class Item:
    meme: Meme
    content: bytes | None = None  # the picture's file, until it is decoded
    prepared: dict[str, Any] = field(default_factory=dict)  # by identity key
    problem: Problem | None = None
    lacking: bool = False  # whether a thread found any picture feature missing


@dataclass
class Window:
    """One result for each input, in order, and the values that were encoded for them."""

    results: list[Meme | Problem]
    fresh: Fresh

    @property
    def memes(self) -> list[Meme]:
        return [result for result in self.results if isinstance(result, Meme)]


def read_pictures(memes: Iterable[Meme | Problem]) -> Iterator[Item | Problem]:
    """Read and hash each picture whose hash is not yet known."""

    def read(meme: Meme | Problem) -> Item | Problem:
        if isinstance(meme, Problem):
            return meme
        if meme.picture_hash:
            return Item(meme)
        try:
            content = pictures.read(meme.picture) if meme.content is None else meme.content
        except ItemError as error:
            return meme.problem(error)
        return Item(replace(meme, picture_hash=digest(content), content=content if meme.fleeting else None), content)

    return in_threads(read, memes)


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    return prefetch(work, items, ahead=lambda: 2 * _THREADS, threads=_THREADS)


class Featuriser:
    def __init__(self, identities: Iterable[Identity], store: Store | None, runner: Runner) -> None:
        unique = list({identity.source.key: identity.source for identity in identities}.values())
        if any(identity.decoder not in (None, pictures.DECODER_VERSION) for identity in unique):
            raise InputError("These features are of pictures as a newer memesift decodes them. Upgrade it.")
        self._of_pictures = [identity for identity in unique if identity.reads != "text"]
        self._of_texts = [identity for identity in unique if identity.reads != "picture"]
        self._store = store
        self.runner = runner

    @cached_property
    def ocr(self) -> Identity:
        return self.runner.ocr or ocr_identity(self._store.features.named() if self._store else None)

    def windows(self, items: Iterable[Item | Problem]) -> Iterator[Window]:
        window: list[Item | Problem] = []
        unencoded = held = 0
        for item in prefetch(self._look_ahead, items, ahead=lambda: self.runner.window, threads=_THREADS):
            window.append(item)
            unencoded += isinstance(item, Item) and item.lacking and bool(self._missing_of_picture(item.meme))
            held += len(item.meme.content or b"") if isinstance(item, Item) else 0
            if unencoded >= self.runner.window or len(window) >= _MOST_MEMES or held >= _MOST_BYTES:
                yield self._encode(window)
                window, unencoded, held = [], 0, 0
        if window:
            yield self._encode(window)

    def values(self, window: Window, identity: Identity) -> list[Value | None]:
        """For `window.memes`. None only if the value was deleted from the store in the meantime."""
        fresh = {a: value for made, values in window.fresh if made == identity.source for a, value in values.items()}
        memes = window.memes
        addresses = [meme.address(identity.reads) or "" for meme in memes]
        at_hand = [
            meme.given(identity) or fresh.get(address) or self.runner.recent.get(identity.source, address)
            for meme, address in zip(memes, addresses, strict=True)
        ]
        rest = [meme for meme, value in zip(memes, at_hand, strict=True) if value is None]
        stored = iter(self._store.values(identity, rest) if self._store and rest else ())
        return [value or next(stored, None) for value in at_hand]

    def _missing(self, meme: Meme, identities: Iterable[Identity]) -> list[Identity]:
        """Those that neither the meme nor the store has, each after the missing ones that it is made from."""
        missing = []
        for identity in identities:
            address = meme.address(identity.reads) or ""
            at_hand = meme.given(identity) or self.runner.recent.get(identity, address)
            if not (at_hand or (self._store and self._store.features.present(identity, [address]))):
                missing += [*self._missing(meme, identity.parents), identity]
        return list({identity.key: identity for identity in missing}.values())

    def _missing_of_picture(self, meme: Meme) -> list[Identity]:
        to_read = [self.ocr] if meme.text is None and self._of_texts else []
        return self._missing(meme, self._of_pictures + to_read)

    def _look_ahead(self, item: Item | Problem) -> Item | Problem:
        """Keeps only what the encoders take, since a decoded picture can be hundreds of MB."""
        if isinstance(item, Item):
            content, item.content = item.content, None
            missing = self._missing_of_picture(item.meme)
            item.lacking, ready = bool(missing), [identity for identity in missing if not identity.parents]
            try:
                if GIVEN_CAPTION in missing:
                    raise ItemError("has no caption, and this model takes them from a label file's `caption` column")
                # A new picture is decoded even if no feature needs it: a broken one is no meme.
                if ready or (content is not None and not self._is_known(item.meme)):
                    item.prepared |= decoding.prepare(
                        reread(item.meme) if content is None else content, ready, self.runner
                    )
            except ItemError as error:
                item.problem = item.meme.problem(error)
        return item

    def _is_known(self, meme: Meme) -> bool:
        return bool(self._store and not self._store.memes.unused([meme.picture_hash or ""]))

    def _encode(self, window: Sequence[Item | Problem]) -> Window:
        """What is missing is asked again here, as the store has moved on since the threads looked."""
        items = [item for item in window if isinstance(item, Item)]
        fresh: Fresh = []
        self._make(items, fresh, lambda meme: [i for i in self._missing_of_picture(meme) if i.reads == "picture"])
        if self._of_texts:
            self._add_printed_text([item for item in items if item.meme.text is None], fresh)
            by_length = sorted(items, key=lambda item: len(item.meme.text or ""))  # so that batches need little padding
            self._make(
                by_length, fresh, lambda meme: [i for i in self._missing(meme, self._of_texts) if i.reads != "picture"]
            )
        results = [item if isinstance(item, Problem) else item.problem or item.meme for item in window]
        return Window(results, [(identity, values) for identity, values in fresh if values])

    def _make(self, items: list[Item], fresh: Fresh, missing: Callable[[Meme], list[Identity]]) -> None:
        wanted: dict[str, tuple[Identity, list[Item]]] = {}
        for item in items:
            for identity in () if item.problem else missing(item.meme):
                wanted.setdefault(identity.key, (identity, []))[1].append(item)
        for identity, users in sorted(wanted.values(), key=lambda pair: _depth(pair[0])):
            self._prepare_rest(identity, [i for i in users if not i.problem and identity.key not in i.prepared], fresh)
            fresh.append((identity, self._run(identity, users)))

    def _prepare_rest(self, identity: Identity, items: list[Item], fresh: Fresh) -> None:
        """Texts, and the features that had to wait for those that they are made from."""
        window = Window([item.meme for item in items], fresh)
        columns = [self.values(window, parent) for parent in identity.parents]

        def prepare(place: int) -> None:
            item, parents = items[place], [value for column in columns if (value := column[place])]
            try:
                if len(parents) < len(columns):
                    raise ItemError("one of its features left the store while this job ran. Run it again.")
                blind = identity.reads == "text" or identity.encoder == "tags"
                shown = item.meme.text if blind else pictures.decode(reread(item.meme), decoding.side_for(identity))
                item.prepared[identity.key] = self.runner.prepare(identity, shown, parents)
            except ItemError as error:
                item.problem = item.meme.problem(error)

        list(prefetch(prepare, range(len(items)), ahead=lambda: _THREADS, threads=_THREADS))

    def _add_printed_text(self, items: list[Item], fresh: Fresh) -> None:
        if not items:
            return
        window = Window([item.meme for item in items], fresh)
        for item, value in zip(items, self.values(window, self.ocr), strict=True):
            if value is not None:
                item.meme = replace(item.meme, text=value.text, text_source="ocr")
            elif not item.problem:
                item.problem = item.meme.problem("its text left the store while this job ran. Run it again.")

    def _run(self, identity: Identity, items: list[Item]) -> dict[str, Value]:
        """Each distinct input once."""
        ready = [(item.meme.address(identity.reads) or "", item) for item in items if not item.problem]
        inputs = {}
        for address, item in ready:
            prepared = item.prepared.pop(identity.key)
            inputs[address] = (prepared, item.meme.text) if identity.reads == "both" else prepared
        outputs = dict(zip(inputs, self.runner.encode(identity, list(inputs.values())), strict=True))
        for address, item in ready:
            if isinstance(outputs[address], ItemError):
                item.problem = item.meme.problem(outputs[address])
        values = {address: value for address, value in outputs.items() if isinstance(value, Value)}
        for address, value in values.items():
            self.runner.recent.put(identity, address, value)
        return values


def features_of(
    meme: Meme, identities: Sequence[Identity], store: Store | None, runner: Runner
) -> tuple[Meme, list[Value]]:
    """One meme, with its picture's hash and any text that had to be read, and its values."""
    stored = [store.values(identity, [meme])[0] for identity in identities] if store and meme.picture_hash else [None]
    if all(stored):
        return meme, [value for value in stored if value]
    featuriser, only_text = Featuriser(identities, store, runner), not meme.picture.name and meme.content is None
    (window,) = featuriser.windows([Item(meme)] if only_text else read_pictures([meme]))
    if isinstance(result := window.results[0], Problem):
        raise InputError(str(result))
    values = [value for identity in identities if (value := featuriser.values(window, identity)[0])]
    if len(values) < len(identities):
        raise InputError(str(meme.problem("its features have just left the store. Try again.")))
    return result, values


def _depth(identity: Identity) -> int:
    return max((1 + _depth(parent) for parent in identity.parents), default=0)


def reread(meme: Meme) -> bytes:
    content = pictures.read(meme.picture) if meme.content is None else meme.content
    if digest(content) != meme.picture_hash:
        raise ItemError("the picture has changed since it was imported. Embed its source again.")
    return content
