"""Wall time of the whole `explain` command, with its page, beside release 1, which needs `pip install shap`.

    python -m bench.explain_time [--memes 3]

Each side embeds 32 of HarMeme's memes and trains with its own defaults. A first explanation is not counted.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import common
from bench.embed_speed import harmeme
from bench.meme_cost import ROOT


def run(folder: Path, *arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "memesift", *map(str, arguments)], cwd=folder, check=True, capture_output=True
    )
    return time.perf_counter() - start


RELEASE_1 = "15c7002"


def main(work: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--memes", type=int, default=3)
    args = parser.parse_args()
    rows = [row | {"id": f"m{n}", "label": n % 2} for n, row in enumerate(harmeme(args.data, 32))]
    sides = {"release 1": common.release(RELEASE_1, work / "old"), "now": ROOT}
    seconds: dict[str, list[float]] = {side: [] for side in sides}
    for side, folder in sides.items():
        run(folder, "embed", common.write_rows(work / "memes.jsonl", rows), "--store", work / side)
        run(folder, "train", "--store", work / side, "--out", work / f"{side}.model")
    for row in rows[: args.memes + 1]:
        for side, folder in sides.items():
            options = "--store", work / side, "--model", work / f"{side}.model", "--out", work / "why.html"
            seconds[side].append(round(run(folder, "explain", row["id"], *options), 1))
    ratio = sum(seconds["now"][1:]) / sum(seconds["release 1"][1:])
    print(f"{ratio:.2f} of release 1's time. Seconds: {seconds}. {common.hardware()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
