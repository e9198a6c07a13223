"""The commands, and the one place where errors become exit codes."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import memesift
from memesift.cli import demo as tour
from memesift.cli import explanations, moderation, options, terminal, views
from memesift.cli.terminal import FAILED, WRONG_CALL
from memesift.errors import InputError, MemesiftError

app = typer.Typer(
    help="Find hateful memes: embed a collection once, then train, score and search on a CPU.",
    epilog="Exit codes: 0 done; 1 failed; 2 wrong call or unusable input; 3 done, but some items failed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def demo(
    folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("memesift-demo"), device: options.Device = "auto"
) -> None:
    """Run the main job on generated, harmless memes."""
    tour.run(folder, device)


@app.command()
def embed(
    store: options.Store,
    sources: Annotated[
        list[Path] | None,
        Argument(
            metavar="[SOURCE]...",
            help="Label files, folders, archives, pictures or -. None: the store's memes.",
        ),
    ] = None,
    images: options.Images = None,
    dataset: Annotated[str | None, Option(metavar="NAME", help="By default, named after its folder.")] = None,
    split: Annotated[str | None, Option(metavar="NAME", help="By default, from a column or the file's name.")] = None,
    features: Annotated[
        str,
        Option(
            metavar="A,B",
            help="image, text, sbert, ocr, pdq, tags, segments, git, tokens, caption or paper. Each may be "
            "NAME=CHECKPOINT or NAME+inpaint. Default: the store's, or image,sbert.",
        ),
    ] = "",
    column: options.Columns = None,
    positive: options.Positive = None,
    strict: Annotated[bool, Option("--strict", help="Stop before encoding if any input is bad.")] = False,
    repair: Annotated[bool, Option("--repair", help="Encode damaged values again.")] = False,
    fast: options.Fast = False,
    device: options.Device = "auto",
    engine: options.Engine = "local",
    json: options.Json = False,
) -> None:
    """Import memes into a store, and encode what it lacks."""
    with terminal.progress_bar("Embedding") as progress:
        report = memesift.embed(
            sources or (),
            store=store,
            images=images,
            dataset=dataset,
            split=split,
            features=features,
            columns=options.pairs("--column", column),
            positive=positive or (),
            strict=strict,
            repair=repair,
            fast=fast,
            device=device,
            engine=engine,
            progress=progress,
        )
    terminal.report(report, views.embedded, json)


@app.command()
def info(
    store: options.Store,
    verify: Annotated[bool, Option("--verify", help="Check every value against its checksum.")] = False,
    json: options.Json = False,
) -> None:
    """Show what a store holds."""
    report = memesift.info(store=store, verify=verify)
    terminal.report(report, views.store, json)
    if report.damage:
        raise MemesiftError(f"{store} is damaged. To encode lost values again: memesift embed --store {store} --repair")


@app.command()
def train(
    store: options.Store,
    out: Annotated[Path, Option(metavar="MODEL", help="The folder to save the model in.")],
    head: Annotated[
        str, Option(metavar="NAME", help="auto, logreg, lightgbm, mlp, fusion, knn, policy, git or bilstm.")
    ] = "auto",
    features: options.Features = "",
    dataset: options.Datasets = None,
    then: options.Then = None,
    balance: options.Balance = False,
    target: options.Target = None,
    positive: options.Positive = None,
    policy: options.Policy = None,
    settings: options.Settings = None,
    prevalence: Annotated[
        str | None, Option(metavar="P", help="The share of positives in use, as 0.005 or 0.5%.")
    ] = None,
    review: Annotated[str | None, Option(metavar="GOAL", help="recall=R, precision=P or budget=B.")] = None,
    block: Annotated[str | None, Option(metavar="precision=P", help="Without it, nothing is blocked.")] = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Train a head on cached features, and set its thresholds."""
    with terminal.progress_bar("Training", "steps") as progress:
        report = memesift.train(
            store=store,
            out=out,
            head=head,
            features=features,
            datasets=dataset or (),
            then=then,
            balance=balance,
            target=target,
            positive=positive or (),
            policy=policy,
            settings=options.pairs("--set", settings),
            prevalence=prevalence,
            review=review,
            block=block,
            device=device,
            progress=progress,
        )
    terminal.report(report, views.trained, json)


@app.command()
def evaluate(
    store: options.Store,
    model: options.Model,
    split: Annotated[str | None, Option(metavar="NAME", help="By default test, or else val. Or: all.")] = None,
    dataset: options.Datasets = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Also give the figures for each of its values.")] = None,
    json: options.Json = False,
) -> None:
    """Measure a model on a split, with and without leaked memes."""
    report = memesift.evaluate(store=store, model=model, split=split, datasets=dataset or (), by=by)
    terminal.report(report, views.evaluated, json)


