"""Measure the host's CPU time for each meme in `embed`, with the networks stubbed out, beside the last release.

It runs the default features with their real tokenisers and preprocessing, in a GPU's batches, on copies of real memes
of mixed sizes. OCR's networks answer from a record of their real outputs, and that time is not counted.
A cost is the difference between a long job and a short one, so it leaves out the start.
"""

import argparse
import random
from pathlib import Path

from bench import command, datasets
from bench.datasets import Row
from bench.report import Cell, Figure, Table
from bench.speed._checkouts import checkouts, run_job

CORES = 16  # of a host with a GPU


def write_copies(args: argparse.Namespace) -> list[Row]:
    """Write copies that each have other bytes at their end, and their own text, so that none comes from the cache."""
    originals = datasets.mixed_files(args.data, args.originals)
    captions = [meme["text"].replace("<sep>", "\n") for meme in datasets.multi3hate(args.data)]
    rng = random.Random(0)
    rows = []
    for number in range(args.short + args.memes):
        original = originals[number % len(originals)]
        copy = args.work / f"{number}{original.suffix}"
        copy.write_bytes(original.read_bytes() + str(number).encode())
        rows.append({"id": f"m{number}", "img": str(copy), "text": " ".join(rng.sample(captions, 2))})
    return rows


def run_here_with_tiny_checkpoints(work: Path, job: dict[str, Path]) -> list[float]:
    """Run the job in this process, which saves importing torch again."""
    from bench.speed import _host_job
    from tests.generated import random_checkpoints

    siglip = random_checkpoints.siglip(work / "siglip", tiny=True)
    sentences = random_checkpoints.stance(work / "sentences")
    return _host_job.run(**job, features=[f"image={siglip}", f"sbert={sentences}", f"stance={sentences}"])


def measure(args: argparse.Namespace) -> list[Table]:
    with_text = write_copies(args)
    without_text = [{"id": row["id"], "img": row["img"]} for row in with_text[: args.short + args.memes // 5]]
    memes_of_job = {"text": with_text, "OCR": without_text}
    records = args.work / "records"
    records.mkdir()
    sides = checkouts(args.work, tiny=args.tiny)
    rows: list[list[Cell]] = []
    for name in args.jobs:
        job = {
            "short": datasets.write_rows(args.work / "short.jsonl", memes_of_job[name][: args.short]),
            "long": datasets.write_rows(args.work / "long.jsonl", memes_of_job[name]),
            "records": records,
        }
        for title, checkout in sides.items():
            if args.tiny:
                parent, workers = run_here_with_tiny_checkpoints(args.work, job)
            else:
                parent, workers = run_job(checkout, "bench.speed._host_job", **job, features=[])
            rate = 1 / max(parent, (parent + workers) / CORES, 1e-9)
            rows.append([name, title, Figure(1e3 * parent, ".2f"), Figure(1e3 * workers, ".1f"), Figure(rate, ",.0f")])
    table = Table(
        split=(
            f"These are milliseconds of CPU for each of {args.memes:,} copies of {args.originals} public memes, "
            "or a fifth as many with OCR."
        ),
        seeds=[0],
        columns=["With", "Code", "Main process", "Workers", f"Memes/s that {CORES} cores allow"],
        rows=rows,
    )
    return [table]


if __name__ == "__main__":
    parser = command.parser(__doc__)
    parser.add_argument("--memes", type=int, default=2000, help="that the long job has more than the short one")
    parser.add_argument("--short", type=int, default=500, help="memes in the short job. Fewer start no workers")
    parser.add_argument("--originals", type=int, default=60)
    parser.add_argument("--jobs", nargs="+", choices=["text", "OCR"], default=["text", "OCR"])
    command.run(measure, parser, tiny={"memes": 5, "short": 2, "originals": 2, "jobs": ["OCR"]})
