"""Wall time of the commands that run on cached features, with their defaults and Python's start-up.

python -m bench.cached_speed --store STORE
"""

import subprocess
import sys
import tempfile
import time

from bench import common


def main() -> None:
    args = common.parser(__doc__, store=True).parse_args()
    with tempfile.TemporaryDirectory() as model:
        for command in (["info"], ["train", "--out", model], ["compare"], ["audit"]):
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "memesift", *command, "--store", args.store], check=True, capture_output=True
            )
            print(f"{command[0]}: {time.perf_counter() - start:.1f} s")
    print(common.hardware())


if __name__ == "__main__":
    main()
