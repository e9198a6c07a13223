"""Choose the candidates of a comparison: which heads, with which settings, on which features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from memesift._core import arguments
from memesift._core.errors import InputError
from memesift._core.records import Identity, Meme
from memesift._core.spelling import argument
from memesift.heads.grid_search import GridSearch
from memesift.heads.head import FeatureContext, Head
from memesift.heads.registry import make_head, named_heads
from memesift.heads.settings import configure, grid_values, parameter
from memesift.pipeline.training.feature_selection import pick_features
from memesift.pipeline.training.initialisation import check_stages, init_head
from memesift.store import Store

Heads = str | Iterable[Any]
FeatureSet = Mapping[str, Identity]

MAX_GRID = 200  # combinations of settings for one head
_FOR_FEATURE_SETS = ("auto", "logreg")


@dataclass(frozen=True)
class Candidate:
    """It is one row of a comparison: a head that is ready to fit, and its features."""

    name: str
    head: Head
    features: FeatureSet
    settings: Mapping[str, Any] = field(default_factory=dict)  # those that vary
    options: Sequence[str] = ()  # of a grid search: what it chooses among


@dataclass(frozen=True)
class HeadGrid:
    """A head at each combination of the settings that were given several values."""

    points: list[tuple[Head, dict[str, Any]]]

    @property
    def head(self) -> Head:
        """The head at the first combination, which shows what kind all of them are."""
        return self.points[0][0]


def choose_heads(
    requests: Heads, settings: Mapping[str, object], then: str | None, *, several_feature_sets: bool
) -> dict[str, HeadGrid]:
    """Make each requested head at each combination of its settings, by its name.

    Without requests, they are all that train in seconds. A question about settings or features gets only the heads
    for it.
    """
    requested = arguments.names(requests) if isinstance(requests, str) else list(requests)
    quick = [name for name, cls in named_heads().items() if not cls.fine_tuned and (cls.supports_stages or not then)]
    grids: dict[str, HeadGrid] = {}
    for request in requested or quick:
        is_pair = isinstance(request, tuple) and len(request) == 2
        head = make_head(request[1] if is_pair else request)
        name = str(request[0]) if is_pair else head.title
        if name in grids:
            raise InputError(f"heads: {name!r} is there twice. Tell them apart as (name, estimator) pairs")
        check_stages(name, head, then)
        grids[name] = _make_grid(head, settings)
    if not requested:
        wanted = [name for name in grids if len(grids[name].points) > 1]
        if several_feature_sets and not (wanted or settings):
            wanted = [name for name in _FOR_FEATURE_SETS if name in grids]
        if wanted:
            grids = {name: grids[name] for name in wanted}
    for setting in settings:
        if setting == "seed":
            raise InputError(f"{argument('settings')} seed: use {argument('seeds')}")
        if not any(parameter(grid.head, setting) for grid in grids.values()):
            raise InputError(f"{argument('settings')} {setting}: none of these heads has it")
    return grids


def _make_grid(head: Head, settings: Mapping[str, object]) -> HeadGrid:
    """Configure the head at each distinct combination of the values of those settings that it has."""
    values = {name: grid_values(head, name, given) for name, given in settings.items() if parameter(head, name)}
    points: dict[str, tuple[Head, dict[str, Any]]] = {}
    for number, combination in enumerate(product(*values.values())):
        if number == MAX_GRID:
            raise InputError(f"{argument('settings')}: more combinations than the limit of {MAX_GRID}")
        configured = configure(head, dict(zip(values, combination, strict=True)))
        varied = {name: configured.get_params()[parameter(head, name)] for name in values if len(values[name]) > 1}
        points.setdefault(repr(varied), (configured, varied))
    if not points:
        empty = next(name for name in values if not values[name])
        raise InputError(f"{argument('settings')} {empty}: expected at least one value")
    return HeadGrid(list(points.values()))


def assign_features(
    grids: Mapping[str, HeadGrid], store: Store, sets: Sequence[Sequence[str]], memes: Sequence[Meme]
) -> tuple[dict[str, list[FeatureSet]], list[str]]:
    """Return what each head takes of each feature set, or without any sets its default features. Also return notes."""
    if not any(sets):
        return _assign_default_features(grids, store, memes)
    by_head: dict[str, list[FeatureSet]] = {name: [] for name in grids}
    notes = []
    for names in sets:
        if not names:
            continue
        features, set_notes = pick_features(store, names, ("vector", "tokens", "text"), memes)
        notes += set_notes
        for name, grid in grids.items():
            taken = {feature: identity for feature, identity in features.items() if identity.kind in grid.head.takes}
            if not taken:
                raise InputError(f"`{name}` takes none of the features {', '.join(names)}")
            if taken not in by_head[name]:
                by_head[name].append(taken)
    return by_head, list(dict.fromkeys(notes))


def _assign_default_features(
    grids: Mapping[str, HeadGrid], store: Store, memes: Sequence[Meme]
) -> tuple[dict[str, list[FeatureSet]], list[str]]:
    """Return each head's default features as its one set, and notes. A feature that any head uses is not "left out"."""
    by_kinds = {}
    notes: set[str] = set()
    for kinds in {grid.head.takes for grid in grids.values()}:
        features, feature_notes = pick_features(store, [], kinds, memes)
        by_kinds[kinds] = features
        notes.update(feature_notes)
    untrue = tuple(f"left out `{name}`" for name in merged(by_kinds.values()))
    true_notes = sorted(note for note in notes if not note.startswith(untrue))
    return {name: [by_kinds[grid.head.takes]] for name, grid in grids.items()}, true_notes


