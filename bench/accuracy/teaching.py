"""Measure what a simulated teacher adds to the built-in model, on DIMEMEX.

A stand-in server on loopback answers with the set's own labels, of which some are flipped at random. Each fold's memes
are ranked by a model that was taught on the other folds. A real model's errors are not random, so expect less of one.
"""

import argparse
import base64
import io
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.stats import rankdata

import memesift
from bench import command, datasets, intervals, stand_ins
from bench.datasets import Row
from bench.intervals import Array
from bench.report import Table
from memesift.sources import image_decoding
from tests.model_server import Reply, model_server, parts_of, yes_with

DATASET = "dimemex"
FLIPPED = 0.15


def thumbnail(image: Image.Image) -> Array:
    return np.asarray(image.convert("L").resize((24, 24)), dtype=np.float32).ravel()


class Teacher:
    """It recognises the image of a chat request among the memes, and answers with that meme's label."""

    def __init__(self, rows: Sequence[Row], labels: Array) -> None:
        images = (image_decoding.decode(Path(row["img"]).read_bytes()) for row in rows)
        self._thumbnails = np.array([thumbnail(image) for image in images])
        self._labels = labels

    def __call__(self, request: dict[str, Any]) -> Reply:
        data_url = parts_of(request)[1]["image_url"]["url"]
        image = Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2])))
        distances = abs(self._thumbnails - thumbnail(image)).sum(axis=1)
        return yes_with(0.9 if self._labels[distances.argmin()] else 0.1)


def scores_of(rows: Sequence[Row], store: Path, model: str | Path) -> list[float]:
    results = memesift.score(store=store, dataset=DATASET, model=model, keep=False, trust_text=True)
    scores = {result.id: result.score for result in results}
    return [scores[row["id"]] for row in rows]


def scores_after_teaching(held_out: Sequence[Row], original: Path, judge: str, count: int) -> list[float]:
    """Have the judge label `count` of the other memes in a copy of the store, train on those, and score `held_out`."""
    with tempfile.TemporaryDirectory() as scratch:
        store = shutil.copytree(original, Path(scratch, "store"))
        model = Path(scratch, "model")
        test_rows = [row | {"split": "test"} for row in datasets.without_labels(held_out)]
        memesift.embed(datasets.write_rows(Path(scratch, "test.jsonl"), test_rows), store=store, dataset=DATASET)
        memesift.teach(store=store, judge=judge, count=count, datasets=DATASET)
        report = memesift.train(store=store, out=model, features="multilingual", datasets=DATASET)
        if report.training.labels:
            raise SystemExit(
                f"The store has people's labels of {DATASET}, so the model did not learn from the teacher."
            )
        return scores_of(held_out, store, model)


def measure(args: argparse.Namespace) -> list[Table]:
    if args.tiny:
        stand_ins.install_built_in_models(args.work)
    store = datasets.feed_store(args.store, args.data, args.work, [DATASET])
    collection = memesift.load(store=store, datasets=DATASET, features="none")
    rows_by_id = {row["id"]: row for row in datasets.labelled_images(args.data / DATASET)}
    rows = [rows_by_id[id] for id in collection.ids]
    labels = np.array([row["label"] for row in rows])
    groups = collection.groups

    rng = np.random.default_rng(0)
    is_flipped = rng.random(len(rows)) < FLIPPED
    fold_of_group = rng.permutation(groups.max() + 1) % args.folds
    ranks = np.zeros(len(rows))
    with model_server(Teacher(rows, labels ^ is_flipped)) as server:
        for fold in range(args.folds):
            places = np.flatnonzero(fold_of_group[groups] == fold)
            scores = scores_after_teaching([rows[place] for place in places], store, server.address, args.count)
            ranks[places] = rankdata(scores) / len(scores)

    before = intervals.auroc_draws(scores_of(rows, store, "multilingual"), labels, groups)
    after = intervals.auroc_draws(ranks, labels, groups)
    table = Table(
        split=f"DIMEMEX's {len(rows):,} memes are held out in {args.folds} folds.",
        seeds=[0],
        intervals="95% intervals, from a bootstrap over near-duplicates",
        columns=["AUROC of `multilingual`", f"After {args.count} taught memes", "Paired gain"],
        rows=[[intervals.of_draws(before), intervals.of_draws(after), intervals.of_draws(after - before, "+.3f")]],
    )
    return [table]


if __name__ == "__main__":
    parser = command.parser(__doc__, store=True)
    parser.add_argument("--count", type=int, default=500, help="of memes that the teacher labels for each fold")
    parser.add_argument("--folds", type=int, default=3)
    command.run(measure, parser, tiny={"count": 6, "folds": 2})
