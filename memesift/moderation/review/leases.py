"""Who has been handed what, so that two raters don't do the same work."""

import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from memesift._core.records import Meme


class _Lease(NamedTuple):
    memes: list[Meme]
    until: float


class Leases:
    """They are not stored, so after a restart two raters may get one meme. Hold `lock` from choosing to handing out."""

    def __init__(self, seconds: float) -> None:
        self.lock = threading.RLock()
        self._seconds = seconds
        self._by_rater: dict[str, _Lease] = {}

    def hand(self, memes: Iterable[Meme], rater: str) -> None:
        """Give the rater these, in place of any earlier ones."""
        with self.lock:
            self._by_rater[rater] = _Lease(list(memes), time.monotonic() + self._seconds)

    def of(self, rater: str) -> list[Meme]:
        lease = self._current().get(rater)
        return lease.memes if lease else []

    def held_by_others(self, rater: str | None) -> dict[str, str]:
        """Return another rater's name for each content that one holds."""
        others = {name: lease for name, lease in self._current().items() if name != rater}
        return {meme.content_key: name for name, lease in others.items() for meme in lease.memes}

    def _current(self) -> dict[str, _Lease]:
        with self.lock:
            now = time.monotonic()
            self._by_rater = {rater: lease for rater, lease in self._by_rater.items() if lease.until > now}
            return dict(self._by_rater)
