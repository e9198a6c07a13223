"""The base class of the fine-tuned heads."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import numpy as np

from memesift.errors import InputError
from memesift.heads.evaluation.folds import grouped_folds
from memesift.heads.fit_options import Course
from memesift.heads.head import About, Head, Inputs, Weights
from memesift.records import Array

if TYPE_CHECKING:
    from memesift.heads.fine_tuned.network import Network

log = logging.getLogger(__name__)

_MANY = 2000  # memes, from which a tenth is enough to stop by


class Tuned(Head):
    """It starts from `about.start`, is trained once, and stops early on validation memes.

    After `fit`: `validation_`, the rows of the last stage's validation memes, and their `validation_logits_`.
    """

    slow = True
    staged = True
    about: About
    seed: int
    _built: tuple[Weights, Network] | None = None

    def new_network(self, weights: Weights) -> Network:
        raise NotImplementedError

    @property
    def network(self) -> Network:
        """The fitted network, on the CPU."""
        if self._built is None or self._built[0] is not self.weights_:
            from memesift.heads.fine_tuned.network import seeded

            with seeded(0):
                self._built = self.weights_, self.new_network(self.weights_).load(self.weights_, whole=True).eval()
                self._built[1].requires_grad_(False)
        return self._built[1]

    def _learn(self, inputs: Inputs, codes: Array, groups: Array, course: Course) -> Weights:
        from memesift.heads.fine_tuned.network import seeded
        from memesift.heads.fine_tuned.trainer import Trainer

        if not (start := dict(self.about.start)):
            raise InputError("This head needs pretrained weights to start from. Train it with memesift.train.")
        held, goal = _validation(codes, groups, course), course.goal(len(codes))
        apart = ~np.isin(groups, groups[held])
        if twins := int(np.sum(~apart & ~held)):
            log.warning("%d training memes are left out, since they are near-duplicates of validation memes", twins)
        stages = course.stages(codes, apart, self.seed)
        checks = [np.flatnonzero(held), np.flatnonzero(held & goal)][: len(stages)]
        with seeded(self.seed):
            network = self.new_network(start).load(start, whole=False)
        trainer = Trainer(network, inputs, codes, self.settings, course)
        trainer.run(stages, checks)
        self.validation_, self.validation_logits_ = checks[-1], trainer.logits(checks[-1])
        return start | network.arrays()

    def _logits(self, inputs: Inputs) -> Array:
        return self.network.predict(inputs)


def _validation(codes: Array, groups: Array, course: Course) -> Array:
    """(n,) booleans. Where the given memes lack a class of the last stage, some training memes join them."""
    given = np.zeros(len(codes), dtype=bool) if course.validation is None else course.validation
    goal = course.goal(len(codes))
    if len(set(codes[given & goal])) == len(set(codes)):
        return given
    rows = np.flatnonzero(goal & ~given)
    for _, held in grouped_folds(codes[rows], groups[rows], 10 if len(rows) >= _MANY else 5, seed=0)[:1]:
        return given | np.isin(groups, groups[rows[held]])
    raise InputError("There are too few memes to hold any out, and this head needs some to know when to stop.")
