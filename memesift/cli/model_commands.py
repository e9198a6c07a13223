"""These commands train, measure and explain models."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import memesift
from memesift._core.errors import InputError
from memesift.cli import explanation_reports, model_reports, options, terminal
from memesift.cli.progress import progress_bar

commands = typer.Typer()


@commands.command()
def train(
    store: options.Store,
    out: Annotated[Path, Option(metavar="MODEL", help="The folder to save the model in.")],
    head: Annotated[
        str,
        Option(metavar="NAME", help="auto, logreg, lightgbm, mlp, fusion, knn, policy, git, bilstm or a plug-in's."),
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
    review: Annotated[
        str | None, Option(metavar="GOAL", help="recall=R, precision=P, budget=B, a count such as 200/day, or a score.")
    ] = None,
    block: Annotated[str | None, Option(metavar="precision=P", help="Without it, nothing is blocked.")] = None,
    group: options.Group = None,
    whole_images: options.WholeImages = False,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Train a head on cached features, and set its thresholds."""
    with progress_bar("Training", "steps") as progress:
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
            settings=options.parse_pairs("--set", settings),
            prevalence=prevalence,
            review=review,
            block=block,
            group=group,
            whole_images=whole_images,
            device=device,
            progress=progress,
        )
    terminal.report(report, model_reports.show_training, json)


@commands.command()
def rollback(model: options.Model, json: options.Json = False) -> None:
    """Go back to the model that `train` replaced."""
    terminal.report(memesift.rollback(model=model), model_reports.show_rollback, json)


@commands.command()
def evaluate(
    store: options.Store,
    model: options.ModelOrBuiltIn = None,
    policy: options.SwappedPolicy = None,
    split: Annotated[str | None, Option(metavar="NAME", help="By default test, or else val. Or: all.")] = None,
    dataset: options.Datasets = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Also give the figures for each of its values.")] = None,
    predictions: options.Predictions = None,
    against: Annotated[Path | None, Option(metavar="MODEL|FILE", help="An older model or policy, or: default.")] = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Measure a model on a split, with and without leaked memes."""
    report = memesift.evaluate(
        store=store,
        model=model,
        policy=policy,
        split=split,
        datasets=dataset or (),
        by=by,
        predictions=predictions,
        against=against,
        device=device,
    )
    terminal.report(report, model_reports.show_evaluation, json)


@commands.command()
def compare(
    store: options.Store,
    heads: Annotated[str, Option(metavar="A,B", help="By default, all but git and bilstm.")] = "",
    features: Annotated[
        list[str] | None, Option(metavar="A,B", help="By default, all that the memes have. Repeat it to compare sets.")
    ] = None,
    dataset: options.Datasets = None,
    then: options.Then = None,
    balance: options.Balance = False,
    target: options.Target = None,
    positive: options.Positive = None,
    policy: options.Policy = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="OPTION=A,B", help="For each head that has the option: values to try. Repeatable."),
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="Repeats, each with other folds.")] = 3,
    folds: Annotated[int, Option(metavar="N", help="Of the cross-validation.")] = 5,
    group: options.Group = None,
    split: Annotated[str | None, Option(metavar="NAME", help="Test on this split, and make no folds.")] = None,
    test_on: Annotated[list[str] | None, Option(metavar="NAME", help="Test on this other dataset. Repeatable.")] = None,
    whole_images: options.WholeImages = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with plots and errors.")] = None,
    predictions: options.Predictions = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Cross-validate heads, feature sets and settings side by side, without the test split."""
    with progress_bar("Comparing", "runs") as progress:
        comparison = memesift.compare(
            store=store,
            heads=heads,
            features=[names.split(",") for names in features or ()],
            datasets=dataset or (),
            target=target,
            positive=positive or (),
            policy=policy,
            then=then,
            balance=balance,
            settings=options.parse_grouped_pairs("--set", settings),
            seeds=seeds,
            folds=folds,
            group=group,
            split=split,
            test_on=test_on or (),
            whole_images=whole_images,
            report=report,
            predictions=predictions,
            device=device,
            progress=progress,
        )
    terminal.report(comparison, model_reports.show_comparison, json)


@commands.command()
def explain(
    query: options.Query = None,
    model: options.ModelOrBuiltIn = None,
    policy: options.SwappedPolicy = None,
    store: Annotated[Path | None, Option(metavar="DIR", help="For ids, the background and the neighbours.")] = None,
    text: options.Text = None,
    post: Annotated[str | None, Option("--post", help="The words posted beside it.")] = None,
    dataset: Annotated[str | None, Option(metavar="NAME", help="The dataset of the id or the split.")] = None,
    split: Annotated[str | None, Option(metavar="NAME", help="Explain this whole split, or: all.")] = None,
    method: Annotated[str, Option(metavar="shap|ig|cached", help="How to find words and regions, or not to.")] = "shap",
    baseline: Annotated[str, Option(metavar="pad|zero", help="What words start from, for ig.")] = "pad",
    steps: Annotated[int, Option(metavar="N", help="The most that ig may take.")] = 256,
    out: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page.")] = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Say why a meme got its score, or what drives a model."""
    if query is not None and split is None:
        explanation = memesift.explain(
            query,
            model=model,
            policy=policy,
            store=store,
            text=text,
            post=post,
            dataset=dataset,
            method=method,
            baseline=baseline,
            steps=steps,
            out=out,
            device=device,
        )
        terminal.report(explanation, explanation_reports.show_explanation, json)
        return
    has_words = text is not None or post is not None
    has_options_for_one_meme = has_words or method != "shap" or baseline != "pad" or steps != 256
    if query is not None or split is None or store is None or has_options_for_one_meme:
        raise InputError(
            "Name one image or id. Or give --split and --store, without --text, --post, --method and its options."
        )
    with progress_bar("Explaining") as progress:
        split_explanation = memesift.explain_split(
            store=store,
            model=model,
            policy=policy,
            split=split,
            datasets=dataset or (),
            out=out,
            device=device,
            progress=progress,
        )
    terminal.report(split_explanation, explanation_reports.show_split_explanation, json)
