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
from memesift._core.spelling import argument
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
    """An image tower in int8. Each core takes whole images, which scales better than sharing out each product."""

    def __init__(self, identity: Identity, folder: Path) -> None:
        self.inputs = ImageInputs.from_folder(folder)
        self._threads = cores()
        self.batch_size = 8 * self._threads
        levels = _weight_levels()
        stem = digest(f"{identity.revision} {identity.options['fast']} {levels}")
        self._session = _cached_session(stem) or self._convert(folder, stem, levels)

    def __call__(self, batch: Sequence[Array]) -> Array:
        """Return the vectors (n, d) of preprocessed images."""
        images = self._pixels(batch).numpy()
        with ThreadPoolExecutor(self._threads) as pool:
            return np.array(list(pool.map(partial(_run, self._session), images)))

    def _pixels(self, batch: Sequence[Array]) -> torch.Tensor:
        """Stack preprocessed images into one normalised tensor."""
        return self.inputs.normalised(self.inputs.tensors(batch))["pixel_values"]  # (n, 3, h, w)

    def _convert(self, folder: Path, stem: str, levels: int) -> Any:
        """Convert the checkpoint to int8, check its vectors, cache it under `stem`, and return its session."""
        from memesift.embedder.runtime import int8_graph, probes

        model = load_clip(folder, without="text_model").eval()
        check_can_merge(model)
        fast = argument("fast", True)
        log.info("Loading it for the first time with %s: converting it", fast)
        images = probes.probes(_CALIBRATED + _CHECKED)
        pixels = self._pixels([self.inputs.preprocess(image) for image in images])
        ranges = int8_graph.channel_ranges(model, pixels[:_CALIBRATED])
        content = int8_graph.write_graph(model, ranges, levels)
        session = _session(content)
        cosine = _least_cosine(session, model, pixels[_CALIBRATED:])
        if not cosine >= MIN_COSINE:  # so that NaN fails too
            raise ValueError(f"{fast} would take its vectors to a cosine of {cosine:.2f} to the exact ones. Do without")
        try:
            files.write(_cache_folder() / _file_name(stem, content), content)
        except OSError as error:
            log.warning(
                "%s can't be written, so %s will convert again next time: %s", _cache_folder(), fast, error.strerror
            )
        return session


def _least_cosine(session: Any, model: Any, pixels: torch.Tensor) -> float:
    """Return the lowest cosine, over these images, between the int8 session's vector and the float32 model's."""
    with torch.no_grad():
        exact = model.get_image_features(pixel_values=pixels).pooler_output.numpy()
    approximate = np.array([_run(session, image) for image in pixels.numpy()])
    cosines = (l2_normalise(approximate) * l2_normalise(exact)).sum(axis=1)
    return float(cosines.min())


def _weight_levels() -> int:
    """Return the largest int8 weight that this CPU can multiply safely.

    Without VNNI, x86 adds pairs of products in 16 bits, which full-range weights would overflow.
    """
    features = devices.cpu_features()
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    has_vnni = features.get("avx512_vnni") or features.get("avx_vnni")
    return 63 if is_x86 and not has_vnni else 127


def _cache_folder() -> Path:
    chosen = os.environ.get("MEMESIFT_CACHE")
    if chosen:
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "memesift")


def _file_name(stem: str, content: bytes) -> str:
    """Name a cached graph. The name has a checksum, which shows whether the file is damaged."""
    return f"{stem}-{zlib.crc32(content):08x}.onnx"


def _cached_session(stem: str) -> Any:
    """Return a session of the graph that is cached under `stem`, or None if there is no undamaged one."""
    for file in _cache_folder().glob(f"{stem}-*.onnx"):
        content = file.read_bytes()
        if file.name == _file_name(stem, content):
            return _session(content)
    return None


def _session(content: bytes) -> Any:
    """Open an ONNX graph in ONNX Runtime, on one thread of the CPU."""
    onnxruntime.disable_telemetry_events()  # in case it was imported before memesift could say so
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _run(session: Any, pixels: Array) -> Array:
    """Return the vector of one normalised image (3, h, w)."""
    vector: Array = session.run(None, {"pixels": pixels[None]})[0][0]
    return vector
