"""Measure how much of a job a simulated device is busy, in `embed` and in `score`, on distinct crops of real JPEGs.

The device sleeps for each batch of 128, at two thirds of the rate at which all the cores can read, decode and resize
these files with Pillow and nothing else. Each call is timed whole. `score` keeps the memes in a store.
"""

import argparse
import multiprocessing
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import memesift
from bench import command, stand_ins
from bench.report import Cell, Figure, Table
from bench.speed import _workloads
from memesift.embedder.preprocessing import Resize

WORDS = 32  # in a text


class SimulatedDevice(memesift.Encoder):
    batch_size = 128
    preprocess = Resize(224, 224)
    seconds_for_each_image = 0.0
    busy_seconds = 0.0

    def encode(self, batch: Sequence[np.ndarray]) -> np.ndarray:
        if self.identity.reads == "text":  # the policy's lines
            return np.random.default_rng(0).normal(size=(len(batch), 768))
        seconds = len(batch) * self.seconds_for_each_image
        time.sleep(seconds)
        SimulatedDevice.busy_seconds += seconds
        return np.array([pixels[::14, ::14].ravel() for pixels in batch]) / 255


def decode(file: Path) -> None:
    Image.open(file).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)


def decoding_rate(files: Sequence[Path]) -> float:
    """Return the images a second that all the cores decode."""
    with multiprocessing.get_context("fork").Pool() as pool:
        # The first pass is slower, while its memory is new.
        seconds = min(command.seconds_of(pool.map, decode, files, 32) for _ in range(2))
    return len(files) / seconds


def measure(args: argparse.Namespace) -> list[Table]:
    files = _workloads.distinct_images(args.work, args.memes, ".jpg", args.data)
    rate = decoding_rate(files[:2000])
    stand_ins.replace_networks(SimulatedDevice)
    small_store = args.work / "few"
    model = args.work / "model"
    few = _workloads.label_file(args.work / "few.jsonl", files[:200], words=WORDS)
    memesift.embed(few, store=small_store, features="image")
    memesift.train(store=small_store, out=model, features="image")

    source = _workloads.label_file(args.work / "memes.jsonl", files, words=WORDS)
    jobs = {
        "embed": partial(memesift.embed, store=args.work / "store", features="image"),
        "score": partial(
            memesift.write_scores, model=model, store=small_store, out=args.work / "r.jsonl", trust_text=True
        ),
    }
    SimulatedDevice.seconds_for_each_image = 1.5 / rate
    rows: list[list[Cell]] = []
    for name, job in jobs.items():
        SimulatedDevice.busy_seconds = 0.0
        start = time.perf_counter()
        timing = job(source).timing
        seconds = time.perf_counter() - start
        print(f"Seconds of {name}: {timing.stages}")
        busy = Figure(SimulatedDevice.busy_seconds / seconds, ".0%")
        rows.append([f"`{name}`", busy, Figure(len(files) / seconds, ",.0f"), timing.bottleneck])
    table = Table(
        split=f"The job is {len(files):,} JPEGs, of which the cores alone decode {rate:,.0f} a second.",
        seeds=[0],
        columns=["Command", "Device busy", "Memes/s", "Bottleneck"],
        rows=rows,
    )
    return [table]


if __name__ == "__main__":
    parser = command.parser(__doc__)
    parser.add_argument("--memes", type=int, default=5000)
    command.run(measure, parser, tiny={"memes": 12})
