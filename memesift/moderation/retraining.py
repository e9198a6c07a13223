"""Train a candidate beside the model in use, which only a person's word replaces. Both lie in the model's folder."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from memesift._core import splits
from memesift._core.errors import InputError
from memesift._core.records import Meme
from memesift.heads.model import Model
from memesift.heads.model_folder import CANDIDATE
from memesift.heads.policy_file import is_built_in
from memesift.pipeline.train import TrainReport, train
from memesift.store import Store


class News(NamedTuple):
    contents: int
    datasets: list[str]  # that the new verdicts are in


def news_for(store: Store, model: Model) -> News:
    """Find the contents whose raters now say something else than the model was trained on. Held-out ones don't count.

    Its training memes that have been forgotten lately count too.
    """
    learned = model.trained_on if model.training.classes else []
    # A model of format 1 does not hold its labels, so any vote may be new to it.
    labels = dict(zip(learned, model.labels or [-1] * len(learned), strict=False))
    stored = store.memes.contents((dataset, id) for dataset, id, _ in learned)
    then = {content: labels.get((*name, image_hash)) for name, (image_hash, content) in stored.items()}
    changed = {}
    for voted in store.votes.ever_voted_on():
        if voted.label != then.get(voted.content) and not splits.held_out(voted.splits):
            changed[voted.content] = voted.dataset
    absent = [Meme(dataset, id, Path(), image) for dataset, id, image in learned if (dataset, id) not in stored]
    forgotten = store.forgotten.since(0, absent)
    return News(contents=len(changed) + len(forgotten), datasets=list(dict.fromkeys(changed.values())))


def train_candidate(store: Store, folder: Path) -> TrainReport | None:
    """As the model was asked for, and with every dataset that has votes. None without new votes or judge's labels.

    `policy` goes on as `auto`.
    """
    old = Model.load(folder)
    if old.head.fine_tuned or old.targets[0].column is not None:
        raise InputError("This model is slow to train, or predicts another column than the label. Use `train`.")
    news = news_for(store, old)
    datasets = list(news.datasets)
    if store.judge_labels.version() != old.taught_version:
        datasets += [label.meme.dataset for label in store.judge_labels.to_learn_from()]
    elif not news.contents:
        return None
    asked = dict(old.asked)
    if asked["datasets"]:
        asked["datasets"] = list(dict.fromkeys([*asked["datasets"], *datasets]))
    if old.head.supervised:
        asked |= {"head": old.head, "settings": {}}
    elif asked["head"] == "policy":
        asked |= {"head": "auto", "settings": {}}
    with tempfile.TemporaryDirectory() as scratch:
        if old.policy and not is_built_in(old.policy):
            asked["policy"] = Path(scratch, "policy.txt")
            asked["policy"].write_text(str(old.policy), "utf-8")
        return train(store=store.folder, out=folder / CANDIDATE, **asked)
