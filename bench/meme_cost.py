"""What a meme costs `embed` with files, decoding and encoders stubbed out, beside the last release.

    python -m bench.meme_cost [--memes 20000] [--features image,sbert] [--rounds 3]
    python -m bench.meme_cost --memes 1000000 --features image --rounds 1

Each run is a whole call of `embed` on a label file, in a process of its own, into a new store. No worker process
starts, so all the work is counted. The release is taken from git, and the two sides take turns.
"""

import importlib
import importlib.util
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).resolve().parents[1]


def stub() -> None:
    """Patch whichever memesift is first on the path."""
    import numpy as np

    from memesift.embedder import checkpoints, registry
    from memesift.sources import image_decoding
    from memesift.sources.image_finder import ImageFinder

    engine = "engine" if importlib.util.find_spec("memesift._core") else "extraction"
    workers = importlib.import_module(f"memesift.pipeline.{engine}.workers")
    rng = np.random.default_rng(0)
    themes = rng.standard_normal((200, 768), "f4")
    pool = themes[rng.integers(200, size=20_000)] + rng.standard_normal((20_000, 768), "f4")
    image = SimpleNamespace(size=(48, 48), width=48, height=48, info={})

    def vectors(identity, count):
        start = rng.integers(len(pool) - count)
        return pool[start : start + count, : 384 if identity.encoder == "sbert" else 768]

    def load(identity, device):
        encoder = registry.encoder_of(identity)
        if identity.revision:
            encoder.preprocess = bool
            encoder.encode = lambda batch: vectors(identity, len(batch))
            encoder.batch_size = 128
        return encoder

    workers.Workers.start_processes = lambda self: None
    checkpoints.resolve = lambda name: (name, "stub")
    registry.load = load
    image_decoding.read = lambda path: b"\xff\xd8" + str(path).encode()
    image_decoding.decode = lambda *_: image
    ImageFinder.find = lambda self, name, split=None: self.root / name
    ImageFinder.found = lambda self, names: {named: self.root / named[0] for named in names}


def child(labels: str, features: str) -> None:
    import memesift.store.chunks
    import memesift.store.index

    stub()
    folder = Path(labels).parent
    with tempfile.TemporaryDirectory(dir=folder) as store:
        embed = memesift.embed
        start = time.perf_counter()
        report = embed(labels, store=store, images=folder, features=features)
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(json.dumps([seconds, report.imported, peak, report.timing.stages]))


def run(source: Path, labels: Path, features: str) -> float:
    code = f"import runpy; runpy.run_path({__file__!r})['child']({str(labels)!r}, {features!r})"
    seconds, imported, peak, stages = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=source))
    name = "now" if source == ROOT else "release"
    print(f"{name}: {imported:,} memes in {seconds:.1f} s, {1e6 * seconds / imported:.0f} µs each, {peak:.2f} GB")
    print(f"  {stages}", flush=True)
    return seconds


def main(work: Path) -> None:
    from bench import common

    parser = common.parser(__doc__)
    parser.add_argument("--memes", type=int, default=20_000)
    parser.add_argument("--features", default="image,sbert")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    labels = work / "memes.jsonl"
    with labels.open("w") as file:
        for n in range(args.memes):
            row = {"id": f"m{n}", "img": f"{n}.jpg", "text": f"the words of meme {n}", "label": n % 2}
            print(json.dumps(row), file=file)
    release = common.release(common.LAST_RELEASE, work / "release")
    ratios = [run(release, labels, args.features) / run(ROOT, labels, args.features) for _ in range(args.rounds)]
    print(f"{statistics.median(ratios):.2f} times the release's rate. {common.hardware()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
