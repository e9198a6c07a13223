"""Wall time of the commands that run on cached features, with their defaults and Python's start-up.

python -m bench.cached_speed --store STORE

For the two quick ones, the median of nine runs.
"""

import statistics
import subprocess
import sys
import tempfile
import time

from bench import common


def main() -> None:
    args = common.parser(__doc__, store=True).parse_args()
    with tempfile.TemporaryDirectory() as model:
        for command, *own in (["--help"], ["info"], ["train", "--out", model], ["compare"], ["audit"]):
            line, seconds = [sys.executable, "-m", "memesift", command, *own], []
            line += [] if command == "--help" else ["--store", args.store]
            for _ in range(9 if command in ("--help", "info") else 1):
                start = time.perf_counter()
                subprocess.run(line, check=True, capture_output=True)
                seconds.append(time.perf_counter() - start)
            print(f"{command}: {statistics.median(seconds):.2f} s", flush=True)
    print(common.hardware())


if __name__ == "__main__":
    main()
