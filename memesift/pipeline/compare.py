"""`compare`: every head on the same memes and folds, with intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from memesift import arguments, splits
from memesift.arguments import Names, PathLike, Progress
from memesift.errors import InputError
from memesift.heads.evaluation import cross_validation
from memesift.heads.evaluation.metrics import Draws, Measures, Predictions, bootstrap, interval, summarise
from memesift.heads.fit_options import Course
from memesift.heads.head import Head, take
from memesift.heads.registry import offer
from memesift.heads.target import Target
from memesift.pipeline.training import examples, selection
from memesift.pipeline.training.candidates import (
    Contender,
    Heads,
    ablations,
    choose_heads,
    deal_features,
    line_up,
    merged,
)
from memesift.pipeline.training.examples import Examples
from memesift.pipeline.training.initialisation import is_validation, plan
from memesift.records import Array, Meme
from memesift.store import Store

_FEW_GROUPS = 20


@dataclass(frozen=True, kw_only=True)
class Row(Measures):
    head: str
    features: list[str]
    difference: float  # in AUROC to the best row; its paired interval is `intervals["difference"]`
    seconds: float  # of one fit


@dataclass(frozen=True)
class Comparison:
    protocol: str
    n: int
    seeds: int
    heads: list[Row]  # best first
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
    name, whose memes also stay together. With `split` or `test_on` (other data sets), each head trains as `train`
    does and is tested there instead. `report` is an HTML file to write.

    Each of `settings` goes to the heads that have it. `then` and `balance` are as in `train`; with `then`, only
    that data set's memes are measured.
    """
    if seeds < 1 or folds < 2:
        raise InputError("A comparison needs at least 1 seed and 2 folds.")
    page = arguments.page("--report", report)
    heads = heads if isinstance(heads, str) else list(heads)
    chosen = choose_heads(heads, settings or {}, then)
    with Store(Path(store)) as source:
        pool, spare, tested, protocol = _parties(
            source, arguments.with_goal(datasets, then), split, arguments.values(test_on), then
        )
        goal = examples.choose_target(pool, target, arguments.values(positive))
        (pool, notes), (tested, more) = examples.labelled(pool, goal), examples.labelled(tested, goal)
        spare = examples.labelled(spare, goal)[0] if any(head.slow for head in chosen.values()) else []
        for memes in (pool, tested) if protocol else (pool,):
            _check_classes(memes, goal, every=memes is pool)
        memes = pool + spare + tested
        dealt, left_out = deal_features(chosen, source, arguments.features(features), memes)
        wording = examples.choose_policy(policy, goal) if any(head.uses_policy for head in chosen.values()) else None
        about = examples.describe(source, merged(dealt.values()), wording)
        contenders = line_up(chosen, dealt, source, about, named=bool(heads))
        contenders += [] if then else ablations(contenders)
        data = examples.read_examples(source, memes, goal, merged(contender.features for contender in contenders))
    notes += more + left_out
    if group:
        data = examples.regrouped(data, group)
    course = plan(memes, list(chosen.values()), then, balance, device)
    training, validation, held = np.split(np.arange(len(memes)), [len(pool), len(pool) + len(spare)])
    if not protocol:
        held = np.flatnonzero(course.goal(len(memes)))
    elif leaked := int(np.isin(data.groups[held], data.groups[training]).sum()):
        notes.append(f"{leaked} of the tested memes have a near-duplicate among the training memes")
    if (independent := len(set(data.groups[held]))) < _FEW_GROUPS:
        notes.append(f"these memes form only {independent} independent groups, too few for the intervals to be trusted")

    runs, seconds = {}, {}
    for number, contender in enumerate(contenders):
        results, inputs = [], {name: data.inputs[name] for name in contender.features}
        for seed in range(seeds if not protocol or "seed" in contender.head.settings else 1):
            head, own = offer(contender.head, seed=seed), replace(data, inputs=inputs)
            if protocol:
                results.append(_train_and_test(head, own, course, training, validation, held))
            else:
                results.append(_cross_validate(head, own, course, folds, seed))
            if progress:
                progress(number * seeds + seed + 1, len(contenders) * seeds)
        runs[contender.name] = [run for run, _ in results]
        seconds[contender.name] = float(np.median([time for _, time in results]))

    draws = {name: bootstrap(seeded, data.codes[held], data.groups[held]) for name, seeded in runs.items()}
    contenders.sort(key=lambda contender: -draws[contender.name]["auroc"][0])
    best = draws[contenders[0].name]["auroc"]
    rows = [_row(c, draws[c.name], best, len(held), seconds[c.name]) for c in contenders]
    if not protocol:
        count = len(cross_validation.staged_folds(data.codes, data.groups, folds, 0, course))
        names = ", ".join(sorted({meme.dataset for meme in pool}))
        protocol = f"{count}-fold cross-validation on {names}, without any test split, duplicates kept in one fold"
    protocol += f", with a second stage on {then}" * bool(then) + ", with balanced classes" * balance
    comparison = Comparison(protocol, len(held), seeds, rows, notes)
    if page:
        from memesift.pipeline.training.comparison_report import write_report  # matplotlib is slow to import

        first_runs = {row.head: runs[row.head][0] for row in rows}
        write_report(page, asdict(comparison), first_runs, [data.memes[row] for row in held], data.codes[held], goal)
    return comparison


