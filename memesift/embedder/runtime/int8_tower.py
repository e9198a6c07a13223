"""`image+fast`: an image tower in int8 on the CPU. It is converted once, checked against float32, and cached."""

import logging
import os
import platform
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

from memesift._core import files
from memesift._core.records import Array, Identity, digest, l2_normalise
from memesift.embedder.checkpoints.loading import load_clip
from memesift.embedder.runtime import devices
from memesift.embedder.runtime.cores import cores
from memesift.embedder.runtime.image_inputs import ImageInputs
from memesift.embedder.runtime.merging_tower import check_can_merge

log = logging.getLogger(__name__)

MIN_COSINE = 0.93  # on probes that took no part in the calibration
_CALIBRATED = 8
_CHECKED = 4


class Int8Tower:
    """Each core takes whole images, which scales better than sharing out each product."""

    def __init__(self, identity: Identity, folder: Path) -> None:
        self.inputs = ImageInputs.from_folder(folder)
        self._threads = cores()
        self.batch_size = 8 * self._threads
        levels = _levels()
        stem = digest(f"{identity.revision} {identity.options['fast']} {levels}")
        self._session = _cached(stem) or self._convert(folder, stem, levels)

    def __call__(self, batch: Sequence[Array]) -> Array:
        with ThreadPoolExecutor(self._threads) as pool:
            return np.array(list(pool.map(partial(_run, self._session), self._pixels(batch).numpy()[:, None])))

    def _pixels(self, batch: Sequence[Array]) -> torch.Tensor:
        return self.inputs.normalised(self.inputs.tensors(batch))["pixel_values"]  # (n, 3, h, w)

    def _convert(self, folder: Path, stem: str, levels: int) -> Any:
        from memesift.embedder.runtime import int8_graph, probes

        model = load_clip(folder, without="text_model").eval()
        check_can_merge(model)
        log.info("Loading it for the first time with --fast: converting it")
        pixels = self._pixels(list(map(self.inputs.preprocess, probes.probes(_CALIBRATED + _CHECKED))))
        content = int8_graph.write_graph(model, int8_graph.channel_ranges(model, pixels[:_CALIBRATED]), levels)
        session = _session(content)
        unseen = pixels[_CALIBRATED:]
        with torch.no_grad():
            exact = l2_normalise(model.get_image_features(pixel_values=unseen).pooler_output.numpy())
        least = (l2_normalise(np.array([_run(session, one[None].numpy()) for one in unseen])) * exact).sum(axis=1).min()
        if not least >= MIN_COSINE:
            raise ValueError(f"--fast would take its vectors to a cosine of {least:.2f} to the exact ones. Do without")
        try:
            files.write(_cache() / f"{stem}-{zlib.crc32(content):08x}.onnx", content)
        except OSError as error:
            log.warning("%s can't be written, so --fast will convert again next time: %s", _cache(), error.strerror)
        return session


def _levels() -> int:
    """Without VNNI, x86 adds pairs of products in 16 bits, which full-range weights would overflow."""
    has = devices.cpu_features()
    narrow = platform.machine().lower() in ("x86_64", "amd64") and not (has.get("avx512_vnni") or has.get("avx_vnni"))
    return 63 if narrow else 127


def _cache() -> Path:
    own = os.environ.get("MEMESIFT_CACHE")
    if own:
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