@app.command()
def compare(
    store: options.Store,
    heads: Annotated[str, Option(metavar="A,B", help="By default, all but git and bilstm.")] = "",
    features: options.Features = "",
    dataset: options.Datasets = None,
    then: options.Then = None,
    balance: options.Balance = False,
    target: options.Target = None,
    positive: options.Positive = None,
    policy: options.Policy = None,
    settings: options.Settings = None,
    seeds: Annotated[int, Option(metavar="N")] = 3,
    folds: Annotated[int, Option(metavar="N")] = 5,
    group: Annotated[str | None, Option(metavar="COLUMN", help="Keep each of its values in one fold.")] = None,
    split: Annotated[str | None, Option(metavar="NAME", help="Test on this split, and make no folds.")] = None,
    test_on: Annotated[
        list[str] | None, Option(metavar="NAME", help="Test on this other data set. Repeatable.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with plots and errors.")] = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Cross-validate heads side by side, without touching the test split."""
    with terminal.progress_bar("Comparing", "runs") as progress:
        comparison = memesift.compare(
            store=store,
            heads=heads,
            features=features,
            datasets=dataset or (),
            target=target,
            positive=positive or (),
            policy=policy,
            then=then,
            balance=balance,
            settings=options.pairs("--set", settings),
            seeds=seeds,
            folds=folds,
            group=group,
            split=split,
            test_on=test_on or (),
            report=report,
            device=device,
            progress=progress,
        )
    terminal.report(comparison, views.compared, json)


@app.command()
def audit(store: options.Store, dataset: options.Datasets = None, json: options.Json = False) -> None:
    """Find leaks between splits, doubtful labels and truncated texts."""
    terminal.report(memesift.audit(store=store, datasets=dataset or ()), views.audited, json)


@app.command()
def similar(
    store: options.Store,
    query: Annotated[str | None, Argument(metavar="[IMAGE|ID]", help="A picture file, or a stored meme's id.")] = None,
    k: Annotated[int, Option("-k", metavar="N", help="How many.")] = 10,
    by: Annotated[str | None, Option(metavar="image|text|meme", help="By default meme: picture and text.")] = None,
    text: Annotated[str | None, Option(help="The query's text, in place of the stored or printed one.")] = None,
    label: Annotated[str | None, Option(metavar="VALUE", help="Only memes with this label.")] = None,
    dataset: Annotated[str | None, Option(metavar="NAME", help="The data set that the id is from.")] = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Find the stored memes nearest to a meme, a picture or a text."""
    found = memesift.similar(query, store=store, k=k, by=by, text=text, label=label, dataset=dataset, device=device)
    terminal.report(found, views.neighbours, json)


@app.command()
def explain(
    model: options.Model,
    query: Annotated[str | None, Argument(metavar="[IMAGE|ID]", help="A picture file, or a stored meme's id.")] = None,
    store: Annotated[Path | None, Option(metavar="DIR", help="For ids, the background and the neighbours.")] = None,
    text: Annotated[str | None, Option(help="The meme's text, in place of the stored or printed one.")] = None,
    dataset: Annotated[str | None, Option(metavar="NAME", help="The data set of the id or the split.")] = None,
    split: Annotated[str | None, Option(metavar="NAME", help="Explain this whole split, or: all.")] = None,
    method: Annotated[str, Option(metavar="shap|ig|cached", help="How to find words and regions, or not to.")] = "shap",
    baseline: Annotated[str, Option(metavar="pad|zero", help="What words start from, for ig.")] = "pad",
    steps: Annotated[int, Option(metavar="N", help="The most that ig may take.")] = 256,
    out: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page.")] = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Say why a meme got its score, or what drives a model over a split."""
    if query is not None and split is None:
        found = memesift.explain(
            query,
            model=model,
            store=store,
            text=text,
            dataset=dataset,
            method=method,
            baseline=baseline,
            steps=steps,
            out=out,
            device=device,
        )
        terminal.report(found, explanations.explained, json)
        return
    if query is not None or split is None or store is None or text is not None or method == "ig":
        raise InputError("Name one picture or id. Or give --split and --store, without --text and --method.")
    with terminal.progress_bar("Explaining") as progress:
        whole = memesift.explain_split(
            store=store, model=model, split=split, datasets=dataset or (), out=out, device=device, progress=progress
        )
    terminal.report(whole, explanations.explained_split, json)


app.add_typer(moderation.commands)


def main() -> None:
    terminal.set_up()
    try:
        app(prog_name="memesift")
    except UnicodeEncodeError as error:
        terminal.say(f"error: {error.object[:200]}: this name or text is not valid UTF-8", "red")
        sys.exit(WRONG_CALL)
    except (MemesiftError, OSError) as error:
        terminal.say(f"error: {error}", "red")
        sys.exit(WRONG_CALL if isinstance(error, InputError) else FAILED)
