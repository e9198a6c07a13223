"""Keep what a store has forgotten since a job first began out of that job's file."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from memesift._core.records import Meme
from memesift.moderation.scoring.session import Recall, Scored, ScoringSession
from memesift.pipeline.results import Result
from memesift.sources.opening import Source

_CHECKED_AT_ONCE = 512  # results


class ForgottenInputs:
    def __init__(self, scoring: ScoringSession, sources: Sequence[Source]) -> None:
        self._scoring = scoring
        self._store = scoring.store
        self._datasets = {source.dataset for source in sources}
        self._left_out = 0

    def _any(self) -> bool:
        return self._store is not None and self._store.forgotten.any_since(self._store.since)

    def _has(self, memes: Sequence[Meme]) -> bool:
        return self._store is not None and bool(self._store.forgotten.since(self._store.since, memes))

    def recalling(self, recall: Recall) -> Recall:
        """An earlier result is made anew if it is of a forgotten meme, or if it names other memes."""

        def is_sound(meme: Meme, result: Result) -> bool:
            names_others = result.neighbours or (result.match and result.match.id)
            return not (names_others or self._has([meme.changed(id=result.kept_as or meme.id)]))

        def recall_sound(memes: list[Meme]) -> list[Result | None]:
            results = recall(memes)
            if not self._any():
                return results
            pairs = zip(memes, results, strict=True)
            return [result if result and is_sound(meme, result) else None for meme, result in pairs]

        return recall_sound

    def without(self, scored: Iterator[Scored]) -> Iterator[Result]:
        while some := list(map(_without_bytes, islice(scored, _CHECKED_AT_ONCE))):
            kept = [one for one in some if not self._is_forgotten(one)] if self._any() else some
            self._left_out += len(some) - len(kept)
            yield from (one.result for one in kept)

    def _is_forgotten(self, scored: Scored) -> bool:
        result, meme, *_ = scored
        if meme is None:  # it was recalled, or else it failed, and does not say which dataset it is of
            return bool(result.error) and self._has([Meme(name, result.id or "", Path()) for name in self._datasets])
        if self._scoring.keeps and meme.dataset and not (meme.is_stored or result.kept_as):
            return True
        return self._has([meme.changed(id=result.kept_as or meme.id)])

    def notes(self) -> list[str]:
        if not self._left_out:
            return []
        return [f"{self._left_out:,} inputs have no result, because they were forgotten after this job began"]


def _without_bytes(scored: Scored) -> Scored:
    """A result that waits for its check must not keep its image in memory."""
    if scored.meme is None:
        return scored
    return Scored(scored.result, scored.meme.changed(content=None, views=()))
