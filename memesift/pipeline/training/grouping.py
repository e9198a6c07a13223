"""Group a store's memes by near-duplicate images, with the best feature that it has for that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from memesift._core.records import Array, Meme
from memesift.embedder.registry import encoder_of
from memesift.heads.evaluation.duplicates import duplicate_groups
from memesift.store import Store

MAX_GROUP_SHARE = 0.25  # of the distinct images. A feature that chains more together can't tell them apart
_ALWAYS_FINE = 10  # images in one group


@dataclass(frozen=True)
class Grouping:
    groups: Array  # (n,)
    by: str | None  # the feature. None if only identical files are grouped
    notes: list[str]

    @property
    def description(self) -> str:
        return f"near-duplicates by `{self.by}`" if self.by else "identical files"


def group_memes(store: Store, memes: Sequence[Meme]) -> Grouping:
    return group_images(store, [meme.image_hash or "" for meme in memes])


def group_images(store: Store, images: Sequence[str]) -> Grouping:
    """Whichever features a head uses. Among those that cover the most images, CLIP's or SigLIP's come first."""
    encoders = {name: encoder_of(identity) for name, identity in store.features.named().items()}
    distinct = set(images)
    present = {
        name: store.features.present(one.identity, distinct) for name, one in encoders.items() if one.finds_duplicates
    }

    def preference(name: str) -> tuple[int, float]:
        rank = encoders[name].search_rank
        return -len(present[name]), np.inf if rank is None else rank

    for name in sorted(filter(present.get, present), key=preference):
        values = store.features.get(encoders[name].identity, present[name])
        vectors, min_cosine = encoders[name].duplicate_space(list(values.values()))
        groups = duplicate_groups(images, dict(zip(values, vectors, strict=True)), min_cosine)
        if encoders[name].search_rank == 0:
            return Grouping(groups, name, [])
        largest = np.bincount(groups[np.unique(images, return_index=True)[1]]).max()
        if largest <= max(_ALWAYS_FINE, MAX_GROUP_SHARE * len(distinct)):
            return Grouping(groups, name, [f"near-duplicates are found by `{name}`"])
    note = "no feature here finds near-duplicates, so only identical files count as such. `image` and `pdq` do"
    return Grouping(duplicate_groups(images, {}), None, [note])
