"""Choose the model that a command uses: a folder, or a built-in one, whose policy may be swapped."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from scipy.special import expit, logit

from memesift._core.arguments import PathLike
from memesift._core.errors import InputError
from memesift._core.records import Identity, PolicyText
from memesift._core.spelling import argument
from memesift.embedder.runner import Runner
from memesift.heads import ordinary
from memesift.heads.evaluation.operating_points import Measurements, ScoredTraffic
from memesift.heads.evaluation.thresholds import Thresholds
from memesift.heads.gate import Gate, share_above
from memesift.heads.model import Model
from memesift.heads.policy import Policy, fit_topics
from memesift.heads.policy_file import read_policy
from memesift.heads.post_scale import Spread
from memesift.pipeline import shipped
from memesift.pipeline.training.context import feature_context
from memesift.store import Store

FLAGGED = 0.01  # the share of ordinary memes that a built-in model flags
_FLAGGED_POST = 0.5  # log-odds of an attack. Under 1% of the tuning captions reach it, and most of DynaHate's attacks


def folder_of(model: PathLike | None) -> Path | None:
    """Return the folder that `model` names, or None for a built-in model. A folder wins if a name means both."""
    if model is None or (str(model) in shipped.NAMES and not Path(model, "model.json").is_file()):
        return None
    return Path(model)


def choose_model(
    model: PathLike | None, policy: PathLike | None = None, store: PathLike | None = None, device: str = "auto"
) -> Model:
    """Load the model in a folder, or a built-in one by its name. `policy` swaps a built-in model's policy.

    Without a `model`, it takes the built-in one that suits the store's features, or else the default one.
    """
    folder = folder_of(model)
    if folder:
        if policy is not None:
            raise InputError(
                f"{argument('policy')} swaps a built-in model's policy. For a model of your own, give it to `train`."
            )
        trained = Model.load(folder)
        trained.move_to(device)
        return trained
    rules = None if policy is None else read_policy(Path(policy))
    with Store(Path(store)) if store else nullcontext() as opened:
        stored = opened.features.named() if opened else {}
        name = _best_built_in_for(stored) if model is None else str(model)
        built_in = _with_stored_features(shipped.load(name), stored)
        if rules is None or rules == built_in.policy:
            return built_in
        return _with_policy(built_in, rules, opened, Runner(device))


def spread_for_posts(threshold: float, deviation: float) -> Spread:
    """Return the spread that places a post's score so that a likely attack reaches `threshold`.

    Around the memes' own mean, hardly any attack would reach so high a threshold.
    """
    above_mean = Spread(mean=0, deviation=deviation).model_log_odds(_FLAGGED_POST)
    return Spread(mean=float(logit(threshold)) - above_mean, deviation=deviation)


def _best_built_in_for(stored: Mapping[str, Identity]) -> str:
    """Name the built-in model that can use the most of a store's features. The default one wins a tie."""
    return max(shipped.NAMES, key=lambda name: len(shipped.counterparts(shipped.load(name), stored)))


def _with_stored_features(model: Model, stored: Mapping[str, Identity]) -> Model:
    """Return the model with a store's features in place of its equivalent ones, so that cached values are used."""
    features = dict(model.features)
    for name, stored_name in shipped.counterparts(model, stored).items():
        features[name] = stored[stored_name]
    return replace(model, features=features)


def _with_policy(model: Model, policy: PolicyText, store: Store | None, runner: Runner) -> Model:
    """Return a built-in model with another policy, fitted to ordinary memes as `train` does without labels."""
    context = feature_context(store, model.features, policy, runner)
    features = {name: feature for name, feature in model.features.items() if name in context.policy_features}
    inputs = {}
    for name in features:
        summary = safetensors.numpy.load_file(shipped.FOLDER / f"ordinary-{name}.safetensors")
        inputs[name] = ordinary.look_alikes(summary)
    head = Policy(context).fit(inputs)
    log_odds = head.compute_logits(inputs)
    traffic = ScoredTraffic(expit(log_odds.astype(float)), is_forced=np.zeros(len(log_odds), dtype=bool))
    quantiles = Measurements(None, traffic, is_representative=False).quantiles()
    threshold = traffic.threshold(FLAGGED)
    return replace(
        model,
        classifiers=[replace(model.classifiers[0], head=head)],
        features=features,
        thresholds=Thresholds(review=threshold),
        policy=policy,
        spread=spread_for_posts(threshold, float(log_odds.std())),
        quantiles=quantiles,
        gate=Gate.fit(fit_topics(context, inputs), inputs, share_above(traffic.scores, np.array(quantiles))),
        saved_as=None,
    )
