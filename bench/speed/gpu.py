"""Measure memes a second on a GPU: `embed` and `score`, beside a DataLoader loop and the bare tower.

It needs no network and no data. The networks have the default features' architectures and random weights, and OCR's
are real. The files are distinct, and of mixed sizes. PNGs get a sixth of `--memes`, and jobs with OCR a twelfth.
"Whole" times the call with its loading, and "steady" is the rate from a third of the memes on.
The loop and the bare tower run `image` alone, and store nothing.
"""

import argparse
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from PIL import Image

import memesift
from bench import command, stand_ins
from bench.report import Cell, Figure, Table
from bench.speed import _workloads
from memesift.embedder import registry
from memesift.embedder.runtime import devices
from tests.generated import random_checkpoints

WORDS = 9  # The random tokenisers have a token for each character, so this gives a real meme's number of tokens.
LOOP_BATCH = 128


class Job(NamedTuple):
    title: str
    files: list[Path]
    words: int  # in each given text, or 0 for OCR
    fast: bool


class Images(torch.utils.data.Dataset):
    def __init__(self, files: Sequence[Path], processor: Any) -> None:
        self._files = files
        self._processor = processor

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, number: int) -> Image.Image:
        return Image.open(self._files[number]).convert("RGB")

    def collate(self, images: list[Image.Image]) -> torch.Tensor:
        return self._processor(images=images, return_tensors="pt").pixel_values


@torch.no_grad()
def data_loader_rate(files: Sequence[Path], checkpoint: Path, device: str) -> float:
    """Return the images a second of a loop with transformers' processor in its workers, and autocast on a GPU."""
    model = transformers.AutoModel.from_pretrained(checkpoint).to(device).eval()
    images = Images(files, transformers.AutoImageProcessor.from_pretrained(checkpoint))
    on_gpu = device != "cpu"
    workers = min((os.cpu_count() or 1) - 1, len(files) // LOOP_BATCH)
    start = time.perf_counter()
    loader = torch.utils.data.DataLoader(
        images, LOOP_BATCH, num_workers=workers, collate_fn=images.collate, pin_memory=on_gpu
    )
    for pixels in loader:
        with torch.autocast(torch.device(device).type, enabled=on_gpu):
            model.get_image_features(pixel_values=pixels.to(device, non_blocking=True)).pooler_output.cpu()
    return len(files) / (time.perf_counter() - start)


def bare_tower_rates(checkpoint: Path, device: str, batches: int) -> dict[str, float]:
    """Return the images a second of the tower alone, and compiled if it can be, on a batch that is on the device."""
    encoder = registry.load(registry.identify("image", str(checkpoint), 1), device)
    shape = (encoder.batch_size, 3, encoder.preprocess.height, encoder.preprocess.width)
    batch = {"pixel_values": torch.randint(256, shape, dtype=torch.uint8, device=device)}

    def rate() -> float:
        encoder.tower(batch).cpu()  # settles the precision, or compiles
        start = time.perf_counter()
        torch.cat([encoder.tower(batch) for _ in range(batches)]).cpu()
        return batches * encoder.batch_size / (time.perf_counter() - start)

    eager = rate()
    rates = {f"bare tower, {encoder.tower.dtype}": eager}
    if devices.compiles(encoder.tower.device):
        encoder.compile()
        rates["bare tower, compiled"] = rate()
    return rates


def time_job(title: str, call: Callable[..., Any], count: int) -> list[Cell]:
    """Return a table's row for one call of `embed` or `write_scores`. A job too short for it has no steady rate."""
    marks: list[tuple[int, float]] = []
    start = time.perf_counter()
    timing = call(progress=lambda done, _: marks.append((done, time.perf_counter()))).timing
    seconds = time.perf_counter() - start
    print(f"{title} took {seconds:.1f} s: {timing.stages}", flush=True)
    done_at_third, time_at_third = next(mark for mark in marks if mark[0] >= count / 3)
    done_at_end, time_at_end = marks[-1]
    steady = None
    if time_at_end - time_at_third > seconds / 5:
        steady = Figure((done_at_end - done_at_third) / (time_at_end - time_at_third), ",.0f")
    return [title, Figure(count / seconds, ",.0f"), steady, timing.bottleneck]


def job_rows(args: argparse.Namespace, siglip: Path, jpegs: list[Path], pngs: list[Path]) -> list[list[Cell]]:
    """Time `embed` and `score` on each kind of job."""
    sbert = random_checkpoints.sbert(args.work / "sbert", tiny=args.tiny)
    stance = random_checkpoints.stance(args.work / "stance", tiny=args.tiny)
    features = [f"image={siglip}", f"sbert={sbert}", f"stance={stance}"]
    if args.tiny:  # each of the ten jobs would load its networks anew
        stand_ins.install_encoders()
    model = args.work / "model"
    few = _workloads.label_file(args.work / "few.jsonl", jpegs[:200], words=WORDS)
    memesift.embed(few, store=args.work / "few", features=features, device=args.device)
    memesift.train(store=args.work / "few", out=model, head="policy", device=args.device)
    for_ocr = jpegs[: args.memes // 12]
    jobs = [
        Job("JPEG with text", jpegs, words=WORDS, fast=False),
        Job("JPEG with text, `--fast`", jpegs, words=WORDS, fast=True),
        Job("PNG with text", pngs, words=WORDS, fast=False),
        Job("JPEG with OCR", for_ocr, words=0, fast=False),
        Job("JPEG with OCR, `--fast`", for_ocr, words=0, fast=True),
    ]
    rows = []
    for number, job in enumerate(jobs):
        source = _workloads.label_file(args.work / f"{number}.jsonl", job.files, words=job.words)
        options = {"fast": job.fast, "device": args.device}
        embed = partial(memesift.embed, source, store=args.work / f"store{number}", features=features, **options)
        out = args.work / f"results{number}.jsonl"
        score = partial(memesift.write_scores, source, model=model, out=out, trust_text=True, **options)
        rows.append(time_job(f"`embed`, {job.title}", embed, len(job.files)))
        rows.append(time_job(f"`score`, {job.title}", score, len(job.files)))
    return rows


def measure(args: argparse.Namespace) -> list[Table]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    args.device = str(devices.choose(args.device))
    siglip = random_checkpoints.siglip(args.work / "siglip", tiny=args.tiny)
    jpegs = _workloads.distinct_images(args.work, args.memes, ".jpg", args.data)
    pngs = _workloads.distinct_images(args.work, args.memes // 6, ".png", args.data)
    baselines = bare_tower_rates(siglip, args.device, batches=max(1, args.memes // 500))
    baselines["`DataLoader` loop, JPEG"] = data_loader_rate(jpegs, siglip, args.device)
    baselines["`DataLoader` loop, PNG"] = data_loader_rate(pngs, siglip, args.device)
    print(baselines, flush=True)
    rows: list[list[Cell]] = [[title, Figure(rate, ",.0f"), None, None] for title, rate in baselines.items()]
    table = Table(
        split=f"The job is {args.memes:,} distinct images, with random weights and torch {torch.__version__}.",
        seeds=[0],
        columns=["Job", "Memes/s, whole", "Steady", "Bottleneck"],
        rows=rows + job_rows(args, siglip, jpegs, pngs),
    )
    return [table]


if __name__ == "__main__":
    parser = command.parser(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--memes", type=int, default=24_000)
    command.run(measure, parser, tiny={"device": "cpu", "memes": 12})