def build_candidates(
    name: str, grid: HeadGrid, sets: Sequence[FeatureSet], store: Store, context: FeatureContext, *, is_test: bool
) -> list[Candidate]:
    """Return a candidate for each feature set and grid point, and one that chooses by inner cross-validation.

    On a test split, the grid points have no rows of their own: to pick one there would spend the split.
    """
    fixed = []
    options = []
    for features, (head, varied) in product(sets, grid.points):
        parts = [f"{setting}={value}" for setting, value in varied.items()]
        if len(sets) > 1:
            parts.insert(0, " + ".join(features))
        ready_head, ready_features = init_head(head, store, features, context)
        fixed.append(
            Candidate(name=", ".join([name, *parts]), head=ready_head, features=ready_features, settings=varied)
        )
        options.append(", ".join(parts))
    if len(fixed) < 2 or grid.head.fine_tuned or not grid.head.supervised:
        return fixed
    search = GridSearch([(candidate.head, list(candidate.features)) for candidate in fixed])
    chooser = Candidate(name=f"{name}, chosen in folds", head=search, features=merged(sets), options=options)
    return [chooser] if is_test and len(grid.points) > 1 else [*fixed, chooser]


def ablations(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return candidates that try `logreg`, which is quick, on the image, on the text, and without each feature."""
    all_features = merged(candidate.features for candidate in candidates)
    vectors = {name: identity for name, identity in all_features.items() if identity.kind == "vector"}
    subsets = {}
    for side in ("image", "text"):
        subsets[f"{side} only"] = [name for name in vectors if vectors[name].reads == side]
    for left_out in vectors:
        subsets[f"without {left_out}"] = [name for name in vectors if name != left_out]
    tried = [[], list(vectors)]
    ablated = []
    for title, subset in subsets.items():
        if subset not in tried:
            tried.append(subset)
            features = {name: vectors[name] for name in subset}
            ablated.append(Candidate(name=f"logreg, {title}", head=make_head("logreg"), features=features))
    return ablated


def merged(sets: Iterable[FeatureSet]) -> FeatureSet:
    """Return the union of several feature sets."""
    return {name: identity for features in sets for name, identity in features.items()}
