"""The encoders that there are: what each reads and gives, and how it is identified and loaded."""

import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from memesift.embedder import checkpoints
from memesift.embedder.encoder import Encoder
from memesift.errors import CheckpointError, InputError
from memesift.records import Identity, Kind, Reads

_SIGLIP2 = "google/siglip2-base-patch16-224"
_GIT = "microsoft/git-base-coco"
_OCR_OPTIONS = {"max_side": 1600, "detect_side": 512, "space_odds": 50, "least_confidence": 0.8, "unread": 1}
# Raise `fast` with any change to the values. `decoded_side` lets a JPEG be decoded at a fraction of its size.
_FAST = {
    "image": {"fast": 1, "decoded_side": 448},
    "ocr": {"fast": 1, "first_side": 400, "last_side": 864, "least_height": 18},
}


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
    "pdq": Spec("text", "picture", "pdq", {"max_side": 1024, "least_quality": 50}),
    "tags": Spec("vector", "picture", _SIGLIP2, {"concepts": 1, "named": 5}),
    "segments": Spec("vector", "picture", "legacy_xception.tf_in1k", {"regions": 3, "threshold": 1.0}),
    "git": Spec("vector", "both", _GIT, {"length": 256}),
    "tokens": Spec("tokens", "picture", _GIT),
    "caption": Spec("text", "picture", _GIT, {"beams": 4, "length_penalty": 0.6, "length": 40}),
}
DEFAULT_FEATURES = ("image", "sbert")


def identify(encoder: str, checkpoint: str | None, decoder: int) -> Identity:
    """The identity of an encoder with this checkpoint, or with its default one."""
    spec = ENCODERS[encoder]
    if encoder == "tags":
        return tags_of(identify("image", checkpoint, decoder))
    if encoder == "segments":
        from memesift.embedder import cnns

        checkpoint, revision = cnns.resolve(checkpoint or spec.checkpoint)
    elif encoder == "pdq":
        if checkpoint not in (None, spec.checkpoint):
            raise InputError(f"pdq={checkpoint}: `pdq` is a hash, and takes no checkpoint")
        checkpoint, revision = spec.checkpoint, "1"
    elif encoder == "ocr":
        folder = None if checkpoint in (None, spec.checkpoint) else Path(checkpoint or "").expanduser().resolve()
        checkpoint, revision = str(folder or spec.checkpoint), _ocr_revision(folder)
    else:
        checkpoint, revision = checkpoints.resolve(checkpoint or spec.checkpoint)
    version = None if spec.reads == "text" else decoder
    return Identity(encoder, spec.kind, spec.reads, revision, checkpoint, spec.options, version)


def _ocr_revision(folder: Path | None) -> str:
    if folder is not None:
        if not any(folder.glob("*.onnx")):
            raise InputError(f"{folder}: expected a folder with a PaddleOCR recogniser as an .onnx file")
        return checkpoints.hash_files(folder, [*folder.glob("*.onnx"), *folder.glob("*.txt")])
    package = importlib.util.find_spec("rapidocr")
    if package is None or package.origin is None:
        raise CheckpointError("OCR needs RapidOCR: pip install rapidocr")
    models = Path(package.origin).with_name("models")
    return checkpoints.hash_files(models, models.glob("*.onnx"))


def tags_of(image: Identity) -> Identity:
    return replace(image, encoder="tags", options=ENCODERS["tags"].options, parents=(image,))


def inpainted(identity: Identity, ocr: Identity) -> Identity:
    """The same feature, of the picture without its print."""
    if identity.encoder == "tags":
        return replace(identity, parents=(inpainted(identity.parents[0], ocr),))
    if "inpaint" in identity.options:
        return identity
    if "fast" in identity.options:
        raise InputError("+inpaint and +fast don't go together. Name the checkpoint, as in image.clean=NAME+inpaint.")
    from memesift.embedder.inpaint import VERSION

    return replace(identity, options={**identity.options, "inpaint": VERSION}, parents=(ocr,))


def fast(identity: Identity) -> Identity:
    """The same feature by its quick, lossy path, if it has one. Its values lie in the same space."""
    if identity.encoder == "tags":
        return replace(identity, parents=(fast(identity.parents[0]),))
    if identity.encoder not in _FAST or identity.parents:
        return identity
    return replace(identity, options={**identity.options, **_FAST[identity.encoder]})


def for_words(identity: Identity) -> Identity | None:
    """The encoder that puts plain words into this feature's space, if there is one."""
    if identity.encoder == "image":
        return replace(identity, encoder="text", reads="text", decoder=None, options={}, parents=())
    return identity if identity.encoder in ("text", "sbert") else None


def load(identity: Identity, device: str) -> Encoder:
    with checkpoints.blamed(identity, f"`{identity.encoder}`"):
        return _load(identity, device)


def _load(identity: Identity, device: str) -> Encoder:
    """Each library is imported only when it is needed: together they take many seconds."""
    match identity.encoder:
        case "image" | "text":
            return _load_clip(identity, device)
        case "sbert":
            from memesift.embedder.sbert import Sbert

            return Sbert(checkpoints.fetch(identity), device)
        case "ocr":
            from memesift.embedder.ocr import Ocr

            own = None if identity.checkpoint == ENCODERS["ocr"].checkpoint else Path(identity.checkpoint)
            if identity.revision != _ocr_revision(own):
                raise CheckpointError(
                    f"{own or 'The installed RapidOCR'} lacks the models that this feature was made with"
                )
            return Ocr(identity, own)
        case "pdq":
            from memesift.embedder.pdq import Pdq

            return Pdq(identity)
        case "tags" if words := for_words(identity.parents[0]):
            from memesift.embedder.tags import Tags

            return Tags(identity, load(words, device))
        case "segments":
            from memesift.embedder import cnns, segments

            return segments.Segments(identity, cnns.load(identity), device)
        case "git" | "caption":
            from memesift.embedder.git import Captions, GitVectors

            return (GitVectors if identity.encoder == "git" else Captions)(
                identity, checkpoints.fetch(identity), device
            )
        case "tokens" | "pixels":
            from memesift.embedder.tokens import Pixels, Tokens

            folder, grid = checkpoints.fetch(identity), int(identity.options.get("grid", 0))
            return Tokens(folder, device, grid) if identity.encoder == "tokens" else Pixels(folder)
    raise CheckpointError(f"This memesift has no encoder `{identity.encoder}`. Upgrade it.")


def _load_clip(identity: Identity, device: str) -> Encoder:
    folder = checkpoints.fetch(identity)
    is_open_clip = (folder / "open_clip_config.json").exists() and not (folder / "preprocessor_config.json").exists()
    if "fast" in identity.options:
        from memesift.embedder.fast import FastPictures

        if is_open_clip:
            raise ValueError("--fast takes checkpoints in transformers' format, and this is in OpenCLIP's")
        return FastPictures(identity, folder)
    if is_open_clip:
        from memesift.embedder.openclip import OpenClipPictures, OpenClipTexts

        return (OpenClipPictures if identity.reads == "picture" else OpenClipTexts)(folder, device)
    from memesift.embedder.clip import ClipPictures, ClipTexts

    return (ClipPictures if identity.reads == "picture" else ClipTexts)(folder, device)
