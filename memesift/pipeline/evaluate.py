"""`evaluate`: measure a model on one split of a store."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score

from memesift.errors import InputError
from memesift.heads.metrics import Interval, auroc_with_interval
from memesift.heads.model import Model
from memesift.pipeline import arguments, cached
from memesift.pipeline.arguments import Names, PathLike
from memesift.store import Store


@dataclass(frozen=True)
class Evaluation:
    split: str
    n: int
    positives: int
    auroc: float
    auroc_interval: Interval
    accuracy: float
    macro_f1: float
    notes: list[str]


def evaluate(*, store: PathLike, model: PathLike | Model, split: str | None = None, datasets: Names = ()) -> Evaluation:
    """By default on the test split, or the validation split where there is none."""
    trained = model if isinstance(model, Model) else Model.load(model)
    with Store(Path(store)) as source:
        labelled = [meme for meme in cached.memes_of(source, arguments.values(datasets)) if meme.label is not None]
        split, memes = cached.in_split(labelled, split)
        scores = trained.scores(cached.read_inputs(source, trained.features, memes))
        groups = cached.groups_of(source, memes)
    y = np.array([meme.label for meme in memes])
    if len(set(y)) < 2:
        raise InputError(f"All {len(y)} labelled memes in `{split}` have the label {y[0]}. AUROC needs both.")
    seen = {picture for *_, picture in trained.trained_on}
    leaked = sum(meme.picture_hash in seen for meme in memes)
    notes = [f"{leaked} of these memes have a picture that the model was trained on"] if leaked else []
    auroc, interval = auroc_with_interval(y, scores, groups)
    accuracy, macro_f1 = float(np.mean((scores >= 0.5) == y)), float(f1_score(y, scores >= 0.5, average="macro"))
    return Evaluation(split, len(y), int(y.sum()), auroc, interval, accuracy, macro_f1, notes)
