"""Time `embed` with the real default networks beside release 1, which it takes from git, and compare the values.

    python -m bench.against_release [--memes 96] [--rounds 2]

Each run is a call in a process of its own, after a first call on other memes has imported the libraries. The order of
the two sides alternates. The built-in policy's vectors, which both compute once for a store, are left out of the time.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import common
from bench.embed_speed import harmeme
from bench.meme_cost import RELEASE_1, ROOT

CHILD = """
import sys, time
import memesift, memesift.pipeline.embed
memesift.pipeline.embed.cache_built_in = lambda *_: []
warm_up, labels, store, way = sys.argv[1:]
features = "image,sbert" + ",ocr" * ("OCR" in way)
for source, folder in ((warm_up, store + ".warm-up"), (labels, store)):
    start = time.perf_counter()
    memesift.embed(source, store=folder, fast="fast" in way, features=features, device="cpu")
print(time.perf_counter() - start)
"""


def main(work: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--memes", type=int, default=96)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--ways", default="exact,fast with OCR", help="each exact or fast, perhaps `with OCR`")
    args = parser.parse_args()
    rows, sides = (
        harmeme(args.data, args.memes + 1),
        {"release 1": common.release(RELEASE_1, work / "old"), "now": ROOT},
    )
    for name, some in (("warm-up", rows[:1]), ("memes", rows[1:])):
        (work / f"{name}.jsonl").write_text("\n".join(map(json.dumps, some)))
    for way in args.ways.split(","):
        rates: dict[str, list[float]] = {side: [] for side in sides}
        for turn in range(args.rounds):
            for side in list(sides)[:: -1 if turn % 2 else 1]:
                files = work / "warm-up.jsonl", work / "memes.jsonl", work / f"{way} {side} {turn}"
                seconds = subprocess.check_output([sys.executable, "-c", CHILD, *files, way], cwd=sides[side])
                rates[side].append(round(args.memes / float(seconds), 2))
        ratio = statistics.mean(rates["now"]) / statistics.mean(rates["release 1"])
        print(f"{way}: {ratio:.2f} times release 1's rate. Memes/s: {rates}")
        print(common.agreement(work / f"{way} now 0", work / f"{way} release 1 0"), flush=True)
    print(common.hardware())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
