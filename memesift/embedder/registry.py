"""The encoders that there are: what each reads and gives, and how it is identified and loaded."""

import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from memesift.embedder import checkpoints
from memesift.embedder.encoder import Encoder
from memesift.errors import CheckpointError, InputError, MemesiftError
from memesift.records import Identity, Kind, Reads

_SIGLIP2 = "google/siglip2-base-patch16-224"
_OCR_OPTIONS = {"max_side": 1600, "detect_side": 512, "space_odds": 50, "least_confidence": 0.8}


@dataclass(frozen=True)
class Spec:
    kind: Kind
    reads: Reads
    checkpoint: str
    options: Mapping[str, str | int | float | bool] = field(default_factory=dict)


ENCODERS = {
    "image": Spec("vector", "picture", _SIGLIP2),
    "text": Spec("vector", "text", _SIGLIP2),
    "sbert": Spec("vector", "text", "sentence-transformers/all-MiniLM-L6-v2"),
    "ocr": Spec("text", "picture", "rapidocr", _OCR_OPTIONS),
}
DEFAULT_FEATURES = ("image", "sbert")


def identify(encoder: str, checkpoint: str | None, decoder: int) -> Identity:
    """The identity of an encoder with this checkpoint, or with its default one."""
    spec = ENCODERS[encoder]
    if encoder != "ocr":
        checkpoint, revision = checkpoints.resolve(checkpoint or spec.checkpoint)
    elif checkpoint not in (None, spec.checkpoint):
        raise InputError(f"ocr={checkpoint}: `ocr` runs the models that come with RapidOCR, and takes no other")
    else:
        package = importlib.util.find_spec("rapidocr")
        if package is None or package.origin is None:
            raise CheckpointError("OCR needs RapidOCR: pip install rapidocr")
        models = Path(package.origin).with_name("models")
        checkpoint, revision = spec.checkpoint, checkpoints.hash_files(models, models.glob("*.onnx"))
    version = None if spec.reads == "text" else decoder
    return Identity(encoder, spec.kind, spec.reads, revision, checkpoint, spec.options, version)


def for_words(identity: Identity) -> Identity | None:
    """The encoder that puts plain words into this feature's space, if there is one."""
    if identity.encoder == "image":
        return replace(identity, encoder="text", reads="text", decoder=None)
    return identity if identity.encoder in ("text", "sbert") else None


def load(identity: Identity, device: str) -> Encoder:
    try:
        return _load(identity, device)
    except MemesiftError:
        raise
    except Exception as error:  # a folder of someone's files can fail in any way
        raise CheckpointError(f"Can't load {identity.checkpoint} as `{identity.encoder}`: {error}") from error


def _load(identity: Identity, device: str) -> Encoder:
    if identity.encoder not in ENCODERS:
        raise CheckpointError(f"This memesift has no encoder `{identity.encoder}`. Upgrade it.")
    if identity.encoder == "ocr":
        from memesift.embedder.ocr import Ocr

        return Ocr(identity)
    folder = checkpoints.fetch(identity)
    if identity.encoder == "sbert":
        from memesift.embedder.sbert import Sbert

        return Sbert(folder, device)
    if (folder / "open_clip_config.json").exists() and not (folder / "preprocessor_config.json").exists():
        from memesift.embedder.openclip import OpenClipPictures, OpenClipTexts

        return (OpenClipPictures if identity.reads == "picture" else OpenClipTexts)(folder, device)
    from memesift.embedder.clip import ClipPictures, ClipTexts

    return (ClipPictures if identity.reads == "picture" else ClipTexts)(folder, device)
