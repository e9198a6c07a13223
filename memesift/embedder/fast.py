"""`image+fast`: a picture tower in int8 on the CPU. It is converted once, checked against float32, and cached."""

import logging
import os
import platform
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from PIL import Image

from memesift import files
from memesift.embedder.loading import load_picture_processor
from memesift.embedder.threads import cores
from memesift.records import Array, Identity, Value, digest, unit

log = logging.getLogger(__name__)

LEAST_COSINE = 0.93  # on probes that took no part in the calibration
_CALIBRATED, _CHECKED = 8, 4


class FastPictures:
    """Each core takes whole pictures, which scales better than sharing out each product."""

    def __init__(self, identity: Identity, folder: Path) -> None:
        self._processor, self._workers = load_picture_processor(folder), cores()
        self.batch_size = 8 * self._workers
        levels = _levels()
        stem = digest(f"{identity.revision} {identity.options['fast']} {levels}")
        self._session = _cached(stem) or self._convert(folder, stem, levels)

    def prepare(self, item: Image.Image) -> Array:
        pixels: Array = self._processor(images=item, return_tensors="np").pixel_values  # (1, 3, h, w)
        return pixels

    def encode(self, batch: Sequence[Array]) -> list[Value]:
        with ThreadPoolExecutor(self._workers) as pool:
            return list(pool.map(lambda pixels: Value(_run(self._session, pixels)), batch))

    def _convert(self, folder: Path, stem: str, levels: int) -> Any:
        from memesift.embedder import clip, int8_graph, probes

        model = clip.load_tower(folder, without="text_model").eval()
        if model.config.model_type not in ("siglip", "clip"):
            raise ValueError(f"--fast takes fixed-size SigLIP and CLIP towers, and this is {model.config.model_type}")
        log.info("Loading it for the first time with --fast: converting it")
        pixels = torch.tensor(np.vstack([self.prepare(one) for one in probes.probes(_CALIBRATED + _CHECKED)]))
        content = int8_graph.write_graph(model, int8_graph.channel_ranges(model, pixels[:_CALIBRATED]), levels)
        session, unseen = _session(content), pixels[_CALIBRATED:]
        with torch.no_grad():
            exact = unit(model.get_image_features(pixel_values=unseen).pooler_output.numpy())
        least = (unit(np.array([_run(session, one[None].numpy()) for one in unseen])) * exact).sum(axis=1).min()
        if not least >= LEAST_COSINE:
            raise ValueError(f"--fast would take its vectors to a cosine of {least:.2f} to the exact ones. Do without")
        try:
            files.write(_cache() / f"{stem}-{zlib.crc32(content):08x}.onnx", content)
        except OSError as error:
            log.warning("%s can't be written, so --fast will convert again next time: %s", _cache(), error.strerror)
        return session


def _levels() -> int:
    """Without VNNI, x86 adds pairs of products in 16 bits, which full-range weights would overflow."""
    has = torch.cpu.get_capabilities()
    narrow = platform.machine().lower() in ("x86_64", "amd64") and not (has.get("avx512_vnni") or has.get("avx_vnni"))
    return 63 if narrow else 127


def _cache() -> Path:
    if own := os.environ.get("MEMESIFT_CACHE"):
        return Path(own)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "memesift")


def _cached(stem: str) -> Any:
    for file in _cache().glob(f"{stem}-*.onnx"):
        if file.stem == f"{stem}-{zlib.crc32(content := file.read_bytes()):08x}":
            return _session(content)
    return None


def _session(content: bytes) -> Any:
    onnxruntime.disable_telemetry_events()  # in case it was imported before memesift could say so
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _run(session: Any, pixels: Array) -> Array:
    vector: Array = session.run(None, {"pixels": pixels})[0][0]
    return vector
