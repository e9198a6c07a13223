"""Count the stored memes whose decision changes from an old model to a new one. That needs no labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from typing import NamedTuple

from memesift._core import splits
from memesift._core.records import Meme
from memesift.heads.model import Model
from memesift.pipeline.decide import decide
from memesift.pipeline.engine.stored import with_features
from memesift.pipeline.views.stored_views import StoredViews
from memesift.store import Store
from memesift.store.memes import Name

MAX_LISTED = 1000


class Outcome(NamedTuple):
    """It is what a model makes of one meme, without banks or a judge."""

    decision: str
    score: float


@dataclass(frozen=True)
class Change:
    """It holds the old and the new model's decisions on one meme."""

    dataset: str
    id: str
    old: str  # the decisions
    new: str
    old_score: float
    new_score: float
    text: str | None = None
    label: int | None = None


@dataclass
class ChangeCounts:
    """It counts the contents that change sides, by label. Unlabelled ones would enter or leave the review queue."""

    unlabelled: int = 0
    positive: int = 0
    negative: int = 0

    def count(self, meme: Meme) -> None:
        """Count this meme under its label. An unlabelled one of a held-out split is never reviewed, and is skipped."""
        if meme.label is None:
            if not splits.held_out(meme.splits):
                self.unlabelled += 1
        elif meme.label:
            self.positive += 1
        else:
            self.negative += 1


@dataclass
class DecisionTally:
    """It sums up what two models make of the stored memes."""

    stored: int = 0
    flagged_by_new: int = 0
    flagged_by_old: int = 0
    changed: int = 0
    changes: list[Change] = field(default_factory=list)
    newly_flagged: ChangeCounts = field(default_factory=ChangeCounts)
    no_longer_flagged: ChangeCounts = field(default_factory=ChangeCounts)
    changed_contents: set[str] = field(default_factory=set)
    unlabelled_scores: dict[str, float] = field(default_factory=dict)  # the old model's, by content

    def count(self, meme: Meme, *, old: Outcome, new: Outcome) -> None:
        """Add one meme, with what each model makes of it."""
        was_flagged = old.decision != "allow"
        is_flagged = new.decision != "allow"
        self.stored += 1
        self.flagged_by_old += was_flagged
        self.flagged_by_new += is_flagged
        if meme.label is None:
            self.unlabelled_scores[meme.content_key] = old.score
        if old.decision != new.decision:
            self.changed += 1
            self.changes.append(
                Change(
                    dataset=meme.dataset,
                    id=meme.id,
                    old=old.decision,
                    new=new.decision,
                    old_score=old.score,
                    new_score=new.score,
                    text=meme.text,
                    label=meme.label,
                )
            )
        if was_flagged != is_flagged and meme.content_key not in self.changed_contents:
            self.changed_contents.add(meme.content_key)
            counts = self.newly_flagged if is_flagged else self.no_longer_flagged
            counts.count(meme)


def tally_decisions(store: Store, views: StoredViews, new: Model, old: Model, datasets: Sequence[str]) -> DecisionTally:
    """Decide every stored meme of these datasets by both models, a page at a time, and count the differences."""
    tally = DecisionTally()
    for page in store.memes.pages(None, None):
        members = [meme for meme in page if not datasets or meme.dataset in datasets]
        memes = scorable_by_both(store, new, old, members)
        before = outcomes(views, old, memes)
        after = outcomes(views, new, memes)
        for meme in memes:
            name = (meme.dataset, meme.id)
            if name in before and name in after:
                tally.count(meme, old=before[name], new=after[name])
        tally.changes = _largest_changes(tally.changes)
    return tally


def scorable_by_both(store: Store, new: Model, old: Model, memes: list[Meme]) -> list[Meme]:
    """Return the memes for which the store has the features of both models."""
    return with_features(store, old.features, with_features(store, new.features, memes))


def outcomes(views: StoredViews, model: Model, memes: Sequence[Meme]) -> dict[Name, Outcome]:
    """Return each meme's decision and score, by its dataset and id."""
    by_name = {}
    for meme, evidence in views.evidence(model, memes):
        decision = decide(evidence, model.thresholds).decision
        by_name[meme.dataset, meme.id] = Outcome(decision=decision, score=max(view.score for view in evidence))
    return by_name


def _largest_changes(changes: list[Change]) -> list[Change]:
    """Return up to `MAX_LISTED` changes, from the largest difference in scores down.

    Labelled memes are few, and say the most. So half of the places are kept for them.
    """

    def size(change: Change) -> float:
        return abs(change.new_score - change.old_score)

    labelled = nlargest(MAX_LISTED // 2, (change for change in changes if change.label is not None), key=size)
    others = nlargest(MAX_LISTED - len(labelled), set(changes) - set(labelled), key=size)
    return sorted(labelled + others, key=lambda change: (-size(change), change.dataset, change.id))
