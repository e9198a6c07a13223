"""How the records of training, evaluating and comparing read in a terminal."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from memesift.cli.terminal import clipped, show, table

if TYPE_CHECKING:
    from memesift.heads.evaluation.metrics import Metrics
    from memesift.heads.evaluation.operating_points import OperatingPoint
    from memesift.pipeline.compare import Comparison
    from memesift.pipeline.evaluate import Evaluation
    from memesift.pipeline.rollback import ModelSummary, RollbackReport
    from memesift.pipeline.train import TrainReport
    from memesift.pipeline.training.versus import Versus


def _with_interval(metrics: Metrics, name: str, form: str = ".3f") -> str | None:
    if name not in metrics.intervals:
        return None
    low, high = metrics.intervals[name]
    return f"{getattr(metrics, name):{form}} ({low:{form}}, {high:{form}})"


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{100 * share:.3g}%"


def _share(share: float | None, interval: tuple[float, float] | None) -> str:
    if share is None:
        return "unknown"
    if interval is None:
        return f"{_percent(share)}"
    low, high = interval
    return f"{_percent(share)} ({100 * low:.3g} to {100 * high:.3g})"


def _operating_points(points: list[OperatingPoint], alternatives: Sequence[OperatingPoint] = ()) -> None:
    if not points:
        return
    chosen = {point.threshold for point in points if point.decision == "review"}
    named = [(point.decision, point) for point in points]
    named += [("", point) for point in alternatives if point.threshold not in chosen]
    rows = []
    for name, point in sorted(named, key=lambda pair: -pair[1].threshold):
        recall = _share(point.recall, point.recall_interval)
        precision = _share(point.precision, point.precision_interval)
        rows.append([name, f"{point.threshold:#.4g}", _percent(point.flagged), recall, precision])
    show()
    table(["decision", "from a score of", "flags", "recall", "precision"], rows)
    review = points[0]
    if review.prevalence is None:
        return
    prevalence = _share(review.prevalence, review.prevalence_interval)
    show(f"\nThat is at a prevalence of {prevalence}. Brackets hold 95% intervals.", "bold")
    if review.recall is not None and review.false_positive_rate is not None:
        true = 100_000 * review.prevalence
        false = (100_000 - true) * review.false_positive_rate
        caught = true * review.recall
        show(f"Of 100,000 memes it catches {caught:,.0f} of {true:,.0f}, and wrongly flags {false:,.0f}.")


def _summary(model: ModelSummary) -> str:
    taught = f" and {model.taught:,} of the judge's" if model.taught else ""
    return (
        f"{model.head} on {model.labels:,} labels{taught} of {clipped(', '.join(model.datasets))}, {model.fingerprint}"
    )


def rolled_back(report: RollbackReport) -> None:
    show(f"{report.model} is now {_summary(report.in_use)}.")
    if report.previous:
        show(f"The same command brings back {_summary(report.previous)}.")


def trained(report: TrainReport) -> None:
    training = report.training
    counts = [f"{count:,} {name}" for name, count in training.classes.items()]
    classes = f"{training.classes['1']:,} positive" if list(training.classes) == ["0", "1"] else ", ".join(counts)
    show(f"Saved {report.out}: {report.head} on {', '.join(report.features)}, fingerprint {report.fingerprint}")
    if report.replaced:
        show(f"It replaces {_summary(report.replaced)}.", "bold")
        show(f"To go back: memesift rollback --model {shlex.quote(report.out)}")
    origin = clipped(", ".join(training.datasets)) + (
        f", split {', '.join(training.splits)}" if training.splits else ""
    )
    if training.then:
        origin += f", then {training.then} alone"
    if training.taught:
        classes = f"{training.taught:,} with the judge's label, and {training.labels:,} with a person's: {classes}"
    show(f"From {training.n:,} memes of {origin} ({classes or 'no labels'})")
    if report.held_out:
        auroc = _with_interval(report.held_out, "auroc")
        mean = "Mean " if report.held_out.by_label else ""
        show(f"{mean}AUROC on {report.held_out.n:,} held-out memes, with its 95% interval: {auroc}")
        for label, own in report.held_out.by_label.items():
            show(f"  {label}: {_with_interval(own, 'auroc')}")
        show(f"Protocol: {report.protocol}.", "dim")
    if not report.calibrated:
        show("Its scores are uncalibrated: they rank memes, and are no probabilities.")
    _operating_points(report.operating_points, report.alternatives)


def _side_by_side(found: Versus) -> None:
    def estimate(value: float | None, interval: tuple[float, float] | None, form: str = ".3f") -> str:
        return f"{value:{form}} ({interval[0]:{form}} to {interval[1]:{form}})" if interval else "-"

    header = ["", "fingerprint", "head", "labels", f"flags, of {found.stored:,}"]
    if found.compared:
        header.append(f"AUROC on {found.compared:,} memes")
    sides = [
        [name, side.fingerprint, side.head, side.labels, side.flagged, estimate(side.auroc, side.auroc_interval)]
        for name, side in (("new", found.new), ("old", found.old))
    ]
    table(header, [row[: len(header)] for row in sides])
    show()
    if found.auroc_gain is not None:
        show(
            f"AUROC gain, with its paired 95% interval: {estimate(found.auroc_gain, found.auroc_gain_interval, '+.3f')}"
        )
    show(found.sentence)
    show("Banks and a judge are left out of these flags.")
    more = ", of which --json lists more" if found.changed > 10 else ""
    show(f"{found.changed:,} decisions change{more}")
    rows = [[c.dataset, c.id, c.old, c.new, c.old_score, c.new_score, clipped(c.text, 40)] for c in found.changes[:10]]
    if rows:
        table(["dataset", "id", "old", "new", "old score", "new score", "text"], rows)


def evaluated(result: Evaluation) -> None:
    if result.against:
        _side_by_side(result.against)
        if result.split == "all" or not result.n:  # the rest would be of its own training memes, or of none
            return
        show()
    show(f"{result.model}, fingerprint {result.fingerprint}, on memes of {', '.join(result.datasets)}")
    title = f"{result.split}, mean" if result.by_label else result.split
    rows: dict[str, Metrics] = {title: result}
    rows |= {f"  {label}": own for label, own in result.by_label.items()}
    if result.leaked and result.without_leaked:
        rows[f"without {result.leaked} leaked"] = result.without_leaked
    table(
        ["", "memes", "AUROC (95% interval)", "AP", "acc.", "F1", "ECE"],
        [
            [name, m.n, _with_interval(m, "auroc"), m.average_precision, m.accuracy, m.macro_f1, m.calibration_error]
            for name, m in rows.items()
        ],
    )
    if result.by:
        show()
        table(
            [result.by, "memes", "positive", "AUROC (95% interval)", "recall", "false pos."],
            [
                [
                    s.value,
                    s.n,
                    s.positive,
                    _with_interval(s, "auroc"),
                    _percent(s.recall),
                    _percent(s.false_positive_rate),
                ]
                for s in result.slices
            ],
        )
    _operating_points(result.operating_points)


def compared(comparison: Comparison) -> None:
    show(comparison.protocol)
    show(f"{comparison.n:,} memes, seeds: {comparison.seeds}, 95% intervals in brackets\n")
    table(
        ["head", "AUROC", "to the best, paired"],
        [
            [row.head, _with_interval(row, "auroc"), _with_interval(row, "difference", "+.3f") if place else None]
            for place, row in enumerate(comparison.heads)
        ],
    )
    labels = list(comparison.heads[0].by_label)
    if labels:
        show("\nThe AUROC above is the mean over these labels:")
        for label in labels:
            table(
                [label, "AUROC"], [[row.head, _with_interval(row.by_label[label], "auroc")] for row in comparison.heads]
            )
            show()
    for row in comparison.heads:
        if row.chosen:
            show(f"{row.head}: " + "; ".join(f"{option} ({count} times)" for option, count in row.chosen.items()))
    show()
    table(
        ["head", "avg. precision", "accuracy", "macro-F1", "calib. error", "fit"],
        [
            [row.head, row.average_precision, row.accuracy, row.macro_f1, row.calibration_error, f"{row.seconds:.2f} s"]
            for row in comparison.heads
        ],
    )
