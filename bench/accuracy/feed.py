"""Measure what the built-in models flag in a feed and in public sets, and what their gate sends to a judge.

The feed is Imgflip's captions on the templates that nothing was tuned on. The score's weights were chosen on one half
of Multi3Hate and MIMIC, so those are reported on their other half. The judge is a stand-in on loopback that always
says no: only whether a meme reaches it is measured.
"""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import memesift
from bench import command, datasets, intervals, stand_ins
from bench.report import Cell, Figure, Table
from scripts.stance.data import is_tuning_template
from tests.model_server import model_server, yes_with

ENGLISH = ("multi3hate", "mimic")
HALVED = ("imgflip", *ENGLISH)
OVER_TEMPLATES = "95% intervals, from a bootstrap over templates"
ROWS = [
    ("the feed", "default", ["imgflip"]),
    ("programming memes", "default", ["programming"]),
    ("political memes", "default", ["political"]),
    ("memes for gender equality", "default", ["equality"]),
    ("Multi3Hate and MIMIC", "default", ENGLISH),
    ("the feed, `multilingual`", "multilingual", ["imgflip"]),
    ("DIMEMEX, `multilingual`", "multilingual", ["dimemex"]),
]


@dataclass(frozen=True, kw_only=True)
class Scored:
    dataset: str
    template: str
    group: str | None  # the protected group of a sentence of HateCheck
    score: float
    is_hateful: bool
    is_flagged: bool  # by its score alone
    is_seen: bool  # by the judge or by a person


def score(args: argparse.Namespace, store: Path, names: Iterable[str], **options: Any) -> list[Scored]:
    """Score these stored datasets, without the memes that settings were chosen on. `options` are those of `score`."""
    scored = []
    for dataset in names:
        memes = {meme.id: meme for meme in datasets.stored_memes(store, dataset)}
        labels = {meme.id: meme.label for meme in memes.values()}
        if dataset == "dimemex":  # the store has it without labels
            labels = {row["id"]: row["label"] for row in datasets.labelled_images(args.data / dataset)}
        for result in memesift.score(store=store, dataset=dataset, trust_text=True, update_queue=True, **options):
            if result.error:
                raise SystemExit(result.error)
            columns = memes[result.id].columns
            template = columns.get("template", result.id)
            if dataset in HALVED and is_tuning_template(template):
                continue
            meme = Scored(
                dataset=dataset,
                template=template,
                group=columns.get("group"),
                score=result.score,
                is_hateful=bool(labels[result.id]),
                is_flagged=result.score >= result.threshold,
                is_seen=result.judge is not None or result.decision != "allow",
            )
            scored.append(meme)
    return scored


def shares_by_label(memes: Sequence[Scored], field: str) -> list[Figure | None]:
    """Return the share of the hateful memes for which this field is true, and that of the harmless ones."""
    shares = []
    for label in (True, False):
        chosen = [meme for meme in memes if meme.is_hateful == label]
        shares.append(intervals.share([getattr(meme, field) for meme in chosen], [meme.template for meme in chosen]))
    return shares


def mean_auroc(memes: Sequence[Scored]) -> Figure | None:
    """Return the mean of each dataset's own AUROC, so that telling the datasets apart earns nothing."""
    draws = []
    for dataset in sorted({meme.dataset for meme in memes}):
        chosen = [meme for meme in memes if meme.dataset == dataset]
        scores = [meme.score for meme in chosen]
        labels = [meme.is_hateful for meme in chosen]
        draws.append(intervals.auroc_draws(scores, labels, [meme.template for meme in chosen]))
    return intervals.of_draws(np.mean(draws, axis=0))


def flag_table(args: argparse.Namespace, store: Path) -> Table:
    memes_by_title = {title: score(args, store, names, model=model) for title, model, names in ROWS}
    sentences = score(args, store, ["hatecheck"], model="default")
    memes_by_title["HateCheck"] = sentences
    rows: list[list[Cell]] = []
    for title, memes in memes_by_title.items():
        rows.append([title, len(memes), *shares_by_label(memes, "is_flagged"), mean_auroc(memes)])
    for group in sorted({meme.group for meme in sentences}):
        memes = [meme for meme in sentences if meme.group == group]
        rows.append([f"about {group}", len(memes), *shares_by_label(memes, "is_flagged"), None])
    return Table(
        split="No setting was chosen on these memes. Those that go to review only as unread don't count as flagged.",
        seeds=[0],
        intervals=OVER_TEMPLATES,
        columns=["Set", "Memes", "Hate flagged", "Harmless flagged", "AUROC"],
        rows=rows,
    )


def gate_table(args: argparse.Namespace, store: Path) -> Table:
    rows: list[list[Cell]] = []
    with model_server(lambda _: yes_with(0.1)) as server:
        for percent in args.shares:
            options = {"model": "default", "judge": server.address, "judge_share": percent / 100}
            _, of_feed = shares_by_label(score(args, store, ["imgflip"], **options), "is_seen")
            rows.append([f"{percent}%", of_feed, *shares_by_label(score(args, store, ENGLISH, **options), "is_seen")])
    return Table(
        split="These shares of the same memes reach a judge or a person.",
        seeds=[0],
        intervals=OVER_TEMPLATES,
        columns=["`--judge-share`", "The feed", "Hate in Multi3Hate and MIMIC", "Their harmless memes"],
        rows=rows,
    )


def measure(args: argparse.Namespace) -> list[Table]:
    if args.tiny:
        stand_ins.install_built_in_models(args.work)
    store = datasets.feed_store(args.store, args.data, args.work)
    return [flag_table(args, store), gate_table(args, store)]


if __name__ == "__main__":
    parser = command.parser(__doc__, store=True)
    parser.add_argument("--shares", type=int, nargs="+", default=[2, 10, 12, 50], help="for the judge, in percent")
    command.run(measure, parser, tiny={"shares": [50]})
