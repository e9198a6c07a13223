"""The timed job of `bench.speed.host_cost`, whose networks are stubbed out. It must also run with the last release."""

import importlib
import os
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch

import memesift
from memesift.embedder import registry
from memesift.embedder.encoders.sbert import Sbert
from memesift.embedder.encoders.stance import Stance
from memesift.embedder.ocr import networks

GPU_BATCH = 128


class DeviceClock:
    """It sums the CPU time that stands for a device's work, which is no cost of the host."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._lock = threading.Lock()

    @contextmanager
    def running(self) -> Iterator[None]:
        start = time.thread_time()
        try:
            yield
        finally:
            with self._lock:
                self.seconds += time.thread_time() - start


device_clock = DeviceClock()


class RecordedNetworks:
    """It stands in for OCR's networks on a GPU: it packs each batch as the host must, and looks the answers up."""

    threads = 3
    pages_at_once = 64
    max_pixels = 4_000_000

    def __init__(self, real: Any, records: Path) -> None:
        self._real = real
        self._records = records

    def in_float32(self) -> AbstractContextManager[None]:
        return nullcontext()

    def batch_width(self, padded_width: int) -> int:
        return -(-padded_width // 128) * 128

    def detect(self, batches: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
        maps = []
        for pages in batches:
            np.stack(pages)
            with device_clock.running():
                maps.append(np.stack([self._detect_page(page) for page in pages]))
        return maps

    def recognise(self, batches: Sequence[Sequence[Any]], space_odds: float) -> list[list[Any]]:
        readings = []
        for lines in batches:
            packed = np.zeros((len(lines), 48, self.batch_width(lines[0].padded_width), 3), np.uint8)
            for row, line in zip(packed, lines, strict=True):
                row[:, : line.pixels.shape[1]] = line.pixels
            with device_clock.running():
                readings.append([self._read_line(line, space_odds) for line in lines])
        return readings

    def _detect_page(self, page: np.ndarray) -> np.ndarray:
        return self._recorded(page, 0, lambda: self._real.detect([[page]])[0][0].astype("f2"))

    def _read_line(self, line: Any, space_odds: float) -> tuple[np.ndarray, np.ndarray]:
        def recognise() -> Any:
            return self._real.recognise([[line]], space_odds)[0][0]

        characters, confidences = self._recorded(line.pixels, line.padded_width, recognise)
        return characters.astype(int), confidences.astype("f4")

    def _recorded(self, pixels: np.ndarray, width: int, compute: Callable[[], Any]) -> np.ndarray:
        """Return the real network's output for these pixels at this padded width. It is computed only once."""
        shape = zlib.crc32(repr((pixels.shape, width)).encode())
        file = self._records / f"{zlib.crc32(np.ascontiguousarray(pixels[::3, ::3]), shape)}.npy"
        if not file.exists():
            unfinished = file.with_suffix(f".{threading.get_ident()}.npy")
            np.save(unfinished, compute())
            unfinished.rename(file)
        return np.load(file)


def random_vectors(tensors: dict[str, Any], width: int) -> torch.Tensor:
    """Return a vector for each row of a network's input."""
    with device_clock.running():
        rows = next(value for value in tensors.values() if torch.is_tensor(value))
        return torch.randn(len(rows), width)


def stub_networks(records: Path) -> None:
    """Replace the default features' networks for good, and keep their tokenisers and preprocessing."""
    has_runtime = Path(registry.__file__).with_name("runtime").exists()  # the release has no such folder
    package = "memesift.embedder.runtime" if has_runtime else "memesift.embedder"
    devices = importlib.import_module(f"{package}.devices")
    tower = importlib.import_module(f"{package}.tower")
    load_encoder = registry.load
    load_sbert = Sbert.load
    loaded = {}

    def load_once(identity: Any, device: str) -> Any:
        if identity.key not in loaded:
            loaded[identity.key] = load_encoder(identity, device)
        return loaded[identity.key]

    def load_and_stub_sbert(self: Any, device: str) -> None:
        load_sbert(self, device)  # which checks the real network
        self._forward = lambda tokens: random_vectors(tokens, 384)
        self._model.forward = lambda tokens, **_: {"sentence_embedding": random_vectors(tokens, 384)}

    torch.set_num_threads(1)
    stubs = [
        (devices, "batch_size", lambda device: GPU_BATCH),
        (tower.Tower, "__call__", lambda self, tensors: random_vectors(tensors, 768)),
        (Stance, "_forward", lambda self, tokens: random_vectors(tokens, 32)),
        (Sbert, "load", load_and_stub_sbert),
        (registry, "load", load_once),
        (networks, "load", lambda files, device, fast: RecordedNetworks(networks.OnnxNetworks(files), records)),
    ]
    for owner, name, stub in stubs:
        patch.object(owner, name, stub).start()


def children_seconds() -> float:
    """Return the CPU time of this process's living children. It needs Linux."""
    ticks = 0
    for file in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = file.read_text().rpartition(")")[2].split()
        except OSError:  # the process has ended
            continue
        if int(fields[1]) == os.getpid():
            ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


class Cost(NamedTuple):
    memes: int
    parent_seconds: float
    worker_seconds: float


def cost_of_embedding(source: str, features: Sequence[str]) -> Cost:
    """Return the CPU time of `embed` until its last progress report, when its workers are still alive."""
    start = time.process_time() - device_clock.seconds
    costs = []

    def record(done: int, _total: int | None) -> None:
        costs.append(Cost(done, time.process_time() - device_clock.seconds - start, children_seconds()))

    with tempfile.TemporaryDirectory() as store:
        report = memesift.embed(source, store=store, features=features, progress=record)
    if report.problems:
        raise SystemExit(str(report.problems[0]))
    return costs[-1]


def run(short: str, long: str, records: str, features: Sequence[str]) -> list[float]:
    """Return the parent's and the workers' seconds for each meme that the long job has more than the short one."""
    stub_networks(Path(records))
    cost_of_embedding(short, features)  # loads everything, and records OCR's outputs
    few = cost_of_embedding(short, features)
    many = cost_of_embedding(long, features)
    memes = many.memes - few.memes
    return [(many.parent_seconds - few.parent_seconds) / memes, (many.worker_seconds - few.worker_seconds) / memes]
