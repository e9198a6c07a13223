"""Find the banks' entries that an image may be a copy of. The index holds their keys, and grows in place."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import faiss
import numpy as np

from memesift._core.records import Array, l2_normalise
from memesift.moderation.banks.matching import MIN_COSINE, PDQ_DISTANCE, MatchKey

_CANDIDATES = 200  # by their vectors
# A flip changes the sign of the odd frequencies of PDQ's cosine transform, and leaves these 64 of its bits.
_EVEN = np.arange(256).reshape(16, 16)[::2, ::2].ravel()
_ROUGH_EVEN_DISTANCE = 18  # of those 64 bits, by which a rough hash may differ from the exact one
_ROUGH_DISTANCE = 56  # the same of all 256 bits


class BankIndex:
    """This index finds entries by file, PDQ hash and image vector. A hash takes 48 bytes, and a meme 3 KB."""

    def __init__(self) -> None:
        self._hashes = faiss.IndexBinaryIDMap(faiss.IndexBinaryFlat(256))
        self._evens = faiss.IndexBinaryFlat(64)  # row by row as `_hashes`
        self._vectors: faiss.IndexIDMap2 | None = None
        self._embedded: set[int] = set()
        self._files: defaultdict[str | None, set[int]] = defaultdict(set)

    def add_hashes(self, keys: Array, hashes: str) -> None:
        """Index entries by their PDQ hashes, whose hex digits are joined in `hashes` in the order of `keys`."""
        bits = _bits(hashes)
        self._hashes.add_with_ids(bits, keys)
        self._evens.add(_even_bits(bits))

    def add_meme(self, key: int, image_hash: str, vector: Array | None) -> None:
        """Index a stored meme's entry by its file's hash, and by its image vector if it has one."""
        self._files[image_hash].add(key)
        if vector is not None:
            self._vectors = self._vectors or faiss.IndexIDMap2(faiss.IndexFlatIP(len(vector)))
            self._vectors.add_with_ids(_unit_row(vector), np.array([key]))
            self._embedded.add(key)

    def remove(self, keys: Collection[int]) -> None:
        """Take the entries with these keys out of the index."""
        ids = np.array(list(keys))
        is_removed = np.isin(faiss.vector_to_array(self._hashes.id_map), ids)
        self._evens.remove_ids(np.flatnonzero(is_removed))
        self._hashes.remove_ids(ids)
        if self._vectors:
            self._vectors.remove_ids(ids)
        self._embedded.difference_update(keys)
        for file_keys in self._files.values():
            file_keys.difference_update(keys)

    def vector(self, key: int) -> Array | None:
        """Return an entry's image vector at unit length, or None if it has none."""
        return self._vectors.reconstruct(key) if self._vectors and key in self._embedded else None

    def near(self, seen: MatchKey) -> set[int]:
        """Return the keys of the entries that have a view's file, a hash near its own, or a similar vector."""
        keys = set(self._files.get(seen.entry.image_hash, ()))
        if seen.entry.pdq:
            _, _, by_hash = self._hashes.range_search(_bits(seen.entry.pdq), PDQ_DISTANCE + 1)  # its limit is strict
            keys.update(by_hash.tolist())
        if self._vectors and seen.vector is not None:
            cosines, by_vector = self._vectors.search(_unit_row(seen.vector), _CANDIDATES)
            keys.update(by_vector[cosines >= MIN_COSINE].tolist())
        return keys

    def nearest_regions(self, rough_hashes: Sequence[Sequence[str]]) -> list[tuple[int, int]]:
        """Return the regions whose rough hash lies near an entry's, as (region, orientation), the nearest first.

        Each region comes with its hashes in eight orientations. One search covers four of them, and takes a quarter of
        the time of one for a whole hash.
        """
        digits = "".join("".join(orientations) for orientations in rough_hashes)
        hashes = _bits(digits).reshape(-1, 8, 32)
        queries = _even_bits(hashes[:, :2].reshape(-1, 32))
        limits, _, rows = self._evens.range_search(queries, _ROUGH_EVEN_DISTANCE + 1)
        nearest = []
        for region, region_hashes in enumerate(hashes):
            region_rows = rows[limits[2 * region] : limits[2 * region + 2]].tolist()
            if not region_rows:
                continue
            entry_hashes = np.array([self._hashes.index.reconstruct(row) for row in region_rows])
            differing_bits = np.bitwise_count(region_hashes[:, None] ^ entry_hashes).sum(axis=2)
            distances = differing_bits.min(axis=1)  # by orientation
            nearest.append((distances.min(), region, int(distances.argmin())))
        return [
            (region, orientation) for distance, region, orientation in sorted(nearest) if distance <= _ROUGH_DISTANCE
        ]


def _even_bits(hashes: Array) -> Array:
    """Return the bits (n, 8 bytes) of hashes (n, 32 bytes) that no flip of the image changes."""
    return np.packbits(np.unpackbits(hashes, axis=1)[:, _EVEN], axis=1)


def _bits(hashes: str) -> Array:
    """Convert the joined hex digits of PDQ hashes into bytes (n, 32)."""
    return np.frombuffer(bytes.fromhex(hashes), np.uint8).reshape(-1, 32)


def _unit_row(vector: Array) -> Array:
    """Return a vector at unit length as a row (1, d) of float32, as FAISS takes it."""
    return l2_normalise(vector.astype(np.float32))[None]
