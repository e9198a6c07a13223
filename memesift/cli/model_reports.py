"""Print the results of training, evaluating and comparing. Each public function prints one kind of record."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from memesift._core.wording import counted, percentage
from memesift.cli.terminal import clipped, show, table

if TYPE_CHECKING:
    from memesift.heads.evaluation.metrics import Metrics
    from memesift.heads.evaluation.operating_points import OperatingPoint
    from memesift.pipeline.compare import Comparison
    from memesift.pipeline.evaluate import Evaluation
    from memesift.pipeline.rollback import ModelSummary, RollbackReport
    from memesift.pipeline.train import TrainReport
    from memesift.pipeline.training.model_comparison import ModelComparison

_MAX_CHANGES = 10  # changed decisions that are listed


def _with_interval(metrics: Metrics, name: str, number_format: str = ".3f") -> str | None:
    """Format the metric called `name` as `0.850 (0.810, 0.890)`. Return None if it has no interval."""
    if name not in metrics.intervals:
        return None
    low, high = metrics.intervals[name]
    return f"{getattr(metrics, name):{number_format}} ({low:{number_format}}, {high:{number_format}})"


def _percent(share: float | None) -> str | None:
    """Format a share between 0 and 1 as a percentage with three significant digits."""
    return None if share is None else f"{percentage(share)}%"


def _share(share: float | None, interval: tuple[float, float] | None) -> str:
    """Format a share as `80% (72 to 86)`, or as `80%` if it has no interval, or as `unknown` if it is None."""
    if share is None:
        return "unknown"
    if interval is None:
        return f"{_percent(share)}"
    low, high = interval
    return f"{_percent(share)} ({percentage(low)} to {percentage(high)})"


def _estimate(value: float | None, interval: tuple[float, float] | None, number_format: str = ".3f") -> str:
    """Format a value as `0.850 (0.810 to 0.890)`, or as a dash if it has no interval."""
    if not interval:
        return "-"
    low, high = interval
    return f"{value:{number_format}} ({low:{number_format}} to {high:{number_format}})"


def _show_operating_points(points: list[OperatingPoint], alternatives: Sequence[OperatingPoint] = ()) -> None:
    """Print the recall and precision at each of the model's thresholds, with `alternatives` as unnamed rows."""
    if not points:
        return
    review_thresholds = {point.threshold for point in points if point.decision == "review"}
    named_points = [(point.decision, point) for point in points]
    named_points += [("", point) for point in alternatives if point.threshold not in review_thresholds]
    rows = []
    for name, point in sorted(named_points, key=lambda pair: -pair[1].threshold):
        recall = _share(point.recall, point.recall_interval)
        precision = _share(point.precision, point.precision_interval)
        rows.append([name, f"{point.threshold:#.4g}", _percent(point.flagged), recall, precision])
    show()
    table(["decision", "from a score of", "flags", "recall", "precision"], rows)
    _show_expected_counts(points[0])


def _show_expected_counts(review: OperatingPoint) -> None:
    """Print the prevalence, if it is known, and what the review threshold would then flag among 100,000 memes."""
    if review.prevalence is None:
        return
    prevalence = _share(review.prevalence, review.prevalence_interval)
    show(f"\nThat is at a prevalence of {prevalence}. Brackets hold 95% intervals.", "bold")
    if review.prevalence_interval is None:  # the labels are a fair sample, and no spot checks
        show("Flags and precision are estimates for new memes, which add half a wrong flag to those that were counted.")
    if review.recall is not None and review.false_positive_rate is not None:
        positives = 100_000 * review.prevalence
        false_positives = (100_000 - positives) * review.false_positive_rate
        caught = positives * review.recall
        show(
            f"Of 100,000 memes it catches {caught:,.0f} of {positives:,.0f}, and wrongly flags {false_positives:,.0f}."
        )


