"""Decide stills whose features are all there: by the model, the banks, the judge, and the post."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from memesift._core.records import Identity, Problem
from memesift.embedder.runner import Runner
from memesift.heads.model import Model
from memesift.moderation.scoring.bank_matcher import BankMatcher, Found
from memesift.moderation.scoring.cascade import Cascade
from memesift.moderation.scoring.decisions import DecisionRule
from memesift.moderation.scoring.inputs import Decided, failed
from memesift.moderation.scoring.stills import Still
from memesift.pipeline.engine.batch import NewValues
from memesift.pipeline.engine.timing import Stopwatch
from memesift.pipeline.posts import PostCheck
from memesift.store import Store


@dataclass(frozen=True)
class Decider:
    """For one model. A run holds on to it, so a new model takes over only between runs."""

    model: Model
    posts: PostCheck
    cascade: Cascade | None
    banks: BankMatcher | None
    store: Store | None
    runner: Runner
    stopwatch: Stopwatch

    @property
    def compared(self) -> list[Identity]:
        """What the banks compare, if they hold anything."""
        return self.banks.compared if self.banks else []

    def __call__(self, stills: Sequence[Still], *, without_files: bool = False) -> tuple[list[Decided], NewValues]:
        """Also the values that it had to encode."""
        with self.stopwatch("score"):
            unmatched = [None] * len(stills), NewValues()
            matches, new = self.banks(stills, without_files=without_files) if self.banks else unmatched
            views = [(seen, match) for still, match in zip(stills, matches, strict=True) for seen in still.views]
            results = [
                match.applied(result, seen) if isinstance(match, Found) and not result.error else result
                for result, (seen, match) in zip(DecisionRule(self.model)(stills), views, strict=True)
            ]
        if self.cascade:
            with self.stopwatch("judge"):
                results, answers = self.cascade([seen.meme for seen, _ in views], results, self.store, self.runner)
                new += answers
        with self.stopwatch("score"):
            rest, decided = iter(results), list[Decided]()
            for still, match in zip(stills, matches, strict=True):
                own, problem = list(islice(rest, len(still.views))), still.problem or match
                decided.append(
                    (failed(problem), None) if isinstance(problem, Problem) else still.conclude(own, self.model)
                )
            wholes = [(still.whole.meme, result) for still, (result, _) in zip(stills, decided, strict=True)]
            checked, of_posts = self.posts(wholes, self.store, self.runner)
        for row, (result, (whole, before)) in enumerate(zip(checked, wholes, strict=True)):
            if result is not before:
                decided[row] = replace(result, text=whole.text), None if result.error else whole.as_post()
        return decided, new + of_posts
