"""What a meme costs `embed` with files, decoding and encoders stubbed out: beside release 1, and as the store grows.

    python -m bench.meme_cost [--memes 20000]   # beside release 1, which it takes from git
    python -m bench.meme_cost --growth          # 100,000 and 1,000,000 memes

Each run is a whole call of `embed` on a label file, in a process of its own, into a new store. No worker process
starts, so all the work is counted. Beside release 1 the features are `image` and `sbert`; for growth, `image` alone.
"""

import importlib
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

RELEASE_1 = "15c7002"
ROOT = Path(__file__).resolve().parents[1]


def stub() -> None:
    """In whichever memesift is first on the path."""
    import numpy as np

    from memesift._core.records import Value
    from memesift.embedder import checkpoints, registry
    from memesift.sources import layout

    is_release_1 = not hasattr(registry, "encoder_of")
    image_decoding, opening = (
        importlib.import_module(f"memesift.sources.{name}")
        for name in (("pictures", "job") if is_release_1 else ("image_decoding", "opening"))
    )

    rng = np.random.default_rng(0)
    pool = rng.standard_normal((200, 768), "f4")[rng.integers(200, size=20_000)] + rng.standard_normal(
        (20_000, 768), "f4"
    )

    def vectors(identity, count):
        start = rng.integers(len(pool) - count)
        return pool[start : start + count, : 384 if identity.encoder == "sbert" else 768]

    def load(identity, device):
        if not is_release_1:
            encoder = registry.encoder_of(identity)
            encoder.preprocess, encoder.encode = bool, lambda batch: vectors(identity, len(batch))
            encoder.batch_size = 128
            return encoder
        return SimpleNamespace(batch_size=128, prepare=bool, encode=lambda b: [*map(Value, vectors(identity, len(b)))])

    if not is_release_1:
        from memesift.pipeline.engine.workers import Workers

        Workers.start_processes = lambda self: None
    checkpoints.resolve, registry.load = lambda name: (name, "stub"), load
    image_decoding.read, image_decoding.decode = lambda path: str(path).encode(), lambda *_: None
    finder = layout.PictureFolder if is_release_1 else layout.ImageFinder
    finder.find = lambda self, name: self.root / name
    opening.find_image_folder = opening.find_picture_folder = lambda file, *_: file.parent


def child(labels: str, features: str) -> None:
    import memesift.store.chunks
    import memesift.store.index

    stub()
    with tempfile.TemporaryDirectory(dir=Path(labels).parent) as store:
        embed, start = memesift.embed, time.perf_counter()
        report = embed(labels, store=store, features=features)
        seconds = time.perf_counter() - start
    stages = report.timing.stages if hasattr(report, "timing") else {}
    print(
        json.dumps([seconds, report.imported, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, stages])
    )


def run(source: Path, work: Path, count: int, features: str) -> float:
    labels = work / f"{count}.jsonl"
    with labels.open("w") as file:
        for n in range(count):
            print(
                json.dumps({"id": f"m{n}", "img": f"{n}.jpg", "text": f"the words of meme {n}", "label": n % 2}),
                file=file,
            )
    code = f"import runpy; runpy.run_path({__file__!r})['child']({str(labels)!r}, {features!r})"
    seconds, imported, peak, stages = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=source))
    name = "now" if source == ROOT else "release 1"
    print(
        f"{name}: {imported:,} memes in {seconds:.1f} s, {1e6 * seconds / imported:.0f} µs each, {peak:.2f} GB",
        stages or "",
    )
    return seconds


def main(work: Path) -> None:
    from bench import common

    parser = common.parser(__doc__)
    parser.add_argument("--memes", type=int, default=20_000)
    parser.add_argument("--growth", action="store_true")
    args = parser.parse_args()
    if args.growth:
        before, large, after = (run(ROOT, work, count, "image") for count in (100_000, 1_000_000, 100_000))
        print(f"time grows {large / statistics.mean([before, after]):.1f} times")
    else:
        old = common.release(RELEASE_1, work / "release")
        pairs = [[run(source, work, args.memes, "image,sbert") for source in (old, ROOT)] for _ in range(3)]
        print(f"a meme costs {statistics.median(now / then for then, now in pairs):.3f} of what it does in release 1")
    print(common.hardware())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
