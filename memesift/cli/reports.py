"""How the records of the commands on a store read in a terminal."""

from __future__ import annotations

import shlex
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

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
    from memesift.pipeline.preview import Preview
    from memesift.pipeline.sample import SampleReport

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
    for judge, count in info.judge_labels.items():
        show(f"\nThe judge {judge} has labelled {count:,} memes. Those labels are not counted above.")
    if info.banks:
        show()
        _banks(info.banks)
    if info.damage is not None:
        show()
        for line in info.damage or ["Every value matches its checksum."]:
            show(line)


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
    for query, group in groupby(found.neighbours, key=lambda neighbour: getattr(neighbour, "query", None)):
        if query is not None:
            show(f"\nNear {query}", "bold")
        rows = [[meme.id, meme.similarity, meme.label, meme.dataset, clipped(meme.text)] for meme in group]
        table(["id", "similarity", "label", "dataset", "text"], rows)


def scored(report: JobReport) -> None:
    counts = ", ".join(f"{count:,} {name}" for name, count in report.decisions.items())
    resumed = f" {report.resumed:,} are from an earlier run." * bool(report.resumed)
    show(f"Wrote {report.results:,} results to {report.out}: {counts}.{resumed}")
    if report.judge:
        show(f"{report.judge}.")
    _timing(report.timing, report.results)


def taught(report: TeachReport) -> None:
    show(f"{report.judge}.")
    show(f"It finds {report.positive:,} of them positive. The store has {report.judge_labels:,} labels from a judge.")
    agreement = report.agreement
    if agreement is None:
        return
    show(f"It agrees with people on {agreement.agrees:.1%} of {agreement.memes:,} memes.")
    if agreement.auroc_interval:
        low, high = agreement.auroc_interval
        show(
            f"It flags {agreement.flags_positives:.1%} of their {agreement.positive:,} positives, and "
            f"{agreement.flags_negatives:.1%} of the others. AUROC: {agreement.auroc:.3f} ({low:.3f} to {high:.3f})."
        )


def labelled(report: LabelReport) -> None:
    if report.judge_labels:
        others = f"{report.blank:,} blank, {report.rejected:,} rejected"
        show(f"Read {report.read:,} rows: {report.judge_labels:,} labels of a judge, {others}.")
        return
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
