"""Eight weeks of flagging, reviewing and retraining, through the public functions, beside an earlier commit.

    python -m bench.weeks --work FOLDER --feed real|generated [--seeds 20] [--block 0.5] [--commit COMMIT]

The real feed needs `python -m bench.prepare_feed --work FOLDER --features image,sbert,stance` first.
A third of its memes get a real caption as their
post. The generated one has vectors in clusters, and starts from 100 labels, since no policy reads it. Each seed deals
the same memes out in another order, and has three of them reposted 300 times. Moderators follow the data's labels. They
review the queue from the top, and spot checks where the commit has them, until the week's capacity is used up.

A week's recall is that of the model trained at its end, on all the positives that have not come yet. Finished runs are
kept in FOLDER/runs, so one process can take each commit, and a second call only prints.
"""

import csv
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.stats import sem
from sklearn.metrics import roc_auc_score

import memesift
from bench import common

WEEKS = 8
REPOSTED = 3
REPOSTS = 300
Row = dict[str, Any]


@dataclass(frozen=True)
class Feed:
    parts: int  # that its memes are dealt into. Those after the eighth never come
    capacity: float  # the share of a week's memes that can be reviewed
    budget: float  # the part of that which goes to flagged memes
    block: float = 0.5  # the precision that is asked of `block`


FEEDS = {
    "real": Feed(parts=10, capacity=0.2, budget=0.14),
    "generated": Feed(parts=9, capacity=0.05, budget=0.035),
}


def as_uploads(rows: list[Row]) -> list[Row]:
    return [{key: value for key, value in row.items() if key not in ("label", "from")} for row in rows]


def real_rows(work: Path, data: Path, store: Path) -> list[Row]:
    shutil.copytree(work / "store", store)
    files = [work / f"{name}.jsonl" for name in ("imgflip", "mimic", "multi3hate", "political", "programming")]
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    with (data / "ordinary/imgflip/captions.csv").open(encoding="utf-8", newline="") as file:
        captions = [f"{row['top']} {row['bottom']}" for row in csv.DictReader(file)]
    posts = np.random.default_rng(0).choice(captions, len(rows), replace=False)
    return [
        {"id": f"m{number}", "img": row["img"], "text": row.get("text"), "label": row["label"]}
        | ({"post": str(posts[number])} if number % 3 == 0 else {})
        for number, row in enumerate(rows)
    ]


def generated_vectors(labels: np.ndarray) -> np.ndarray:
    """Memes lie around 40 templates. Each positive is also moved towards one of 6 topics, as some negatives are."""
    random = np.random.default_rng(0)
    count = len(labels)
    templates = random.normal(size=(40, 48))
    topics = random.normal(size=(6, 48)) + random.normal(size=48)
    topics /= np.linalg.norm(topics, axis=1, keepdims=True)
    strength = np.where(labels, random.uniform(1.8, 6.6, count), random.exponential(0.6, count))
    vectors = 0.6 * templates[random.integers(40, size=count)] + random.normal(size=(count, 48))
    return vectors + strength[:, None] * topics[random.integers(6, size=count)]


def generated_rows(folder: Path, store: Path) -> list[Row]:
    """90,000 of traffic, then 1,500 more positives that never come, and the 100 labels to start from."""
    labels = np.r_[np.arange(90_000) % 100 == 0, np.ones(1500), np.arange(100) % 2].astype(int)
    datasets = ["traffic"] * 90_000 + ["unseen"] * 1500 + ["start"] * 100
    rows = []
    for number, (label, dataset) in enumerate(zip(labels.tolist(), datasets, strict=True)):
        path = folder / "images" / f"{number}.png"
        path.parent.mkdir(exist_ok=True)
        Image.new("RGB", (16, 16), tuple(number.to_bytes(3))).save(path)
        rows.append({"id": f"m{number}", "img": str(path), "text": "", "label": label, "from": dataset})
    vectors = {"mine": ([row["id"] for row in rows], generated_vectors(labels))}
    memesift.embed(
        common.write_rows(folder / "all.jsonl", as_uploads(rows)), store=store, dataset="all", vectors=vectors
    )
    start = [row for row in rows if row["from"] == "start"]
    memesift.embed(common.write_rows(folder / "start.jsonl", start), store=store, dataset="start")
    return [row for row in rows if row["from"] != "start"]


