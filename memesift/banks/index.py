"""Which of the banks' entries an image may be a copy of. It holds their keys, and grows in place."""

from collections import defaultdict
from collections.abc import Collection

import faiss
import numpy as np

from memesift.banks.matching import MIN_COSINE, PDQ_DISTANCE, MatchKey
from memesift.records import Array, l2_normalise

_CANDIDATES = 200  # by their vectors


class BankIndex:
    """A hash takes 40 bytes, and a stored meme 3 KB."""

    def __init__(self) -> None:
        self._hashes = faiss.IndexBinaryIDMap(faiss.IndexBinaryFlat(256))
        self._vectors: faiss.IndexIDMap2 | None = None
        self._embedded: set[int] = set()
        self._files: defaultdict[str | None, set[int]] = defaultdict(set)

    def add_hashes(self, keys: Array, hashes: str) -> None:
        """`hashes` are the hex digits of them all."""
        self._hashes.add_with_ids(_bits(hashes), keys)

    def add_meme(self, key: int, image_hash: str, vector: Array | None) -> None:
        self._files[image_hash].add(key)
        if vector is not None:
            self._vectors = self._vectors or faiss.IndexIDMap2(faiss.IndexFlatIP(len(vector)))
            self._vectors.add_with_ids(_unit(vector), np.array([key]))
            self._embedded.add(key)

    def remove(self, keys: Collection[int]) -> None:
        for index in filter(None, (self._hashes, self._vectors)):
            index.remove_ids(np.array(list(keys)))
        for held in (self._embedded, *self._files.values()):
            held.difference_update(keys)

    def vector(self, key: int) -> Array | None:
        return self._vectors.reconstruct(key) if self._vectors and key in self._embedded else None

    def near(self, seen: MatchKey) -> set[int]:
        keys = set(self._files.get(seen.entry.image_hash, ()))
        if seen.entry.pdq:
            keys.update(self._hashes.range_search(_bits(seen.entry.pdq), PDQ_DISTANCE + 1)[2].tolist())  # it is strict
        if self._vectors and seen.vector is not None:
            cosines, found = self._vectors.search(_unit(seen.vector), _CANDIDATES)
            keys.update(found[cosines >= MIN_COSINE].tolist())
        return keys


def _bits(hashes: str) -> Array:
    return np.frombuffer(bytes.fromhex(hashes), np.uint8).reshape(-1, 32)


def _unit(vector: Array) -> Array:
    return l2_normalise(vector.astype(np.float32))[None]
