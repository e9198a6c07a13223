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

    `unread` says that text of real size was seen and not read. `lines` has the box and any orientation of each line
    of the text, and `plain` the text of the plain reading, where that differs. A checkpoint names languages, or a
    folder of other models than RapidOCR's own.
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
        """Return the location and revision of a folder of models, of a list of languages, or of the bundled models.

        With languages, the revision is that of the bundled models and then each recogniser's commit.
        """
        folder = Path(checkpoint).expanduser().resolve()
        if checkpoint != cls.checkpoint and any(folder.glob("*.onnx")):
            return str(folder), checkpoints.hash_files(folder, [*folder.glob("*.onnx"), *folder.glob("*.txt")])
        scripts = [] if checkpoint == cls.checkpoint else recognisers.scripts_of(checkpoint)
        revisions = [recognisers.folder_of(script).name for script in scripts]
        bundled_files = [file for name in _MODELS for file in _bundled().glob(name)]
        bundled = checkpoints.hash_files(_bundled(), bundled_files)
        return "+".join(scripts) or cls.checkpoint, "+".join([bundled, *revisions])

    @classmethod
    def choose(cls, name: str, checkpoint: str | None, known: Mapping[str, Identity], decoder_version: int) -> Identity:
        """Return the current version of `ocr`, or the earlier one that a store has if no checkpoint is named."""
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
        """Return the `ocr` identity that suits the `known` features.

        Its models are the languages or the folder in `models`, or else those of the known `ocr`, or else RapidOCR's.
        Unless `fast` says, it is fast if the known `ocr` is, or without one the known `image`.
        """
        stored = known.get(cls.name)
        checkpoint = stored.checkpoint if stored else None
        if models:
            checkpoint = os.fspath(models)
        identity = cls.identify(checkpoint, decoder_version)
        if fast is None:
            precedent = stored or known.get("image")
            fast = precedent is not None and "fast" in precedent.options
        return cls(identity).fast() if fast else identity

    def fast(self) -> Identity:
        return replace(self.identity, options={**self.identity.options, **self.fast_options})

    def plain(self) -> Identity:
        """Return the identity that reads only the whole image: upright, on white, and in rows across any panels."""
        options = {name: value for name, value in self.identity.options.items() if name not in ("views", "shapes")}
        return replace(self.identity, options=options | {"unread": 1})

    def earlier_versions(self) -> list[Identity]:
        """Return the identities under which older stores hold this reading, the newest first."""
        options = {name: value for name, value in self.identity.options.items() if name != "shapes"}
        unshaped = replace(self.identity, options=options)  # each page had a shape of its own
        first_unread = replace(self.identity, options=options | {"unread": 1})  # it missed single and curved lines
        return [identity for identity in (unshaped, first_unread, self.plain()) if identity != self.identity]

    def load(self, device: str) -> None:
        from memesift.embedder.ocr import networks, pages, reader

        options = self.identity.options
        folders = self._model_folders()
        fast = "fast" in options
        models = [networks.ModelFiles.find(_bundled(), folder) for folder in folders]
        self.reader = reader.Reader(options, [(files, networks.load(files, device, fast=fast)) for files in models])
        scan = pages.scan if "views" in options else pages.plain_scan
        self.preprocess = partial(self.reader.detecting.scan, partial(scan, int(options["max_side"]), fast=fast))
        self.batch_size = self.reader.batch_size

    def _model_folders(self) -> list[Path | None]:
        """Return the user's folder of models, or None for the bundled ones, and then each further script's folder.

        Raise `CheckpointError` if the models are no longer those that the feature was made with.
        """
        checkpoint = self.identity.checkpoint
        revision, *commits = self.identity.revision.split("+")
        if not commits and checkpoint != self.checkpoint:
            if revision != self.resolve(checkpoint)[1]:
                raise CheckpointError(f"{Path(checkpoint)} lacks the models that this feature was made with")
            return [Path(checkpoint)]
        if revision != self.resolve(self.checkpoint)[1] and revision != _with_downloads():
            raise CheckpointError("The installed RapidOCR lacks the models that this feature was made with")
        return [None, *map(recognisers.folder_of, checkpoint.split("+"), commits)]

    def encode(self, batch: Sequence[Any]) -> Encoded:
        return self.start(batch, map)()

    def start(self, batch: Sequence[Any], on_workers: Map) -> Callable[[], Encoded]:
        transcripts = self.reader.start(batch, on_workers)

        def finish() -> Encoded:
            texts, details = zip(*transcripts(), strict=True)
            return Encoded(texts=texts, details=details)

        return finish


def _with_downloads() -> str:
    """Return the revision that older stores give the bundled models, where RapidOCR had downloaded others too."""
    return checkpoints.hash_files(_bundled(), _bundled().glob("*.onnx"))


def _bundled() -> Path:
    """Return the folder of the models that come with RapidOCR, without importing it."""
    package = importlib.util.find_spec("rapidocr")
    if package is None or package.origin is None:
        raise CheckpointError("OCR needs RapidOCR: pip install rapidocr")
    return Path(package.origin).with_name("models")
