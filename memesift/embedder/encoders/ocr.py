"""`ocr`: the text in an image, with a box and a confidence for each word, read by PaddleOCR's networks."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from memesift.embedder import checkpoints
from memesift.embedder.encoder import Encoded, Encoder, Part
from memesift.errors import CheckpointError, InputError
from memesift.records import Array, Identity


class Ocr(Encoder):
    """A value's details hold `words`, and `unsure`: the pieces whose confidence is too low to go into the text.

    `unread` says that much of the text is like that. A checkpoint is a folder of other models than RapidOCR's own.
    """

    name = "ocr"
    kind = "text"
    checkpoint = "rapidocr"
    options = {"max_side": 1600, "detect_side": 512, "space_odds": 50, "least_confidence": 0.8, "unread": 1}
    modifiers = ("fast",)
    fast_options = {"fast": 1, "first_side": 400, "last_side": 864, "least_height": 18}
    replaceable = True
    trains_by_default = False
    perturbed = False

    @classmethod
    def resolve(cls, checkpoint: str) -> tuple[str, str]:
        if checkpoint == cls.checkpoint:
            return checkpoint, checkpoints.hash_files(_bundled(), _bundled().glob("*.onnx"))
        folder = Path(checkpoint).expanduser().resolve()
        if not any(folder.glob("*.onnx")):
            raise InputError(f"{folder}: expected a folder with a PaddleOCR recogniser as an .onnx file")
        return str(folder), checkpoints.hash_files(folder, [*folder.glob("*.onnx"), *folder.glob("*.txt")])

    @classmethod
    def choose(cls, name: str, checkpoint: str | None, known: Mapping[str, Identity], decoder_version: int) -> Identity:
        return cls.among(known, checkpoint, decoder_version)

    @classmethod
    def among(
        cls,
        known: Mapping[str, Identity],
        folder: str | os.PathLike[str] | None,
        decoder_version: int,
        fast: bool | None = None,
    ) -> Identity:
        """With the models in `folder`, or those of `ocr` among the `known` features, or else RapidOCR's own.

        Unless `fast` says, it takes the path that `ocr` does among them, or else `image`.
        """
        stored = known.get(cls.name)
        identity = cls.identify(os.fspath(folder) if folder else stored.checkpoint if stored else None, decoder_version)
        like = stored or known.get("image")
        return cls(identity).fast() if (like and "fast" in like.options if fast is None else fast) else identity

    def load(self, device: str) -> None:
        from memesift.embedder.ocr import networks, pages, reader

        where, options = self.identity.checkpoint, self.identity.options
        own = None if where == self.checkpoint else Path(where)
        if self.identity.revision != self.resolve(where)[1]:
            raise CheckpointError(f"{own or 'The installed RapidOCR'} lacks the models that this feature was made with")
        files = networks.ModelFiles.find(_bundled(), own)
        self.reader = reader.Reader(options, files, networks.load(files, device, fast="fast" in options))
        self.preprocess = partial(pages.page_of, int(options["max_side"]), fast="fast" in options)
        self.batch_size = self.reader.batch_size

    @property
    def inputs_at_once(self) -> int:
        return self.batch_size  # a page takes up to 8 MB

    def encode(self, batch: Sequence[Any]) -> Encoded:
        texts, details = zip(*self.reader(batch, self.map), strict=True)
        return Encoded(texts=texts, details=details)

    def parts(self, value: Array, *, detailed: bool) -> list[Part]:
        return [Part("printed text")]


def _bundled() -> Path:
    package = importlib.util.find_spec("rapidocr")
    if package is None or package.origin is None:
        raise CheckpointError("OCR needs RapidOCR: pip install rapidocr")
    return Path(package.origin).with_name("models")
