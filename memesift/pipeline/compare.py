"""`compare`: heads, feature sets and settings on the same memes and folds, with intervals."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from memesift._core import arguments
from memesift._core.arguments import Names, PathLike, Progress, checked
from memesift._core.errors import InputError
from memesift._core.records import Array, Meme
from memesift._core.tables import Records, Tabular, flat, json_fields
from memesift.embedder.runner import Runner
from memesift.heads.evaluation.metrics import Draws, Metrics, bootstrap, interval, mean_of_labels, summarise_labels
from memesift.heads.registry import clone_with
from memesift.heads.target import Target
from memesift.pipeline.evidence import PostReading
from memesift.pipeline.training import candidates as choosing
from memesift.pipeline.training import examples, protocols
from memesift.pipeline.training.candidates import Candidate, HeadGrid, Heads
from memesift.pipeline.training.context import feature_context, policy_notes
from memesift.pipeline.training.copies import counted_once
from memesift.pipeline.training.initialisation import fit_options
from memesift.pipeline.training.paper_table import PaperTable
from memesift.pipeline.training.predictions import Prediction, prediction_fields, saver
from memesift.pipeline.training.protocols import Partition, Run
from memesift.pipeline.training.view_table import ViewReader
from memesift.store import Store

MIN_GROUPS = 20
_FOR_PAPER = {
    "auroc": "AUROC",
    "difference": "To the best",
    "average_precision": "Average precision",
    "macro_f1": "Macro-F1",
}

Runs = list[list[Run]]  # for each label, and for each seed


@dataclass(frozen=True, kw_only=True)
class ComparisonRow(Metrics):
    head: str  # with the features and settings that tell it from the other rows
    features: list[str]
    difference: float  # in AUROC to the best row; its paired interval is `intervals["difference"]`
    seconds: float  # of one fit
    settings: dict[str, Any] = field(default_factory=dict)  # those that were given several values
    chosen: dict[str, int] = field(default_factory=dict)  # for a row that chooses in its folds: how often each won

    def _rows(self) -> list[dict[str, object]]:
        own, *labels = self.table_rows(head=self.head)
        return [own | flat(self, without=["by_label", "chosen", "features"]) | {"features": self.features}, *labels]


@dataclass(frozen=True, kw_only=True)
class ComparedPrediction(Prediction):
    head: str
    seed: int
    fold: int | None  # that held it out. None on a test split


@dataclass(frozen=True)
class Comparison(Tabular):
    protocol: str
    n: int
    seeds: int
    heads: list[ComparisonRow]  # best first
    notes: list[str]
    predictions: Records[ComparedPrediction] = field(default_factory=Records, repr=False)  # held-out, of every row

    def _rows(self) -> list[dict[str, object]]:
        return [row for head in self.heads for row in head._rows()]

    def to_markdown(self) -> str:
        """Return a table for a paper, with the intervals, and with the protocol as its caption."""
        return self._for_paper().markdown()

    def to_latex(self) -> str:
        """Return the same table for LaTeX. It needs the package `booktabs`."""
        return self._for_paper().latex()

    def _for_paper(self) -> PaperTable:
        rows = [[row.head, *(_estimate(row, measure) for measure in _FOR_PAPER)] for row in self.heads]
        seeds = "1 seed" if self.seeds == 1 else f"up to {self.seeds} seeds"
        caption = (
            f"{self.protocol[0].upper()}{self.protocol[1:]}. {self.n:,} memes, means over {seeds}. "
            "In brackets: 95% bootstrap intervals, which are paired for the difference."
        )
        return PaperTable(["Head", *_FOR_PAPER.values()], rows, caption)


def _estimate(row: ComparisonRow, measure: str) -> str:
    value = getattr(row, measure)
    if value is None or measure not in row.intervals:
        return "n/a"
    low, high = row.intervals[measure]
    return f"{value:.3f} ({low:.3f}, {high:.3f})"


@checked
def compare(
    *,
    store: PathLike,
    heads: Heads = (),
    features: str | Iterable[Names] = (),
    datasets: Names = (),
    then: str | None = None,
    balance: bool = False,
    target: Names | None = None,
    positive: Names = (),
    policy: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    seeds: int = 3,
    folds: int = 5,
    group: str | None = None,
    split: str | None = None,
    test_on: Names = (),
    whole_images: bool = False,
    report: PathLike | None = None,
    predictions: PathLike | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> Comparison:
    """Cross-validate on the labelled memes outside the test split, with near-duplicates kept in one fold.

    `heads` takes names, instances of `Head`, scikit-learn classifiers and `(name, classifier)` pairs. `features` is one
    set, or a list of sets such as `[["image"], ["image", "sbert"]]`. Each of `settings` goes to the heads that have
    it, and a list gives several values to try. Each such head also gets a row that chooses by inner cross-validation.

    `group` is a column, such as a template's name, whose memes also stay in one fold. With `split` or `test_on` (other
    datasets), each head trains as `train` does and is tested there instead. With `then`, only that dataset's memes are
    measured. Each meme counts by its worst view, as in `score`, unless `whole_images`.

    `report` is an HTML file to write, and `predictions` a `.csv`, `.jsonl` or `.parquet` file.
    """
    if seeds < 1 or folds < 2:
        raise InputError("A comparison needs at least 1 seed and 2 folds.")
    page = arguments.page("report", report)
    save = saver(predictions)
    heads = heads if isinstance(heads, str) else list(heads)
    sets = arguments.feature_sets(features)
    grids = choosing.choose_heads(heads, settings or {}, then, several_feature_sets=len(sets) > 1)
    with Store(Path(store)) as source:
        named = arguments.with_second_stage(datasets, then)
        parts = protocols.partition(source, named, split, arguments.values(test_on), then)
        targets = examples.choose_targets(parts.training, target, arguments.values(positive))
        parts, notes = _labelled(parts, targets, validation=any(grid.head.fine_tuned for grid in grids.values()))
        parts = replace(parts, training=counted_once(source, parts.training, targets, then)[0])
        memes = parts.training + parts.validation + parts.test
        is_test = parts.description is not None
        candidates, more = _candidates(grids, source, sets, memes, targets, policy, named=bool(heads), is_test=is_test)
        is_search = len(sets) > 1 or any(len(grid.points) > 1 for grid in grids.values())
        candidates += [] if then or is_search else choosing.ablations(candidates)
        readings = {candidate.name: _post_reading(candidate, targets[0], policy) for candidate in candidates}
        reader = ViewReader(source, Runner(device), list(readings.values()), whole_images=whole_images)
        all_features = choosing.merged(candidate.features for candidate in candidates)
        data = examples.read_examples_with_views(reader, memes, targets, all_features)
    data = examples.regrouped(data, group) if group else data
    options = fit_options(memes, [grid.head for grid in grids.values()], then, balance, device)
    held = np.arange(len(memes))[-len(parts.test) :] if is_test else np.flatnonzero(options.last_stage(len(memes)))
    notes += more + reader.stored.notes + data.grouping.notes
    notes += _group_notes(data.groups, held, len(parts.training) * is_test)

    runs: dict[str, Runs] = {}
    for number, candidate in enumerate(candidates):
        inputs = {name: data.inputs[name] for name in candidate.features}
        runs[candidate.name] = [[] for _ in targets]
        further = [data.views.further(label, readings[candidate.name]) if data.views else None for label in targets]
        by_label = [replace(options, views=views) for views in further]
        for seed in range(seeds if not is_test or "seed" in candidate.head.settings else 1):
            head = clone_with(candidate.head, seed=seed)
            for y, own_options, own in zip(data.ys, by_label, runs[candidate.name], strict=True):
                if is_test:
                    own.append(protocols.train_and_test(head, inputs, y, data.groups, own_options, parts))
                else:
                    own.append(protocols.cross_validate(head, inputs, y, data.groups, own_options, folds, seed))
            if progress:
                progress(number * seeds + seed + 1, len(candidates) * seeds)

    tested = [memes[row] for row in held]
    ys = [y[held] for y in data.ys]
    groups = data.groups[held]
    rows = _rows(candidates, runs, targets, ys, groups)
    if any(row.chosen for row in rows) and len(rows) > 1:
        notes.append("the best of several rows runs high. A row `chosen in folds` is the fair figure for choosing")
    count = len(np.unique(np.asarray(runs[rows[0].head][0][0].folds)))
    protocol = parts.description or (
        f"{count}-fold cross-validation on {protocols.dataset_names(parts.training)}, without any test split, "
        f"{data.grouping.description} kept in one fold"
    )
    if group and is_test:
        protocol += f", with intervals over {data.grouping.description}"
    if then:
        protocol += f", with a second stage on {then}"
    if balance:
        protocol += ", with balanced classes"
    if whole_images:
        protocol += ", on whole images alone"
    comparison = Comparison(protocol, len(held), seeds, rows, notes, _predictions(runs, tested, targets, ys, groups))
    save(comparison.predictions)
    if page:
        from memesift.pipeline.training.comparison_report import write_report  # matplotlib is slow to import

        first_runs = {row.head: [own[0].predictions for own in runs[row.head]] for row in rows}
        write_report(page, json_fields(comparison), first_runs, tested, ys, targets)
    return comparison


def _post_reading(candidate: Candidate, target: Target, policy: PathLike | None) -> PostReading:
    policy_text = examples.choose_policy(policy, target) if candidate.head.uses_policy else None
    return PostReading(candidate.head, candidate.features, target, policy_text)


def _labelled(parts: Partition, targets: Sequence[Target], *, validation: bool) -> tuple[Partition, list[str]]:
    (training, notes), (test, more) = (examples.labelled(memes, targets) for memes in (parts.training, parts.test))
    for target in targets:
        for memes, needed, purpose in ((training, len(target.classes), "learn from"), (test, 2, "test on")):
            found = len(set(examples.encode_labels(memes, target)))
            if found < needed and (memes is training or parts.description):
                raise InputError(
                    f"The {len(memes)} labelled memes to {purpose} hold {found} classes of {target.name}. "
                    "A comparison needs two."
                )
    kept = examples.labelled(parts.validation, targets)[0] if validation else []
    return replace(parts, training=training, validation=kept, test=test), notes + more


def _candidates(
    grids: Mapping[str, HeadGrid],
    store: Store,
    sets: Sequence[Sequence[str]],
    memes: Sequence[Meme],
    targets: Sequence[Target],
    policy: PathLike | None,
    *,
    named: bool,
    is_test: bool,
) -> tuple[list[Candidate], list[str]]:
    """Unless the heads were `named`, those that a feature set can't serve are left out."""
    by_head, notes = choosing.assign_features(grids, store, sets, memes)
    for_policy = choosing.merged(one for name in grids if grids[name].head.uses_policy for one in by_head[name])
    policy_text = examples.choose_policy(policy, targets[0]) if for_policy else None
    features = choosing.merged(one for own in by_head.values() for one in own)
    context = feature_context(store, features, policy_text)
    candidates = []
    for name, grid in grids.items():
        suited = [one for one in by_head[name] if grid.head.suits(one, context)]
        if named and not suited:
            suited = by_head[name]  # so that the head says what it lacks
        elif suited != by_head[name] and len(by_head[name]) > 1:
            notes.append(f"`{name}` has no row for the feature sets that it can't use")
        candidates += choosing.build_candidates(name, grid, suited, store, context, is_test=is_test)
    if not candidates:
        raise InputError(f"{', '.join(grids)} can't use these features.")
    return candidates, notes + (policy_notes(for_policy, context) if policy_text else [])


