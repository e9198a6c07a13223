"""These commands fill a store, and look into it."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import memesift
from memesift._core.errors import InputError, MemesiftError
from memesift._core.text_files import UTF_8
from memesift.cli import options, reports, terminal
from memesift.cli.progress import progress_bar

commands = typer.Typer()


@commands.command()
def embed(
    sources: Annotated[
        list[Path] | None,
        Argument(
            metavar="[SOURCE]...",
            help="Label files, folders, archives, images or -. None: the store's memes.",
        ),
    ] = None,
    store: Annotated[Path | None, Option(metavar="DIR", help="The store's folder. Only --dry-run needs none.")] = None,
    images: options.Images = None,
    dataset: options.NewDataset = None,
    split: Annotated[str | None, Option(metavar="NAME", help="By default, from a column or the file's name.")] = None,
    features: Annotated[
        str,
        Option(
            metavar="A,B",
            help="image, text, sbert, stance, judge, ocr, pdq, tags, segments, git, tokens, caption or a plug-in's. "
            "Each may be NAME=CHECKPOINT or NAME+inpaint. Presets: multilingual, paper. "
            "Default: the store's, or image,sbert,stance.",
        ),
    ] = "",
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="The rules that `judge` answers. By default, hate.")
    ] = None,
    vectors: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="Import vectors from .npy, .npz or Parquet. Repeatable.")
    ] = None,
    ids: Annotated[
        Path | None, Option(metavar="FILE", help="The ids of a .npy's rows: .txt, .npy or a label file.")
    ] = None,
    column: options.Columns = None,
    positive: options.Positive = None,
    encoding: options.Encoding = UTF_8,
    strict: Annotated[bool, Option("--strict", help="Stop before encoding if any input is bad.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show how the sources would be read.")] = False,
    allow_empty: options.AllowEmpty = False,
    repair: Annotated[bool, Option("--repair", help="Encode damaged values again.")] = False,
    ocr: options.Ocr = None,
    fast: options.Fast = False,
    whole_images: options.WholeImages = False,
    device: options.Device = "auto",
    engine: options.Engine = "local",
    json: options.Json = False,
) -> None:
    """Import memes into a store, and encode what it lacks."""
    source_options: dict[str, Any] = {
        "images": images,
        "dataset": dataset,
        "split": split,
        "columns": options.parse_pairs("--column", column),
        "positive": positive or (),
        "encoding": encoding,
        "allow_empty": allow_empty,
    }
    if dry_run:
        preview = memesift.preview(sources or (), **source_options)
        terminal.report(preview, reports.show_preview, json)
        return
    if store is None:
        raise InputError("Missing option '--store'. To see only how the sources would be read, use --dry-run.")
    with progress_bar("Embedding") as progress:
        report = memesift.embed(
            sources or (),
            store=store,
            **source_options,
            features=features,
            policy=policy,
            vectors=options.parse_pairs("--vectors", vectors),
            ids=ids,
            strict=strict,
            repair=repair,
            ocr=ocr,
            fast=fast,
            whole_images=whole_images,
            device=device,
            engine=engine,
            progress=progress,
        )
    terminal.report(report, reports.show_embedding, json)


@commands.command()
def info(
    store: options.Store,
    verify: Annotated[bool, Option("--verify", help="Check every value and kept image against its checksum.")] = False,
    json: options.Json = False,
) -> None:
    """Show what a store holds."""
    report = memesift.info(store=store, verify=verify)
    terminal.report(report, reports.show_store_info, json)
    if report.damage:
        from memesift.store.verify import how_to_repair

        raise MemesiftError(f"{store} is damaged. {how_to_repair(store)}")


@commands.command()
def similar(
    store: options.Store,
    queries: Annotated[
        list[str] | None, Argument(metavar="[IMAGE|ID]...", help="Image files, or stored memes' ids.")
    ] = None,
    k: Annotated[int, Option("-k", metavar="N", help="How many.")] = 10,
    by: Annotated[
        str | None, Option(metavar="image|text|meme", help="By default meme: both. Or a feature's name.")
    ] = None,
    text: options.Text = None,
    label: Annotated[str | None, Option(metavar="VALUE", help="Only memes with this label.")] = None,
    dataset: options.DatasetOfId = None,
    out: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page.")] = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Find the stored memes nearest to a meme, an image or some words."""
    query: str | list[str] | None = queries or None
    if queries and len(queries) == 1:
        query = queries[0]  # for a list, the neighbours would be grouped by query
    neighbours = memesift.similar(
        query, store=store, k=k, by=by, text=text, label=label, dataset=dataset, out=out, device=device
    )
    terminal.report(neighbours, reports.show_neighbours, json)


@commands.command()
def audit(
    store: options.Store,
    dataset: options.Datasets = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with a map.")] = None,
    json: options.Json = False,
) -> None:
    """Find leaks between splits, likely label errors and truncated texts."""
    findings = memesift.audit(store=store, datasets=dataset or (), report=report)
    terminal.report(findings, reports.show_audit, json)
