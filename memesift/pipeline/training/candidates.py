"""The candidates of a comparison: which heads, on which features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from memesift import arguments
from memesift.errors import InputError
from memesift.heads.head import FeatureContext, Head
from memesift.heads.registry import HEADS, make_head
from memesift.heads.sklearn_head import SklearnHead
from memesift.pipeline.training import feature_selection
from memesift.pipeline.training.initialisation import check_stages, init_head
from memesift.records import STORED_READS, Identity, Meme
from memesift.store import Store

Heads = str | Iterable[str | tuple[str, Any]]
FeatureSet = Mapping[str, Identity]


@dataclass(frozen=True)
class Candidate:
    name: str
    head: Head
    features: FeatureSet


def choose_heads(requests: Heads, settings: Mapping[str, object], then: str | None) -> dict[str, Head]:
    """Names, and (name, scikit-learn classifier) pairs. By default, all that train in seconds."""
    quick = [name for name, kind in HEADS.items() if not kind.fine_tuned and (kind.supports_stages or not then)]
    heads: dict[str, Head] = {}
    for request in (arguments.names(requests) if isinstance(requests, str) else list(requests)) or quick:
        if isinstance(request, str):
            own = make_head(request).settings
            name, head = request, make_head(request, {option: settings[option] for option in settings if option in own})
        elif not (isinstance(request, tuple) and len(request) == 2) or isinstance(request[1], type):
            raise InputError(f"heads: expected a name, or a (name, estimator()) pair, and got {request!r}")
        elif hasattr(request[1], "predict_proba") or hasattr(request[1], "decision_function"):
            name, head = request[0], SklearnHead(request[1])
        else:
            raise InputError(f"heads: {request[0]!r} has neither predict_proba nor decision_function")
        if name in heads:
            raise InputError(f"heads: {name!r} is there twice")
        check_stages(name, head, then)
        heads[name] = head
    for option in settings:
        if option == "seed" or not any(option in head.settings for head in heads.values()):
            raise InputError(
                f"--set {option}: " + ("use --seeds" if option == "seed" else "none of these heads has it")
            )
    return heads


def assign_features(
    heads: Mapping[str, Head], store: Store, names: Sequence[str], memes: Sequence[Meme]
) -> tuple[dict[str, FeatureSet], list[str]]:
    """For each head, the named features that it takes, or else its default ones. Also notes on those left out."""
    if names:
        named, notes = feature_selection.pick_features(store, names, ("vector", "tokens", "text"), memes)
        features_by_head: dict[str, FeatureSet] = {
            name: {feature: identity for feature, identity in named.items() if identity.kind in head.takes}
            for name, head in heads.items()
        }
        if bare := [name for name, features in features_by_head.items() if not features]:
            raise InputError(f"`{bare[0]}` takes none of the features {', '.join(names)}")
        return features_by_head, notes
    picks = {
        kinds: feature_selection.pick_features(store, [], kinds, memes)
        for kinds in {head.takes for head in heads.values()}
    }
    notes = sorted({note for _, remarks in picks.values() for note in remarks})
    return {name: picks[head.takes][0] for name, head in heads.items()}, notes


def build_candidates(
    heads: Mapping[str, Head],
    features_by_head: Mapping[str, FeatureSet],
    store: Store,
    context: FeatureContext,
    *,
    named: bool,
) -> list[Candidate]:
    """Unless they were `named`, the heads that these features can't serve are left out."""
    sides = {name in context.images for name in _vectors(features_by_head.values())}
    unfit = {"fusion": len(sides) < 2, "policy": not context.prompts}
    return [
        Candidate(name, *init_head(head, store, features_by_head[name], context))
        for name, head in heads.items()
        if named or not unfit.get(name)
    ]


def ablations(candidates: Sequence[Candidate]) -> list[Candidate]:
    """`logreg`, which is quick, on the image, the text, and all but one feature."""
    vectors = _vectors(candidate.features for candidate in candidates)
    subsets = {
        f"{STORED_READS[side]} only": [n for n in vectors if vectors[n].reads == side]
        for side in STORED_READS
        if side != "both"
    }
    subsets |= {f"without {name}": [other for other in vectors if other != name] for name in vectors}
    tried, rows = [[], list(vectors)], []
    for label, subset in subsets.items():
        if subset not in tried:
            tried.append(subset)
            rows.append(Candidate(f"logreg, {label}", make_head("logreg"), {name: vectors[name] for name in subset}))
    return rows


def merged(all_features: Iterable[FeatureSet]) -> FeatureSet:
    return {name: identity for features in all_features for name, identity in features.items()}


def _vectors(all_features: Iterable[FeatureSet]) -> FeatureSet:
    return {name: identity for name, identity in merged(all_features).items() if identity.kind == "vector"}
