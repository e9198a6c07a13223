"""Run each candidate of a comparison on the same memes, folds and seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from memesift._core.arguments import Progress
from memesift._core.records import Array, Meme
from memesift._core.wording import counted
from memesift.heads.evaluation.metrics import Draws, bootstrap
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import Head, Inputs
from memesift.heads.registry import clone_with
from memesift.heads.target import Target
from memesift.pipeline.evidence import PostReading
from memesift.pipeline.training import protocols
from memesift.pipeline.training.candidates import Candidate
from memesift.pipeline.training.examples import Examples
from memesift.pipeline.training.protocols import Partition, Run

MIN_GROUPS = 20

Runs = list[list[Run]]  # one candidate's, for each label and for each seed


@dataclass(frozen=True, kw_only=True)
class MeasuredMemes:
    """The n memes that every candidate gives a held-out prediction for."""

    memes: list[Meme]
    targets: Sequence[Target]
    ys: list[Array]  # (n,) for each target
    groups: Array  # (n,)

    def bootstrap(self, runs: Runs) -> dict[str, Draws]:
        """Return the bootstrap draws of one candidate's metrics, by the name of each label."""
        draws = {}
        for target, y, label_runs in zip(self.targets, self.ys, runs, strict=True):
            draws[target.name] = bootstrap([run.predictions for run in label_runs], y, self.groups)
        return draws


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """It holds what all the candidates share: the memes, their labels, and the protocol."""

    parts: Partition
    data: Examples  # of `parts.memes`
    targets: Sequence[Target]
    options: FitOptions
    seeds: int
    folds: int

    def run(
        self, candidates: Sequence[Candidate], readings: Mapping[str, PostReading], progress: Progress | None
    ) -> dict[str, Runs]:
        """Fit and measure each candidate for each label and seed, and return the runs by the candidates' names."""
        runs: dict[str, Runs] = {}
        for number, candidate in enumerate(candidates):
            inputs = {name: self.data.inputs[name] for name in candidate.features}
            options = [self._options_for(target, readings[candidate.name]) for target in self.targets]
            runs[candidate.name] = [[] for _ in self.targets]
            # A seed moves the folds, and the fit of a head that has one. Without either, one run says it all.
            seed_matters = not self.parts.has_test or "seed" in candidate.head.settings
            seeds = self.seeds if seed_matters else 1
            for seed in range(seeds):
                head = clone_with(candidate.head, seed=seed)
                for label, y in enumerate(self.data.ys):
                    runs[candidate.name][label].append(self._run_once(head, inputs, y, options[label], seed))
                if progress:
                    progress(number * self.seeds + seed + 1, len(candidates) * self.seeds)
        return runs

    def _options_for(self, target: Target, posts: PostReading) -> FitOptions:
        """Return the options of a fit, with the further views that a model which reads posts like this would score."""
        views = self.data.views.further(target, posts) if self.data.views else None
        return replace(self.options, views=views)

    def _run_once(self, head: Head, inputs: Inputs, y: Array, options: FitOptions, seed: int) -> Run:
        """Measure one head on one label: on the test memes if there are any, and else by cross-validation."""
        if self.parts.has_test:
            return protocols.train_and_test(head, inputs, y, self.data.groups, options, self.parts)
        return protocols.cross_validate(head, inputs, y, self.data.groups, options, self.folds, seed)

    def measured_memes(self) -> MeasuredMemes:
        """Return the test memes, or for a cross-validation the memes of the last stage of training."""
        count = len(self.data.memes)
        if self.parts.has_test:
            rows = np.arange(count - len(self.parts.test), count)
        else:
            rows = np.flatnonzero(self.options.last_stage(count))
        return MeasuredMemes(
            memes=[self.data.memes[row] for row in rows],
            targets=self.targets,
            ys=[y[rows] for y in self.data.ys],
            groups=self.data.groups[rows],
        )

    def group_notes(self) -> list[str]:
        """Return notes if test memes have near-duplicates in training, or if the measured ones form too few groups."""
        notes = []
        groups = self.measured_memes().groups
        if self.parts.has_test:
            training_groups = self.data.groups[: len(self.parts.training)]
            leaked = int(np.isin(groups, training_groups).sum())
            if leaked:
                verb = "has" if leaked == 1 else "have"
                notes.append(f"{leaked} of the tested memes {verb} a near-duplicate among the training memes")
        group_count = len(set(groups))
        if group_count < MIN_GROUPS:
            independent = counted(group_count, "independent group")
            notes.append(f"these memes form only {independent}, too few for the intervals to be trusted")
        return notes

    def describe(self, run: Run, *, then: str | None, whole_images: bool) -> str:
        """Say in words how the candidates were measured. `run` shows how many folds the memes were enough for."""
        grouping = self.data.grouping
        if self.parts.description is None:
            fold_count = len(np.unique(np.asarray(run.folds)))
            protocol = (
                f"{fold_count}-fold cross-validation on {protocols.dataset_names(self.parts.training)}, "
                f"without any test split, {grouping.description} kept in one fold"
            )
        else:
            protocol = self.parts.description
            if grouping.column:
                protocol += f", with intervals over {grouping.description}"
        if then:
            protocol += f", with a second stage on {then}"
        if self.options.balance:
            protocol += ", with balanced classes"
        if whole_images:
            protocol += ", on whole images alone"
        return protocol
