"""How much of a job a simulated device is busy, in `embed` and in `score`, on real JPEGs.

    python -m bench.device_busy [--memes 12000]

The device sleeps for each batch of 128, at two thirds of the rate at which all the cores can read, decode and resize
these files with Pillow and nothing else. The files are distinct crops of public memes. Each call is
timed whole. `score` writes a file and keeps the memes in a store.
"""

import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import memesift
from bench import common
from memesift.embedder import checkpoints, registry
from memesift.embedder.encoder import Encoder
from memesift.embedder.preprocessing import Resize


class Sleeper(Encoder):
    batch_size = 128
    preprocess = Resize(224, 224)
    seconds_each = busy = 0.0

    def encode(self, batch: list) -> np.ndarray:
        if self.identity.reads == "text":  # the policy's lines
            return np.random.default_rng(0).normal(size=(len(batch), 768))
        time.sleep(seconds := len(batch) * self.seconds_each)
        Sleeper.busy += seconds
        return np.array([pixels[::14, ::14].ravel() for pixels in batch]) / 255


def decode(file: Path) -> None:
    Image.open(file).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)


def decoding_rate(files: list[Path]) -> float:
    with multiprocessing.get_context("fork").Pool(os.cpu_count()) as pool:
        start = time.perf_counter()
        pool.map(decode, files, 32)
        return len(files) / (time.perf_counter() - start)


def main(work: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--memes", type=int, default=12_000)
    args = parser.parse_args()
    files = common.distinct_memes(work, args.memes, ".jpg", args.data)
    labels = common.label_file(work / "memes.jsonl", files)
    checkpoints.resolve, load = lambda name: (name, "simulated"), registry.load
    registry.load = lambda identity, device: Sleeper(identity) if identity.revision else load(identity, device)
    memesift.embed(common.label_file(work / "few.jsonl", files[:200]), store=work / "few", features="image")
    memesift.train(store=work / "few", out=work / "model", features="image")
    jobs = {
        "embed": lambda: memesift.embed(labels, store=work / "store", features="image"),
        "score": lambda: memesift.write_scores(
            labels, model=work / "model", store=work / "few", out=work / "r.jsonl", trust_text=True
        ),
    }
    rate = max(decoding_rate(files[:2000]) for _ in range(2))  # the first is slower, while its memory is new
    for name, job in jobs.items():
        Sleeper.seconds_each, Sleeper.busy, start = 1.5 / rate, 0.0, time.perf_counter()
        report = job()
        seconds = time.perf_counter() - start
        print(f"{name}: busy for {Sleeper.busy / seconds:.1%} of {seconds:.0f} s. The cores decode {rate:.0f}/s")
        print(f"  {common.stages(report)}")
    print(common.hardware())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
