"""`compare`: heads, feature sets and settings on the same memes and folds, with intervals."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from memesift._core import arguments
from memesift._core.arguments import Names, PathLike, Progress, checked
from memesift._core.errors import InputError
from memesift._core.records import Identity, Meme
from memesift._core.tables import Records, Tabular, flat, json_fields
from memesift._core.wording import counted
from memesift.embedder.runner import Runner
from memesift.heads.evaluation.metrics import Metrics, interval, mean_of_labels, summarise_labels
from memesift.heads.target import Target
from memesift.pipeline.evidence import PostReading
from memesift.pipeline.training import candidates as choosing
from memesift.pipeline.training import examples, protocols
from memesift.pipeline.training.candidates import Candidate, HeadGrid, Heads
from memesift.pipeline.training.context import feature_context, policy_notes
from memesift.pipeline.training.copies import counted_once
from memesift.pipeline.training.experiment import Experiment, MeasuredMemes, Runs
from memesift.pipeline.training.initialisation import fit_options
from memesift.pipeline.training.paper_table import PaperTable
from memesift.pipeline.training.predictions import Prediction, prediction_fields, saver
from memesift.pipeline.training.protocols import Partition, Run
from memesift.pipeline.training.view_table import ViewReader
from memesift.store import Store

_PAPER_HEADINGS = {
    "auroc": "AUROC",
    "difference": "To the best",
    "average_precision": "Average precision",
    "macro_f1": "Macro-F1",
}


@dataclass(frozen=True, kw_only=True)
class ComparisonRow(Metrics):
    """It holds the metrics of one head, with one set of features and settings."""

    head: str  # with the features and settings that tell it from the other rows
    features: list[str]
    difference: float  # in AUROC to the best row; its paired interval is `intervals["difference"]`
    seconds: float  # of one fit
    settings: dict[str, Any] = field(default_factory=dict)  # those that were given several values
    chosen: dict[str, int] = field(default_factory=dict)  # for a row that chooses in its folds: how often each won

    def _rows(self) -> list[dict[str, object]]:
        overall, *by_label = self.table_rows(head=self.head)
        overall |= flat(self, without=["by_label", "chosen", "features"])
        overall["features"] = self.features
        return [overall, *by_label]


@dataclass(frozen=True, kw_only=True)
class ComparedPrediction(Prediction):
    """It is one row's held-out prediction for one meme, label and seed."""

    head: str
    seed: int
    fold: int | None  # that held it out. None on a test split


@dataclass(frozen=True)
class Comparison(Tabular):
    """It holds the result of `compare`: a row for each head, and the protocol that measured them."""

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
        return self._paper_table().markdown()

    def to_latex(self) -> str:
        """Return the same table for LaTeX. It needs the package `booktabs`."""
        return self._paper_table().latex()

    def _paper_table(self) -> PaperTable:
        """Lay out the main metrics with their intervals, under a caption that gives the protocol."""
        rows = []
        for row in self.heads:
            estimates = [_format_estimate(row, measure) for measure in _PAPER_HEADINGS]
            rows.append([row.head, *estimates])
        seeds = "1 seed" if self.seeds == 1 else f"up to {self.seeds} seeds"
        caption = (
            f"{self.protocol[0].upper()}{self.protocol[1:]}. {self.n:,} memes, means over {seeds}. "
            "In brackets: 95% bootstrap intervals, which are paired for the difference."
        )
        return PaperTable(headings=["Head", *_PAPER_HEADINGS.values()], rows=rows, caption=caption)


