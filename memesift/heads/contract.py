"""`check_head` tests that a head does what training, saving and explaining rely on."""

import json
from typing import Any

import numpy as np
from sklearn.base import clone

from memesift._core.errors import require
from memesift._core.records import Array
from memesift.heads.classifier import Classifier
from memesift.heads.evaluation.metrics import Predictions, auroc
from memesift.heads.head import Head, Inputs, take
from memesift.heads.registry import make_head, register_head
from memesift.heads.target import Target

_TRAIN = np.arange(180)
_TEST = np.arange(180, 240)


def check_head(head: Any) -> None:
    """Fit a subclass or an instance of `Head`, a head's name or a scikit-learn classifier on generated features.

    Raises `AssertionError` with the rule that it breaks: it learns two and three easy classes, repeats itself, scores
    a row whatever its batch, is the same after saving, and agrees with any `torch_logits`.
    """
    if isinstance(head, type) and issubclass(head, Head):
        head = register_head(head).name
    head = make_head(head)
    for classes in (2, 3):
        inputs, y = _easy_classes(head, classes)
        training = take(inputs, _TRAIN)
        test = take(inputs, _TEST)
        fitted = clone(head).fit(training, y[_TRAIN])
        logits = fitted.logits(test)
        require(logits.shape == (len(_TEST), classes), f"{classes} classes need logits (n, {classes})")
        require(np.isfinite(logits).all(), "its logits must be finite")
        require(auroc(Predictions(logits), y[_TEST]) > 0.9, "a higher logit must mean a likelier class")
        again = clone(head).fit(dict(reversed(training.items())), y[_TRAIN])
        require(np.allclose(again.logits(test), logits, atol=1e-4), "two fits must agree: take a `seed` setting")
        alone = fitted.logits(take(test, np.array([5])))
        require(np.allclose(alone, logits[5:6], atol=1e-3), "a row's logits must not depend on its batch")
        require(_survives_saving(fitted, test, logits), "all that it learns must be in `weights_`")
        if fitted.differentiable and "words" not in test:
            require(np.allclose(_in_torch(fitted, test), logits, atol=2e-3), "`torch_logits` must agree")


def _easy_classes(head: Head, classes: int) -> tuple[dict[str, Array], Array]:
    """Generate features of a kind that the head takes, and labels that are easy to learn from them.

    Most of the signal is in a small, faint feature, beside a wide and loud one.
    """
    random = np.random.default_rng(0)
    y = np.arange(240) % classes
    signal = random.normal(size=(classes, 20))[y] + random.normal(size=(len(y), 20)) * 0.7
    loud = np.tile(signal, 3) + random.normal(size=(len(y), 60))
    if "vector" in head.takes:
        return {"image": np.float32(10) * loud.astype("f4"), "sbert": signal.astype("f4") / 10}, y
    if "tokens" in head.takes:
        return {"tokens": loud.reshape(-1, 3, 20).astype("f2")}, y
    texts = np.array(["a cat meme", "a dog meme", "a owl meme"], dtype=object)
    return {"words": texts[y]}, y


def _survives_saving(fitted: Head, inputs: Inputs, logits: Array) -> bool:
    """Tell whether the head still gives these logits after it has been saved and loaded."""
    target = Target(column=None, classes=[], allowed=[], positive=[])
    weights, fields = Classifier(head=fitted, target=target, calibration=None).serialised()
    try:
        loaded = Classifier.deserialised(weights, json.loads(json.dumps(fields)))
        return np.allclose(loaded.head.logits(inputs), logits)
    except AttributeError:
        return False


def _in_torch(fitted: Head, inputs: Inputs) -> Array:
    """Return the logits that the head's torch version gives for these inputs."""
    import torch

    tensors = {name: torch.tensor(array) for name, array in inputs.items()}
    forward = fitted.in_torch()
    return np.asarray(forward(tensors))
