"""Measure a newly fitted model: on the labels that stand for its memes, and on a sample of its traffic."""

from dataclasses import dataclass, replace

import numpy as np

from memesift._core.records import Meme
from memesift.heads.evaluation.goals import Goals
from memesift.heads.evaluation.operating_points import Measurements
from memesift.heads.model import Model
from memesift.pipeline.engine.stored import with_features
from memesift.pipeline.training.calibrated_fit import CalibratedFit
from memesift.pipeline.training.copies import near_copies
from memesift.pipeline.training.plan import Plan
from memesift.pipeline.training.population import Basis, Population
from memesift.pipeline.training.traffic_scores import TrafficSample
from memesift.pipeline.views.stored_views import StoredViews
from memesift.store import Store

_SAMPLE = 10_000  # memes. Under a small budget, the sample grows until it holds `_FLAGGED_IN_SAMPLE` flagged ones
_FLAGGED_IN_SAMPLE = 200
_LARGEST_SAMPLE = 100_000
_FINE_TUNED_SAMPLE = 500
_MIN_TRAFFIC = 30  # memes. Beside a labelled set, fewer say less of a budget than that does


def population_of(store: Store, plan: Plan, fit: CalibratedFit) -> Population:
    """Work out which memes the held-out labels stand for.

    A column that is predicted in place of the label gets no votes, so its memes are taken for a labelled set.
    """
    weights = np.ones(len(fit.rows))
    population = Population(basis=Basis.LABELLED_SETS, weights=weights, traffic=plan.traffic, notes=[])
    if plan.targets[0].column is not None or not (plan.traffic and plan.labelled):
        return population
    if fit.held_out is None:
        return population.unknown("the labels are too few to hold any out")
    held_out_memes = [plan.memes[row] for row in fit.rows]
    return Population.of(store, list(plan.counts), plan.traffic, held_out_memes, fit.positive)


def _has_enough_traffic(plan: Plan) -> bool:
    """Tell whether the datasets that are not labelled sets hold enough memes to place a budget on."""
    return sum(plan.counts[name].contents for name in plan.traffic) >= _MIN_TRAFFIC


def budget_datasets(plan: Plan) -> list[str]:
    """Return the datasets of which a budget is a share."""
    return plan.traffic if _has_enough_traffic(plan) else list(plan.counts)


@dataclass(frozen=True, kw_only=True)
class Measurer:
    """It measures the model that came of this plan and this fit."""

    store: Store
    views: StoredViews  # that the traffic is read with
    plan: Plan
    fit: CalibratedFit
    goals: Goals

    def measure(self, model: Model, population: Population) -> tuple[Measurements, Population, list[Meme]]:
        """Measure the model on its held-out labels and on a sample of its traffic.

        Returns the measurements; the population, whose labels may be no fair sample after all; and the memes whose
        scores `Measurements.in_use` gives.
        """
        labels = self.fit.labels()
        prevalence = self.goals.prevalence
        traffic = None
        if labels is None:
            sample = self._score_sample(model, budget_datasets(self.plan))
            traffic = sample.scored if sample.memes else None
            measured = Measurements(labels=None, traffic=traffic, is_representative=False, prevalence=prevalence)
            return measured, population, sample.memes

        sampled = []
        if _has_enough_traffic(self.plan) or population.basis is not Basis.LABELLED_SETS:
            sample = self._score_sample(model, self.plan.traffic)
            sampled = sample.memes
            traffic = sample.scored if sampled else None
            if population.basis is Basis.FAIR_SAMPLE:
                labelled = self._counted_memes(population)
                scores = labels.scores[population.weights > 0]
                comparisons = sample.comparisons(self.store, model, self.plan.context, labelled, scores)
                population = population.checked(comparisons)
        if population.basis is Basis.FAIR_SAMPLE and prevalence is not None:
            traffic = None  # it is a dataset like any other, and the user's traffic has fewer positives
        if population.basis is Basis.SPOT_CHECKS:
            labels = replace(labels, weights=population.weights)
        measured = Measurements(
            labels=labels.take(population.weights > 0),
            traffic=traffic,
            is_representative=population.basis is not Basis.UNKNOWN,
            prevalence=prevalence,
        )
        return measured, population, sampled if traffic else self._counted_memes(population)

    def _counted_memes(self, population: Population) -> list[Meme]:
        """Return the held-out memes that have a weight in this population."""
        return [self.plan.memes[row] for row in self.fit.rows[population.weights > 0]]

    def _score_sample(self, model: Model, datasets: list[str]) -> TrafficSample:
        """Draw memes of these datasets at random, drop the mass reposts, and score the others as new memes."""
        drawn = self.store.traffic.sample(datasets, self._sample_size(model))
        reposts = {meme.content_key for meme in near_copies(self.store, drawn)}
        originals = [meme for meme in drawn if meme.content_key not in reposts]
        memes = with_features(self.store, model.features, originals)
        if not memes and self.fit.held_out is None:
            memes = self.plan.memes
        return TrafficSample.of(self.store, self.views, model, memes, self._held_out_by_content())

    def _sample_size(self, model: Model) -> int:
        """Return how many memes of the traffic to score: few for a slow head, and more for a small budget."""
        if model.head.fine_tuned:
            return _FINE_TUNED_SAMPLE
        review = self.goals.review
        if review and review.measure == "budget":
            return int(np.clip(_FLAGGED_IN_SAMPLE / review.value, _SAMPLE, _LARGEST_SAMPLE))
        return _SAMPLE

    def _held_out_by_content(self) -> dict[str, tuple[float, bool]]:
        """Return each training meme's held-out score, and whether it has unread words, by its content's key."""
        scores = self.fit.taught_scores()
        labels = self.fit.labels()
        if labels:
            scores |= zip(self.fit.rows.tolist(), labels.scores.tolist(), strict=True)
        return {self.plan.memes[row].content_key: (score, self.fit.is_unread[row]) for row, score in scores.items()}
