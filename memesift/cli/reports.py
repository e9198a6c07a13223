"""Print the results of the commands that work on a store. Each public function prints one kind of record."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from memesift._core.wording import counted
from memesift.cli.terminal import clipped, show, table

if TYPE_CHECKING:
    from memesift._core.records import Bank
    from memesift.moderation.bank import BankReport
    from memesift.moderation.score import JobReport
    from memesift.moderation.teach import TeachReport
    from memesift.pipeline.audit import Audit, MemeRef
    from memesift.pipeline.embed import EmbedReport
    from memesift.pipeline.engine.timing import Timing
    from memesift.pipeline.export import ExportReport
    from memesift.pipeline.forget import ForgetReport
    from memesift.pipeline.info import StoreInfo
    from memesift.pipeline.label import LabelReport
    from memesift.pipeline.neighbours import Neighbours
    from memesift.pipeline.preview import Preview, SourcePreview
    from memesift.pipeline.sample import SampleReport

_MAX_EXAMPLES = 5
_MAX_LISTED = 20  # memes that a dry run of `forget` shows
_LONG_JOB = 10  # seconds
_SPLIT_HEADINGS = ("dataset", "split", "memes", "positive", "negative", "no label", "text by OCR")


def show_embedding(report: EmbedReport) -> None:
    """Print how many memes `embed` read, imported and encoded."""
    names = ", ".join(report.features) or "no feature"
    if report.read or not report.vectors:
        show(f"Read {counted(report.read, 'meme')}: {report.imported:,} imported, {report.rejected:,} rejected.")
    if report.vectors:
        show(f"Imported {report.vectors:,} vectors.")
    show(f"Encoded {counted(report.encoded, 'input')} for {names}. The store holds {counted(report.memes, 'meme')}.")
    _show_timing(report.timing, report.read)


def show_preview(preview: Preview) -> None:
    """Print how a dry run of `embed` read its sources, and how many memes each split would get."""
    for source in preview.sources[:_MAX_EXAMPLES]:
        _show_source(source)
    more = preview.sources[_MAX_EXAMPLES:]
    if more:
        show(f"And {len(more):,} more sources, which --json lists.\n")
    rows = []
    for split in preview.splits:
        unlabelled = split.memes - split.positive - split.negative
        rows.append(
            [split.dataset, split.split, split.memes, split.positive, split.negative, unlabelled, split.without_text]
        )
    table(_SPLIT_HEADINGS, rows)
    outcomes = f"{preview.usable:,} usable, {preview.rejected:,} rejected"
    show(f"\nRead {counted(preview.read, 'row')}: {outcomes}. Nothing was stored.")


def _show_source(source: SourcePreview) -> None:
    """Print the roles of a source's columns, and its first rows as they would be read."""
    title = f"{source.source}: {counted(source.rows, 'row')}"
    if source.images:
        title += f", with images in {source.images}"
    show(title, "bold")
    if source.roles:
        show("Roles: " + ", ".join(f"{role}={column}" for role, column in source.roles.items()))
    if source.other_columns:
        show(f"Other columns: {clipped(', '.join(source.other_columns), 300)}")

    has_posts = "post" in source.roles
    headings = ["id", "image", "label", "split", "text"]
    if has_posts:
        headings.append("post")
    rows = []
    for row in source.first_rows:
        splits = ", ".join(row.splits)
        text = clipped(row.text, 40)
        cells = [row.id[-40:], Path(row.image).name, row.label, splits or None, text or None]
        if has_posts:
            cells.append(clipped(row.post, 40))
        rows.append(cells)
    table(headings, rows)
    show()


def _show_timing(timing: Timing, memes: int) -> None:
    """Print the speed and the bottleneck of a job on this many memes, unless the job was short."""
    if timing.seconds >= _LONG_JOB and timing.bottleneck:
        stages = ", ".join(f"{stage} {seconds:,.1f}" for stage, seconds in timing.stages.items() if seconds >= 0.05)
        rate = memes / timing.seconds
        show(f"Took {timing.seconds:,.0f} s, {rate:,.1f} memes/s. The bottleneck was `{timing.bottleneck}`.")
        show(f"Seconds in each stage: {stages}.", "dim")


