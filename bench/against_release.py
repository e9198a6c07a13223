"""Time `embed` beside the last release, which it takes from git and compare the values. Both take whole images.

    python -m bench.against_release [--memes 256] [--rounds 2]   # real networks, on a random part of HarMeme
    python -m bench.against_release --engine [--rounds 3]        # the input of `bench.engine_speed`

Each run is a call in a process of its own, after a first call on another meme has imported the libraries. The order of
the two sides alternates. The built-in policy's vectors, which both compute once for a store, are left out of the time.
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import common
from bench.engine_speed import tiny_jpegs
from bench.meme_cost import ROOT
from tests.generated import random_checkpoints

CHILD = """
import inspect, json, sys, time
import memesift, memesift.pipeline.embed
memesift.pipeline.embed.cache_built_in = lambda *_: []
warm_up, labels, store, features = sys.argv[1:]
alike = {"whole_images": True} if "whole_images" in inspect.signature(memesift.embed).parameters else {}
seconds = []
for source, folder in ((warm_up, store + ".warm-up"), (labels, store), (labels, store)):
    start = time.perf_counter()
    memesift.embed(source, store=folder, features=features, device="cpu", **alike)
    seconds.append(time.perf_counter() - start)
print(json.dumps(seconds[1:]))
"""


def harmeme(data: Path, count: int) -> list[dict]:
    folder = data.resolve() / "harmeme"
    lines = [
        line for file in sorted(folder.glob("annotations/*.jsonl")) for line in file.read_text("utf-8").splitlines()
    ]
    rows = map(json.loads, random.Random(0).sample(lines, count))
    return [{"id": row["id"], "img": str(folder / "images" / row["image"]), "text": row["text"]} for row in rows]


def main(work: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--engine", action="store_true")
    parser.add_argument("--memes", type=int)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    count = args.memes or (20_000 if args.engine else 256)
    if args.engine:
        features = f"image={random_checkpoints.siglip(work / 'siglip', tiny=True, layers=1)}"
        first, *others = tiny_jpegs(work, count + 1)
        files = common.label_file(work / "warm-up.jsonl", [first]), common.label_file(work / "memes.jsonl", others)
    else:
        features = "image,sbert,stance"
        first, *others = harmeme(args.data, count + 1)
        files = common.write_rows(work / "warm-up.jsonl", [first]), common.write_rows(work / "memes.jsonl", others)
    sides = {"release": common.release(common.LAST_RELEASE, work / "old"), "now": ROOT}
    seconds: dict[str, list[list[float]]] = {side: [] for side in sides}
    for turn in range(args.rounds):
        for side in reversed(sides) if turn % 2 else sides:
            command = [sys.executable, "-c", CHILD, *files, work / f"{side} {turn}", features]
            seconds[side].append(json.loads(subprocess.check_output(command, cwd=sides[side])))
            print(side, "{:.1f} s, and cached {:.1f} s".format(*seconds[side][-1]), flush=True)
    for place, name in enumerate(("first run", "cached")):
        then, now = (statistics.median(run[place] for run in seconds[side]) for side in sides)
        print(f"{name}: {then / now:.2f} times the release's rate, or {now / then - 1:+.1%} in time")
    print(common.agreement(work / "release 0", work / "now 0"))
    print(common.hardware())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
