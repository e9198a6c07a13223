"""Early stopping for the small networks, on a 20% validation split of the training memes."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
from scipy.special import log_softmax

from memesift._core.records import Array
from memesift.heads.evaluation.folds import grouped_folds
from memesift.heads.head import Weights

BATCH = 128
ROUND = 10  # steps between two validations
_PATIENCE = 8  # rounds, or two epochs if that is more
_WITHOUT_FOLDS = 10  # rounds

# Trains afresh on these batches, which are drawn from these rows, and gives its weights after each round.
Rounds = Callable[[Array, Iterator[Array]], Iterator[Weights]]


def _batches(rows: Array, seed: int) -> Iterator[Array]:
    """Shuffled passes over the rows, without end."""
    random = np.random.default_rng(seed)
    while True:
        yield from np.array_split(random.permutation(rows), -(-len(rows) // BATCH))


def train(
    rounds: Rounds,
    logits: Callable[[Weights, Array], Array],
    y: Array,
    groups: Array,
    stages: Sequence[Array],
    *,
    max_steps: int,
    seed: int,
) -> Weights:
    """Find each stage's best number of steps on 80% of the memes, then train that long on all.

    `logits` is called with (weights, rows). The other 20% are held out of every stage.
    """

    def last_stage(parts: Sequence[Array], lengths: Sequence[int]) -> Iterator[Weights]:
        before = [islice(_batches(rows, seed), ROUND * length) for rows, length in zip(parts, lengths, strict=False)]
        batches = chain(*before, _batches(parts[-1], seed))
        return islice(rounds(np.unique(np.concatenate(parts)), batches), sum(lengths), None)

    max_rounds = -(-max_steps // ROUND)
    lengths = [min(max_rounds, _WITHOUT_FOLDS)] * len(stages)
    for count, rows in enumerate(stages):
        for training, held in grouped_folds(y[rows], groups[rows], 5, seed=0)[:1]:
            held = rows[held]
            patience = max(_PATIENCE, 2 * len(training) // (BATCH * ROUND))
            best_loss = np.inf
            parts = [part[~np.isin(groups[part], groups[held])] for part in stages[: count + 1]]
            for length, weights in enumerate(islice(last_stage(parts, lengths[:count]), max_rounds), 1):
                loss = -log_softmax(logits(weights, held), axis=1)[np.arange(len(held)), y[held]].mean()
                if loss < best_loss - 1e-3:
                    lengths[count] = length
                    best_loss = loss
                elif length - lengths[count] >= patience:
                    break
    return next(islice(last_stage(stages, lengths[:-1]), lengths[-1] - 1, None))
