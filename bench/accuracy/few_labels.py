"""Measure AUROC by the number of labels, for `auto` and `logreg` beside `policy`, which takes none, and plot it.

For each seed, a set without its test split is halved by near-duplicates and templates. Labels are drawn from one half,
in the classes' proportions, and AUROC is measured on the other.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import figure
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, train_test_split

import memesift
from bench import command, datasets, intervals, stand_ins
from bench.datasets import Row
from bench.report import RESULTS, ROOT, Cell, Table

COLOURS = {"auto": "#D55E00", "policy": "#000000", "logreg": "#0072B2"}
FIRST_SEED = 200  # the heads were designed with lower ones
MAX_HELD_OUT = 500

Curves = dict[str, dict[int, list[float]]]  # for each head and number of labels, each seed's AUROC


def rows_and_groups(store: Path, dataset: str) -> tuple[list[Row], list[str]]:
    """Return the memes outside the test split, and for each its template or its group of near-duplicates."""
    collection = memesift.load(store=store, datasets=dataset, features="none")
    duplicates = dict(zip(collection.ids, collection.groups, strict=True))
    memes = [meme for meme in datasets.stored_memes(store, dataset) if "test" not in meme.splits]
    groups = [meme.columns.get("Template Name", str(duplicates[meme.id])) for meme in memes]
    return [datasets.row_of(meme) for meme in memes], groups


def add_dataset(store: Path, name: str, rows: Sequence[Row]) -> str:
    """Import stored memes again as a dataset of their own, and return its name."""
    memesift.embed(datasets.write_rows(store.with_name(f"{name}.jsonl"), rows), store=store, dataset=name)
    return name


def train_and_test(store: Path, head: str, training: str, held_out: str) -> float:
    """Return the AUROC on the dataset `held_out` of a head that is trained on the dataset `training`."""
    model = store.with_name(f"{head}-{training}")
    memesift.train(store=store, out=model, head=head, datasets=training)
    labels = {meme.id: meme.label for meme in datasets.stored_memes(store, held_out)}
    results = list(memesift.score(store=store, model=model, dataset=held_out, keep=False))
    return float(roc_auc_score([labels[result.id] for result in results], [result.score for result in results]))


def learning_curves(store: Path, dataset: str, counts: Sequence[int], seeds: Sequence[int]) -> Curves:
    rows, groups = rows_and_groups(store, dataset)
    labels = np.array([row["label"] for row in rows])
    counts = [count for count in counts if count < 0.4 * len(rows)]
    curves: Curves = {head: defaultdict(list) for head in COLOURS}
    for seed in seeds:
        halves = StratifiedGroupKFold(2, shuffle=True, random_state=seed)
        pool, other_half = next(halves.split(labels, labels, groups))
        held_rows = datasets.sample([rows[place] for place in other_half], MAX_HELD_OUT)
        held_out = add_dataset(store, f"{dataset}-{seed}-held-out", held_rows)
        for count in counts:
            drawn, _ = train_test_split(pool, train_size=count, stratify=labels[pool], random_state=seed)
            training = add_dataset(store, f"{dataset}-{seed}-{count}", [rows[place] for place in drawn])
            for head in ("auto", "logreg"):
                curves[head][count].append(train_and_test(store, head, training, held_out))
        without_labels = train_and_test(store, "policy", training, held_out)
        for count in counts:
            curves["policy"][count].append(without_labels)
    return curves


def plot(curves_by_title: dict[str, Curves], file: Path) -> None:
    canvas = figure.Figure(figsize=(10, 3.2), layout="constrained")
    panels = canvas.subplots(1, len(curves_by_title), squeeze=False)[0]
    for axes, (title, curves) in zip(panels, curves_by_title.items(), strict=True):
        counts = list(curves["auto"])
        for head, colour in COLOURS.items():
            means = [intervals.mean(curves[head][count]) for count in counts]
            axes.plot(
                counts, [mean.value for mean in means], "--" if head == "policy" else "-", color=colour, label=head
            )
            if means[0].interval:
                lows, highs = zip(*(mean.interval for mean in means), strict=True)
                axes.fill_between(counts, lows, highs, color=colour, alpha=0.12, linewidth=0)
        axes.set(title=title, xscale="log", xlabel="Labels", ylabel="AUROC")
        axes.set_xticks(counts, [str(count) for count in counts], fontsize=8)
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].legend(frameon=False)
    file.parent.mkdir(parents=True, exist_ok=True)
    canvas.savefig(file, metadata={"Date": None, "Creator": None})


def measure(args: argparse.Namespace) -> list[Table]:
    if args.tiny:
        stand_ins.install_encoders()
    store = datasets.labelled_store(args.store, args.data, args.work, args.sets)
    seeds = list(range(FIRST_SEED, FIRST_SEED + args.seeds))
    curves = {datasets.LABELLED[name]: learning_curves(store, name, args.counts, seeds) for name in args.sets}
    folder = ROOT / "docs" if args.out == RESULTS else args.out
    plot(curves, folder / "learning-curve.svg")
    rows: list[list[Cell]] = []
    for count in args.counts:
        row: list[Cell] = [count]
        for curve in curves.values():
            gains = np.subtract(curve["auto"].get(count, []), curve["policy"].get(count, []))
            row.append(intervals.mean(gains.tolist(), "+.3f"))
        rows.append(row)
    table = Table(
        split="This is `auto`'s gain in AUROC over `policy`, on the half of a set that no label was drawn from.",
        seeds=seeds,
        intervals=intervals.OVER_SEEDS,
        columns=["Labels", *curves],
        rows=rows,
    )
    return [table]


if __name__ == "__main__":
    parser = command.parser(__doc__, store=True)
    parser.add_argument("--sets", nargs="+", choices=datasets.LABELLED, default=list(datasets.LABELLED))
    parser.add_argument("--counts", type=int, nargs="+", default=[20, 50, 100, 200, 1000], help="of labels")
    parser.add_argument("--seeds", type=int, default=5)
    command.run(measure, parser, tiny={"sets": ["harmeme"], "counts": [8], "seeds": 2})
