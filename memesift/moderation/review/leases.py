"""Who has been handed what, so that two raters don't do the same work."""

import time
from collections.abc import Iterable

from memesift._core.records import Meme


class Leases:
    """They are not stored, so after a restart two raters may get one meme. Use them from one thread."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._held: dict[str, tuple[set[str | None], float]] = {}  # by rater: images' hashes, and until when

    def free(self, memes: Iterable[Meme], rater: str) -> list[Meme]:
        """Those whose image no other rater holds."""
        self._held = {name: lease for name, lease in self._held.items() if lease[1] > time.monotonic()}
        taken = {image for name, (images, _) in self._held.items() if name != rater for image in images}
        return [meme for meme in memes if meme.image_hash not in taken]

    def hand(self, memes: Iterable[Meme], rater: str) -> None:
        """In place of those that this rater held."""
        self._held[rater] = {meme.image_hash for meme in memes}, time.monotonic() + self._seconds
