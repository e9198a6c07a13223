"""Let a store's banks overrule the model's decisions."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from memesift.banks.matching import Known, Match, MatchKey, best_match
from memesift.embedder import registry
from memesift.embedder.encoders.words import WORDS
from memesift.embedder.runner import Runner
from memesift.pipeline.extraction.batch import NewValues
from memesift.pipeline.extraction.cached import image_feature
from memesift.pipeline.extraction.extractor import values_of
from memesift.pipeline.extraction.feature_specs import pdq_identity
from memesift.pipeline.scoring.decisions import Values
from memesift.pipeline.scoring.results import Result
from memesift.records import Identity, Meme, Problem
from memesift.store import Store

if TYPE_CHECKING:
    from memesift.banks.index import BankIndex


class BankMatcher:
    """The index only proposes entries, which are then read from the store. So a removed one stops matching at once."""

    def __init__(self, store: Store, runner: Runner, ocr: Identity, *, fast: bool) -> None:
        self._store, self._runner, self._ocr, self._fast = store, runner, ocr, fast
        self._index: BankIndex | None = None
        self._stored_image: Identity | None = None
        self._image: Identity | None = None
        self._pdq, self._indexed = pdq_identity(), 0
        self._lock = threading.Lock()  # FAISS can't search an index while it changes

    def refresh(self) -> list[Identity]:
        """Index the entries that are new, and give the features that a meme now needs."""
        with self._lock:
            return self._refresh()

    def _refresh(self) -> list[Identity]:
        if not (newest := self._store.banks.newest()):
            self._index = None
            return []
        from memesift.banks.index import BankIndex

        image = image_feature(self._store)
        if self._index is None or image != self._stored_image:
            self._index, self._indexed, self._stored_image = BankIndex(), 0, image
            self._image = registry.encoder_of(image).fast() if image and self._fast else image
        if newest > self._indexed:
            for keys, hashes in self._store.banks.hashes(self._indexed, newest):
                self._index.add_hashes(np.fromstring(keys, np.int64, sep=","), hashes)
            memes = self._store.banks.image_hashes(self._indexed, newest)
            vectors = self._store.features.get(image, set(memes.values())) if image else {}
            for key, address in memes.items():
                self._index.add_meme(key, address, vectors[address].array if address in vectors else None)
            self._indexed = newest
        return [self._pdq, WORDS, *([self._image] if self._image else [])]

    def __call__(
        self, memes: Sequence[tuple[Meme, Values]], results: Sequence[Result]
    ) -> tuple[list[Result], NewValues]:
        """The results after the banks, and the texts that had to be read for them."""
        rows = [row for row, (_, values) in enumerate(memes) if self._pdq.key in values and not results[row].error]
        keys, results = {row: self._key(*memes[row]) for row in rows}, list(results)
        with self._lock:
            candidates = {row: found for row, key in keys.items() if (found := self._candidates(key))}
        to_read = [row for row in candidates if memes[row][0].text_source == "given"]
        texts, new = values_of([memes[row][0] for row in to_read], self._ocr, self._store, self._runner)
        for row, text in zip(to_read, texts, strict=True):
            if isinstance(text, Problem):
                results[row] = Result(results[row].id, "error", error=str(text))
                del candidates[row]
            else:
                keys[row] = self._key(memes[row][0], memes[row][1] | {self._ocr.key: text})
        for row, known in candidates.items():
            results[row] = _with_match(results[row], best_match(known, keys[row]))
        return results, new

    def _key(self, meme: Meme, values: Values) -> MatchKey:
        image = values.get(self._image.key) if self._image else None
        return MatchKey.of(meme, values[self._pdq.key], image, values.get(self._ocr.key))

    def _candidates(self, seen: MatchKey) -> list[Known]:
        while (index := self._index) and (keys := index.near(seen)):
            listed = self._store.banks.get(keys)
            if not (removed := keys - listed.keys()):
                return [Known(entry, index.vector(key), bank, action) for key, (bank, action, entry) in listed.items()]
            index.remove(removed)  # they may have crowded out others
        return []


def _with_match(result: Result, match: Match | None) -> Result:
    if match and match.certain:
        return replace(result, match=match, decision=match.action, decided_by="bank")
    if match and match.action == "block" and result.decision == "allow":
        return replace(result, match=match, decision="review", decided_by="bank")
    return replace(result, match=match)
