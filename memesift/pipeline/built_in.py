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

FLAGGED = 0.01  # of ordinary memes
_FLAGGED_POST = 0.5  # log-odds of an attack. Under 1% of the tuning captions reach it, and most of DynaHate's attacks


def folder_of(model: PathLike | None) -> Path | None:
    """Return None for a built-in model. A model's folder comes before a built-in one of the same name."""
    if model is None or (str(model) in shipped.NAMES and not Path(model, "model.json").is_file()):
        return None
    return Path(model)


def choose_model(
    model: PathLike | None, policy: PathLike | None = None, store: PathLike | None = None, device: str = "auto"
) -> Model:
    """Without a `model`, it is the built-in one that suits the store's features, or else the default one."""
    folder = folder_of(model)
    if folder:
        if policy is not None:
            raise InputError("--policy swaps a built-in model's policy. For a model of your own, give it to `train`.")
        trained = Model.load(folder)
        trained.move_to(device)
        return trained
    rules = None if policy is None else read_policy(Path(policy))
    with Store(Path(store)) if store else nullcontext() as opened:
        stored = opened.features.named() if opened else {}
        chosen = shipped.load(_best_for(stored) if model is None else str(model))
        names = shipped.counterparts(chosen, stored)
        features = {name: stored[names[name]] if name in names else own for name, own in chosen.features.items()}
        chosen = replace(chosen, features=features)
        if rules is None or rules == chosen.policy:
            return chosen
        return _with_policy(chosen, rules, opened, Runner(device))


def spread_for_posts(threshold: float, deviation: float) -> Spread:
    """On the memes' own mean, hardly any attack would reach so high a threshold. This mean lets a likely one do so."""
    above_mean = Spread(mean=0, deviation=deviation).placed(_FLAGGED_POST)
    return Spread(mean=float(logit(threshold)) - above_mean, deviation=deviation)


def _best_for(stored: Mapping[str, Identity]) -> str:
    return max(shipped.NAMES, key=lambda name: len(shipped.counterparts(shipped.load(name), stored)))


def _with_policy(model: Model, policy: PolicyText, store: Store | None, runner: Runner) -> Model:
    """Fit the policy to ordinary memes, as `train` fits one to a store without labels."""
    context = feature_context(store, model.features, policy, runner)
    features = {name: feature for name, feature in model.features.items() if name in context.policy_features}
    inputs = {}
    for name in features:
        inputs[name] = ordinary.look_alikes(
            safetensors.numpy.load_file(shipped.FOLDER / f"ordinary-{name}.safetensors")
        )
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
