"""What a million hashes in a bank cost a request, once they are there and while another process imports them.

    python -m bench.large_bank --model MODEL [--hashes 1000000] [--memes 20]

A request is one new Multi3Hate image, without text, through a loaded `Scorer`. The two stores take turns. While the
import runs, the request is a cached one, so that its time is all waiting.
"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import memesift
from bench import common


def seconds(scorer: memesift.Scorer, file: Path) -> float:
    start = time.perf_counter()
    (result,) = scorer.score([file])
    if result.error:
        raise SystemExit(result.error)
    return time.perf_counter() - start


def main(work: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--hashes", type=int, default=1_000_000)
    parser.add_argument("--memes", type=int, default=20)
    args, rng = parser.parse_args(), random.Random(0)
    first, *files = rng.sample(sorted((args.data / "multi3hate/memes/en").iterdir()), args.memes + 1)
    (work / "list.txt").write_text("".join(f"pdq {rng.randbytes(32).hex()}\n" for _ in range(args.hashes)))
    for name in ("none", "bank"):
        memesift.embed(first, store=work / name, features="image")
    with (
        memesift.Scorer(args.model, store=work / "none") as bare,
        memesift.Scorer(args.model, store=work / "bank") as full,
    ):
        seconds(bare, first), seconds(full, first)
        options = "add", "list", "--block", "--hashes", work / "list.txt", "--store", work / "bank"
        start, waits = time.perf_counter(), []
        with subprocess.Popen([sys.executable, "-m", "memesift", "bank", *options]) as importing:
            while importing.poll() is None:
                waits.append(seconds(full, first))
                time.sleep(0.05)
        print(f"import: {time.perf_counter() - start:.0f} s. Of {len(waits)} requests, the slowest: {max(waits):.2f} s")
        pairs = [(seconds(bare, file), seconds(full, file)) for file in files]
    without, beside = map(statistics.mean, zip(*pairs, strict=True))
    print(f"a request: {without:.3f} s without a bank, and {beside / without:.2f} times that with. {common.hardware()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
