"""Which of the banks' entries an image may be a copy of. It holds their keys, and grows in place."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import faiss
import numpy as np

from memesift._core.records import Array, l2_normalise
from memesift.moderation.banks.matching import MIN_COSINE, PDQ_DISTANCE, MatchKey

_CANDIDATES = 200  # by their vectors
# A flip changes the sign of the odd frequencies of PDQ's cosine transform, and leaves these 64 of its bits.
_EVEN = np.arange(256).reshape(16, 16)[::2, ::2].ravel()
_ROUGH_EVEN, _ROUGH = 18, 56  # bits by which a rough hash may differ from the exact one: of those, and of all


class BankIndex:
    """A hash takes 48 bytes, and a stored meme 3 KB."""

    def __init__(self) -> None:
        self._hashes = faiss.IndexBinaryIDMap(faiss.IndexBinaryFlat(256))
        self._evens = faiss.IndexBinaryFlat(64)  # row by row as `_hashes`
        self._vectors: faiss.IndexIDMap2 | None = None
        self._embedded: set[int] = set()
        self._files: defaultdict[str | None, set[int]] = defaultdict(set)

    def add_hashes(self, keys: Array, hashes: str) -> None:
        """`hashes` are the hex digits of them all."""
        self._hashes.add_with_ids(bits := _bits(hashes), keys)
        self._evens.add(_even(bits))

    def add_meme(self, key: int, image_hash: str, vector: Array | None) -> None:
        self._files[image_hash].add(key)
        if vector is not None:
            self._vectors = self._vectors or faiss.IndexIDMap2(faiss.IndexFlatIP(len(vector)))
            self._vectors.add_with_ids(_unit(vector), np.array([key]))
            self._embedded.add(key)

    def remove(self, keys: Collection[int]) -> None:
        self._evens.remove_ids(np.flatnonzero(np.isin(faiss.vector_to_array(self._hashes.id_map), list(keys))))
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

    def nearest_turns(self, parts: Sequence[Sequence[str]]) -> list[tuple[int, int]]:
        """Of parts with rough hashes in eight orientations, the places of those near an entry: the nearest first.

        One search covers four orientations, and takes a quarter of the time of one for a whole hash.
        """
        hashes = _bits("".join(map("".join, parts))).reshape(-1, 8, 32)
        limits, _, rows = self._evens.range_search(_even(hashes[:, :2].reshape(-1, 32)), _ROUGH_EVEN + 1)
        found = []
        for place, own in enumerate(hashes):
            own_rows = rows[limits[2 * place] : limits[2 * place + 2]].tolist()
            near = list(map(self._hashes.index.reconstruct, own_rows))
            if near:
                distances = np.bitwise_count(own[:, None] ^ np.array(near)).sum(axis=2).min(axis=1)
                found.append((distances.min(), place, int(distances.argmin())))
        return [(place, turn) for distance, place, turn in sorted(found) if distance <= _ROUGH]


def _even(hashes: Array) -> Array:
    return np.packbits(np.unpackbits(hashes, axis=1)[:, _EVEN], axis=1)


def _bits(hashes: str) -> Array:
    return np.frombuffer(bytes.fromhex(hashes), np.uint8).reshape(-1, 32)


def _unit(vector: Array) -> Array:
    return l2_normalise(vector.astype(np.float32))[None]
