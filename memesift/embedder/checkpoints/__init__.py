"""Turn a checkpoint's name into a folder on disk and the exact revision in it."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from memesift._core.errors import CheckpointError, InputError, MemesiftError
from memesift._core.records import Identity
from memesift.embedder.checkpoints.hub import SETTINGS, WEIGHTS, read_json, snapshot

_LOCAL = "sha256:"


def resolve(checkpoint: str) -> tuple[str, str]:
    """Where a checkpoint is, and its revision. Takes a folder, `owner/name` or `owner/name@revision`."""
    folder = Path(checkpoint).expanduser()
    if folder.is_dir():
        return str(folder.resolve()), _folder_revision(folder)
    name, _, revision = checkpoint.partition("@")
    if name.startswith((".", "~")) or folder.is_absolute() or name.count("/") > 1:
        raise InputError(f"{checkpoint}: no such checkpoint folder")
    return name, snapshot(name, revision or None).name


def folder_of(checkpoint: str) -> Path:
    where, revision = resolve(checkpoint)
    return Path(where) if revision.startswith(_LOCAL) else snapshot(where, revision)


def fetch(identity: Identity) -> Path:
    """The folder that holds exactly this identity's revision."""
    if not identity.revision.startswith(_LOCAL):
        return snapshot(identity.checkpoint, identity.revision)
    folder = Path(identity.checkpoint)
    if not folder.is_dir():
        raise CheckpointError(f"{folder}: the checkpoint folder of `{identity.encoder}` is gone. Put it back.")
    if _folder_revision(folder) != identity.revision:
        raise CheckpointError(
            f"{folder}: its files have changed since `{identity.encoder}` was embedded, so new values would not "
            f"fit the old. Restore them, or embed under a new name: --features {identity.encoder}.new={folder}"
        )
    return folder


@contextmanager
def loading_errors(identity: Identity, purpose: str) -> Iterator[None]:
    """Whatever goes wrong inside is reported as this checkpoint's fault."""
    try:
        yield
    except MemesiftError:
        raise
    except Exception as error:  # a folder of someone's files can fail in any way
        raise CheckpointError(f"Can't load {identity.checkpoint} as {purpose}: {error}") from error


def hash_files(root: Path, files: Iterable[Path]) -> str:
    lines = [f"{file.relative_to(root).as_posix()} {_hash(file, file.stat().st_ctime_ns)}" for file in files]
    return _LOCAL + hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()


@cache
def _hash(file: Path, changed: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _folder_revision(folder: Path) -> str:
    files = [
        file
        for file in folder.rglob("*")
        if file.suffix in SETTINGS + WEIGHTS and not file.relative_to(folder).parts[0].startswith(".")
    ]
    if not any(file.suffix in WEIGHTS for file in files):
        raise InputError(f"{folder}: not a checkpoint, since it holds no .safetensors or .bin weights")
    return hash_files(folder, files)


def is_open_clip(folder: Path) -> bool:
    """Where a checkpoint has both formats, transformers' is taken if it is whole and needs no code of its own."""
    if not (folder / "open_clip_config.json").exists():
        return False
    config = read_json(folder / "config.json")
    weights = [file.name for file in folder.iterdir() if file.suffix in WEIGHTS]
    has_processor = (folder / "preprocessor_config.json").exists() or (
        (folder / "processor_config.json").exists() and not any(name.startswith("open_clip") for name in weights)
    )
    has_weights = any(name.startswith(("model", "pytorch_model")) for name in weights)
    return not (config and "auto_map" not in config and has_processor and has_weights)


def backbone_library(folder: Path) -> str | None:
    """`timm` or `transformers` for a vision backbone alone, and None for a checkpoint with a text tower."""
    if is_open_clip(folder) or not (folder / "config.json").exists():
        return None
    config = read_json(folder / "config.json")
    if {"text_config", "text_config_dict"} & config.keys() or config.get("model_type") in ("clip", "siglip", "siglip2"):
        return None
    return "timm" if "architecture" in config else "transformers"


def config_of(identity: Identity) -> dict[str, Any]:
    """Its transformers configuration. Empty if it has none."""
    with loading_errors(identity, f"`{identity.encoder}`"):
        return dict(read_json(fetch(identity) / "config.json"))
