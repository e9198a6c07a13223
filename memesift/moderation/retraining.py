"""Train a candidate beside the model in use, which only a person's word replaces. Both lie in the model's folder."""

import tempfile
from pathlib import Path

from memesift._core import splits
from memesift._core.errors import InputError
from memesift._core.records import Meme
from memesift.heads.model import Model
from memesift.heads.model_folder import CANDIDATE
from memesift.heads.policy_file import is_built_in
from memesift.pipeline.train import TrainReport, train
from memesift.store import Store


def with_new_votes(store: Store, model: Model) -> list[Meme]:
    """The memes whose raters now say something else than the model was trained on. Held-out ones don't count.

    Also its training memes that have been forgotten lately.
    """
    learned = model.trained_on if model.training.classes else []
    # A model of format 1 does not hold its labels, so any vote may be new to it.
    labels = dict(zip(learned, model.labels or [-1] * len(learned), strict=False))
    stored = store.memes.get_many((dataset, id) for dataset, id, _ in learned)
    then = {meme.content_key: labels.get((*name, meme.image_hash or "")) for name, meme in stored.items()}
    voted = store.memes.by_keys(store.votes.ever_voted_on()).values()
    trainable = (meme for meme in voted if not splits.held_out(meme.splits))
    gone = (
        store.forgotten.since(0, [Meme(dataset, id, Path(), image) for dataset, id, image in learned]) - stored.keys()
    )
    changed = {meme.content_key: meme for meme in trainable if meme.label != then.get(meme.content_key)}
    return list(changed.values()) + [Meme(dataset, id, Path()) for dataset, id in gone]


def train_candidate(store: Store, folder: Path) -> TrainReport | None:
    """As the model was asked for, and with every dataset that has votes. None without new votes or judge's labels.

    `policy` goes on as `auto`.
    """
    old = Model.load(folder)
    if old.head.fine_tuned or old.targets[0].column is not None:
        raise InputError("This model is slow to train, or predicts another column than the label. Use `train`.")
    voted = with_new_votes(store, old)
    if store.judge_labels.version() != old.taught_version:
        voted += [label.meme for label in store.judge_labels.to_learn_from()]
    elif not voted:
        return None
    asked = dict(old.asked)
    if asked["datasets"]:
        asked["datasets"] = list(
            dict.fromkeys([*asked["datasets"], *(meme.dataset for meme in voted if meme.image_hash)])
        )
    if old.head.supervised:
        asked |= {"head": old.head, "settings": {}}
    elif asked["head"] == "policy":
        asked |= {"head": "auto", "settings": {}}
    with tempfile.TemporaryDirectory() as scratch:
        if old.policy and not is_built_in(old.policy):
            asked["policy"] = Path(scratch, "policy.txt")
            asked["policy"].write_text(str(old.policy), "utf-8")
        return train(store=store.folder, out=folder / CANDIDATE, **asked)
