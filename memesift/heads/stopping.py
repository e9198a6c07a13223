"""How long to train a network: until its loss on held-out training memes stops falling."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from scipy.special import log_softmax

from memesift.heads.folds import grouped_folds
from memesift.heads.head import Weights
from memesift.records import Array

BATCH = 128
ROUND = 10  # steps between two looks at the held-out memes
_PATIENCE = 8  # rounds, or two epochs if that is more
_WITHOUT_FOLDS = 10  # rounds

# Trains afresh on these rows without end, and gives its weights after each round.
Rounds = Callable[[Array], Iterator[Weights]]


def batches(rows: Array, seed: int) -> Iterator[Array]:
    """Shuffled passes over the rows, without end."""
    random = np.random.default_rng(seed)
    while True:
        yield from np.array_split(random.permutation(rows), -(-len(rows) // BATCH))


def train(
    rounds: Rounds, logits: Callable[[Weights, Array], Array], codes: Array, groups: Array, most_steps: int
) -> Weights:
    """Find the best length on four fifths of the memes, then train that long on all. `logits` is (weights, rows)."""
    most = -(-most_steps // ROUND)
    best, least = min(most, _WITHOUT_FOLDS) - 1, np.inf
    for training, held in grouped_folds(codes, groups, 5, seed=0)[:1]:
        patience = max(_PATIENCE, 2 * len(training) // (BATCH * ROUND))
        for number, weights in enumerate(islice(rounds(training), most)):
            loss = -log_softmax(logits(weights, held), axis=1)[np.arange(len(held)), codes[held]].mean()
            if loss < least - 1e-3:
                best, least = number, loss
            elif number - best >= patience:
                break
    return next(islice(rounds(np.arange(len(codes))), best, None))
