"""Group a store's memes by near-duplicate images."""

from collections.abc import Sequence

from memesift.heads.evaluation.duplicates import duplicate_groups
from memesift.pipeline.extraction.cached import image_feature
from memesift.records import Array, Meme
from memesift.store import Store


def groups_of(store: Store, memes: Sequence[Meme]) -> Array:
    return image_groups(store, [meme.image_hash or "" for meme in memes])


def image_groups(store: Store, images: Sequence[str]) -> Array:
    """Near-duplicates by an `image` feature, whichever features a head uses. Without one, equal files only."""
    image = image_feature(store)
    found = store.features.get(image, set(images)) if image else {}
    return duplicate_groups(images, {key: value.array for key, value in found.items() if value.array is not None})
