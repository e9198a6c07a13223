"""The candidates of a comparison: which heads, with which settings, on which features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from memesift._core import arguments
from memesift._core.errors import InputError
from memesift._core.records import Identity, Meme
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
        return self.points[0][0]


def choose_heads(
    requests: Heads, settings: Mapping[str, object], then: str | None, *, several_feature_sets: bool
) -> dict[str, HeadGrid]:
    """By default, all that train in seconds. A question about settings or features gets only the heads for it."""
    given = arguments.names(requests) if isinstance(requests, str) else list(requests)
    quick = [name for name, cls in named_heads().items() if not cls.fine_tuned and (cls.supports_stages or not then)]
    grids: dict[str, HeadGrid] = {}
    for request in given or quick:
        is_pair = isinstance(request, tuple) and len(request) == 2
        head = make_head(request[1] if is_pair else request)
        name = str(request[0]) if is_pair else head.title
        if name in grids:
            raise InputError(f"heads: {name!r} is there twice. Tell them apart as (name, estimator) pairs")
        check_stages(name, head, then)
        grids[name] = _grid(head, settings)
    if not given:
        wanted = [name for name in grids if len(grids[name].points) > 1]
        if several_feature_sets and not (wanted or settings):
            wanted = [name for name in _FOR_FEATURE_SETS if name in grids]
        grids = {name: grids[name] for name in wanted} or grids
    for setting in settings:
        if setting == "seed" or not any(parameter(grid.head, setting) for grid in grids.values()):
            raise InputError(f"--set {setting}: {'use --seeds' if setting == 'seed' else 'none of these heads has it'}")
    return grids


def _grid(head: Head, settings: Mapping[str, object]) -> HeadGrid:
    values = {name: grid_values(head, name, given) for name, given in settings.items() if parameter(head, name)}
    points: dict[str, tuple[Head, dict[str, Any]]] = {}
    for number, combination in enumerate(product(*values.values())):
        if number == MAX_GRID:
            raise InputError(f"--set: more combinations than the limit of {MAX_GRID}")
        configured = configure(head, dict(zip(values, combination, strict=True)))
        varied = {name: configured.get_params()[parameter(head, name)] for name in values if len(values[name]) > 1}
        points.setdefault(repr(varied), (configured, varied))
    if not points:
        raise InputError(f"--set {next(name for name in values if not values[name])}: expected at least one value")
    return HeadGrid(list(points.values()))


def assign_features(
    grids: Mapping[str, HeadGrid], store: Store, sets: Sequence[Sequence[str]], memes: Sequence[Meme]
) -> tuple[dict[str, list[FeatureSet]], list[str]]:
    """For each head, what it takes of each set, or else its default features. Also notes."""
    if not any(sets):
        picks = {
            kinds: pick_features(store, [], kinds, memes) for kinds in {grid.head.takes for grid in grids.values()}
        }
        used = merged(features for features, _ in picks.values())
        notes = {note for _, own in picks.values() for note in own}
        notes -= {note for note in notes for name in used if note.startswith(f"left out `{name}`")}
        return {name: [picks[grid.head.takes][0]] for name, grid in grids.items()}, sorted(notes)
    by_head: dict[str, list[FeatureSet]] = {name: [] for name in grids}
    all_notes: dict[str, None] = {}
    for names in filter(None, sets):
        named, own = pick_features(store, names, ("vector", "tokens", "text"), memes)
        all_notes |= dict.fromkeys(own)
        for name, grid in grids.items():
            taken = {feature: one for feature, one in named.items() if one.kind in grid.head.takes}
            if not taken:
                raise InputError(f"`{name}` takes none of the features {', '.join(names)}")
            by_head[name] += [taken] * (taken not in by_head[name])
    return by_head, list(all_notes)


def build_candidates(
    name: str, grid: HeadGrid, sets: Sequence[FeatureSet], store: Store, context: FeatureContext, *, is_test: bool
) -> list[Candidate]:
    """One for each feature set and grid point, and one that chooses among those by inner cross-validation.

    On a test split, the grid points have no rows of their own: to pick one there would spend the split.
    """
    fixed = []
    options = []
    for features, (head, varied) in product(sets, grid.points):
        parts = [" + ".join(features)] * (len(sets) > 1) + [f"{setting}={value}" for setting, value in varied.items()]
        fixed.append(Candidate(", ".join([name, *parts]), *init_head(head, store, features, context), varied))
        options.append(", ".join(parts))
    if len(fixed) < 2 or grid.head.fine_tuned or not grid.head.supervised:
        return fixed
    search = GridSearch([(candidate.head, list(candidate.features)) for candidate in fixed])
    chooser = Candidate(f"{name}, chosen in folds", search, merged(sets), options=options)
    return [chooser] if is_test and len(grid.points) > 1 else [*fixed, chooser]


def ablations(candidates: Sequence[Candidate]) -> list[Candidate]:
    """`logreg`, which is quick, on the image, the text, and all but one feature."""
    vectors = {n: one for n, one in merged(c.features for c in candidates).items() if one.kind == "vector"}
    subsets = {f"{side} only": [name for name in vectors if vectors[name].reads == side] for side in ("image", "text")}
    subsets |= {f"without {name}": [other for other in vectors if other != name] for name in vectors}
    tried = [[], list(vectors)]
    rows = []
    for label, subset in subsets.items():
        if subset not in tried:
            tried.append(subset)
            rows.append(Candidate(f"logreg, {label}", make_head("logreg"), {name: vectors[name] for name in subset}))
    return rows


def merged(sets: Iterable[FeatureSet]) -> FeatureSet:
    return {name: identity for features in sets for name, identity in features.items()}