def _format_estimate(row: ComparisonRow, measure: str) -> str:
    """Format one of the row's metrics as `0.850 (0.810, 0.890)`, or as `n/a` if it has none."""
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
    feature_sets = arguments.feature_sets(features)
    grids = choosing.choose_heads(heads, settings or {}, then, several_feature_sets=len(feature_sets) > 1)
    estimators = [grid.head for grid in grids.values()]
    with Store(Path(store)) as source:
        dataset_names = arguments.with_second_stage(datasets, then)
        parts = protocols.partition(source, dataset_names, split, arguments.values(test_on), then)
        targets = examples.choose_targets(parts.training, target, arguments.values(positive))
        parts, notes = _keep_labelled(parts, targets, keeps_validation=any(head.fine_tuned for head in estimators))
        distinct, _ = counted_once(source, parts.training, targets, then)
        parts = replace(parts, training=distinct)
        candidates, candidate_notes = _make_candidates(
            source, grids, feature_sets, parts, target=targets[0], policy=policy, heads_were_named=bool(heads)
        )
        is_search = len(feature_sets) > 1 or any(len(grid.points) > 1 for grid in grids.values())
        if not (then or is_search):
            candidates += choosing.ablations(candidates)
        readings = {candidate.name: _post_reading(candidate, targets[0], policy) for candidate in candidates}
        reader = ViewReader(source, Runner(device), list(readings.values()), whole_images=whole_images)
        all_features = choosing.merged(candidate.features for candidate in candidates)
        data = examples.read_examples_with_views(reader, parts.memes, targets, all_features)
    if group:
        data = examples.regrouped(data, group)

    options = fit_options(data.memes, estimators, then, balance, device)
    experiment = Experiment(parts=parts, data=data, targets=targets, options=options, seeds=seeds, folds=folds)
    notes += candidate_notes + reader.stored.notes + data.grouping.notes + experiment.group_notes()
    runs = experiment.run(candidates, readings, progress)
    measured = experiment.measured_memes()
    rows = _rank_candidates(candidates, runs, measured)
    if any(row.chosen for row in rows) and len(rows) > 1:
        notes.append("the best of several rows runs high. A row `chosen in folds` is the fair figure for choosing")
    best_run = runs[rows[0].head][0][0]
    comparison = Comparison(
        protocol=experiment.describe(best_run, then=then, whole_images=whole_images),
        n=len(measured.memes),
        seeds=seeds,
        heads=rows,
        notes=notes,
        predictions=Records(_held_out_predictions(runs, measured)),
    )
    save(comparison.predictions)
    if page:
        _write_page(page, comparison, runs, measured)
    return comparison


def _post_reading(candidate: Candidate, target: Target, policy: PathLike | None) -> PostReading:
    """Return how a model made of this candidate would read the post beside a meme."""
    policy_text = examples.choose_policy(policy, target) if candidate.head.uses_policy else None
    return PostReading(candidate.head, candidate.features, target, policy_text)


def _keep_labelled(
    parts: Partition, targets: Sequence[Target], *, keeps_validation: bool
) -> tuple[Partition, list[str]]:
    """Return the partition without its unlabelled memes, and notes. Raise if too few classes are left to compare on."""
    training, training_notes = examples.labelled(parts.training, targets)
    test, test_notes = examples.labelled(parts.test, targets)
    for target in targets:
        _require_classes(training, target, needed=len(target.classes), purpose="learn from")
        if parts.has_test:
            _require_classes(test, target, needed=2, purpose="test on")
    validation: list[Meme] = []
    if keeps_validation:
        validation, _ = examples.labelled(parts.validation, targets)
    return replace(parts, training=training, validation=validation, test=test), training_notes + test_notes


def _require_classes(memes: Sequence[Meme], target: Target, *, needed: int, purpose: str) -> None:
    """Raise `InputError` if the memes hold fewer than `needed` of the target's classes."""
    count = len(set(examples.encode_labels(memes, target)))
    if count < needed:
        verb = "holds" if len(memes) == 1 else "hold"
        classes = "1 class" if count == 1 else f"{count} classes"
        raise InputError(
            f"The {counted(len(memes), 'labelled meme')} to {purpose} {verb} {classes} of {target.name}. "
            "A comparison needs two."
        )


