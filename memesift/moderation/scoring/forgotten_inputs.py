"""Keep what a store has forgotten since a job first began out of that job's file."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from memesift._core.records import Meme
from memesift.moderation.scoring.batch_evidence import Scored
from memesift.moderation.scoring.session import EarlierResults, ScoringSession
from memesift.pipeline.results import Result
from memesift.sources.opening import Source

_CHECKED_AT_ONCE = 512  # results


class ForgottenInputs:
    """This filters a job's results, new and reused, by what its store has forgotten since the job began."""

    def __init__(self, scoring: ScoringSession, sources: Sequence[Source]) -> None:
        self._scoring = scoring
        self._store = scoring.store
        self._datasets = {source.dataset for source in sources}
        self._left_out = 0

    def _is_anything_forgotten(self) -> bool:
        """Tell whether the store has forgotten any meme at all since the job began."""
        return self._store is not None and self._store.forgotten.any_since(self._store.since)

    def _is_any_forgotten(self, memes: Sequence[Meme]) -> bool:
        """Tell whether the store has forgotten one of these memes since the job began."""
        return self._store is not None and bool(self._store.forgotten.since(self._store.since, memes))

    def without_forgotten(self, earlier_results: EarlierResults) -> EarlierResults:
        """Wrap `earlier_results`, so that it withholds any result that is of a forgotten meme, or may name one."""

        def is_reusable(meme: Meme, result: Result) -> bool:
            names_others = result.neighbours or (result.match and result.match.id)
            return not (names_others or self._is_any_forgotten([meme.changed(id=result.kept_as or meme.id)]))

        def reusable_results(memes: list[Meme]) -> list[Result | None]:
            results = earlier_results(memes)
            if not self._is_anything_forgotten():
                return results
            pairs = zip(memes, results, strict=True)
            return [result if result and is_reusable(meme, result) else None for meme, result in pairs]

        return reusable_results

    def filter_results(self, scored: Iterator[Scored]) -> Iterator[Result]:
        """Yield the results of the inputs that have not been forgotten, and count the others."""
        while chunk := [_without_bytes(item) for item in islice(scored, _CHECKED_AT_ONCE)]:
            kept = chunk
            if self._is_anything_forgotten():
                kept = [item for item in chunk if not self._is_of_forgotten_input(item)]
            self._left_out += len(chunk) - len(kept)
            for item in kept:
                yield item.result

    def _is_of_forgotten_input(self, scored: Scored) -> bool:
        """Tell whether this result belongs to an input that was forgotten after the job began."""
        result = scored.result
        meme = scored.meme
        if meme is None:  # it was reused, or else it failed, and does not say which dataset it is of
            candidates = [Meme(dataset=name, id=result.id or "", image=Path()) for name in self._datasets]
            return bool(result.error) and self._is_any_forgotten(candidates)
        if self._scoring.keeps and meme.dataset and not (meme.is_stored or result.kept_as):
            return True
        return self._is_any_forgotten([meme.changed(id=result.kept_as or meme.id)])

    def notes(self) -> list[str]:
        """Return a note on how many inputs were left out, if any were."""
        if not self._left_out:
            return []
        if self._left_out == 1:
            return ["1 input has no result, because it was forgotten after this job began"]
        return [f"{self._left_out:,} inputs have no result, because they were forgotten after this job began"]


def _without_bytes(scored: Scored) -> Scored:
    """Drop the meme's image and views, so that a result that waits for its check holds little memory."""
    if scored.meme is None:
        return scored
    return Scored(scored.result, scored.meme.changed(content=None, views=()))
