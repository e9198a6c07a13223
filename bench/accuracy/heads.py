"""Compare the heads on three public sets, and test the default one on HarMeme's test split.

The test split is for reports only: choose nothing by it.
"""

import argparse
import time
from pathlib import Path

import memesift
from bench import command, datasets, intervals, stand_ins
from bench.report import Cell, Figure, Table

HEADS = ["auto", "logreg", "knn", "mlp", "fusion", "lightgbm", "policy"]
ABLATIONS = ["logreg, image only", "logreg, text only"]  # which `compare` adds by itself
OVER_GROUPS = "95% intervals, from a bootstrap over near-duplicates"


def cross_validation_table(args: argparse.Namespace, store: Path) -> Table:
    rows: dict[str, list[Cell]] = {head: [f"`{head}`"] for head in [*args.heads, *ABLATIONS]}
    columns = ["AUROC of"]
    for dataset, title in datasets.LABELLED.items():
        group = "Template Name" if dataset == "multi3hate" else None
        comparison = memesift.compare(
            store=store, datasets=dataset, heads=args.heads, group=group, seeds=args.seeds, folds=args.folds
        )
        columns.append(f"{title} ({comparison.n:,})")
        metrics = {row.head: row for row in comparison.heads}
        for head, row in rows.items():
            row.append(intervals.of_metrics(metrics[head]))
    return Table(
        split=f"Test splits are left out, and {args.folds} folds keep near-duplicates and templates together.",
        seeds=list(range(args.seeds)),
        intervals=OVER_GROUPS,
        columns=columns,
        rows=list(rows.values()),
    )


def test_split_table(args: argparse.Namespace, store: Path) -> Table:
    rows: list[list[Cell]] = []
    for title, whole_images in (("`auto`", False), ("with `--whole-images`", True)):
        model = args.work / f"model-{whole_images}"
        start = time.perf_counter()
        report = memesift.train(
            store=store,
            out=model,
            datasets="harmeme",
            whole_images=whole_images,
            prevalence="0.5%",
            review="recall=0.8",
        )
        seconds = Figure(time.perf_counter() - start, ".0f")
        point = report.operating_points[0]
        precision = None if point.precision is None else Figure(point.precision, ".1%", point.precision_interval)
        test = memesift.evaluate(store=store, model=model, split="test", datasets="harmeme")
        rows.append([title, intervals.of_metrics(test), intervals.of_metrics(test.without_leaked), precision, seconds])
    return Table(
        split=(
            f"Of HarMeme's {test.n} test memes, {test.leaked} are leaked by a near-duplicate in training. "
            "Precision is cross-validated, at 80% recall and a prevalence of 0.5%."
        ),
        seeds=[],
        intervals="95% intervals",
        columns=["Head", "Test AUROC", "Without the leaked", "Precision", "Seconds to train"],
        rows=rows,
    )


def measure(args: argparse.Namespace) -> list[Table]:
    if args.tiny:
        stand_ins.install_encoders()
    store = datasets.labelled_store(args.store, args.data, args.work)
    return [cross_validation_table(args, store), test_split_table(args, store)]


if __name__ == "__main__":
    parser = command.parser(__doc__, store=True)
    parser.add_argument("--heads", nargs="+", default=HEADS)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--folds", type=int, default=5)
    command.run(measure, parser, tiny={"heads": ["auto"], "seeds": 1, "folds": 2})
