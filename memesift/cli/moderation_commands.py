"""These commands serve daily moderation: scoring, votes, banks, forgetting and the service."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import memesift
from memesift._core.errors import InputError
from memesift._core.records import Action
from memesift._core.text_files import UTF_8
from memesift.cli import options, reports, terminal
from memesift.cli.progress import progress_bar

if TYPE_CHECKING:
    from memesift.pipeline.results import Result

commands = typer.Typer()
bank = typer.Typer(help="Keep lists of known memes, to block or to allow.", no_args_is_help=True)

BankName = Annotated[str, Argument(metavar="BANK")]


@commands.command()
def score(
    sources: Annotated[
        list[Path] | None,
        Argument(metavar="[SOURCE]...", help="Label files, folders, archives, images or -. None: the store's memes."),
    ] = None,
    model: options.ModelOrBuiltIn = None,
    policy: options.SwappedPolicy = None,
    store: Annotated[Path | None, Option(metavar="DIR", help="For the cache and the banks.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .jsonl, .csv or .parquet file. The job resumes.")
    ] = None,
    keep: Annotated[bool, Option(help="Whether new memes are added to the store.")] = True,
    images: options.Images = None,
    dataset: options.NewDataset = None,
    since: Annotated[str | None, Option(metavar="AGE", help="Of the store's: those of the last 12h, 7d or 4w.")] = None,
    column: options.Columns = None,
    encoding: options.Encoding = UTF_8,
    allow_empty: options.AllowEmpty = False,
    trust_text: options.TrustText = False,
    explain: Annotated[bool, Option("--explain", help="Add the cached explanation.")] = False,
    neighbours: Annotated[int, Option(metavar="N", help="Add the nearest labelled memes.")] = 0,
    ocr: options.Ocr = None,
    fast: options.Fast = False,
    judge: options.Judge = None,
    judge_share: options.JudgeShare = None,
    judge_model: options.JudgeModel = None,
    judge_policy: options.JudgePolicy = None,
    judge_prompt: options.JudgePrompt = None,
    update_queue: Annotated[
        bool, Option("--update-queue", help="Let this model make the review queue, in place of the one that does.")
    ] = False,
    device: options.Device = "auto",
    engine: options.Engine = "local",
    json: Annotated[bool, Option("--json", help="With --out, print the summary as JSON.")] = False,
) -> None:
    """Score memes: one result for each."""
    with progress_bar("Scoring") as progress:
        job: dict[str, Any] = {
            "sources": sources or None,
            "model": model,
            "policy": policy,
            "store": store,
            "keep": keep,
            "images": images,
            "dataset": dataset,
            "since": since,
            "columns": options.parse_pairs("--column", column),
            "encoding": encoding,
            "allow_empty": allow_empty,
            "trust_text": trust_text,
            "explain": explain,
            "neighbours": neighbours,
            "ocr": ocr,
            "fast": fast,
            "judge": judge,
            "judge_share": judge_share,
            "judge_model": judge_model,
            "judge_policy": judge_policy,
            "judge_prompt": judge_prompt,
            "update_queue": update_queue,
            "device": device,
            "engine": engine,
            "progress": progress,
        }
        if out:
            report = memesift.write_scores(out=out, **job)
            failures = report.decisions["error"]
        else:
            failures = _print_results(memesift.score(**job))
    if out:  # the summary waits until the progress bar is gone
        terminal.report(report, reports.show_scoring, json)
    if failures:
        sys.exit(terminal.SOME_ITEMS_FAILED)


def _print_results(results: Iterable["Result"]) -> int:
    """Print each result as a line of JSON as soon as it is ready, and return how many of them are errors."""
    from memesift.pipeline.results import filled_fields

    failures = 0
    for result in results:
        if result.error:
            failures += 1
            terminal.say(result.error, "red")
        sys.stdout.write(terminal.as_json(result, filled_fields) + "\n")
        sys.stdout.flush()
    return failures


@commands.command()
def label(
    file: Annotated[
        Path, Argument(metavar="FILE", help="Rows of an id or image, a verdict and perhaps a rater. Or an export.")
    ],
    store: options.Store,
    dataset: options.DatasetOfId = None,
    rater: Annotated[str | None, Option(metavar="NAME", help="Whose votes these are. By default, the file's.")] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="ROLE=NAME", help="Name the id, image, label, probability, rater or dataset column."),
    ] = None,
    positive: options.Positive = None,
    where: Annotated[list[str] | None, Option(metavar="COLUMN=VALUE", help="Only such rows. Repeatable.")] = None,
    encoding: options.Encoding = UTF_8,
    json: options.Json = False,
) -> None:
    """Import raters' votes on stored memes, or a judge's probabilities."""
    report = memesift.label(
        file,
        store=store,
        dataset=dataset,
        rater=rater,
        columns=options.parse_pairs("--column", column),
        positive=positive or (),
        where=options.parse_pairs("--where", where),
        encoding=encoding,
    )
    terminal.report(report, reports.show_labelling, json)


@commands.command()
def teach(
    store: options.Store,
    judge: options.Teacher,
    count: Annotated[int, Option(metavar="N", help="How many memes it is asked about.")],
    dataset: options.Datasets = None,
    policy: options.Policy = None,
    judge_model: options.JudgeModel = None,
    judge_policy: options.JudgePolicy = None,
    judge_prompt: options.JudgePrompt = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Have a judge label stored memes, for `train` to learn from."""
    with progress_bar("Teaching") as progress:
        report = memesift.teach(
            store=store,
            judge=judge,
            count=count,
            datasets=dataset or (),
            policy=policy,
            judge_model=judge_model,
            judge_policy=judge_policy,
            judge_prompt=judge_prompt,
            device=device,
            progress=progress,
        )
    terminal.report(report, reports.show_teaching, json)


