"""Wall time of the commands that run on cached features, with their defaults and Python's start-up.

python -m bench.cached_speed --store STORE

For the quick ones, the median of nine runs. `load` is a Python program that takes all the arrays.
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
        commands = {"info": [], "train": ["--out", model], "compare": [], "audit": []}
        lines = {
            "--help": ["-m", "memesift", "--help"],
            "load": ["-c", "import sys, memesift; memesift.load(store=sys.argv[1])", args.store],
            **{name: ["-m", "memesift", name, "--store", args.store, *own] for name, own in commands.items()},
        }
        for name, line in lines.items():
            seconds = []
            for _ in range(9 if name in ("--help", "load", "info") else 1):
                start = time.perf_counter()
                subprocess.run([sys.executable, *line], check=True, capture_output=True)
                seconds.append(time.perf_counter() - start)
            print(f"{name}: {statistics.median(seconds):.2f} s", flush=True)
    print(common.hardware())


if __name__ == "__main__":
    main()