def _group_notes(groups: Array, held: Array, training: int) -> list[str]:
    notes = []
    leaked = int(np.isin(groups[held], groups[:training]).sum())
    if leaked:
        notes.append(f"{leaked} of the tested memes have a near-duplicate among the training memes")
    independent = len(set(groups[held]))
    if independent < MIN_GROUPS:
        notes.append(f"these memes form only {independent} independent groups, too few for the intervals to be trusted")
    return notes


def _rows(
    candidates: Sequence[Candidate], runs: Mapping[str, Runs], targets: Sequence[Target], ys: list[Array], groups: Array
) -> list[ComparisonRow]:
    draws: dict[str, dict[str, Draws]] = {
        name: {
            target.name: bootstrap([run.predictions for run in seeded], y, groups)
            for target, y, seeded in zip(targets, ys, own, strict=True)
        }
        for name, own in runs.items()
    }
    aurocs = {name: mean_of_labels(by_label)["auroc"] for name, by_label in draws.items()}
    ranked = sorted(candidates, key=lambda candidate: -aurocs[candidate.name][0])
    rows = []
    for candidate in ranked:
        metrics = summarise_labels(draws[candidate.name], len(groups))
        difference = aurocs[candidate.name] - aurocs[ranked[0].name]
        metrics.intervals["difference"] = interval(difference)
        own = [run for seeded in runs[candidate.name] for run in seeded]
        chosen = Counter(candidate.options[place] for run in own for place in run.chosen if candidate.options)
        rows.append(
            ComparisonRow(
                head=candidate.name,
                features=list(candidate.features),
                difference=float(difference[0]),
                seconds=float(np.median([run.seconds for run in own])),
                settings={
                    name: value if isinstance(value, str | int | float | tuple | None) else repr(value)
                    for name, value in candidate.settings.items()
                },
                chosen=dict(chosen.most_common()),
                **vars(metrics),
            )
        )
    return rows


def _predictions(
    runs: Mapping[str, Runs], memes: Sequence[Meme], targets: Sequence[Target], ys: list[Array], groups: Array
) -> Records[ComparedPrediction]:
    return Records(
        ComparedPrediction(**fields, head=name, seed=seed, fold=None if run.folds is None else int(run.folds[row]))
        for name, own in runs.items()
        for target, y, seeded in zip(targets, ys, own, strict=True)
        for seed, run in enumerate(seeded)
        for row, fields in enumerate(prediction_fields(memes, target, y, groups, run.predictions))
    )
