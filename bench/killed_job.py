"""A job of 2,000 HarMeme memes, 5% of them broken, through the command line: killed three times, then finished.

    python -m bench.killed_job --model MODEL

Each kill is a SIGKILL at a random moment, 25 to 60 s into a run. It runs with --fast, given texts and no store.
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from bench import common


def main(scratch: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--model", type=Path, required=True)
    args, rng = parser.parse_args(), random.Random(0)
    lines = (args.data / "harmeme/annotations/train.jsonl").read_text("utf-8").splitlines()[:2000]
    rows = [row | {"image": str(args.data / "harmeme/images" / row["image"])} for row in map(json.loads, lines)]
    broken = rng.sample(rows, len(rows) // 20)
    for number, row in enumerate(broken):
        content, row["image"] = Path(row["image"]).read_bytes(), str(scratch / f"{number}.jpg")
        if number % 4:  # cut short, empty, no picture, or else absent
            Path(row["image"]).write_bytes([content[: len(content) // 2], b"", b"<html>"][number % 4 - 1])
    (listing := scratch / "job.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    out = scratch / "results.jsonl"
    command = [sys.executable, "-m", "memesift", "score", listing, "--model", args.model, "--out", out, "--json"]
    command += ["--fast"]
    for _ in range(3):
        try:
            subprocess.run(command, capture_output=True, timeout=rng.uniform(25, 60), check=False)
            sys.exit("The job ended before it could be killed.")
        except subprocess.TimeoutExpired as killed:
            print(f"killed after {killed.timeout:.0f} s", flush=True)
    last = subprocess.run(command, capture_output=True, text=True, check=False)
    results, bad = list(map(json.loads, out.read_text("utf-8").splitlines())), {row["id"] for row in broken}
    print(f"exit code {last.returncode}: {last.stdout.strip()}")
    print(f"{len(results)} results; the inputs' ids, in order: {[r['id'] for r in results] == [r['id'] for r in rows]}")
    for name, wanted in (("broken", True), ("whole", False)):
        print(f"{name}: {dict(Counter(r['decision'] for r in results if (r['id'] in bad) == wanted))}")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
