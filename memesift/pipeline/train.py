"""`train`: fit a head on a store's cached features, and save the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from memesift import splits
from memesift.errors import InputError
from memesift.heads.model import Model, Training, check_destination
from memesift.heads.registry import make_head
from memesift.pipeline import arguments, cached
from memesift.pipeline.arguments import Names, PathLike
from memesift.store import Store


@dataclass(frozen=True)
class TrainReport:
    model: str
    head: str
    features: list[str]
    training: Training
    notes: list[str]


def train(
    *,
    store: PathLike,
    out: PathLike,
    head: str = "logreg",
    features: Names = (),
    datasets: Names = (),
    settings: Mapping[str, object] | None = None,
) -> TrainReport:
    """Train on the labelled memes that are in no validation or test split, and save the model in `out`."""
    estimator = make_head(head, settings)
    check_destination(Path(out))
    with Store(Path(store)) as source:
        pool = [m for m in cached.memes_of(source, arguments.values(datasets)) if not splits.held_out(m.splits)]
        memes = [meme for meme in pool if meme.label is not None]
        y = np.array([meme.label for meme in memes])
        if len(set(y)) < 2:
            raise InputError(
                f"{store}: training needs positive and negative memes outside the validation and test splits, and "
                f"there are {int(y.sum())} and {int(len(y) - y.sum())}. `memesift info` shows the labels."
            )
        identities, notes = cached.pick_features(source, arguments.names(features), estimator.takes, memes)
        estimator.fit(cached.read_inputs(source, identities, memes), y, cached.groups_of(source, memes))
    if len(pool) > len(memes):
        notes.append(f"left out {len(pool) - len(memes)} memes without a label")
    training = Training(
        n=len(memes),
        positives=int(y.sum()),
        datasets=sorted({meme.dataset for meme in memes}),
        splits=sorted({split for meme in memes for split in meme.splits}),
    )
    trained_on = [(meme.dataset, meme.id, meme.picture_hash or "") for meme in memes]
    Model(head, estimator, identities, 0.5, training, trained_on).save(out)
    return TrainReport(str(out), head, list(identities), training, notes)