@commands.command()
def sample(
    store: options.Store,
    count: Annotated[int, Option(metavar="N", help="How many.")],
    out: Annotated[Path, Option(metavar="FILE", help="A new .csv, .jsonl or .parquet file, which `label` takes back.")],
    dataset: options.Datasets = None,
    seed: Annotated[int | None, Option(metavar="N", help="To repeat a draw on a copy of the store.")] = None,
    json: options.Json = False,
) -> None:
    """Draw allowed memes at random as spot checks, so that misses can be counted."""
    report = memesift.sample(store=store, count=count, out=out, datasets=dataset or (), seed=seed)
    terminal.report(report, reports.show_sample, json)


@bank.command()
def add(
    name: BankName,
    store: options.Store,
    memes: Annotated[list[str] | None, Argument(metavar="[ID|SOURCE]...", help="Stored ids, or any sources.")] = None,
    hashes: Annotated[Path | None, Option(metavar="FILE", help="A hash list in ThreatExchange's form.")] = None,
    block: Annotated[bool | None, Option("--block/--allow", help="What a new bank does.")] = None,
    dataset: options.DatasetOfId = None,
    rater: Annotated[str | None, Option(metavar="NAME", help="Who adds them, for the page.")] = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why they are added, for the page.")] = None,
    ocr: options.Ocr = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Add memes or hashes to a bank, which is made if it is new."""
    action: Action | None = None
    if block is not None:
        action = "block" if block else "allow"
    report = memesift.Banks(store).add(
        name,
        memes or (),
        hashes=hashes,
        action=action,
        dataset=dataset,
        rater=rater,
        reason=reason,
        ocr=ocr,
        device=device,
    )
    terminal.report(report, reports.show_banks, json)


@bank.command()
def remove(
    name: BankName,
    entries: Annotated[list[str], Argument(metavar="ID|HASH...")],
    store: options.Store,
    json: options.Json = False,
) -> None:
    """Take entries out of a bank."""
    terminal.report(memesift.Banks(store).remove(name, entries), reports.show_banks, json)


@bank.command()
def drop(name: BankName, store: options.Store, json: options.Json = False) -> None:
    """Delete a whole bank. Its memes stay in the store."""
    terminal.report(memesift.Banks(store).drop(name), reports.show_banks, json)


@bank.command("list")
def list_banks(store: options.Store, json: options.Json = False) -> None:
    """Show the banks."""
    terminal.report(memesift.Banks(store).list(), reports.show_banks, json)


@bank.command("export")
def export_bank(
    name: BankName, store: options.Store, out: Annotated[Path, Option(metavar="FILE")], json: options.Json = False
) -> None:
    """Write a bank as a hash list in ThreatExchange's form."""
    terminal.report(memesift.Banks(store).export(name, out), reports.show_banks, json)


commands.add_typer(bank, name="bank")


@commands.command()
def forget(
    store: options.Store,
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...")] = None,
    older_than: Annotated[str | None, Option(metavar="AGE", help="All stored longer than 12h, 30d or 4w.")] = None,
    where: Annotated[list[str] | None, Option(metavar="COLUMN=VALUE", help="All with this value. Repeatable.")] = None,
    dataset: options.DatasetOfId = None,
    model: Annotated[
        list[Path] | None, Option("--model", metavar="MODEL", help="Also erase them from it. Repeatable.")
    ] = None,
    labelled: Annotated[bool, Option("--labelled", help="With --older-than, also take labelled memes.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be taken.")] = False,
    json: options.Json = False,
) -> None:
    """Remove memes from a store and its models for good."""
    report = memesift.forget(
        ids or (),
        store=store,
        older_than=older_than,
        where=options.parse_pairs("--where", where),
        dataset=dataset,
        models=model or (),
        labelled=labelled,
        dry_run=dry_run,
    )
    terminal.report(report, reports.show_forgetting, json)


@commands.command()
def export(
    store: options.Store,
    out: Annotated[Path, Option(metavar="FILE", help="A .parquet or .npz file.")],
    features: Annotated[str, Option(metavar="A,B", help="By default every vector. Or: none.")] = "",
    dataset: options.Datasets = None,
    split: Annotated[str | None, Option(metavar="NAME", help="Only this split.")] = None,
    verdicts: Annotated[bool, Option("--verdicts", help="Instead, what raters decided. Also .csv or .jsonl.")] = False,
    json: options.Json = False,
) -> None:
    """Write labels and features for other programs."""
    report = memesift.export(
        store=store, out=out, features=features, datasets=dataset or (), split=split, verdicts=verdicts
    )
    terminal.report(report, reports.show_export, json)


@commands.command()
def serve(
    model: options.ModelOrBuiltIn = None,
    policy: options.SwappedPolicy = None,
    store: Annotated[Path | None, Option(metavar="DIR", help="For banks, similar memes and the page.")] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="Beyond loopback, MEMESIFT_TOKEN must be set.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8000,
    trust_text: options.TrustText = False,
    ocr: options.Ocr = None,
    fast: options.Fast = False,
    judge: options.Judge = None,
    judge_share: options.JudgeShare = None,
    judge_model: options.JudgeModel = None,
    judge_policy: options.JudgePolicy = None,
    judge_prompt: options.JudgePrompt = None,
    device: options.Device = "auto",
) -> None:
    """Serve scores, explanations and the review page over HTTP."""
    try:
        from memesift.moderation.judges.judge import JudgeOptions
        from memesift.moderation.scoring.session import ScoreOptions
        from memesift.moderation.service.server import serve
    except ModuleNotFoundError as error:
        raise InputError(f"`serve` needs {error.name}. In memesift's folder, run: pip install '.[serve]'") from error
    token = os.environ.get("MEMESIFT_TOKEN")
    judging = JudgeOptions(judge=judge, share=judge_share, model=judge_model, policy=judge_policy, prompt=judge_prompt)
    scoring = ScoreOptions(trust_text=trust_text, ocr=ocr, fast=fast, judge=judging)
    serve(model, store, policy=policy, host=host, port=port, token=token, options=scoring, device=device)
