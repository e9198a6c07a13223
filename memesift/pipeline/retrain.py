"""Train a model again as it was asked for, on the labels that there are now."""

import tempfile
from pathlib import Path

from memesift.errors import InputError
from memesift.heads.model import Model
from memesift.heads.wording import BUILT_IN, read_policy
from memesift.pipeline.train import TrainReport, train


def retrain(*, store: Path, model: Path) -> TrainReport:
    """`policy` goes on as `auto`."""
    old = Model.load(model)
    if old.head.slow or old.target.column is not None:
        raise InputError("This model is slow to train, or predicts another column than the label. Use `train`.")
    asked = dict(old.asked)
    if asked["head"] == "policy":
        asked |= {"head": "auto", "settings": {}}
    with tempfile.TemporaryDirectory() as scratch:
        if old.policy not in (None, read_policy(BUILT_IN)):
            asked["policy"] = Path(scratch, "policy.txt")
            asked["policy"].write_text(str(old.policy), "utf-8")
        return train(store=store, out=model, **asked)