def prepare(work: Path, name: str, data: Path) -> None:
    """Make the store that every run starts from. It serves as a cache, and its dataset `positives` as the truth."""
    folder = work / name
    if (folder / "rows.json").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    store = folder / "store"
    rows = real_rows(work, data, store) if name == "real" else generated_rows(folder, store)
    for dataset, label in (("positives", 1), ("negatives", 0)) if name == "real" else (("positives", 1),):
        source = common.write_rows(folder / f"{dataset}.jsonl", [row for row in rows if row["label"] == label])
        memesift.embed(source, store=store, dataset=dataset)
    (folder / "rows.json").write_text(json.dumps([row for row in rows if row.get("from") != "unseen"]))


def deal(rows: list[Row], feed: Feed, random: np.random.Generator) -> list[list[Row]]:
    """Return each week's posts. One positive and two negatives of the first week are reposted from then on."""
    weeks = [[rows[place] for place in part] for part in np.array_split(random.permutation(len(rows)), feed.parts)]
    by_label = sorted(weeks[0], key=lambda row: row["label"])
    for row in [by_label[-1], *by_label[: REPOSTED - 1]]:
        for number in range(REPOSTS):
            weeks[random.integers(WEEKS)].append(row | {"id": f"{row['id']}-{number}"})
    return weeks[:WEEKS]


def original(id: str) -> str:
    return id.partition("-")[0]


def run(folder: Path, feed: Feed, seed: int, scratch: Path) -> list[Row]:
    store = Path(shutil.copytree(folder / "store", scratch / "store"))
    model = scratch / "model"
    rows = json.loads((folder / "rows.json").read_text())
    truth = {row["id"]: row["label"] for row in rows}
    datasets = [] if folder.name == "real" else ["start"]
    seen: set[str] = set()
    judged: set[str] = set()
    records = []
    for week, posts in enumerate(deal(rows, feed, np.random.default_rng(seed)), 1):
        dataset = f"week{week}"
        source = common.write_rows(scratch / f"{dataset}.jsonl", as_uploads(posts))
        datasets.append(dataset)
        asked = {"store": store, "out": model, "datasets": datasets, "review": f"budget={feed.budget}"}
        if week == 1:
            memesift.embed(source, store=store, dataset=dataset)
            memesift.train(**asked)
        results = list(memesift.score(source, model=model, store=store, dataset=dataset, trust_text=True))
        new = {original(result.id): result for result in results if original(result.id) not in seen}
        seen |= new.keys()
        flagged = sorted((result for result in results if result.decision != "allow"), key=lambda one: -one.score)
        queue = [id for id in dict.fromkeys(original(result.id) for result in flagged) if id not in judged]
        capacity = round(feed.capacity * len(new))
        checks = round((feed.capacity - feed.budget) * len(new)) if hasattr(memesift, "sample") else 0
        judged |= set(queue[: capacity - checks])
        votes = [(dataset, result.id) for result in flagged if original(result.id) in judged]
        if checks:
            out = scratch / f"checks{week}.jsonl"
            memesift.sample(store=store, count=checks, out=out, datasets=datasets, seed=seed * WEEKS + week)
            votes += [(row["dataset"], row["id"]) for row in map(json.loads, out.read_text().splitlines())]
            judged |= {original(id) for _, id in votes}
        verdicts = [{"dataset": dataset, "id": id, "verdict": truth[original(id)]} for dataset, id in votes]
        memesift.label(common.write_rows(scratch / "verdicts.jsonl", verdicts), store=store, rater="team")
        report = memesift.train(**asked, block=f"precision={feed.block}")
        point = report.operating_points[0]
        positives = memesift.score(model=model, store=store, dataset="positives", keep=False)
        caught = [result.decision != "allow" for result in positives if result.id not in seen]
        blocked = [truth[id] for id, result in new.items() if result.decision == "block"]
        records.append(
            {
                "recall": np.mean(caught),
                "printed": point.recall,
                "interval": getattr(point, "recall_interval", None),
                "flagged": np.mean([result.decision != "allow" for result in new.values()]),
                "unread": np.mean([result.decided_by == "unread" for result in new.values()]),
                "by_post": np.mean([result.decided_by == "post" for result in new.values()]),
                "blocked": [sum(blocked), len(blocked)],
                "auroc": roc_auc_score(list(map(truth.get, new)), [result.score for result in new.values()]),
            }
        )
    return records


