"""How each command's record reads in a terminal."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from memesift.cli.terminal import clipped, show, table

if TYPE_CHECKING:
    from memesift._core.records import Bank
    from memesift.heads.evaluation.metrics import Metrics
    from memesift.heads.evaluation.operating_points import OperatingPoint
    from memesift.moderation.bank import BankReport
    from memesift.moderation.score import JobReport
    from memesift.pipeline.audit import Audit, MemeRef
    from memesift.pipeline.compare import Comparison
    from memesift.pipeline.embed import EmbedReport
    from memesift.pipeline.engine.timing import Timing
    from memesift.pipeline.evaluate import Evaluation
    from memesift.pipeline.export import ExportReport
    from memesift.pipeline.forget import ForgetReport
    from memesift.pipeline.info import StoreInfo
    from memesift.pipeline.label import LabelReport
    from memesift.pipeline.neighbours import Neighbours
    from memesift.pipeline.preview import Preview
    from memesift.pipeline.rollback import ModelSummary, RollbackReport
    from memesift.pipeline.sample import SampleReport
    from memesift.pipeline.train import TrainReport
    from memesift.pipeline.training.versus import Versus

_EXAMPLES = 5
_LISTED = 20
_LONG_JOB = 10  # seconds


def embedded(report: EmbedReport) -> None:
    names = ", ".join(report.features) or "no feature"
    if report.read or not report.vectors:
        show(f"Read {report.read:,} memes: {report.imported:,} imported, {report.rejected:,} rejected.")
    if report.vectors:
        show(f"Imported {report.vectors:,} vectors.")
    show(f"Encoded {report.encoded:,} inputs for {names}. The store holds {report.memes:,} memes.")
    _timing(report.timing, report.read)


def previewed(preview: Preview) -> None:
    for source in preview.sources[:_EXAMPLES]:
        show(
            f"{source.source}: {source.rows:,} rows" + f", with images in {source.images}" * bool(source.images), "bold"
        )
        if source.roles:
            show("Roles: " + ", ".join(f"{role}={column}" for role, column in source.roles.items()))
        if source.other_columns:
            show(f"Other columns: {clipped(', '.join(source.other_columns), 300)}")
        has_posts = "post" in source.roles
        rows = [
            [
                row.id[-40:],
                Path(row.image).name,
                row.label,
                ", ".join(row.splits) or None,
                clipped(row.text, 40) or None,
            ]
            + [clipped(row.post, 40)] * has_posts
            for row in source.first_rows
        ]
        table(["id", "image", "label", "split", "text"] + ["post"] * has_posts, rows)
        show()
    more = preview.sources[_EXAMPLES:]
    if more:
        show(f"And {len(more):,} more sources, which --json lists.\n")
    table(
        ["dataset", "split", "memes", "positive", "negative", "no label", "text by OCR"],
        [
            [s.dataset, s.split, s.memes, s.positive, s.negative, s.memes - s.positive - s.negative, s.without_text]
            for s in preview.splits
        ],
    )
    show(f"\nRead {preview.read:,} rows: {preview.usable:,} usable, {preview.rejected:,} rejected. Nothing was stored.")


def _timing(timing: Timing, memes: int) -> None:
    if timing.seconds >= _LONG_JOB and timing.bottleneck:
        stages = ", ".join(f"{stage} {seconds:,.1f}" for stage, seconds in timing.stages.items() if seconds >= 0.05)
        rate = memes / timing.seconds
        show(f"Took {timing.seconds:,.0f} s, {rate:,.1f} memes/s. The bottleneck was `{timing.bottleneck}`.")
        show(f"Seconds in each stage: {stages}.", "dim")


def store(info: StoreInfo) -> None:
    show(f"{info.memes:,} memes, store format {info.format}\n")
    table(
        ["dataset", "split", "memes", "positive", "negative", "no label", "text by OCR"],
        [
            [s.dataset, s.split, s.memes, s.positive, s.negative, s.memes - s.positive - s.negative, s.read_by_ocr]
            for s in info.splits
        ],
    )
    show()
    table(
        ["feature", "shape", "memes", "checkpoint", "revision"],
        [
            [
                f.name,
                " x ".join(map(str, f.shape)) if f.shape else f.kind,
                f.memes,
                f.checkpoint,
                f.revision.split(":")[-1][:8],
            ]
            for f in info.features
        ],
    )
    if info.verdicts:
        show("\nBy their votes: " + ", ".join(f"{count:,} {verdict}" for verdict, count in info.verdicts.items()))
    if info.banks:
        show()
        _banks(info.banks)
    if info.damage is not None:
        show("\n" + ("\n".join(info.damage) or "Every value matches its checksum."))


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
    return (
        f"{_percent(share)} ({100 * interval[0]:.3g} to {100 * interval[1]:.3g})" if interval else f"{_percent(share)}"
    )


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
    table(["decision", "from a score of", "flags", "recall (95% interval)", "precision (95% interval)"], rows)
    review = points[0]
    if review.prevalence is None:
        return
    show(f"\nThat is at a prevalence of {_share(review.prevalence, review.prevalence_interval)}.", "bold")
    if review.recall is not None and review.false_positive_rate is not None:
        true = 100_000 * review.prevalence
        false = (100_000 - true) * review.false_positive_rate
        caught = true * review.recall
        show(f"Of 100,000 memes it catches {caught:,.0f} of {true:,.0f}, and wrongly flags {false:,.0f}.")


def _summary(model: ModelSummary) -> str:
    return f"{model.head} on {model.labels:,} labels of {clipped(', '.join(model.datasets))}, {model.fingerprint}"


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
    origin += f", then {training.then} alone" * bool(training.then)
    show(f"From {training.n:,} memes of {origin} ({classes or 'no labels'})")
    if report.held_out:
        auroc = _with_interval(report.held_out, "auroc")
        mean = "Mean " * bool(report.held_out.by_label)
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

    table(
        ["", "fingerprint", "head", "labels", f"AUROC on {found.compared:,} memes", f"flags, of {found.stored:,}"],
        [
            [name, side.fingerprint, side.head, side.labels, estimate(side.auroc, side.auroc_interval), side.flagged]
            for name, side in (("new", found.new), ("old", found.old))
        ],
    )
    show(f"\nAUROC gain, with its paired 95% interval: {estimate(found.auroc_gain, found.auroc_gain_interval, '+.3f')}")
    show("Banks and a judge are left out of these flags.")
    show(f"{found.changed:,} decisions change" + ", of which --json lists more" * (found.changed > 10))
    rows = [[c.dataset, c.id, c.old, c.new, c.old_score, c.new_score] for c in found.changes[:10]]
    if rows:
        table(["dataset", "id", "old", "new", "old score", "new score"], rows)


def evaluated(result: Evaluation) -> None:
    if result.against:
        _side_by_side(result.against)
        if result.split == "all":  # the rest would be of its own training memes
            return
        show()
    show(f"{result.model}, fingerprint {result.fingerprint}, on memes of {', '.join(result.datasets)}")
    rows: dict[str, Metrics] = {result.split + ", mean" * bool(result.by_label): result}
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
    show(f"{comparison.protocol}\n{comparison.n:,} memes, seeds: {comparison.seeds}, 95% intervals in brackets\n")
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


def _named(member: MemeRef) -> str:
    return f"{member.id} ({', '.join(member.splits) or member.dataset}, label {member.label})"


def audited(audit: Audit) -> None:
    def section(title: str, summary: list[str], lines: list[str]) -> None:
        show(f"\n{title}: {len(lines):,}", "bold")
        for line in [*summary, *(f"- {line}" for line in lines[:_EXAMPLES])]:
            show(f"  {line}")

    show(f"{audit.memes:,} memes. Each list shows its first {_EXAMPLES}; --json gives all.")
    pairs = Counter(
        ("/".join(d.meme.splits), "the same file" if d.identical else "a near-duplicate", "/".join(d.twin.splits))
        for d in audit.duplicates
    )
    section(
        "Duplicates across splits",
        [f"{n} in {split} have {kind} in {other or 'no split'}" for (split, kind, other), n in sorted(pairs.items())],
        [f"{_named(d.meme)} and {_named(d.twin)}" for d in audit.duplicates],
    )
    section("Images with conflicting labels", [], [" and ".join(map(_named, c.memes[:4])) for c in audit.conflicts])
    label_errors = [f"{_named(d.meme)}: its label has a probability of {d.probability:.3f}" for d in audit.label_errors]
    section("Likely label errors, to look at", [], label_errors)
    limits = Counter((t.feature, t.tokens) for t in audit.truncated)
    section(
        "Truncated texts",
        [f"`{feature}` read the first {tokens} tokens of {count}" for (feature, tokens), count in limits.items()],
        [f"{_named(t.meme)} in `{t.feature}`" for t in audit.truncated],
    )


def neighbours(found: Neighbours) -> None:
    table(
        ["id", "similarity", "label", "dataset", "text"],
        [[n.id, n.similarity, n.label, n.dataset, clipped(n.text)] for n in found.neighbours],
    )


def scored(report: JobReport) -> None:
    counts = ", ".join(f"{count:,} {name}" for name, count in report.decisions.items())
    resumed = f" {report.resumed:,} are from an earlier run." * bool(report.resumed)
    show(f"Wrote {report.results:,} results to {report.out}: {counts}.{resumed}")
    _timing(report.timing, report.results)


def labelled(report: LabelReport) -> None:
    show(f"Read {report.read:,} rows: {report.votes:,} votes, {report.blank:,} blank, {report.rejected:,} rejected.")
    show(
        f"Raters: {report.raters:,}. Of {report.memes:,} memes, {report.positive:,} are now positive, "
        f"{report.negative:,} negative, {report.ties:,} tied and left open, and {report.not_memes:,} not a meme."
    )


def _banks(banks: list[Bank]) -> None:
    table(["bank", "action", "entries"], [[bank.name, bank.action, bank.entries] for bank in banks])


def banked(report: BankReport) -> None:
    for action, count in (("Added", report.added), ("Removed", report.removed), ("Exported", report.exported)):
        if count:
            show(f"{action}: {count:,}\n")
    _banks(report.banks)


def sampled(report: SampleReport) -> None:
    show(f"Drew {report.drawn:,} of {report.among:,} allowed memes into {report.out}.")
    show(f"Fill in `verdict` from the top, and import it with: memesift label {shlex.quote(report.out)} --store DIR")


def forgotten(report: ForgetReport) -> None:
    taken = f"{report.forgotten:,} memes, of which {report.labelled:,} have a label"
    if report.dry_run:
        show(f"It would forget {taken}. Nothing was changed.")
        if report.listed:
            table(["dataset", "id", "label"], [[meme.dataset, meme.id, meme.label] for meme in report.listed[:_LISTED]])
        if report.forgotten > _LISTED:
            show(f"These are the first {_LISTED}, and --json lists more.")
        for stale in report.retrain:
            show(f"It would erase {stale.memes:,} training memes from {stale.folder}.")
        return
    show(f"Forgot {taken}. The store holds {report.memes:,}.")
    for stale in report.retrain:
        if not stale.holds_vectors:
            show(f"Erased {stale.memes:,} training memes from {stale.folder}.")
    if report.retrain:
        show(f"Train {report.retrain[0].folder} again, to set its thresholds without them.", "bold")


def exported(report: ExportReport) -> None:
    show(f"Wrote {report.memes:,} memes to {report.out}, with {', '.join(report.features) or 'no feature'}.")
