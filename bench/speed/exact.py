"""Time `embed` without --fast beside the last release, on HarMeme's memes with their texts, and compare the vectors.

Each run is a process of its own, and includes loading the networks. The order of the runs alternates.
"""

import argparse
from pathlib import Path

import numpy as np

import memesift
from bench import command, datasets, intervals
from bench.report import ROOT, Cell, Figure, Table
from bench.speed._checkouts import checkouts, run_job


def least_cosine(store: Path, reference: Path, feature: str) -> Figure:
    """Return the lowest cosine between two stores' vectors of the same memes."""
    vectors = memesift.load(store=store, features=feature).features[feature]
    expected = memesift.load(store=reference, features=feature).features[feature]
    lengths = np.linalg.norm(vectors, axis=1) * np.linalg.norm(expected, axis=1)
    return Figure(float(np.min(np.sum(vectors * expected, axis=1) / lengths)), ".4f")


def measure(args: argparse.Namespace) -> list[Table]:
    first, *memes = datasets.sample(datasets.harmeme(args.data, "train"), args.memes + 1)
    warm_up = datasets.write_rows(args.work / "warm-up.jsonl", [first])
    source = datasets.write_rows(args.work / "memes.jsonl", memes)
    sides = {}
    if not args.tiny:
        for title, checkout in checkouts(args.work, tiny=False).items():
            sides[f"{title}, whole images"] = {"checkout": checkout, "whole_images": True}
    sides["this commit, with views"] = {"checkout": ROOT, "whole_images": False}

    seconds: dict[str, list[list[float]]] = {title: [] for title in sides}
    stores = {}
    for number in range(args.rounds):
        order = reversed(sides) if number % 2 else sides
        for title in order:
            stores[title] = args.work / f"{title} {number}"
            job = {"warm_up": warm_up, "source": source, "store": stores[title], "tiny": args.tiny}
            seconds[title].append(run_job(module="bench.speed._embed_job", **job, **sides[title]))

    baseline = next(iter(sides))
    baseline_seconds = np.array(seconds[baseline])[:, 0]
    rows: list[list[Cell]] = []
    for title in sides:
        new, cached = np.transpose(seconds[title])
        rate = Figure(float(len(memes) / np.median(new)), ".2f")
        ratio = intervals.median_and_range(baseline_seconds / new)
        cosines = [least_cosine(stores[title], stores[baseline], feature) for feature in ("image", "sbert")]
        least = min(cosines, key=lambda cosine: cosine.value)
        rows.append([title, rate, ratio, Figure(float(np.median(cached)), ".2f"), least])
    table = Table(
        split=f"It embeds {len(memes)} of HarMeme's training memes, in {args.rounds} rounds.",
        seeds=[0],
        intervals="the range of the rounds",
        columns=[
            "`embed` of",
            "Memes/s",
            "Times the first row",
            "Seconds when cached",
            "Least cosine to the first row",
        ],
        rows=rows,
    )
    return [table]


if __name__ == "__main__":
    parser = command.parser(__doc__)
    parser.add_argument("--memes", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=2)
    command.run(measure, parser, tiny={"memes": 4, "rounds": 1})