def show_store_info(info: StoreInfo) -> None:
    """Print a store's splits, features, verdicts and banks, and its damage if it was verified."""
    show(f"{counted(info.memes, 'meme')}, store format {info.format}\n")
    _show_splits(info)
    show()
    _show_features(info)
    if info.verdicts:
        show("\nBy their votes: " + ", ".join(f"{count:,} {verdict}" for verdict, count in info.verdicts.items()))
    for judge, count in info.judge_labels.items():
        show(f"\nThe judge {judge} has labelled {counted(count, 'meme')}. Those labels are not counted above.")
    if info.banks:
        show()
        _show_banks(info.banks)
    if info.damage is not None:
        show()
        for line in info.damage or ["Every value matches its checksum."]:
            show(line)


def _show_splits(info: StoreInfo) -> None:
    """Print a row for each split of each dataset, with its counts of labels."""
    rows = []
    for split in info.splits:
        unlabelled = split.memes - split.positive - split.negative
        rows.append(
            [split.dataset, split.split, split.memes, split.positive, split.negative, unlabelled, split.read_by_ocr]
        )
    table(_SPLIT_HEADINGS, rows)


def _show_features(info: StoreInfo) -> None:
    """Print a row for each feature of a store, with the checkpoint that made it."""
    rows = []
    for feature in info.features:
        shape = " x ".join(str(size) for size in feature.shape) if feature.shape else feature.kind
        short_revision = feature.revision.split(":")[-1][:8]
        rows.append([feature.name, shape, feature.memes, feature.checkpoint, short_revision])
    table(["feature", "shape", "memes", "checkpoint", "revision"], rows)


def show_audit(audit: Audit) -> None:
    """Print the counts and first examples of an audit's duplicates, conflicts, label errors and truncated texts."""
    show(f"{counted(audit.memes, 'meme')}. Each list shows its first {_MAX_EXAMPLES}; --json gives all.")

    duplicates = [f"{_describe_meme(pair.meme)} and {_describe_meme(pair.twin)}" for pair in audit.duplicates]
    _show_findings("Duplicates across splits", duplicates, summary=_summarise_duplicates(audit))

    conflicts = []
    for conflict in audit.conflicts:
        conflicts.append(" and ".join(_describe_meme(meme) for meme in conflict.memes[:4]))
    _show_findings("Images with conflicting labels", conflicts)

    label_errors = [
        f"{_describe_meme(error.meme)}: its label has a probability of {error.probability:.3f}"
        for error in audit.label_errors
    ]
    _show_findings("Likely label errors, to look at", label_errors)

    truncated = [f"{_describe_meme(text.meme)} in `{text.feature}`" for text in audit.truncated]
    limits = Counter((text.feature, text.tokens) for text in audit.truncated)
    summary = [f"`{feature}` read the first {tokens} tokens of {count}" for (feature, tokens), count in limits.items()]
    _show_findings("Truncated texts", truncated, summary=summary)


def _describe_meme(meme: MemeRef) -> str:
    """Return a phrase such as `17 (train, label 1)`. A meme without a split is named with its dataset."""
    return f"{meme.id} ({', '.join(meme.splits) or meme.dataset}, label {meme.label})"


def _summarise_duplicates(audit: Audit) -> list[str]:
    """Return lines such as `3 in test have the same file in train`."""
    counts: Counter[tuple[str, str, str]] = Counter()
    for pair in audit.duplicates:
        kind = "the same file" if pair.identical else "a near-duplicate"
        counts["/".join(pair.meme.splits), kind, "/".join(pair.twin.splits)] += 1
    return [
        f"{count} in {split} have {kind} in {twin_split or 'no split'}"
        for (split, kind, twin_split), count in sorted(counts.items())
    ]


def _show_findings(title: str, findings: Sequence[str], summary: Sequence[str] = ()) -> None:
    """Print one section of an audit: the number of findings, the lines of the summary, and the first few findings."""
    show(f"\n{title}: {len(findings):,}", "bold")
    for line in summary:
        show(f"  {line}")
    for finding in findings[:_MAX_EXAMPLES]:
        show(f"  - {finding}")


def show_neighbours(nearest: Neighbours) -> None:
    """Print a table of the nearest memes. If there were several queries, each gets a table."""
    for query, group in groupby(nearest.neighbours, key=lambda neighbour: getattr(neighbour, "query", None)):
        if query is not None:
            show(f"\nNear {query}", "bold")
        rows = [[meme.id, meme.similarity, meme.label, meme.dataset, clipped(meme.text)] for meme in group]
        table(["id", "similarity", "label", "dataset", "text"], rows)