def _describe_model(model: ModelSummary) -> str:
    """Return a phrase with the model's head, the labels that it learned from, and its fingerprint."""
    taught = f" and {model.taught:,} of the judge's" if model.taught else ""
    datasets = clipped(", ".join(model.datasets))
    return f"{model.head} on {model.labels:,} labels{taught} of {datasets}, {model.fingerprint}"


def show_rollback(report: RollbackReport) -> None:
    """Print which model is in use after a rollback, and which one another rollback would bring back."""
    show(f"{report.model} is now {_describe_model(report.in_use)}.")
    if report.previous:
        show(f"The same command brings back {_describe_model(report.previous)}.")


def show_training(report: TrainReport) -> None:
    """Print where a model was saved, what it learned from, its held-out AUROC and its thresholds."""
    show(f"Saved {report.out}: {report.head} on {', '.join(report.features)}, fingerprint {report.fingerprint}")
    if report.replaced:
        show(f"It replaces {_describe_model(report.replaced)}.", "bold")
        show(f"To go back: memesift rollback --model {shlex.quote(report.out)}")
    _show_training_memes(report)
    if report.held_out:
        auroc = _with_interval(report.held_out, "auroc")
        mean = "Mean " if report.held_out.by_label else ""
        show(f"{mean}AUROC on {report.held_out.n:,} held-out memes, with its 95% interval: {auroc}")
        for label, metrics in report.held_out.by_label.items():
            show(f"  {label}: {_with_interval(metrics, 'auroc')}")
        show(f"Protocol: {report.protocol}.", "dim")
    if not report.calibrated:
        show("Its scores are uncalibrated: they rank memes, and are no probabilities.")
    _show_operating_points(report.operating_points, report.alternatives)


def _show_training_memes(report: TrainReport) -> None:
    """Print one line with the datasets, splits and class counts that the model was trained on."""
    training = report.training
    origin = clipped(", ".join(training.datasets))
    if training.splits:
        origin += f", split {', '.join(training.splits)}"
    if training.then:
        origin += f", then {training.then} alone"

    if list(training.classes) == ["0", "1"]:
        classes = f"{training.classes['1']:,} positive"
    else:
        classes = ", ".join(f"{count:,} {name}" for name, count in training.classes.items())
    if training.taught:
        classes = f"{training.taught:,} with the judge's label, and {training.labels:,} with a person's: {classes}"
    show(f"From {counted(training.n, 'meme')} of {origin} ({classes or 'no labels'})")


def show_evaluation(evaluation: Evaluation) -> None:
    """Print a model's metrics on a split, after the comparison with an older model if one was asked for."""
    if evaluation.against:
        _show_new_against_old(evaluation.against)
        if evaluation.split == "all" or not evaluation.n:  # the rest would be of its own training memes, or of none
            return
        show()
    show(f"{evaluation.model}, fingerprint {evaluation.fingerprint}, on memes of {', '.join(evaluation.datasets)}")
    _show_metrics(evaluation)
    if evaluation.by:
        show()
        _show_slices(evaluation, evaluation.by)
    _show_operating_points(evaluation.operating_points)


def _show_new_against_old(comparison: ModelComparison) -> None:
    """Print two models side by side, with the new one's gain in AUROC and the first decisions that change."""
    headings = ["", "fingerprint", "head", "labels", f"flags, of {comparison.stored:,}"]
    if comparison.compared:
        headings.append(f"AUROC on {counted(comparison.compared, 'meme')}")
    rows = []
    for name, model in (("new", comparison.new), ("old", comparison.old)):
        row = [name, model.fingerprint, model.head, model.labels, model.flagged]
        if comparison.compared:
            row.append(_estimate(model.auroc, model.auroc_interval))
        rows.append(row)
    table(headings, rows)
    show()
    if comparison.auroc_gain is not None:
        gain = _estimate(comparison.auroc_gain, comparison.auroc_gain_interval, "+.3f")
        show(f"AUROC gain, with its paired 95% interval: {gain}")
    show(comparison.sentence)
    show("Banks and a judge are left out of these flags.")
    _show_changed_decisions(comparison)


