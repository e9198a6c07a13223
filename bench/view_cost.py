"""What views add to `score` on ordinary memes: all of Multi3Hate in English, and HarMeme's validation split.

    python -m bench.view_cost --model MODEL [--given] [--paths exact,fast] [--sets Multi3Hate,HarMeme]

The other side is this project before it had views, which is taken from git. Each side is a loaded `Scorer` in its own
process, and they take turns on lots of 32 new images. OCR reads them, unless their texts are --given.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from bench import common
from bench.meme_cost import ROOT

BEFORE_VIEWS = "19806d7"
CHILD = """
import json, sys, time
import memesift
with memesift.Scorer(sys.argv[1], fast=sys.argv[2] == "fast", device="cpu") as scorer:
    for line in sys.stdin:
        start = time.perf_counter()
        results = list(scorer.score(list(map(tuple, json.loads(line)))))
        print(json.dumps([time.perf_counter() - start, sum(result.unread for result in results)]), flush=True)
"""


def ask(child: subprocess.Popen, memes: list) -> list[float]:
    print(json.dumps(memes), file=child.stdin, flush=True)
    return json.loads(child.stdout.readline())


def main(work: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--given", action="store_true")
    parser.add_argument("--paths", default="exact,fast")
    parser.add_argument("--sets", default="Multi3Hate,HarMeme")
    args = parser.parse_args()
    folder = args.data.resolve() / "harmeme"
    validation = map(json.loads, (folder / "annotations/val.jsonl").read_text("utf-8").splitlines())
    sets = {
        "Multi3Hate": [(row["img"], row["text"]) for row in common.multi3hate(args.data.resolve())],
        "HarMeme": [(str(folder / "images" / row["image"]), row["text"]) for row in validation],
    }
    warm_up = [(row["img"], None) for row in common.multi3hate(args.data.resolve(), "de")[:4]]
    sides = common.release(BEFORE_VIEWS, work), ROOT
    for path in args.paths.split(","):
        with ExitStack() as stack:
            command, pipes = [sys.executable, "-c", CHILD, args.model.resolve(), path], {"stdin": -1, "stdout": -1}
            children = [stack.enter_context(subprocess.Popen(command, cwd=cwd, text=True, **pipes)) for cwd in sides]
            for child in children:
                ask(child, warm_up)
            for name, memes in ((name, sets[name]) for name in args.sets.split(",")):
                seconds, unread = [0.0, 0.0], [0, 0]
                for turn, start in enumerate(range(0, len(memes), 32)):
                    lot = [(file, text if args.given else None) for file, text in memes[start : start + 32]]
                    for side in (turn % 2, 1 - turn % 2):
                        took, count = ask(children[side], lot)
                        seconds[side], unread[side] = seconds[side] + took, unread[side] + count
                ratio, each = seconds[1] / seconds[0], seconds[0] / len(memes)
                print(
                    f"{path}, {name}: {ratio:.3f} times {each:.3f} s a meme. Unread, then and now: {unread}", flush=True
                )
    print(common.hardware())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