def show_scoring(report: JobReport) -> None:
    """Print how many results of each decision a scoring job wrote to its file."""
    counts = ", ".join(f"{count:,} {name}" for name, count in report.decisions.items())
    resumed = f" {report.resumed:,} are from an earlier run." if report.resumed else ""
    show(f"Wrote {counted(report.results, 'result')} to {report.out}: {counts}.{resumed}")
    if report.judge:
        show(f"{report.judge}.")
    _show_timing(report.timing, report.results)


def show_teaching(report: TeachReport) -> None:
    """Print how many memes the judge labelled, and how well it agrees with people's labels."""
    show(f"{report.judge}.")
    show(f"It finds {report.positive:,} of them positive. The store has {report.judge_labels:,} labels from a judge.")
    agreement = report.agreement
    if agreement is None:
        return
    show(f"It agrees with people on {agreement.agrees:.1%} of {counted(agreement.memes, 'meme')}.")
    if agreement.auroc_interval:
        low, high = agreement.auroc_interval
        show(
            f"It flags {agreement.flags_positives:.1%} of their {agreement.positive:,} positives, and "
            f"{agreement.flags_negatives:.1%} of the others. AUROC: {agreement.auroc:.3f} ({low:.3f} to {high:.3f})."
        )


def show_labelling(report: LabelReport) -> None:
    """Print how many votes or judge's labels `label` imported, and the verdicts that the votes come to."""
    if report.judge_labels:
        others = f"{report.blank:,} blank, {report.rejected:,} rejected"
        show(f"Read {counted(report.read, 'row')}: {report.judge_labels:,} labels of a judge, {others}.")
        return
    unused = f"{report.blank:,} blank, {report.rejected:,} rejected"
    show(f"Read {counted(report.read, 'row')}: {counted(report.votes, 'vote')}, {unused}.")
    show(
        f"Raters: {report.raters:,}. Of {counted(report.memes, 'meme')}, {report.positive:,} are now positive, "
        f"{report.negative:,} negative, {report.ties:,} tied and left open, and {report.not_memes:,} not a meme."
    )


def _show_banks(banks: list[Bank]) -> None:
    """Print a row for each bank, with its action and its number of entries."""
    table(["bank", "action", "entries"], [[bank.name, bank.action, bank.entries] for bank in banks])


def show_banks(report: BankReport) -> None:
    """Print how many entries a `bank` command added, removed or exported, and then the banks."""
    for action, count in (("Added", report.added), ("Removed", report.removed), ("Exported", report.exported)):
        if count:
            show(f"{action}: {count:,}\n")
    _show_banks(report.banks)


def show_sample(report: SampleReport) -> None:
    """Print how many spot checks were drawn, and how to import their verdicts."""
    show(f"Drew {report.drawn:,} of {report.among:,} allowed memes into {report.out}.")
    show(f"Fill in `verdict` from the top, and import it with: memesift label {shlex.quote(report.out)} --store DIR")


def show_forgetting(report: ForgetReport) -> None:
    """Print what `forget` erased from the store and from models, or what it would erase if this was a dry run."""
    memes = f"{counted(report.forgotten, 'meme')}, of which {counted(report.labelled, 'has', 'have')} a label"
    if report.dry_run:
        show(f"It would forget {memes}. Nothing was changed.")
        if report.listed:
            rows = [[meme.dataset, meme.id, meme.label] for meme in report.listed[:_MAX_LISTED]]
            table(["dataset", "id", "label"], rows)
        if report.forgotten > _MAX_LISTED:
            show(f"These are the first {_MAX_LISTED}, and --json lists more.")
        for model in report.retrain:
            show(f"It would erase {model.memes:,} training memes from {model.folder}.")
        return
    show(f"Forgot {memes}. The store holds {report.memes:,}.")
    for model in report.retrain:
        if not model.holds_vectors:
            show(f"Erased {model.memes:,} training memes from {model.folder}.")
    if report.retrain:
        show(f"Train {report.retrain[0].folder} again, to set its thresholds without them.", "bold")


def show_export(report: ExportReport) -> None:
    """Print how many memes `export` wrote, and with which features."""
    show(f"Wrote {counted(report.memes, 'meme')} to {report.out}, with {', '.join(report.features) or 'no feature'}.")