def _show_changed_decisions(comparison: ModelComparison) -> None:
    """Print how many memes the two models decide differently, and the first of them."""
    more = ", of which --json lists more" if comparison.changed > _MAX_CHANGES else ""
    show(f"{comparison.changed:,} decisions change{more}")
    rows = [
        [
            change.dataset,
            change.id,
            change.old,
            change.new,
            change.old_score,
            change.new_score,
            clipped(change.text, 40),
        ]
        for change in comparison.changes[:_MAX_CHANGES]
    ]
    if rows:
        table(["dataset", "id", "old", "new", "old score", "new score", "text"], rows)


def _show_metrics(evaluation: Evaluation) -> None:
    """Print a row of metrics for the split, one for each of several labels, and one without the leaked memes."""
    title = f"{evaluation.split}, mean" if evaluation.by_label else evaluation.split
    metrics_by_row: dict[str, Metrics] = {title: evaluation}
    for label, label_metrics in evaluation.by_label.items():
        metrics_by_row[f"  {label}"] = label_metrics
    if evaluation.leaked and evaluation.without_leaked:
        metrics_by_row[f"without {evaluation.leaked} leaked"] = evaluation.without_leaked

    rows = []
    for name, metrics in metrics_by_row.items():
        auroc = _with_interval(metrics, "auroc")
        others = [metrics.average_precision, metrics.accuracy, metrics.macro_f1, metrics.calibration_error]
        rows.append([name, metrics.n, auroc, *others])
    table(["", "memes", "AUROC (95% interval)", "AP", "acc.", "F1", "ECE"], rows)


def _show_slices(evaluation: Evaluation, column: str) -> None:
    """Print a row of metrics for each value of the column that the memes were grouped by."""
    rows = []
    for group in evaluation.slices:
        auroc = _with_interval(group, "auroc")
        recall = _percent(group.recall)
        rows.append([group.value, group.n, group.positive, auroc, recall, _percent(group.false_positive_rate)])
    table([column, "memes", "positive", "AUROC (95% interval)", "recall", "false pos."], rows)


def show_comparison(comparison: Comparison) -> None:
    """Print the heads that `compare` measured, the best first, with the settings that each one chose."""
    show(comparison.protocol)
    show(f"{counted(comparison.n, 'meme')}, seeds: {comparison.seeds}, 95% intervals in brackets\n")
    _show_ranking(comparison)
    _show_auroc_by_label(comparison)
    for row in comparison.heads:
        if row.chosen:
            choices = "; ".join(f"{option} ({count} times)" for option, count in row.chosen.items())
            show(f"{row.head}: {choices}")
    show()
    rows = [
        [row.head, row.average_precision, row.accuracy, row.macro_f1, row.calibration_error, f"{row.seconds:.2f} s"]
        for row in comparison.heads
    ]
    table(["head", "avg. precision", "accuracy", "macro-F1", "calib. error", "fit"], rows)


def _show_ranking(comparison: Comparison) -> None:
    """Print each head's AUROC, and its paired difference from the best head's."""
    rows = []
    for rank, row in enumerate(comparison.heads):
        difference = _with_interval(row, "difference", "+.3f") if rank > 0 else None
        rows.append([row.head, _with_interval(row, "auroc"), difference])
    table(["head", "AUROC", "to the best, paired"], rows)


def _show_auroc_by_label(comparison: Comparison) -> None:
    """Print a table of the heads' AUROC for each label, if they predict several."""
    labels = list(comparison.heads[0].by_label)
    if labels:
        show("\nThe AUROC above is the mean over these labels:")
    for label in labels:
        rows = [[row.head, _with_interval(row.by_label[label], "auroc")] for row in comparison.heads]
        table([label, "AUROC"], rows)
        show()
