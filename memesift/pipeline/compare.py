"""`compare`: every head on the same memes and folds, with intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from memesift import arguments, splits
from memesift.arguments import Names, PathLike, Progress
from memesift.errors import InputError
from memesift.heads.evaluation import cross_validation
from memesift.heads.evaluation.metrics import Draws, Metrics, Predictions, bootstrap, interval, summarise
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import Head, take
from memesift.heads.registry import clone_with
from memesift.heads.target import Target
from memesift.pipeline.training import examples, selection
from memesift.pipeline.training.candidates import (
    Candidate,
    Heads,
    ablations,
    assign_features,
    build_candidates,
    choose_heads,
    merged,
)
from memesift.pipeline.training.examples import Examples
from memesift.pipeline.training.initialisation import fit_options, is_validation
from memesift.records import Array, Meme
from memesift.store import Store

_FEW_GROUPS = 20


@dataclass(frozen=True, kw_only=True)
class ComparisonRow(Metrics):
    head: str
    features: list[str]
    difference: float  # in AUROC to the best row; its paired interval is `intervals["difference"]`
    seconds: float  # of one fit


@dataclass(frozen=True)
class Comparison:
    protocol: str
    n: int
    seeds: int
    heads: list[ComparisonRow]  # best first
    notes: list[str]


def compare(
    *,
    store: PathLike,
    heads: Heads = (),
    features: Names = (),
    datasets: Names = (),
    then: str | None = None,
    balance: bool = False,
    target: str | None = None,
    positive: Names = (),
    policy: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    seeds: int = 3,
    folds: int = 5,
    group: str | None = None,
    split: str | None = None,
    test_on: Names = (),
    report: PathLike | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> Comparison:
    """Cross-validate on the labelled memes outside the test split, with near-duplicates kept in one fold.

    `heads` takes names and `(name, scikit-learn classifier)` pairs. `group` is a column, such as a template's
    name, whose memes also stay together. With `split` or `test_on` (other datasets), each head trains as `train`
    does and is tested there instead. `report` is an HTML file to write.

    Each of `settings` goes to the heads that have it. `then` and `balance` are as in `train`; with `then`, only
    that dataset's memes are measured.
    """
    if seeds < 1 or folds < 2:
        raise InputError("A comparison needs at least 1 seed and 2 folds.")
    page = arguments.page("--report", report)
    heads = heads if isinstance(heads, str) else list(heads)
    chosen = choose_heads(heads, settings or {}, then)
    with Store(Path(store)) as source:
        train_memes, validation_memes, test_memes, protocol = _partition(
            source, arguments.with_second_stage(datasets, then), split, arguments.values(test_on), then
        )
        task = examples.choose_target(train_memes, target, arguments.values(positive))
        (train_memes, notes), (test_memes, more) = (
            examples.labelled(train_memes, task),
            examples.labelled(test_memes, task),
        )
        validation_memes = (
            examples.labelled(validation_memes, task)[0] if any(head.fine_tuned for head in chosen.values()) else []
        )
        for memes in (train_memes, test_memes) if protocol else (train_memes,):
            _check_classes(memes, task, every=memes is train_memes)
        memes = train_memes + validation_memes + test_memes
        features_by_head, left_out = assign_features(chosen, source, arguments.features(features), memes)
        policy_text = (
            examples.choose_policy(policy, task) if any(head.uses_policy for head in chosen.values()) else None
        )
        context = examples.feature_context(source, merged(features_by_head.values()), policy_text)
        candidates = build_candidates(chosen, features_by_head, source, context, named=bool(heads))
        candidates += [] if then else ablations(candidates)
        data = examples.read_examples(source, memes, task, merged(candidate.features for candidate in candidates))
    notes += more + left_out
    if group:
        data = examples.regrouped(data, group)
    options = fit_options(memes, list(chosen.values()), then, balance, device)
    training, validation, test = np.split(
        np.arange(len(memes)), [len(train_memes), len(train_memes) + len(validation_memes)]
    )
    if not protocol:
        test = np.flatnonzero(options.last_stage(len(memes)))
    elif leaked := int(np.isin(data.groups[test], data.groups[training]).sum()):
        notes.append(f"{leaked} of the tested memes have a near-duplicate among the training memes")
    if (independent := len(set(data.groups[test]))) < _FEW_GROUPS:
        notes.append(f"these memes form only {independent} independent groups, too few for the intervals to be trusted")

    runs, seconds = {}, {}
    for number, candidate in enumerate(candidates):
        results, inputs = [], {name: data.inputs[name] for name in candidate.features}
        for seed in range(seeds if not protocol or "seed" in candidate.head.settings else 1):
            head, own = clone_with(candidate.head, seed=seed), replace(data, inputs=inputs)
            if protocol:
                results.append(_train_and_test(head, own, options, training, validation, test))
            else:
                results.append(_cross_validate(head, own, options, folds, seed))
            if progress:
                progress(number * seeds + seed + 1, len(candidates) * seeds)
        runs[candidate.name] = [run for run, _ in results]
        seconds[candidate.name] = float(np.median([time for _, time in results]))

    draws = {name: bootstrap(seeded, data.y[test], data.groups[test]) for name, seeded in runs.items()}
    candidates.sort(key=lambda candidate: -draws[candidate.name]["auroc"][0])
    best = draws[candidates[0].name]["auroc"]
    rows = [_row(c, draws[c.name], best, len(test), seconds[c.name]) for c in candidates]
    if not protocol:
        count = len(cross_validation.staged_folds(data.y, data.groups, folds, 0, options))
        names = ", ".join(sorted({meme.dataset for meme in train_memes}))
        protocol = f"{count}-fold cross-validation on {names}, without any test split, duplicates kept in one fold"
    protocol += f", with a second stage on {then}" * bool(then) + ", with balanced classes" * balance
    comparison = Comparison(protocol, len(test), seeds, rows, notes)
    if page:
        from memesift.pipeline.training.comparison_report import write_report  # matplotlib is slow to import

        first_runs = {row.head: runs[row.head][0] for row in rows}
        write_report(page, asdict(comparison), first_runs, [data.memes[row] for row in test], data.y[test], task)
    return comparison


def _partition(
    store: Store, datasets: Sequence[str], split: str | None, test_on: Sequence[str], then: str | None
) -> tuple[list[Meme], list[Meme], list[Meme], str | None]:
    """The training, validation and test memes, and that protocol in words. No protocol means folds."""
    if both := set(datasets) & set(test_on):
        raise InputError(f"--test-on {both.pop()}: it is also trained on. Test on one of its splits with --split.")
    own = [meme for meme in selection.memes_of(store, datasets) if meme.dataset not in test_on]
    if not (split or test_on):
        return _outside_test(own), [], [], None
    others = selection.memes_of(store, test_on or [then or ""]) if test_on or then else own
    name, test_memes = selection.in_split(others, split) if split else ("all but any test split", _outside_test(others))
    taken = {(meme.dataset, meme.id) for meme in test_memes}
    rest = [meme for meme in own if (meme.dataset, meme.id) not in taken]
    train_memes = [meme for meme in rest if not splits.held_out(meme.splits)]
    trained, tried = (", ".join(sorted({meme.dataset for meme in memes})) for memes in (train_memes, test_memes))
    return (
        train_memes,
        list(filter(is_validation, rest)),
        test_memes,
        f"trained on {trained}, tested on {tried} ({name})",
    )


def _outside_test(memes: Sequence[Meme]) -> list[Meme]:
    return [meme for meme in memes if "test" not in map(splits.role, meme.splits)]


def _check_classes(memes: Sequence[Meme], target: Target, *, every: bool) -> None:
    found = set(examples.encode_labels(memes, target))
    if len(found) < (len(target.classes) if every else 2):
        side = "learn from" if every else "test on"
        raise InputError(
            f"The {len(memes)} labelled memes to {side} hold {len(found)} classes. A comparison needs two."
        )


def _cross_validate(
    head: Head, data: Examples, options: FitOptions, count: int, seed: int
) -> tuple[Predictions, float]:
    if not (folds := cross_validation.staged_folds(data.y, data.groups, count, seed, options)):
        raise InputError(
            "There are too few memes for folds: each class needs at least two that are no near-duplicates. "
            "Add labels, or merge rare classes with --positive."
        )
    return cross_validation.cross_validate(head, data.inputs, data.y, data.groups, folds, options)


def _train_and_test(
    head: Head, data: Examples, options: FitOptions, training: Array, validation: Array, test: Array
) -> tuple[Predictions, float]:
    rows = np.r_[training, validation] if head.fine_tuned else training
    options = replace(options.take(rows), validation=np.isin(rows, validation))
    fitted = cross_validation.fit(head, take(data.inputs, rows), data.y[rows], data.groups[rows], options)
    return cross_validation.predictions(fitted.head.logits(take(data.inputs, test)), fitted.calibration), fitted.seconds


def _row(candidate: Candidate, draws: Draws, best: Array, n: int, seconds: float) -> ComparisonRow:
    metrics, difference = summarise(draws, n), draws["auroc"] - best
    metrics.intervals["difference"] = interval(difference)
    return ComparisonRow(
        head=candidate.name,
        features=list(candidate.features),
        difference=float(difference[0]),
        seconds=seconds,
        **vars(metrics),
    )
