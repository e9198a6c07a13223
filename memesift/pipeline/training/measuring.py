"""Measure a newly fitted model: on the labels that stand for its memes, and on a sample of its traffic."""

from dataclasses import replace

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

_SAMPLE = 10_000  # memes, or as many as hold the next so many flagged ones, up to the largest
_FLAGGED_IN_SAMPLE = 200
_LARGEST_SAMPLE = 100_000
_FINE_TUNED_SAMPLE = 500
_MIN_TRAFFIC = 30  # memes. Beside a labelled set, fewer say less of a budget than that does


def population_of(store: Store, plan: Plan, fit: CalibratedFit) -> Population:
    """A column that is predicted in place of the label gets no votes, so its memes are taken for a labelled set."""
    weights = np.ones(len(fit.rows))
    population = Population(Basis.LABELLED_SETS, weights, plan.traffic, notes=[])
    if plan.targets[0].column is not None or not (plan.traffic and plan.labelled):
        return population
    if fit.held_out is None:
        return population.unknown("the labels are too few to hold any out")
    return Population.of(store, list(plan.counts), plan.traffic, [plan.memes[row] for row in fit.rows], fit.positive)


def _has_enough_traffic(plan: Plan) -> bool:
    return sum(plan.counts[name].contents for name in plan.traffic) >= _MIN_TRAFFIC


def budget_datasets(plan: Plan) -> list[str]:
    """Return the datasets of which a budget is a share."""
    return plan.traffic if _has_enough_traffic(plan) else list(plan.counts)


def measure(
    store: Store, views: StoredViews, plan: Plan, fit: CalibratedFit, model: Model, population: Population, goals: Goals
) -> tuple[Measurements, Population, list[Meme]]:
    """Also returns the population, whose labels may be no fair sample after all, and the memes of `in_use`."""
    labels = fit.labels()
    sample = None
    if labels is None:
        sample = _scored_sample(store, views, plan, fit, model, budget_datasets(plan), goals)
    elif _has_enough_traffic(plan) or population.basis is not Basis.LABELLED_SETS:
        sample = _scored_sample(store, views, plan, fit, model, plan.traffic, goals)
    traffic = sample.scored if sample and sample.memes else None
    sampled = sample.memes if sample else []
    if labels is None:
        return Measurements(None, traffic, is_representative=False, prevalence=goals.prevalence), population, sampled
    if sample and population.basis is Basis.FAIR_SAMPLE:
        counted = population.weights > 0
        memes = [plan.memes[row] for row in fit.rows[counted]]
        population = population.checked(sample.comparisons(store, model, plan.context, memes, labels.scores[counted]))
    if population.basis is Basis.FAIR_SAMPLE and goals.prevalence is not None:
        traffic = None  # it is a dataset like any other, and the user's traffic has fewer positives
    if population.basis is Basis.SPOT_CHECKS:
        labels = replace(labels, weights=population.weights)
    measured = Measurements(
        labels=labels.take(population.weights > 0),
        traffic=traffic,
        is_representative=population.basis is not Basis.UNKNOWN,
        prevalence=goals.prevalence,
    )
    labelled = [plan.memes[row] for row in fit.rows[population.weights > 0]]
    return measured, population, sampled if traffic else labelled


def _scored_sample(
    store: Store, views: StoredViews, plan: Plan, fit: CalibratedFit, model: Model, datasets: list[str], goals: Goals
) -> TrafficSample:
    size = _SAMPLE
    if goals.review and goals.review.measure == "budget":
        size = int(np.clip(_FLAGGED_IN_SAMPLE / goals.review.value, _SAMPLE, _LARGEST_SAMPLE))
    drawn = store.traffic.sample(datasets, _FINE_TUNED_SAMPLE if model.head.fine_tuned else size)
    reposts = {meme.content_key for meme in near_copies(store, drawn)}
    memes = with_features(store, model.features, [meme for meme in drawn if meme.content_key not in reposts])
    labels = fit.labels()
    held_out = {plan.memes[row].content_key: (score, fit.is_unread[row]) for row, score in fit.taught_scores().items()}
    if labels:
        for row, score, unread in zip(fit.rows.tolist(), labels.scores.tolist(), labels.unread.tolist(), strict=True):
            held_out[plan.memes[row].content_key] = score, unread
    return TrafficSample.of(store, views, model, memes if memes or labels else plan.memes, held_out)
