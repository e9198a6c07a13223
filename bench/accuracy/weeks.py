"""Simulate weeks of flagging, reviewing and retraining, and check what `train` promises against the truth.

The traffic is Multi3Hate and MIMIC among ordinary memes, which each seed deals out in another order. Moderators follow
the data's labels. They review the queue from the top, as far as the budget goes, and answer the spot checks.
A week's recall is that of the model trained at its end, on all the positives that have not come yet.
"""

import argparse
import json
import random
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import memesift
from bench import command, datasets, intervals, stand_ins
from bench.datasets import Row
from bench.report import Cell, Table

SETS = ("imgflip", "mimic", "multi3hate", "political", "programming")
VECTORS = ["image", "sbert", "stance"]  # the defaults, since the store also has the multilingual ones
SPARE_WEEKS = 2  # whose memes never come, so that the last week has positives left to measure recall on
BUDGET = 0.14
SPOT_CHECKS = 0.06  # of a week's memes
BLOCK_PRECISION = 0.5


@dataclass(frozen=True, kw_only=True)
class Week:
    recall: float
    printed_interval: tuple[float, float] | None  # of recall, unless `train` called it unknown
    flagged: float  # the share of the week's memes
    blocked_labels: list[int]


class Team:
    """It moderates one simulated feed, in a store of its own."""

    def __init__(self, store: Path, labels: dict[str, int], seed: int) -> None:
        self._store = store
        self._folder = store.parent
        self._model = self._folder / "model"
        self._labels = labels
        self._seed = seed
        self._datasets: list[str] = []
        self._arrived: set[str] = set()

    def work_for_a_week(self, rows: Sequence[Row]) -> Week:
        """Score these memes, review some, train again, and measure the new model."""
        dataset = f"week{len(self._datasets)}"
        self._datasets.append(dataset)
        self._arrived.update(row["id"] for row in rows)
        source = datasets.write_rows(self._folder / f"{dataset}.jsonl", datasets.without_labels(rows))
        job = {"store": self._store, "model": self._model}
        training = {"store": self._store, "out": self._model, "datasets": self._datasets, "review": f"budget={BUDGET}"}
        if not self._model.exists():
            memesift.embed(source, store=self._store, dataset=dataset)
            memesift.train(**training, features=VECTORS)
        results = list(memesift.score(source, dataset=dataset, trust_text=True, **job))
        self._review(dataset, results)
        report = memesift.train(**training, features=[*VECTORS, "words"], block=f"precision={BLOCK_PRECISION}")
        positives = memesift.score(dataset="positives", keep=False, **job)
        caught = [result.decision != "allow" for result in positives if result.id not in self._arrived]
        return Week(
            recall=float(np.mean(caught)),
            printed_interval=report.operating_points[0].recall_interval,
            flagged=float(np.mean([result.decision != "allow" for result in results])),
            blocked_labels=[self._labels[result.id] for result in results if result.decision == "block"],
        )

    def _review(self, dataset: str, results: Sequence[memesift.Result]) -> None:
        """Give the true verdict on the top of the queue, and on the week's spot checks."""
        flagged = [result for result in results if result.decision != "allow"]
        flagged.sort(key=lambda result: -result.score)
        reviewed = [{"dataset": dataset, "id": result.id} for result in flagged[: round(BUDGET * len(results))]]
        checks = self._folder / f"{dataset}-checks.jsonl"
        count = max(1, round(SPOT_CHECKS * len(results)))
        seed = 100 * self._seed + len(self._datasets)
        memesift.sample(store=self._store, count=count, out=checks, datasets=self._datasets, seed=seed)
        reviewed += [json.loads(line) for line in checks.read_bytes().splitlines()]
        votes = [{"dataset": row["dataset"], "id": row["id"], "verdict": self._labels[row["id"]]} for row in reviewed]
        memesift.label(votes, store=self._store, rater="team")


def simulate(original: Path, rows: Sequence[Row], weeks: int, seed: int) -> list[Week]:
    shuffled = random.Random(seed).sample(rows, len(rows))
    parts = weeks + SPARE_WEEKS
    with tempfile.TemporaryDirectory() as scratch:
        store = shutil.copytree(original, Path(scratch, "store"))
        team = Team(store, {row["id"]: row["label"] for row in rows}, seed)
        return [team.work_for_a_week(shuffled[week::parts]) for week in range(weeks)]


def summarise(runs: Sequence[Sequence[Week]]) -> list[list[Cell]]:
    holds = []
    blocked_labels = []
    budget_used = []
    for run in runs:
        for week in run:
            blocked_labels += week.blocked_labels
            if week.printed_interval:
                low, high = week.printed_interval
                holds.append(low <= week.recall <= high)
        # The first week's memes have set their own threshold.
        budget_used.append(np.mean([week.flagged for week in run[1:]]) / BUDGET)
    return [
        ["recall after the first week", intervals.mean([run[0].recall for run in runs])],
        [f"recall after week {len(runs[0])}", intervals.mean([run[-1].recall for run in runs])],
        [f"of {len(holds)} printed intervals, those that hold the recall", intervals.share(holds)],
        [f"share flagged, over the budget of {BUDGET:.0%}", intervals.mean(budget_used, ".2f")],
        [f"precision of `--block precision={BLOCK_PRECISION}`", intervals.share(blocked_labels)],
    ]


def measure(args: argparse.Namespace) -> list[Table]:
    if args.tiny:
        stand_ins.install_encoders()
    store = datasets.feed_store(args.store, args.data, args.work, SETS)
    rows = []
    for name in SETS:
        rows += [datasets.row_of(meme) | {"id": f"{name}-{meme.id}"} for meme in datasets.stored_memes(store, name)]
    # Recall is measured on `positives`. Whatever the cache lacks is encoded here, and not again for each seed.
    for dataset, label in (("positives", 1), ("negatives", 0)):
        source = datasets.write_rows(args.work / f"{dataset}.jsonl", [row for row in rows if row["label"] == label])
        memesift.embed(source, store=store, dataset=dataset)
    seeds = list(range(args.seeds))
    runs = [simulate(store, rows, args.weeks, seed) for seed in seeds]
    prevalence = np.mean([row["label"] for row in rows])
    table = Table(
        split=(
            f"A week has {len(rows) // (args.weeks + SPARE_WEEKS)} memes, {prevalence:.0%} of them hateful, "
            f"and {SPOT_CHECKS:.0%} get a spot check."
        ),
        seeds=seeds,
        intervals=f"{intervals.OVER_SEEDS}, or Wilson's for shares",
        columns=["Measure", "Result"],
        rows=summarise(runs),
    )
    return [table]


if __name__ == "__main__":
    parser = command.parser(__doc__, store=True)
    parser.add_argument("--weeks", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=5)
    command.run(measure, parser, tiny={"weeks": 2, "seeds": 1})
