"""The engine's own cost: `embed` beside a two-worker DataLoader loop that stores nothing, with almost no network.

    python -m bench.engine_speed [--memes 20000] [--rounds 3]

The only feature is a one-layer random SigLIP of 32 pixels, and the memes are JPEGs of 48 x 48 with text. Each call of
`embed` is timed whole: reading the label file, loading the checkpoint, starting the workers and building the index.
The loop's time holds its workers' start, and not the checkpoint's loading.
"""

import statistics
import tempfile
import time
from pathlib import Path

import memesift  # isort: skip  # first: it turns the other libraries' telemetry off

import numpy as np
import transformers
from PIL import Image

from bench import common, loops
from tests.generated import random_checkpoints


def tiny_jpegs(folder: Path, count: int) -> list[Path]:
    rng, files = np.random.default_rng(0), [folder / f"{number}.jpg" for number in range(count)]
    for file in files:
        Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize((48, 48)).save(file)
    return files


def main(work: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--memes", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    siglip, files = random_checkpoints.siglip(work / "siglip", tiny=True, layers=1), tiny_jpegs(work, args.memes)
    labels = common.label_file(work / "memes.jsonl", files)
    ratios: dict[str, list[float]] = {"first": [], "cached": []}
    for turn in range(args.rounds):
        loop = loops.data_loader_rate(files, siglip, "cpu", workers=2)
        print(f"loop {loop:,.0f}/s")
        for name, own in ratios.items():
            start = time.perf_counter()
            report = memesift.embed(labels, store=work / f"store{turn}", features=f"image={siglip}", device="cpu")
            rate = report.imported / (time.perf_counter() - start)
            own.append(rate / loop)
            print(f"  {name} {rate:,.0f}/s, {own[-1]:.2f} times, {report.encoded} encoded. {common.stages(report)}")
    print(", ".join(f"{name}: {statistics.median(own):.2f} times" for name, own in ratios.items()), common.hardware())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