def _parties(
    store: Store, datasets: Sequence[str], split: str | None, test_on: Sequence[str], then: str | None
) -> tuple[list[Meme], list[Meme], list[Meme], str | None]:
    """The memes to learn from, to stop by and to test on, and that protocol in words. No protocol means folds."""
    if both := set(datasets) & set(test_on):
        raise InputError(f"--test-on {both.pop()}: it is also trained on. Test on one of its splits with --split.")
    own = [meme for meme in selection.memes_of(store, datasets) if meme.dataset not in test_on]
    if not (split or test_on):
        return _outside_test(own), [], [], None
    others = selection.memes_of(store, test_on or [then or ""]) if test_on or then else own
    name, tested = selection.in_split(others, split) if split else ("all but any test split", _outside_test(others))
    taken = {(meme.dataset, meme.id) for meme in tested}
    rest = [meme for meme in own if (meme.dataset, meme.id) not in taken]
    pool = [meme for meme in rest if not splits.held_out(meme.splits)]
    trained, tried = (", ".join(sorted({meme.dataset for meme in memes})) for memes in (pool, tested))
    return pool, list(filter(is_validation, rest)), tested, f"trained on {trained}, tested on {tried} ({name})"


def _outside_test(memes: Sequence[Meme]) -> list[Meme]:
    return [meme for meme in memes if "test" not in map(splits.role, meme.splits)]


def _check_classes(memes: Sequence[Meme], target: Target, *, every: bool) -> None:
    found = set(examples.codes_of(memes, target))
    if len(found) < (len(target.classes) if every else 2):
        side = "learn from" if every else "test on"
        raise InputError(
            f"The {len(memes)} labelled memes to {side} hold {len(found)} classes. A comparison needs two."
        )


def _cross_validate(head: Head, data: Examples, course: Course, count: int, seed: int) -> tuple[Predictions, float]:
    if not (folds := cross_validation.staged_folds(data.codes, data.groups, count, seed, course)):
        raise InputError(
            "There are too few memes for folds: each class needs at least two that are no near-duplicates. "
            "Add labels, or merge rare classes with --positive."
        )
    return cross_validation.cross_validate(head, data.inputs, data.codes, data.groups, folds, course)


def _train_and_test(
    head: Head, data: Examples, course: Course, training: Array, validation: Array, held: Array
) -> tuple[Predictions, float]:
    rows = np.r_[training, validation] if head.slow else training
    course = replace(course.take(rows), validation=np.isin(rows, validation))
    fitted = cross_validation.fit(head, take(data.inputs, rows), data.codes[rows], data.groups[rows], course)
    return cross_validation.predictions(fitted.head.logits(take(data.inputs, held)), fitted.calibration), fitted.seconds


def _row(contender: Contender, draws: Draws, best: Array, n: int, seconds: float) -> Row:
    measures, difference = summarise(draws, n), draws["auroc"] - best
    measures.intervals["difference"] = interval(difference)
    return Row(
        head=contender.name,
        features=list(contender.features),
        difference=float(difference[0]),
        seconds=seconds,
        **vars(measures),
    )
