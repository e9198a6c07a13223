"""Memes a second on a GPU: `embed` and `score`, beside a DataLoader loop and the bare tower. Needs no network.

    python -m bench.gpu_speed [--memes 24000] [--device cuda]

The networks have the default features' architectures and random weights, and OCR's are real. The files are distinct,
of mixed sizes. PNGs get a sixth of `--memes`, and jobs with OCR a twelfth. The tokenisers have a token for each
character, so the texts are as short as gives a real meme's number of tokens. "Whole" times the call, with its loading.
"Steady" is the rate from a third of the memes on. The loop and the bare tower run `image` alone, and store nothing.
"""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import memesift  # isort: skip  # first: it turns the other libraries' telemetry off

import torch
import transformers

from bench import common, loops
from memesift.embedder import registry
from memesift.embedder.runtime import devices
from tests.generated import random_checkpoints

WORDS = 9  # in a text


class Job(NamedTuple):
    name: str
    files: list[Path]
    has_text: bool
    fast: bool


def bare_rates(folder: Path, device: str, batches: int) -> dict[str, float]:
    """On one batch that is already on the device."""
    encoder, rates = registry.load(registry.identify("image", str(folder), 1), device), {}
    shape = encoder.batch_size, 3, encoder.preprocess.height, encoder.preprocess.width
    batch = {"pixel_values": torch.randint(256, shape, dtype=torch.uint8, device=device)}
    for name in ("bare tower", "bare tower, compiled")[: 1 + devices.compiles(encoder.tower.device)]:
        encoder.tower(batch).cpu()  # settles the precision, or compiles
        start = time.perf_counter()
        torch.cat([encoder.tower(batch) for _ in range(batches)]).cpu()
        rates[f"{name}, {encoder.tower.dtype}"] = batches * shape[0] / (time.perf_counter() - start)
        encoder.compile()
    return rates


def measure(title: str, job: Callable[..., Any], count: int) -> None:
    marks: list[tuple[int, float]] = []
    start = time.perf_counter()
    report = job(progress=lambda done, _: marks.append((done, time.perf_counter())))
    whole = count / (seconds := time.perf_counter() - start)
    (first, began), (last, ended) = next(mark for mark in marks if mark[0] >= count / 3), marks[-1]
    steady = f"{(last - first) / (ended - began):,.1f}/s" if ended - began > seconds / 5 else "unknown"
    print(f"{title}: whole {whole:,.1f}/s, steady {steady}\n  {common.stages(report)}", flush=True)


def main(work: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--memes", type=int, default=24_000)
    parser.add_argument("--tiny", action="store_true", help="small networks, to try this script on a CPU")
    parser.add_argument("--offline", action="store_true", help="it always is")
    args, began = parser.parse_args(), time.perf_counter()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = str(devices.choose(args.device))
    siglip = random_checkpoints.siglip(work / "siglip", tiny=args.tiny)
    features = [
        f"image={siglip}",
        f"sbert={random_checkpoints.sbert(work / 'sbert', tiny=args.tiny)}",
        f"stance={random_checkpoints.stance(work / 'stance', tiny=args.tiny)}",
    ]
    print(f"{common.hardware(device)}, torch {torch.__version__}, transformers {transformers.__version__}")
    for name, rate in bare_rates(siglip, device, max(1, args.memes // 500)).items():
        print(f"{name}: {rate:,.1f}/s", flush=True)
    jpegs = common.distinct_memes(work, args.memes, ".jpg", args.data)
    pngs = common.distinct_memes(work, args.memes // 6, ".png", args.data)
    few = common.label_file(work / "few.jsonl", jpegs[:200], words_each=WORDS)
    memesift.embed(few, store=work / "few", features=features, device=device)
    memesift.train(store=work / "few", out=work / "model", head="policy", device=device)
    for name, files in (("JPEG", jpegs), ("PNG", pngs)):
        rate = loops.data_loader_rate(files, siglip, device, workers=max(1, (os.cpu_count() or 1) - 1))
        print(f"{name}, DataLoader loop: {rate:,.1f}/s")
    jobs = [
        Job("JPEG with text", jpegs, has_text=True, fast=False),
        Job("JPEG with text, --fast", jpegs, has_text=True, fast=True),
        Job("PNG with text", pngs, has_text=True, fast=False),
        Job("JPEG with OCR", jpegs[: args.memes // 12], has_text=False, fast=False),
        Job("JPEG with OCR, --fast", jpegs[: args.memes // 12], has_text=False, fast=True),
    ]
    for number, job in enumerate(jobs):
        labels = common.label_file(work / f"{number}.jsonl", job.files, text=job.has_text, words_each=WORDS)
        options = {"fast": job.fast, "device": device}
        embed = partial(memesift.embed, labels, store=work / f"store{number}", features=features, **options)
        score = partial(
            memesift.write_scores, labels, model=work / "model", out=work / "results.jsonl", trust_text=True, **options
        )
        measure(f"{job.name}, embed", embed, len(job.files))
        measure(f"{job.name}, score", score, len(job.files))
    print(f"{time.perf_counter() - began:.0f} s in all")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
