"""Work out which memes a model's labels stand for, and so which of its figures can be estimated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

import numpy as np

from memesift._core.records import Array, Meme
from memesift.heads.evaluation.sampling import look_alike
from memesift.pipeline.training import spot_checks
from memesift.store import Store

MIN_PER_CLASS = 10  # for scores to be called probabilities, and for labels to stand for unlabelled memes
MIN_SPOT_CHECKS = 20
_FEW_OF_TRAFFIC = 0.05  # of all labels. With fewer, the figures are those of the labelled sets
_ADVICE = "Review what is flagged, and label some spot checks, on the page or from `memesift sample --count 200`"


class Basis(Enum):
    """It says why the labelled memes stand for the others."""

    LABELLED_SETS = auto()  # all of their datasets' memes have one
    SPOT_CHECKS = auto()  # each was reviewed with a known chance
    FAIR_SAMPLE = auto()  # the labelled memes score as the others do
    UNKNOWN = auto()


@dataclass(frozen=True)
class Population:
    """It says which memes n labels stand for, and how many each stands for."""

    basis: Basis
    weights: Array  # (n,) for the labelled memes. One of 0 stands for no meme that the figures are of
    traffic: list[str]  # the datasets that are not labelled sets
    notes: list[str]

    @classmethod
    def of(
        cls, store: Store, datasets: Sequence[str], traffic: list[str], memes: Sequence[Meme], positive: Array
    ) -> Self:
        """Weigh the labelled `memes` by the spot checks if there are enough, and else see what they are a sample of.

        `positive` (n,) holds their labels. Until `checked`, any that are from the `traffic` are taken for a fair sample
        of it.
        """
        contents = [meme.content_key for meme in memes]
        by_content, checks = spot_checks.label_weights(store, datasets, set(contents))
        weights = np.array([by_content.get(content, 0) for content in contents])
        if checks >= MIN_SPOT_CHECKS and _smaller_class(positive[weights > 0]) >= MIN_PER_CLASS:
            note = f"recall and precision rest on {checks:,} spot checks, beside the verdicts on flagged memes"
            return cls(basis=Basis.SPOT_CHECKS, weights=weights, traffic=traffic, notes=[note])
        of_traffic = store.traffic.having(traffic, contents)
        in_traffic = np.array([content in of_traffic for content in contents], dtype=bool)
        if in_traffic.mean() < _FEW_OF_TRAFFIC and _smaller_class(positive[~in_traffic]):
            sets = _list_datasets(sorted({meme.dataset for meme in memes} - set(traffic)) or ["the held-out memes"])
            unknown = _list_datasets(traffic)
            note = f"recall and precision are those on {sets}. On {unknown} they are unknown. {_ADVICE}"
            return cls(basis=Basis.LABELLED_SETS, weights=(~in_traffic).astype(float), traffic=traffic, notes=[note])
        population = cls(basis=Basis.FAIR_SAMPLE, weights=in_traffic.astype(float), traffic=traffic, notes=[])
        if _smaller_class(positive[in_traffic]) < MIN_PER_CLASS:
            return population.unknown(
                f"fewer than {MIN_PER_CLASS} labels of a class are from {_list_datasets(traffic)}"
            )
        return population

    def calibrates(self, positive: Array) -> bool:
        """Tell whether scores that are calibrated on these labels (n,) may be called probabilities."""
        return self.basis is not Basis.UNKNOWN and _smaller_class(positive[self.weights > 0]) >= MIN_PER_CLASS

    def checked(self, scores: Sequence[tuple[Array, Array]]) -> Self:
        """Return the population as a confirmed fair sample if its labelled memes score as the others do, or as unknown.

        `scores` has a pair for each of several models: its scores of the labelled memes, and of the other traffic.
        """
        traffic = _list_datasets(self.traffic)
        if all(look_alike(labelled, unlabelled) for labelled, unlabelled in scores):
            note = f"the labelled memes of {traffic} score as the others do, so they stand for them"
            return replace(self, notes=[note])
        return self.unknown(f"the labelled memes of {traffic} score unlike the others")

    def unknown(self, cause: str) -> Self:
        """Return the population with labels that stand for nothing known, and a note that gives this cause."""
        note = f"recall, precision and prevalence are unknown, since {cause}. {_ADVICE}"
        return replace(self, basis=Basis.UNKNOWN, weights=np.ones(len(self.weights)), notes=[note])


def _smaller_class(positive: Array) -> int:
    """Return the number of positives or of negatives among these booleans, whichever is lower."""
    return int(min(positive.sum(), (~positive).sum()))


def _list_datasets(datasets: Sequence[str]) -> str:
    """Join the names for a message. Of more than four, only the first three are given."""
    if len(datasets) <= 4:
        return ", ".join(datasets)
    return f"{', '.join(datasets[:3])} and {len(datasets) - 3} more datasets"