def _make_candidates(
    store: Store,
    grids: Mapping[str, HeadGrid],
    feature_sets: Sequence[Sequence[str]],
    parts: Partition,
    *,
    target: Target,
    policy: PathLike | None,
    heads_were_named: bool,
) -> tuple[list[Candidate], list[str]]:
    """Pair each head with each feature set that it can use, and return the candidates and notes.

    A head that can use none of the sets is left out, unless the user has named it.
    """
    sets_by_head, notes = choosing.assign_features(grids, store, feature_sets, parts.memes)
    all_features: dict[str, Identity] = {}
    policy_features: dict[str, Identity] = {}
    for name, grid in grids.items():
        features = choosing.merged(sets_by_head[name])
        all_features.update(features)
        if grid.head.uses_policy:
            policy_features.update(features)
    policy_text = examples.choose_policy(policy, target) if policy_features else None
    context = feature_context(store, all_features, policy_text)

    candidates = []
    for name, grid in grids.items():
        offered = sets_by_head[name]
        suited = [features for features in offered if grid.head.suits(features, context)]
        if heads_were_named and not suited:
            suited = offered  # so that the head says what it lacks
        elif suited != offered and len(offered) > 1:
            notes.append(f"`{name}` has no row for the feature sets that it can't use")
        candidates += choosing.build_candidates(name, grid, suited, store, context, is_test=parts.has_test)
    if not candidates:
        raise InputError(f"{', '.join(grids)} can't use these features.")
    if policy_text:
        notes += policy_notes(policy_features, context)
    return candidates, notes


def _rank_candidates(
    candidates: Sequence[Candidate], runs: Mapping[str, Runs], measured: MeasuredMemes
) -> list[ComparisonRow]:
    """Return a row for each candidate, from the highest AUROC down, with its paired difference to the best."""
    draws = {name: measured.bootstrap(candidate_runs) for name, candidate_runs in runs.items()}
    aurocs = {name: mean_of_labels(by_label)["auroc"] for name, by_label in draws.items()}
    ranked = sorted(candidates, key=lambda candidate: -aurocs[candidate.name][0])
    rows = []
    for candidate in ranked:
        metrics = summarise_labels(draws[candidate.name], len(measured.memes))
        difference = aurocs[candidate.name] - aurocs[ranked[0].name]
        metrics.intervals["difference"] = interval(difference)
        all_runs = list(chain.from_iterable(runs[candidate.name]))
        rows.append(
            ComparisonRow(
                head=candidate.name,
                features=list(candidate.features),
                difference=float(difference[0]),
                seconds=float(np.median([run.seconds for run in all_runs])),
                settings={name: _as_json_value(value) for name, value in candidate.settings.items()},
                chosen=_count_choices(candidate, all_runs),
                **vars(metrics),
            )
        )
    return rows


def _as_json_value(setting: object) -> object:
    """Return a setting as it is if JSON can hold it, and else its `repr`."""
    return setting if isinstance(setting, str | int | float | tuple | None) else repr(setting)


def _count_choices(candidate: Candidate, runs: Sequence[Run]) -> dict[str, int]:
    """Count how often a grid search chose each of its options, the most frequent first. Other candidates have none."""
    if not candidate.options:
        return {}
    counts: Counter[str] = Counter()
    for run in runs:
        counts.update(candidate.options[index] for index in run.chosen)
    return dict(counts.most_common())


def _held_out_predictions(runs: Mapping[str, Runs], measured: MeasuredMemes) -> Iterator[ComparedPrediction]:
    """Yield a prediction for each candidate, label, seed and measured meme."""
    for name, candidate_runs in runs.items():
        for target, y, label_runs in zip(measured.targets, measured.ys, candidate_runs, strict=True):
            for seed, run in enumerate(label_runs):
                by_meme = prediction_fields(measured.memes, target, y, measured.groups, run.predictions)
                for row, fields in enumerate(by_meme):
                    fold = None if run.folds is None else int(run.folds[row])
                    yield ComparedPrediction(**fields, head=name, seed=seed, fold=fold)


def _write_page(file: Path, comparison: Comparison, runs: Mapping[str, Runs], measured: MeasuredMemes) -> None:
    """Write the comparison as an HTML page, whose curves and errors are those of the first seed."""
    from memesift.pipeline.training.comparison_report import write_report  # matplotlib is slow to import

    first_seed = {}
    for row in comparison.heads:
        first_seed[row.head] = [label_runs[0].predictions for label_runs in runs[row.head]]
    write_report(file, json_fields(comparison), first_seed, measured)
