"""Remember which memes each rater has been handed, so that two raters don't do the same work."""

import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from memesift._core.records import Meme


class _Lease(NamedTuple):
    memes: list[Meme]
    expires: float  # by `time.monotonic`


class Leases:
    """A lease reserves some memes for one rater, and expires after `seconds`.

    Hold `lock` from choosing memes until they are handed out. Leases are not stored, so after a restart two raters may
    get the same meme.
    """

    def __init__(self, seconds: float) -> None:
        self.lock = threading.RLock()
        self._seconds = seconds
        self._by_rater: dict[str, _Lease] = {}

    def hand(self, memes: Iterable[Meme], rater: str) -> None:
        """Reserve these memes for the rater, in place of any earlier ones."""
        with self.lock:
            self._by_rater[rater] = _Lease(memes=list(memes), expires=time.monotonic() + self._seconds)

    def of(self, rater: str) -> list[Meme]:
        """Return the memes that are reserved for this rater."""
        lease = self._current().get(rater)
        return lease.memes if lease else []

    def held_by_others(self, rater: str | None) -> dict[str, str]:
        """Map the content key of each meme that another rater holds to that rater. For None, all raters count."""
        holders = {}
        for holder, lease in self._current().items():
            if holder != rater:
                for meme in lease.memes:
                    holders[meme.content_key] = holder
        return holders

    def _current(self) -> dict[str, _Lease]:
        """Drop the leases that have expired, and return the others by rater."""
        with self.lock:
            now = time.monotonic()
            self._by_rater = {rater: lease for rater, lease in self._by_rater.items() if lease.expires > now}
            return dict(self._by_rater)
