"""Embed all of HarMeme twice from the command line: time and peak memory, then the time of the cached run.

python -m bench.embed_harmeme --store NEW_FOLDER
"""

import json
import resource
import subprocess
import sys
import time

from bench import common


def main() -> None:
    parser = common.parser(__doc__, store=True)
    args = parser.parse_args()
    if args.store.exists():
        parser.error("the store must not exist yet")
    folder = args.data / "harmeme"
    command = [
        sys.executable,
        "-m",
        "memesift",
        "embed",
        "--images",
        folder / "images",
        "--store",
        args.store,
        "--json",
    ]
    command += [folder / "annotations" / f"{split}.jsonl" for split in ("train", "val", "test")]
    seconds = []
    for run in ("first", "second"):
        start = time.perf_counter()
        report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        seconds.append(time.perf_counter() - start)
        print(f"{run} run: {report['imported']} imported, {report['encoded']} encoded, {seconds[-1]:.1f} s")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"second run: {seconds[1] / seconds[0]:.2%} of the first. Peak memory {peak / 1e9:.2f} GB")
    print(common.hardware())


if __name__ == "__main__":
    main()
