"""Time decisions with and without --fast beside a plain float32 loop, on Multi3Hate's English memes.

memesift uses the built-in model with all its views. The plain loop is transformers in batches of 8, SBERT and default
RapidOCR; it is spared `stance`, views and the head. All models are loaded beforehand, and each round has new images.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from rapidocr import RapidOCR
from sentence_transformers import SentenceTransformer

import memesift
from bench import command, datasets, intervals, stand_ins
from bench.datasets import Row
from bench.report import Cell, Figure, Table
from memesift.embedder import checkpoints, registry
from tests.generated import random_checkpoints

PLAIN = "plain loop"


class PlainLoop:
    """It is what a researcher would write in memesift's place."""

    def __init__(self, siglip: Path, sbert: Path) -> None:
        self._model = transformers.AutoModel.from_pretrained(siglip).eval()
        self._processor = transformers.AutoImageProcessor.from_pretrained(siglip)
        self._sbert = SentenceTransformer(str(sbert), device="cpu")
        self._ocr = RapidOCR(params={"Global.log_level": "error"})

    @torch.no_grad()
    def score(self, inputs: Sequence[tuple[str, str | None]]) -> list[memesift.Result]:
        """Compute the features of each image and its text, which OCR reads where it is None. There are no results."""
        texts = []
        for start in range(0, len(inputs), 8):
            images = []
            for file, text in inputs[start : start + 8]:
                images.append(Image.open(file).convert("RGB"))
                texts.append(text or "\n".join(self._ocr(images[-1]).txts or ()))
            self._model.get_image_features(**self._processor(images, return_tensors="pt"))
        self._sbert.encode(texts)
        return []


Way = PlainLoop | memesift.Scorer


def plain_loop(args: argparse.Namespace) -> PlainLoop:
    if args.tiny:
        siglip = random_checkpoints.siglip(args.work / "siglip", tiny=True)
        return PlainLoop(siglip, random_checkpoints.sbert(args.work / "sbert", tiny=True))
    return PlainLoop(*(checkpoints.fetch(registry.identify(name, None, 1)) for name in ("image", "sbert")))


def race(ways: dict[str, Way], memes: Sequence[Row], rounds: int) -> list[list[Cell]]:
    """Time each way on the same memes, of which the first only warms it up. Return a table's row for each way."""
    warm_up, *inputs = [(meme["img"], meme["text"]) for meme in memes]
    size = len(inputs) // rounds
    rates: dict[str, list[float]] = {name: [] for name in ways}
    scores: dict[str, list[float]] = {name: [] for name in ways}
    for way in ways.values():
        list(way.score([warm_up]))
    for first in range(0, size * rounds, size):
        for name, way in ways.items():
            start = time.perf_counter()
            scores[name] += [result.score for result in way.score(inputs[first : first + size])]
            rates[name].append(size / (time.perf_counter() - start))

    labels = [meme["label"] for meme in memes[1 : 1 + size * rounds]]
    aurocs = {name: intervals.auroc_draws(scores[name], labels, range(len(labels))) for name in ("exact", "`--fast`")}
    rows: list[list[Cell]] = []
    for name in ways:
        ratio = None if name == PLAIN else intervals.median_and_range(np.divide(rates[name], rates[PLAIN]))
        change = intervals.of_draws(aurocs[name] - aurocs["exact"], "+.3f") if name == "`--fast`" else None
        rows.append([name, Figure(float(np.median(rates[name])), ".1f"), ratio, change])
    return rows


def measure(args: argparse.Namespace) -> list[Table]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if args.tiny:
        stand_ins.install_built_in_models(args.work)
    count = args.memes * args.rounds + 1
    memes = datasets.sample(datasets.multi3hate(args.data), 2 * count)
    jobs = {"OCR": [meme | {"text": None} for meme in memes[:count]], "given text": memes[count:]}
    rows: list[list[Cell]] = []
    with (
        memesift.Scorer(trust_text=True, device="cpu") as exact,
        memesift.Scorer(trust_text=True, device="cpu", fast=True) as fast,
    ):
        ways: dict[str, Way] = {PLAIN: plain_loop(args), "exact": exact, "`--fast`": fast}
        for title, job in jobs.items():
            rows += [[title, *row] for row in race(ways, job, args.rounds)]
    table = Table(
        split=f"There are {args.rounds} rounds of {args.memes} of Multi3Hate's English memes.",
        seeds=[0],
        intervals="the range of the rounds, and for AUROC a paired 95% bootstrap interval",
        columns=["With", "Way", "Memes/s", "Times the loop", "Change in AUROC"],
        rows=rows,
    )
    return [table]


if __name__ == "__main__":
    parser = command.parser(__doc__)
    parser.add_argument("--memes", type=int, default=16, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    command.run(measure, parser, tiny={"memes": 1, "rounds": 1})
