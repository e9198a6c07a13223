"""Let a GPU decode and resize plain JPEGs, as long as the vectors agree with those of Pillow's pixels."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from memesift._core.errors import ItemError
from memesift._core.records import Array, l2_normalise
from memesift.embedder.encoder import Encoder
from memesift.embedder.preprocessing import Resize
from memesift.embedder.runner import Runner
from memesift.pipeline.engine.batch import Task
from memesift.sources import image_decoding

log = logging.getLogger(__name__)

MIN_COSINE = 0.999
_PROBES = 32  # a job's first images, for each encoder
_TRIES = 3  # batches in a row that the device may fail to decode

Jpeg = tuple[Task, bytes, list[Encoder]]


class DeviceDecoding:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.is_wanted = False  # a short job does not repay the probe
        self._probed: Counter[str] = Counter()  # images that have agreed, by identity key
        self._tries_left = _TRIES

    def takes(self, encoders: Iterable[Encoder]) -> bool:
        """Whether an image for just these encoders need not be decoded in a worker."""
        encoders = list(encoders) if self.is_wanted and self._tries_left else []
        return bool(encoders) and all(one.jpeg_device and isinstance(one.preprocess, Resize) for one in encoders)

    def __call__(self, jpegs: Sequence[Jpeg]) -> bool:
        """Fill each task's `prepared`. False if Pillow must decode them after all."""
        encoders = {encoder.identity.key: encoder for _, _, own in jpegs for encoder in own}
        contents = [content for _, content, _ in jpegs]
        try:
            if not self._tries_left or not all(self._agrees(encoder, contents) for encoder in encoders.values()):
                self._tries_left = 0
                return False
            resized = _on_device(contents, list(encoders.values()))
        except (RuntimeError, ItemError) as error:  # such as one damaged file, for which nvJPEG gives up on all
            log.debug("The device did not decode a batch: %s", error)
            self._tries_left -= 1
            return False
        self._tries_left = _TRIES
        for key, images in zip(encoders, resized, strict=True):
            for (task, _, _), image in zip(jpegs, images, strict=True):
                task.prepared[key] = image
        return True

    def _agrees(self, encoder: Encoder, contents: list[bytes]) -> bool:
        probes = contents[: _PROBES - self._probed[encoder.identity.key]]
        if not probes:
            return True
        pillows = self._vectors(encoder, [encoder.preprocess(image_decoding.decode(content)) for content in probes])
        least = (pillows * self._vectors(encoder, _on_device(probes, [encoder])[0])).sum(axis=1).min()
        if not least >= MIN_COSINE:
            log.info("The device's JPEG decoder takes vectors to a cosine of %.4f, so Pillow decodes", least)
            return False
        self._probed[encoder.identity.key] += len(probes)
        return True

    def _vectors(self, encoder: Encoder, images: Sequence[Any]) -> Array:
        values = self._runner.encode(encoder.identity, images)
        if failed := [value for value in values if isinstance(value, ItemError)]:
            raise failed[0]
        return l2_normalise(np.array([getattr(value, "array", None) for value in values]).reshape(len(images), -1))


def _on_device(contents: list[bytes], encoders: Sequence[Encoder]) -> list[list[Any]]:
    from memesift.embedder.runtime import jpeg

    resizes = [encoder.preprocess for encoder in encoders if isinstance(encoder.preprocess, Resize)]
    return jpeg.decode(contents, resizes, encoders[0].jpeg_device)
