"""Early stopping for the small networks, on a 20% validation split of the training memes."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
from scipy.special import log_softmax

from memesift._core.records import Array
from memesift.heads.evaluation.folds import grouped_folds
from memesift.heads.head import Weights

BATCH = 128
ROUND = 10  # steps between two validations
_PATIENCE = 8  # rounds, or two epochs if that is more
_WITHOUT_FOLDS = 10  # rounds

# Called with (rows, batches drawn from those rows), it trains a new network and yields its weights after each round.
Rounds = Callable[[Array, Iterator[Array]], Iterator[Weights]]


def _batches(rows: Array, seed: int) -> Iterator[Array]:
    """Yield batches of the rows without end, shuffled anew for each pass."""
    random = np.random.default_rng(seed)
    while True:
        yield from np.array_split(random.permutation(rows), math.ceil(len(rows) / BATCH))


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
    """Find each stage's best number of steps on 80% of the memes, train that long on all, and return the weights.

    `logits` is called with (weights, rows). The other 20% are held out of every stage.
    """
    max_rounds = math.ceil(max_steps / ROUND)
    default_length = min(max_rounds, _WITHOUT_FOLDS)
    lengths: list[int] = []  # of each stage, in rounds
    for number, rows in enumerate(stages, 1):
        folds = grouped_folds(y[rows], groups[rows], 5, seed=0)
        if not folds:
            lengths.append(default_length)
            continue
        training, held = folds[0]
        held = rows[held]
        without_held = [stage[~np.isin(groups[stage], groups[held])] for stage in stages[:number]]
        trial = islice(_last_stage_rounds(rounds, without_held, lengths, seed), max_rounds)
        losses = (_log_loss(logits(weights, held), y[held]) for weights in trial)
        patience = max(_PATIENCE, 2 * len(training) // (BATCH * ROUND))
        lengths.append(_best_length(losses, patience, default_length))

    final = _last_stage_rounds(rounds, stages, lengths[:-1], seed)
    return next(islice(final, lengths[-1] - 1, None))


def _last_stage_rounds(
    rounds: Rounds, stages: Sequence[Array], earlier_lengths: Sequence[int], seed: int
) -> Iterator[Weights]:
    """Train the earlier stages for their numbers of rounds, and then yield the weights after each round of the last."""
    *earlier_stages, last_stage = stages
    earlier_batches = [
        islice(_batches(rows, seed), ROUND * length)
        for rows, length in zip(earlier_stages, earlier_lengths, strict=True)
    ]
    batches = chain(*earlier_batches, _batches(last_stage, seed))
    all_rows = np.unique(np.concatenate(stages))
    return islice(rounds(all_rows, batches), sum(earlier_lengths), None)


def _log_loss(logits: Array, y: Array) -> Any:
    """Return the mean cross-entropy of the logits (n, k) against the labels (n,)."""
    log_probabilities = log_softmax(logits, axis=1)
    return -log_probabilities[np.arange(len(y)), y].mean()


def _best_length(losses: Iterator[float], patience: int, default: int) -> int:
    """Return the number of the round with the lowest loss. Reading stops after `patience` rounds without a gain."""
    best_length = default
    best_loss = math.inf
    for length, loss in enumerate(losses, 1):
        if loss < best_loss - 1e-3:
            best_length = length
            best_loss = loss
        elif length - best_length >= patience:
            break
    return best_length
