"""These commands serve unattended use: they fetch checkpoints and back up a store."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import memesift
from memesift._core.wording import counted
from memesift.cli import options, terminal

if TYPE_CHECKING:
    from memesift.pipeline.backup import BackupReport
    from memesift.pipeline.fetch import FetchReport

commands = typer.Typer()


@commands.command()
def fetch(
    features: Annotated[
        str, Option(metavar="A,B", help="As for `embed`. Without a store or a model, by default image,sbert,stance.")
    ] = "",
    ocr: options.Ocr = None,
    store: Annotated[Path | None, Option(metavar="DIR", help="Those of this store's features.")] = None,
    model: Annotated[list[Path] | None, Option("--model", metavar="MODEL", help="This model's. Repeatable.")] = None,
    json: options.Json = False,
) -> None:
    """Download checkpoints, and name the folders that an offline host needs."""
    report = memesift.fetch(features=features, ocr=ocr, store=store, models=model or ())
    terminal.report(report, _show_fetched, json)


def _show_fetched(report: "FetchReport") -> None:
    """Print the checkpoints that were fetched, and the folders to copy to an offline host."""
    rows = [[fetched.checkpoint, fetched.revision[:15], ", ".join(fetched.encoders)] for fetched in report.checkpoints]
    terminal.table(["checkpoint", "revision", "for"], rows)
    if report.folders:
        terminal.show("For a host without a network, copy these folders with their links, as `rsync -a` or `tar` does:")
    for folder in report.folders:
        terminal.show(f"  {folder}")


@commands.command()
def backup(
    store: options.Store,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, which becomes a store.")],
    json: options.Json = False,
) -> None:
    """Copy a store, also while it is in use."""
    terminal.report(memesift.backup(store=store, out=out), _show_backup, json)


def _show_backup(report: "BackupReport") -> None:
    """Print the size of a backup, and how long it held up writers."""
    terminal.show(
        f"{report.out}: {counted(report.memes, 'meme')} in {report.bytes / 1e6:,.1f} MB, verified. "
        f"Writers had to wait {report.locked_seconds:.2f} s at the most."
    )