def mean_of(values: list[float]) -> str:
    """With its 95% interval over the seeds."""
    if not values:
        return "-"
    return f"{np.mean(values):.3f} ± {1.96 * sem(values) if len(values) > 1 else np.nan:.3f}"


def summarise(runs: list[list[Row]], feed: Feed) -> None:
    print("week | true recall | printed | runs with an interval | holding the truth | its width | flagged | AUROC")
    held = []
    for week, records in enumerate(zip(*runs, strict=True), 1):
        bounded = [record for record in records if record["interval"]]
        holds = [record["interval"][0] <= record["recall"] <= record["interval"][1] for record in bounded]
        held += holds
        cells = [
            mean_of([record["recall"] for record in records]),
            mean_of([record["printed"] for record in records if record["printed"] is not None]),
            len(bounded),
            sum(holds),
            mean_of([record["interval"][1] - record["interval"][0] for record in bounded]),
            mean_of([record["flagged"] for record in records]),
            mean_of([record["auroc"] for record in records]),
        ]
        print(week, *cells, sep=" | ")
    if held:
        early = sum(any(record["interval"] for record in records[:4]) for records in runs)
        print(
            f"1. The interval holds in {common.share(sum(held), len(held))}; {early} of {len(runs)} have one by week 4"
        )
    later = [records[1:] for records in runs]  # the first week's memes set the first threshold
    for key in ("flagged", "unread", "by_post"):
        shares = [np.mean([record[key] for record in records]) / feed.budget for records in later]
        print(f"2. Over the budget, {key}: {mean_of(shares)}")
    recalls = np.array([[record["recall"] for record in records] for records in runs])
    print(f"3. Gain in recall: {mean_of(list(recalls[:, -1] - recalls[:, 0]))}", end="; ")
    print(f"worst step: {np.diff(recalls.mean(axis=0)).min():+.3f}")
    blocks = [np.sum([record["blocked"] for record in records], axis=0) for records in runs]
    precisions = [right / count for right, count in blocks if count]
    kept = sum(precision >= feed.block for precision in precisions)
    print(f"5. {len(precisions)} runs blocked, and {kept} kept a precision of {feed.block}: {mean_of(precisions)}")


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--feed", choices=FEEDS, required=True)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--block", type=float, default=Feed.block)
    parser.add_argument("--commit", help="run this one, and not the checkout")
    args = parser.parse_args()
    work = args.work.resolve()
    name = os.environ.get("WEEKS_COMMIT", "checkout")
    if args.commit and name != args.commit:
        with tempfile.TemporaryDirectory() as scratch:
            earlier = common.release(args.commit, Path(scratch))
            shutil.copytree(Path(__file__).parent, earlier / "bench")
            command = [sys.executable, "-m", "bench.weeks", *sys.argv[1:], f"--work={work}", f"--data={args.data}"]
            subprocess.run(command, cwd=earlier, env=os.environ | {"WEEKS_COMMIT": args.commit}, check=True)
        return
    logging.getLogger("memesift").setLevel(logging.ERROR)
    prepare(work, args.feed, args.data)
    feed = replace(FEEDS[args.feed], block=args.block)
    runs = []
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        file = work / "runs" / f"{args.feed}-{name}-{feed.block}-{seed}.json"
        if not file.exists():
            with tempfile.TemporaryDirectory() as scratch:
                records = run(work / args.feed, feed, seed, Path(scratch))
            file.parent.mkdir(exist_ok=True)
            file.write_text(json.dumps(records))
        runs.append(json.loads(file.read_text()))
    print(f"The {args.feed} feed with {name}, {len(runs)} seeds")
    summarise(runs, feed)


if __name__ == "__main__":
    main()
