"""Draw spot checks with known chances, and weigh each label by the memes that it stands for."""

import math
from itertools import pairwise

import numpy as np
from scipy.stats import fisher_exact

from memesift._core.records import Array

LABELLED = -1  # the strata of a round that are taken whole. The bands of spot checks count from 1
FLAGGED = 0

# Where the bands end, as shares of the allowed memes from the highest score down. Each band gets as many checks. That
# is near Neyman's allocation for a model with an AUROC of about 0.9.
_BAND_ENDS = {1: [1.0], 2: [0.2, 1.0], 3: [0.1, 0.35, 1.0], 4: [0.05, 0.2, 0.5, 1.0]}
_CHECKS_FOR_A_BAND = 5
_NEAREST_REVIEWED = 10
_CUTS = (0.2, 0.5, 0.8, 0.95, 0.99)  # quantiles. Rare positives lie above the last two
_SIGNIFICANCE = 0.005
_TOLERATED_ODDS = 1.5  # held-out scores differ a little from the final model's


def draw(size: int, count: int, random: np.random.Generator, *, is_ranked: bool) -> tuple[Array, Array, Array]:
    """Draw `count` of `size` memes, of which the first has the highest score if they are ranked.

    Return the positions of those drawn, their bands and their chances. The bands take turns, so that whoever stops
    early has labelled a fair part of each.
    """
    band_count = 1
    if is_ranked:
        band_count = min(max(1, count // _CHECKS_FOR_A_BAND), len(_BAND_ENDS))
    ends = [math.ceil(share * size) for share in _BAND_ENDS[band_count]]
    drawn = []
    remaining = min(count, size)
    for band, (start, end) in enumerate(pairwise([0, *ends]), 1):
        even_share = math.ceil(remaining / (band_count - band + 1))
        beyond_later_bands = remaining - (size - end)
        taken = min(end - start, max(even_share, beyond_later_bands))
        remaining -= taken
        positions = start + random.choice(end - start, taken, replace=False)
        for number, position in enumerate(positions):
            drawn.append((number, band, position, taken / (end - start)))
    _, all_bands, all_positions, all_chances = zip(*sorted(drawn), strict=True)
    return np.array(all_positions), np.array(all_bands), np.array(all_chances)


def round_weights(strata: Array, chances: Array, scores: Array, is_labelled: Array) -> Array | None:
    """Return the weight of each of a round's draws, or None if some of its memes have no label to stand for them.

    A weight is the inverse of a chance, times the share of the round's allowed memes that was checked. So a round
    counts by its evidence, and a few checks of a large one can't outweigh all the others.
    """
    weights = is_labelled.astype(float)
    bands = np.unique(strata[strata > FLAGGED])
    if not len(bands):
        return None
    for band in bands:
        answered = (strata == band) & is_labelled
        if not answered.any():
            return None
        weights[answered] = (1 / chances[strata == band]).sum() / answered.sum()
    checks = (strata > FLAGGED) & is_labelled
    checked_share: float = checks.sum() / weights[checks].sum()

    reviewed = np.flatnonzero((strata == FLAGGED) & is_labelled)
    unreviewed = (strata == FLAGGED) & ~is_labelled
    count = unreviewed.sum()
    if count > 2 * len(reviewed):
        return None
    if count:  # the end of a queue lies between the last memes that were reviewed and the first that were allowed
        distances = np.abs(scores[reviewed] - np.median(scores[unreviewed]))
        above = reviewed[np.argsort(distances)[: max(_NEAREST_REVIEWED, count // 4)]]
        below = np.flatnonzero((strata == bands[0]) & is_labelled)
        for neighbours in (above, below):
            weights[neighbours] += count / 2 / len(neighbours)
    weights *= checked_share
    return weights


def look_alike(labelled: Array, unlabelled: Array) -> bool:
    """Tell whether two sets of scores could come from one distribution, by Fisher's test at several cuts."""
    if not (len(labelled) and len(unlabelled)):
        return False
    for cut in np.quantile(np.r_[labelled, unlabelled], _CUTS):
        table = [[(scores > cut).sum(), (scores <= cut).sum()] for scores in (labelled, unlabelled)]
        odds, chance = fisher_exact(table)
        if chance < _SIGNIFICANCE and not 1 / _TOLERATED_ODDS < odds < _TOLERATED_ODDS:
            return False
    return True
