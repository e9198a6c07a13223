"""The base class of the fine-tuned heads."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from memesift._core.errors import InputError
from memesift._core.records import Array, Identity
from memesift.heads.evaluation.folds import grouped_folds
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import POSITIVE, FeatureContext, Head, Inputs, Weights
from memesift.pipeline.engine.feature_specs import choose_features

if TYPE_CHECKING:
    from memesift.papers.heads.network import Network

log = logging.getLogger(__name__)

_MANY = 2000  # memes, from which a tenth is enough for validation


MINIMUMS = {"length": 1, "epochs": 1, "patience": 1, "learning_rate": POSITIVE, "batch": 1, "seed": 0}


class FineTuned(Head):
    """A head whose network starts from `context.pretrained`, is trained once, and stops early on validation memes.

    After `fit`, `validation_` has the rows of the last stage's validation memes, and `validation_logits_` their logits.
    """

    fine_tuned = True
    supports_stages = True
    context: FeatureContext
    seed: int
    _device = "cpu"  # where it predicts

    def new_network(self, weights: Weights) -> Network:
        """Build the head's network with the sizes and the tokenizer that these weights give, but don't load them."""
        raise NotImplementedError

    @property
    def network(self) -> Network:
        """The fitted network, on the CPU."""
        return self._network_on("cpu")

    def _network_on(self, device: str) -> Network:
        """Return the fitted network on this device, frozen for prediction. It is built once for each device."""
        from memesift.heads.seeding import seeded

        networks: dict[str, Network] = self.derived(dict)
        if device not in networks:
            with seeded(0):
                network = self.new_network(self.weights_).load(self.weights_, whole=True)
            networks[device] = network.eval().requires_grad_(False).to(device)
        return networks[device]

    def move_to(self, device: str) -> None:
        from memesift.embedder.runtime import devices

        self._device = str(devices.choose(device))

    def fit_stages(self, inputs: Inputs, y: Array, groups: Array, options: FitOptions) -> Weights:
        """Fine-tune the pretrained network stage by stage, and return the weights of its best epoch.

        Validation memes and their near-duplicates are never trained on.
        """
        from memesift.heads.seeding import seeded
        from memesift.papers.heads.trainer import Trainer

        start = dict(self.context.pretrained)
        if not start:
            raise InputError("This head needs pretrained weights to start from. Train it with memesift.train.")
        held = _validation_mask(y, groups, options)
        last_stage = options.last_stage(len(y))
        apart = ~np.isin(groups, groups[held])
        leaked = int(np.sum(~apart & ~held))
        if leaked:
            log.warning("%d training memes are left out, since they are near-duplicates of validation memes", leaked)
        stages = options.stages(y, apart, self.seed)
        validation_rows = [np.flatnonzero(held)]
        if len(stages) > 1:
            validation_rows.append(np.flatnonzero(held & last_stage))
        with seeded(self.seed):
            network = self.new_network(start).load(start, whole=False)
        trainer = Trainer(network, inputs, y, self.settings, options)
        trainer.run(stages, validation_rows)
        self.validation_ = validation_rows[-1]
        self.validation_logits_ = trainer.logits(validation_rows[-1])
        return start | network.arrays()

    def compute_logits(self, inputs: Inputs) -> Array:
        return self._network_on(self._device).predict(inputs)


def _validation_mask(y: Array, groups: Array, options: FitOptions) -> Array:
    """Return a mask (n,) of the memes to validate on: those in `options.validation`, and more if they lack a class.

    In that case, a fold of the last stage's training memes joins them.
    """
    given = np.zeros(len(y), dtype=bool) if options.validation is None else options.validation
    last_stage = options.last_stage(len(y))
    if len(set(y[given & last_stage])) == len(set(y)):
        return given
    rows = np.flatnonzero(last_stage & ~given)
    fold_count = 10 if len(rows) >= _MANY else 5
    folds = grouped_folds(y[rows], groups[rows], fold_count, seed=0)
    if not folds:
        raise InputError("There are too few memes to hold any out, and this head needs some to know when to stop.")
    _, held = folds[0]
    return given | np.isin(groups, groups[rows[held]])


def sentence_encoder(stored: Mapping[str, Identity]) -> Identity:
    """Return the store's `sbert`, or the default one."""
    return choose_features(["sbert"], stored)["sbert"]
