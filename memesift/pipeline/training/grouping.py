"""Group a store's memes by near-duplicates: by their images' vectors, by their hashes and by their texts."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz import fuzz, process

from memesift._core.records import Array, Identity, Meme, l2_normalise
from memesift.embedder.protocols import duplicate_space, finds_duplicates, search_rank
from memesift.heads.evaluation.duplicates import components, duplicate_groups, join_groups
from memesift.pipeline.text.plain import letters
from memesift.store import Store

MAX_GROUP_SHARE = 0.25  # of the distinct images. A feature that chains more together can't tell them apart
_ALWAYS_FINE = 10  # images in one group
_SAME_VECTOR = 0.995  # the cosine of reposts under a feature whose usual cosines are unknown
_LIKE_IMAGE = 0.8  # the cosine that is enough under the same text, as in the banks
_KEY = 12  # letters. Two texts are compared if they share their first or their last, and a shorter one proves nothing
_LONG_TEXT = 30  # letters, from which OCR's slips are forgiven
_SAME_TEXT = 85  # the similarity of those, of 100
_COMPARED_AT_ONCE = 1000


@dataclass(frozen=True)
class Grouping:
    """It gives each of n memes a group, which near-duplicates share."""

    groups: Array  # (n,)
    by: str | None  # the feature. None if only identical files are grouped
    notes: list[str]
    column: str | None = None  # whose values are also kept together

    @property
    def description(self) -> str:
        """What a group holds, in words."""
        duplicates = f"near-duplicates by `{self.by}`" if self.by else "identical files"
        return f"{duplicates} and each value of `{self.column}`" if self.column else duplicates


def memes_by_key(memes: Sequence[Meme], keys: Iterable[Hashable]) -> list[list[Meme]]:
    """Return a list of memes for each distinct key, in order of first appearance. `keys` has one for each meme."""
    by_key = defaultdict(list)
    for meme, key in zip(memes, keys, strict=True):
        by_key[key].append(meme)
    return list(by_key.values())


def group_memes(store: Store, memes: Sequence[Meme]) -> Grouping:
    """Group the memes whose images are near-duplicates."""
    return group_images(store, [meme.image_hash or "" for meme in memes])


def group_images(store: Store, images: Sequence[str]) -> Grouping:
    """Group near-duplicate images, given by their hashes, by the store's best feature for that and not a head's."""
    distinct, places = np.unique(np.array(images, dtype=str), return_inverse=True)
    hashes: list[str] = distinct.tolist()
    finders = _duplicate_finders(store, hashes)
    for name, feature in finders.items():
        vectors, min_cosine = _duplicate_vectors(store, feature, hashes)
        groups = duplicate_groups(hashes, vectors, min_cosine)
        is_best = search_rank(feature) == 0
        if not (is_best or _tells_apart(groups)):
            continue
        further = []
        if is_best:
            further.append(_group_by_text(hashes, store.memes.texts_of(hashes), vectors))
        for other in finders.values():
            if other is not feature and other.kind == "text":  # a perceptual hash
                further.append(duplicate_groups(hashes, *_duplicate_vectors(store, other, hashes)))
        for other_groups in further:
            if _tells_apart(other_groups):
                groups = join_groups(groups, other_groups)
        notes = [] if is_best else [f"near-duplicates are found by `{name}`"]
        return Grouping(groups=groups[places], by=name, notes=notes)
    note = "no feature here finds near-duplicates, so only identical files count as such. `image` and `pdq` do"
    return Grouping(groups=places, by=None, notes=[note])


def group_reposts(store: Store, memes: Sequence[Meme]) -> Array:
    """Return groups (n,) of near-duplicate images, for memes that have the same words. One may well hold them all."""
    images = [meme.image_hash or "" for meme in memes]
    groups = duplicate_groups(images, {})
    for number, feature in enumerate(_duplicate_finders(store, images).values()):
        if number == 0 or feature.kind == "text":
            vectors, min_cosine = _duplicate_vectors(store, feature, images)
            if search_rank(feature) != 0 and feature.kind != "text":
                min_cosine = _SAME_VECTOR
            groups = join_groups(groups, duplicate_groups(images, vectors, min_cosine))
    return groups


def _duplicate_finders(store: Store, images: Sequence[str]) -> dict[str, Identity]:
    """Return the features that find near-duplicates. Of those that cover the most images, CLIP's or SigLIP's lead."""
    features = store.features.named()
    covered = {
        name: len(store.features.present(feature, set(images)))
        for name, feature in features.items()
        if finds_duplicates(feature)
    }

    def preference(name: str) -> tuple[int, float]:
        rank = search_rank(features[name])
        return -covered[name], np.inf if rank is None else rank

    useful = [name for name, count in covered.items() if count]
    return {name: features[name] for name in sorted(useful, key=preference)}


def _duplicate_vectors(store: Store, feature: Identity, images: Sequence[str]) -> tuple[dict[str, Array], float | None]:
    """Return this feature's vector for each image that has one, and the cosine from which two are near-duplicates."""
    values = store.features.get(feature, set(images))
    vectors, min_cosine = duplicate_space(feature, list(values.values()))
    return dict(zip(values, vectors, strict=True)), min_cosine


def _tells_apart(groups: Array) -> bool:
    """Tell whether even the largest group is small enough to be reposts, and no chain of unrelated images."""
    return bool(np.bincount(groups).max() <= max(_ALWAYS_FINE, MAX_GROUP_SHARE * len(groups)))


def _group_by_text(images: Sequence[str], texts: Mapping[str, str], vectors: Mapping[str, Array]) -> Array:
    """Return (n,) groups of the images that are alike and have the same text, as a turned or shrunken repost does."""
    spelled = {row: letters(texts[image]) for row, image in enumerate(images) if image in texts and image in vectors}
    candidates = defaultdict(list)
    for row, text in spelled.items():
        if len(text) >= _KEY:
            candidates["first", text[:_KEY]].append(row)
            candidates["last", text[-_KEY:]].append(row)
    links = [np.zeros((2, 0), dtype=int)]
    for sharing in candidates.values():
        if len(sharing) < 2:
            continue
        sharing.sort(key=spelled.__getitem__)
        for start in range(0, len(sharing), _COMPARED_AT_ONCE // 2):  # overlapping, so that time stays linear
            rows = np.array(sharing[start : start + _COMPARED_AT_ONCE])
            words = [spelled[row][:1000] for row in rows]
            needed = np.array([_SAME_TEXT if len(text) >= _LONG_TEXT else 100 for text in words])
            is_same_text = process.cdist(words, words, scorer=fuzz.ratio, score_cutoff=_SAME_TEXT) >= needed
            units = l2_normalise(np.array([vectors[images[row]] for row in rows]))
            is_like_image = units @ units.T >= _LIKE_IMAGE
            pairs = np.array(np.nonzero(is_same_text & is_like_image))  # (2, pairs)
            links.append(rows[pairs])
    starts, ends = np.hstack(links)
    return components(starts, ends, len(images))
