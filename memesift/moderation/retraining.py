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
    """This says how much a model would learn from being trained again."""

    contents: int  # with a new verdict, or forgotten
    datasets: list[str]  # that the new verdicts are in


def news_for(store: Store, model: Model) -> News:
    """Find the contents whose raters now say something else than the model was trained on. Held-out ones don't count.

    Its training memes that have been forgotten lately count too.
    """
    learned = model.trained_on if model.training.classes else []
    # A model of format 1 does not hold its labels, so any vote may be new to it.
    labels = dict(zip(learned, model.labels or [-1] * len(learned), strict=False))
    stored = store.memes.contents((dataset, id) for dataset, id, _ in learned)
    learned_labels = {}
    for (dataset, id), (image_hash, content) in stored.items():
        learned_labels[content] = labels.get((dataset, id, image_hash))
    changed = {}  # each content's dataset
    for voted in store.votes.ever_voted_on():
        if voted.label != learned_labels.get(voted.content) and not splits.held_out(voted.splits):
            changed[voted.content] = voted.dataset
    absent = [
        Meme(dataset=dataset, id=id, image=Path(), image_hash=image_hash)
        for dataset, id, image_hash in learned
        if (dataset, id) not in stored
    ]
    forgotten = store.forgotten.since(0, absent)
    return News(contents=len(changed) + len(forgotten), datasets=list(dict.fromkeys(changed.values())))


def train_candidate(store: Store, folder: Path) -> TrainReport | None:
    """Train a candidate for the model in this folder, or return None without new votes or judge's labels.

    It takes the arguments that the model was trained with, and also every dataset that has new votes. The head `policy`
    goes on as `auto`.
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
