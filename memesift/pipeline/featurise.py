"""Get a stream of memes their features, encoding only what the store lacks.

Threads read, hash, decode and resize ahead. The caller's thread encodes a window of memes at a time.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from memesift.embedder.runner import Runner, prefetch
from memesift.errors import ItemError
from memesift.pipeline.choose import ocr_identity
from memesift.records import WORDS, Identity, Meme, Problem, Value, digest
from memesift.sources import pictures
from memesift.store import Store

_THREADS = min(16, os.cpu_count() or 1)
_MOST_MEMES = 512  # in a window, however few of them need encoding


@dataclass
class Item:
    meme: Meme
    content: bytes | None = None  # the picture's file, until it is decoded
    prepared: dict[str, Any] = field(default_factory=dict)  # by identity key
    problem: Problem | None = None


@dataclass
class Window:
    """One result for each input, in order, and the values that were encoded for them."""

    results: list[Meme | Problem]
    fresh: list[tuple[Identity, dict[str, Value]]]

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
            content = pictures.read(meme.picture)
        except ItemError as error:
            return meme.problem(error)
        return Item(replace(meme, picture_hash=digest(content)), content)

    return prefetch(read, memes, ahead=lambda: 2 * _THREADS, threads=_THREADS)


class Featuriser:
    def __init__(self, identities: Iterable[Identity], store: Store | None, device: str) -> None:
        unique = list({identity.key: identity for identity in identities}.values())
        self._of_pictures = [identity for identity in unique if identity.reads == "picture"]
        self._of_texts = [identity for identity in unique if identity.reads == "text" and identity != WORDS]
        self._needs_text = any(identity.reads == "text" for identity in unique)
        self._store = store
        self.runner = Runner(device)

    @cached_property
    def _ocr(self) -> Identity:
        return ocr_identity()

    def windows(self, items: Iterable[Item | Problem]) -> Iterator[Window]:
        window: list[Item | Problem] = []
        unencoded = 0
        for item in prefetch(self._prepare, items, ahead=lambda: self.runner.window, threads=_THREADS):
            window.append(item)
            unencoded += isinstance(item, Item) and bool(item.prepared) and bool(self._missing(item.meme))
            if unencoded >= self.runner.window or len(window) >= _MOST_MEMES:
                yield self._encode(window)
                window, unencoded = [], 0
        if window:
            yield self._encode(window)

    def values(self, window: Window, identity: Identity) -> list[Value | None]:
        """For `window.memes`. None only if the value was deleted from the store in the meantime."""
        if identity == WORDS:
            return [Value(text=meme.text) for meme in window.memes]
        fresh = next((values for encoded, values in window.fresh if encoded == identity), {})
        stored = self._store.values(identity, window.memes) if self._store else [None] * len(window.memes)
        addresses = [meme.address(identity.reads) or "" for meme in window.memes]
        return [fresh.get(address, value) for address, value in zip(addresses, stored, strict=True)]

    def _present(self, identity: Identity, addresses: Iterable[str]) -> set[str]:
        return self._store.features.present(identity, addresses) if self._store else set()

    def _missing(self, meme: Meme) -> list[Identity]:
        """The picture features that this meme needs and the store lacks."""
        needed = list(self._of_pictures)
        if meme.text is None and self._needs_text and self._ocr not in needed:
            needed.append(self._ocr)
        return [identity for identity in needed if not self._present(identity, [meme.picture_hash or ""])]

    def _prepare(self, item: Item | Problem) -> Item | Problem:
        """Keeps only what the encoders take, since a decoded picture can be hundreds of MB."""
        if isinstance(item, Item):
            content, item.content = item.content, None
            missing = [identity for identity in self._missing(item.meme) if identity.key not in item.prepared]
            try:
                # Without a picture feature, a new picture is still decoded: a broken one is no meme.
                if missing or (content is not None and not self._of_pictures and not self._is_known(item.meme)):
                    picture = pictures.decode(_reread(item.meme) if content is None else content)
                    item.prepared |= {identity.key: self.runner.prepare(identity, picture) for identity in missing}
            except ItemError as error:
                item.problem = item.meme.problem(error)
        return item

    def _is_known(self, meme: Meme) -> bool:
        return bool(self._store and not self._store.memes.unused([meme.picture_hash or ""]))

    def _encode(self, window: Sequence[Item | Problem]) -> Window:
        items = [item for item in window if isinstance(item, Item)]
        wanted: dict[str, tuple[Identity, list[Item]]] = {}
        for item in items:
            # Asked again, as the store has moved on since the thread looked.
            for identity in () if item.problem else self._missing(item.meme):
                if identity.key not in item.prepared:
                    self._prepare(item)
                wanted.setdefault(identity.key, (identity, []))[1].append(item)
        fresh = [(identity, self._run(identity, users)) for identity, users in wanted.values()]
        if self._needs_text:
            self._add_printed_text([item for item in items if item.meme.text is None], fresh)
        for identity in self._of_texts:
            fresh.append((identity, self._run_texts(identity, [item for item in items if not item.problem])))
        results = [item if isinstance(item, Problem) else item.problem or item.meme for item in window]
        return Window(results, [(identity, values) for identity, values in fresh if values])

    def _add_printed_text(self, items: list[Item], fresh: list[tuple[Identity, dict[str, Value]]]) -> None:
        if not items:
            return
        window = Window([item.meme for item in items], fresh)
        for item, value in zip(items, self.values(window, self._ocr), strict=True):
            if value is not None:
                item.meme = replace(item.meme, text=value.text, text_source="ocr")
            elif not item.problem:
                item.problem = item.meme.problem("its text left the store while this job ran. Run it again.")

    def _run_texts(self, identity: Identity, items: list[Item]) -> dict[str, Value]:
        present = self._present(identity, [item.meme.address("text") or "" for item in items])
        lacking = [item for item in items if item.meme.address("text") not in present]
        lacking.sort(key=lambda item: len(item.meme.text or ""))  # so that a batch needs little padding
        for item in lacking:
            item.prepared[identity.key] = self.runner.prepare(identity, item.meme.text)
        return self._run(identity, lacking)

    def _run(self, identity: Identity, items: list[Item]) -> dict[str, Value]:
        """Each distinct input once."""
        ready = [(item.meme.address(identity.reads) or "", item) for item in items if not item.problem]
        inputs = {address: item.prepared.pop(identity.key) for address, item in ready}
        outputs = dict(zip(inputs, self.runner.encode(identity, list(inputs.values())), strict=True))
        for address, item in ready:
            if isinstance(outputs[address], ItemError):
                item.problem = item.meme.problem(outputs[address])
        return {address: value for address, value in outputs.items() if isinstance(value, Value)}


def _reread(meme: Meme) -> bytes:
    content = pictures.read(meme.picture)
    if digest(content) != meme.picture_hash:
        raise ItemError("the picture has changed since it was imported. Embed its source again.")
    return content
