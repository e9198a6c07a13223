"""A stored meme as a card on a page."""

from typing import Any

from memesift.explain import pages
from memesift.sources import image_decoding


def card_of(meme: Any, remark: str, side: int = pages.SIDE) -> pages.Card:
    """Of a `Meme` or a `Neighbour`."""
    image = image_decoding.decode_if_unchanged(meme.image, meme.image_hash, side)
    return pages.Card(
        f"{meme.id} in {meme.dataset}" if meme.dataset else meme.id, remark, meme.text, pages.thumbnail(image, side)
    )
