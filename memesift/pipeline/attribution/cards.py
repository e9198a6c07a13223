"""Show a stored meme as a card on a page."""

from typing import Any

from memesift.explain import pages
from memesift.sources import image_decoding


def card_of(meme: Any, remark: str, side: int = pages.SIDE) -> pages.Card:
    """Make a card of a `Meme` or a `Neighbour`, with a thumbnail of up to `side` pixels if its file is unchanged."""
    image = image_decoding.decode_if_unchanged(meme.image, meme.image_hash, side)
    title = f"{meme.id} in {meme.dataset}" if meme.dataset else meme.id
    return pages.Card(title=title, remark=remark, text=meme.text, image=pages.thumbnail(image, side))
