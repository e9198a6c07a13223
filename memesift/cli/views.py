"""How each verb's record reads in a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from memesift.cli.terminal import clipped, show, table

if TYPE_CHECKING:
    from memesift.pipeline.embed import EmbedReport
    from memesift.pipeline.evaluate import Evaluation
    from memesift.pipeline.info import StoreInfo
    from memesift.pipeline.similar import Neighbours
    from memesift.pipeline.train import TrainReport


def embedded(report: EmbedReport) -> None:
    show(f"Read {report.read:,} memes: {report.imported:,} imported, {report.rejected:,} rejected.")
    show(f"Encoded {report.encoded:,} inputs for {', '.join(report.features)}. The store holds {report.memes:,} memes.")


def store(info: StoreInfo) -> None:
    show(f"{info.memes:,} memes, store format {info.format}\n")
    table(
        ["data set", "split", "memes", "positive", "negative", "no label", "text by OCR"],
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
    if info.damage is not None:
        show("\n" + ("\n".join(info.damage) or "Every value matches its checksum."))


def trained(report: TrainReport) -> None:
    training = report.training
    show(
        f"Trained {report.head} on {', '.join(report.features)}: {training.n:,} memes of "
        f"{', '.join(training.datasets)}, {training.positives:,} of them positive."
    )
    show(f"Saved in {report.model}")


def evaluated(result: Evaluation) -> None:
    low, high = result.auroc_interval
    table(
        ["split", "memes", "positive", "AUROC (95% interval)", "accuracy", "macro-F1"],
        [
            [
                result.split,
                result.n,
                result.positives,
                f"{result.auroc:.3f} ({low:.3f} to {high:.3f})",
                result.accuracy,
                result.macro_f1,
            ]
        ],
    )


def neighbours(found: Neighbours) -> None:
    table(
        ["id", "similarity", "label", "data set", "text"],
        [[n.id, n.similarity, n.label, n.dataset, clipped(n.text)] for n in found.neighbours],
    )
