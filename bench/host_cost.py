"""The host's CPU time for each meme in `embed`, with the networks stubbed out, beside the last release.

    python -m bench.host_cost [--memes 6000] [--originals 120] [--only text]

It runs the default features with their real tokenisers and preprocessing, on copies of real memes of mixed sizes. The
batches are those of a GPU. OCR's networks answer from a record of their real outputs, and that time is not counted.
A cost is the difference between a whole job and a shorter one, so it leaves out the start.
Jobs with OCR get a third of `--memes`.
"""

import csv
import importlib
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from contextlib import contextmanager, nullcontext
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CORES = 16
GPU_BATCH = 128


class Uncounted:
    """The CPU time that stands for a device's work."""

    seconds = 0.0
    _lock = threading.Lock()

    @classmethod
    @contextmanager
    def time(cls):
        start = time.thread_time()
        try:
            yield
        finally:
            with cls._lock:
                cls.seconds += time.thread_time() - start


class RecordedNetworks:
    """OCR's networks, in a GPU's batches. It packs each batch as the host must, and looks the answers up."""

    threads = 3
    pages_at_once = 64
    max_pixels = 4_000_000

    def __init__(self, real, folder: Path) -> None:
        self._real = real
        self._folder = folder

    def in_float32(self):
        return nullcontext()

    def batch_width(self, padded_width: int) -> int:
        return -(-padded_width // 128) * 128

    def _recorded(self, pixels, compute, *key):
        import numpy as np

        name = zlib.crc32(np.ascontiguousarray(pixels[::3, ::3]), zlib.crc32(repr((pixels.shape, key)).encode()))
        file = self._folder / f"{name}.npy"
        if not file.exists():
            partial = file.with_suffix(f".{threading.get_ident()}.npy")
            np.save(partial, compute())
            partial.rename(file)
        return np.load(file)

    def detect(self, batches):
        import numpy as np

        found = []
        for pages in batches:
            np.stack(pages)
            with Uncounted.time():
                maps = [self._recorded(p, lambda p=p: self._real.detect([[p]])[0][0].astype("f2")) for p in pages]
                found.append(np.stack(maps))
        return found

    def recognise(self, batches, space_odds):
        import numpy as np

        found = []
        for lines in batches:
            packed = np.zeros((len(lines), 48, self.batch_width(lines[0].padded_width), 3), np.uint8)
            for row, line in zip(packed, lines, strict=True):
                row[:, : line.pixels.shape[1]] = line.pixels
            with Uncounted.time():
                found.append([self._read(line, space_odds) for line in lines])
        return found

    def _read(self, line, space_odds):
        def compute():
            return self._real.recognise([[line]], space_odds)[0][0]

        characters, confidences = self._recorded(line.pixels, compute, line.padded_width)
        return characters.astype(int), confidences.astype("f4")


def stub_networks(records: Path) -> None:
    """Patch whichever memesift is first on the path."""
    import torch

    from memesift.embedder import registry
    from memesift.embedder.encoders.sbert import Sbert
    from memesift.embedder.encoders.stance import Stance
    from memesift.embedder.ocr import networks

    runtime = (
        "memesift.embedder.runtime" if Path(registry.__file__).with_name("runtime").exists() else "memesift.embedder"
    )
    devices, tower = (importlib.import_module(f"{runtime}.{name}") for name in ("devices", "tower"))
    loaded = {}

    def load_once(identity, device, load=registry.load):
        if identity.key not in loaded:
            loaded[identity.key] = load(identity, device)
        return loaded[identity.key]

    def vectors(tensors, width):
        with Uncounted.time():
            return torch.randn(len(next(value for value in tensors.values() if torch.is_tensor(value))), width)

    def stub_sbert(self, device, load=Sbert.load):
        load(self, device)  # which checks the real network
        self._forward = lambda tokens: vectors(tokens, 384)
        self._model.forward = lambda tokens, **__: {"sentence_embedding": vectors(tokens, 384)}

    torch.set_num_threads(1)
    devices.batch_size = lambda device: GPU_BATCH
    tower.Tower.__call__ = lambda self, tensors: vectors(tensors, 768)
    Stance._forward = lambda self, tokens: vectors(tokens, 32)
    Sbert.load = stub_sbert
    registry.load = load_once
    networks.load = lambda files, device, fast: RecordedNetworks(networks.OnnxNetworks(files), records)


def workers_seconds() -> float:
    """Return the CPU time of this process's living children. It needs Linux."""
    ticks = 0
    for file in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = file.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(fields[1]) == os.getpid():
            ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def child(labels: str, records: str) -> None:
    """Embed a warm-up and then all memes, and print the costs of the second job's further memes."""
    import memesift

    stub_networks(Path(records))
    rows = Path(labels).read_text().splitlines(keepends=True)
    first = Path(labels).with_name("first.jsonl")
    first.write_text("".join(rows[: max(500, len(rows) // 4)]))
    costs = []
    for source in (first, first, labels):
        marks = []

        def mark(done, _, marks=marks):
            marks.append((done, time.process_time() - Uncounted.seconds, workers_seconds()))

        start = time.process_time() - Uncounted.seconds
        with tempfile.TemporaryDirectory(dir=first.parent) as store:
            report = memesift.embed(source, store=store, progress=mark)
        assert not report.problems, report.problems[0]
        done, parent, workers = marks[-1]
        costs.append((done, parent - start, workers))
    (few, *before), (many, *after) = costs[1:]
    print(json.dumps([(late - early) / (many - few) for early, late in zip(before, after, strict=True)]))


def measure(source: Path, labels: Path, records: Path) -> tuple[float, float]:
    code = f"import runpy; runpy.run_path({__file__!r})['child']({str(labels)!r}, {str(records)!r})"
    parent, workers = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=source))
    return parent, workers


def write_labels(work: Path, data: Path, originals: int, count: int, *, with_text: bool) -> Path:
    """Each copy has a few more bytes at its end, and its own text, so that nothing comes from the cache."""
    from bench import common

    files = common.mixed_memes(data, originals)
    with (data / "multi3hate/captions/en.csv").open(encoding="utf-8") as file:
        captions = [row["Translation"].replace("<sep>", "\n") for row in csv.DictReader(file)]
    rng = random.Random(0)
    rows = []
    for number in range(count):
        original = files[number % len(files)]
        copy = work / "memes" / f"{number}{original.suffix}"
        if not copy.exists():
            copy.parent.mkdir(exist_ok=True)
            copy.write_bytes(original.read_bytes() + str(number).encode())
        row = {"id": f"m{number}", "img": f"memes/{copy.name}"}
        if with_text:
            row["text"] = " ".join(rng.sample(captions, 2))
        rows.append(row)
    return common.write_rows(work / "labels.jsonl", rows)


def main(scratch: Path) -> None:
    from bench import common

    parser = common.parser(__doc__)
    parser.add_argument("--memes", type=int, default=6000)
    parser.add_argument("--originals", type=int, default=120)
    parser.add_argument("--only", choices=["text", "OCR"])
    parser.add_argument("--work", type=Path, default=scratch, help="a folder that keeps OCR's record")
    args = parser.parse_args()
    records = args.work / "records"
    records.mkdir(parents=True, exist_ok=True)
    sources = {"release": common.release(common.LAST_RELEASE, args.work / "release"), "now": ROOT}
    for job, count in (("text", args.memes), ("OCR", args.memes // 3)):
        if args.only not in (None, job):
            continue
        labels = write_labels(args.work, args.data, args.originals, count, with_text=job == "text")
        costs = {name: measure(source, labels, records) for name, source in sources.items()}
        for name, (parent, workers) in costs.items():
            rate = min(1 / parent, CORES / (parent + workers))
            print(f"{job}, {name}: parent {1e6 * parent:,.0f} µs, workers {1e3 * workers:.1f} ms.", end=" ")
            print(f"That allows {rate:,.0f} memes a second on {CORES} cores")
        shares = [now / before for now, before in zip(costs["now"], costs["release"], strict=True)]
        print(f"{job}: the parent takes {shares[0]:.2f} of the release's time, the workers {shares[1]:.2f}", flush=True)
    print(common.hardware())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
