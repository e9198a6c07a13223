"""`ocr`: the text in an image, with a box and a confidence for each word, read by PaddleOCR's networks."""

import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from memesift._core.errors import CheckpointError
from memesift._core.records import Identity
from memesift.embedder import checkpoints
from memesift.embedder.encoder import Encoded, Encoder, Map, Traits
from memesift.embedder.ocr import recognisers
from memesift.embedder.protocols import HasEarlierVersions, HasFastPath, Overlapping

# By name, since RapidOCR downloads other languages' models into the same folder.
_MODELS = ("PP-OCRv6_det_small.onnx", "PP-OCRv6_rec_small.onnx", "ch_ppocr_mobile_v2.0_cls_mobile.onnx")


class Ocr(Encoder, Overlapping, HasFastPath, HasEarlierVersions):
    """A value's details hold `words`, and `unsure`: the pieces whose confidence is too low to go into the text.

    `unread` says that print of real size was seen and not read. `lines` has the box and any turn of each line of the
    text, and `plain` the text of the plain reading, where that differs. A checkpoint names languages, or a folder of
    other models than RapidOCR's own.
    """

    name = "ocr"
    kind = "text"
    checkpoint = "rapidocr"
    options = {
        "max_side": 1600,
        "detect_side": 512,
        "shapes": 1,
        "space_odds": 50,
        "least_confidence": 0.8,
        "unread": 2,
        "views": 1,
    }
    fast_options = {"fast": 1, "first_side": 400, "last_side": 864, "least_height": 18}
    traits = Traits(
        modifiers=("fast",),
        batches_at_once=1,  # a page takes up to 8 MB, and a large one 36
        replaceable=True,
        trains_by_default=False,
        perturbed=False,
        part_name="printed text",
    )

    @classmethod
    def resolve(cls, checkpoint: str) -> tuple[str, str]:
        """With languages, the revision is that of the bundled models and then each recogniser's commit."""
        folder = Path(checkpoint).expanduser().resolve()
        if checkpoint != cls.checkpoint and any(folder.glob("*.onnx")):
            return str(folder), checkpoints.hash_files(folder, [*folder.glob("*.onnx"), *folder.glob("*.txt")])
        scripts = [] if checkpoint == cls.checkpoint else recognisers.scripts_of(checkpoint)
        revisions = [recognisers.folder_of(script).name for script in scripts]
        bundled = checkpoints.hash_files(_bundled(), [file for name in _MODELS for file in _bundled().glob(name)])
        return "+".join(scripts) or cls.checkpoint, "+".join([bundled, *revisions])

    @classmethod
    def choose(cls, name: str, checkpoint: str | None, known: Mapping[str, Identity], decoder_version: int) -> Identity:
        """A store keeps the earlier version that it has, until a checkpoint is named."""
        identity = cls.among(known, checkpoint, decoder_version)
        stored = known.get(cls.name)
        if stored and not checkpoint and stored in cls(identity).earlier_versions():
            return stored
        return identity

    @classmethod
    def among(
        cls,
        known: Mapping[str, Identity],
        models: str | os.PathLike[str] | None,
        decoder_version: int,
        fast: bool | None = None,
    ) -> Identity:
        """With these languages or this folder, or those of `ocr` among the `known` features, or RapidOCR's own models.

        Unless `fast` says, it takes the path that `ocr` does among them, or else `image`.
        """
        stored = known.get(cls.name)
        identity = cls.identify(os.fspath(models) if models else stored.checkpoint if stored else None, decoder_version)
        like = stored or known.get("image")
        return cls(identity).fast() if (like and "fast" in like.options if fast is None else fast) else identity

    def fast(self) -> Identity:
        return replace(self.identity, options={**self.identity.options, **self.fast_options})

    def plain(self) -> Identity:
        """The reading of the whole image alone: upright, on white, and with its rows running across any panels."""
        options = {name: value for name, value in self.identity.options.items() if name not in ("views", "shapes")}
        return replace(self.identity, options=options | {"unread": 1})

    def earlier_versions(self) -> list[Identity]:
        """Without `shapes`, each page has a shape of its own. Version 1 of `unread` misses single and curved lines."""
        options = {name: value for name, value in self.identity.options.items() if name != "shapes"}
        earlier = [replace(self.identity, options=own) for own in (options, options | {"unread": 1})]
        return [identity for identity in (*earlier, self.plain()) if identity != self.identity]

    def load(self, device: str) -> None:
        from memesift.embedder.ocr import networks, pages, reader

        where = self.identity.checkpoint
        options = self.identity.options
        revision, *commits = self.identity.revision.split("+")
        own = None if commits or where == self.checkpoint else Path(where)
        if revision != self.resolve(where if own else self.checkpoint)[1] and (own or revision != _with_downloads()):
            raise CheckpointError(f"{own or 'The installed RapidOCR'} lacks the models that this feature was made with")
        folders = [own, *map(recognisers.folder_of, where.split("+"), commits)]
        fast = "fast" in options
        models = [networks.ModelFiles.find(_bundled(), folder) for folder in folders]
        self.reader = reader.Reader(options, [(files, networks.load(files, device, fast=fast)) for files in models])
        scan = pages.scan if "views" in options else pages.plain_scan
        self.preprocess = partial(self.reader.detecting.scan, partial(scan, int(options["max_side"]), fast=fast))
        self.batch_size = self.reader.batch_size

    def encode(self, batch: Sequence[Any]) -> Encoded:
        return self.start(batch, map)()

    def start(self, batch: Sequence[Any], on_workers: Map) -> Callable[[], Encoded]:
        transcripts = self.reader.start(batch, on_workers)

        def finish() -> Encoded:
            texts, details = zip(*transcripts(), strict=True)
            return Encoded(texts=texts, details=details)

        return finish


def _with_downloads() -> str:
    """The revision that earlier releases gave the bundled models, where RapidOCR had downloaded others beside them."""
    return checkpoints.hash_files(_bundled(), _bundled().glob("*.onnx"))


def _bundled() -> Path:
    package = importlib.util.find_spec("rapidocr")
    if package is None or package.origin is None:
        raise CheckpointError("OCR needs RapidOCR: pip install rapidocr")
    return Path(package.origin).with_name("models")
