"""Turn a checkpoint's name into a folder on disk and the exact revision in it."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from memesift._core.errors import CheckpointError, InputError, MemesiftError
from memesift._core.records import Identity
from memesift._core.spelling import argument
from memesift.embedder.checkpoints.hub import SETTINGS, WEIGHTS, read_json, snapshot

_LOCAL = "sha256:"


def resolve(checkpoint: str) -> tuple[str, str]:
    """Return a checkpoint's folder or its name on the hub, and its exact revision. Download it if need be.

    `checkpoint` is a folder, `owner/name` or `owner/name@revision`.
    """
    folder = Path(checkpoint).expanduser()
    if folder.is_dir():
        return str(folder.resolve()), _folder_revision(folder)
    name, _, revision = checkpoint.partition("@")
    if name.startswith((".", "~")) or folder.is_absolute() or name.count("/") > 1:
        raise InputError(f"{checkpoint}: no such checkpoint folder")
    return name, snapshot(name, revision or None).name


def folder_of(checkpoint: str) -> Path:
    """Return the folder that holds a checkpoint, and download it if need be."""
    location, revision = resolve(checkpoint)
    return Path(location) if revision.startswith(_LOCAL) else snapshot(location, revision)


def fetch(identity: Identity) -> Path:
    """Return the folder that holds exactly this identity's revision. A local folder that has changed is refused."""
    if not identity.revision.startswith(_LOCAL):
        return snapshot(identity.checkpoint, identity.revision)
    folder = Path(identity.checkpoint)
    if not folder.is_dir():
        raise CheckpointError(f"{folder}: the checkpoint folder of `{identity.encoder}` is gone. Put it back.")
    if _folder_revision(folder) != identity.revision:
        new_feature = argument("features", f"{identity.encoder}.new={folder}")
        raise CheckpointError(
            f"{folder}: its files have changed since `{identity.encoder}` was embedded, so new values would not "
            f"fit the old. Restore them, or embed under a new name: {new_feature}"
        )
    return folder


@contextmanager
def loading_errors(identity: Identity, purpose: str) -> Iterator[None]:
    """Report whatever goes wrong inside as a `CheckpointError`: the checkpoint can't be loaded as `purpose`."""
    try:
        yield
    except MemesiftError:
        raise
    except Exception as error:  # a folder of someone's files can fail in any way
        raise CheckpointError(f"Can't load {identity.checkpoint} as {purpose}: {error}") from error


def hash_files(root: Path, files: Iterable[Path]) -> str:
    """Return a revision that stands for these files' contents and their paths below `root`."""
    lines = []
    for file in files:
        digest = _hash_file(file, file.stat().st_ctime_ns)
        lines.append(f"{file.relative_to(root).as_posix()} {digest}")
    return _LOCAL + hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()


@cache
def _hash_file(file: Path, change_time: int) -> str:
    """Return a file's SHA-256. `change_time` is there for the cache, so that a changed file is hashed again."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _folder_revision(folder: Path) -> str:
    """Hash the settings and weights in a checkpoint's folder, and refuse a folder without weights."""
    files = []
    for file in folder.rglob("*"):
        is_hidden = file.relative_to(folder).parts[0].startswith(".")
        if file.suffix in SETTINGS + WEIGHTS and not is_hidden:
            files.append(file)
    if not any(file.suffix in WEIGHTS for file in files):
        raise InputError(f"{folder}: not a checkpoint, since it holds no .safetensors or .bin weights")
    return hash_files(folder, files)


def is_open_clip(folder: Path) -> bool:
    """Tell whether a checkpoint is to be loaded with OpenCLIP.

    Where it has both formats, transformers' is taken if that is whole and needs no code of its own.
    """
    if not (folder / "open_clip_config.json").exists():
        return False
    config = read_json(folder / "config.json")
    weights = [file.name for file in folder.iterdir() if file.suffix in WEIGHTS]
    has_processor = (folder / "preprocessor_config.json").exists()
    if not any(name.startswith("open_clip") for name in weights):
        has_processor |= (folder / "processor_config.json").exists()
    has_weights = any(name.startswith(("model", "pytorch_model")) for name in weights)
    transformers_can_load = config and "auto_map" not in config and has_processor and has_weights
    return not transformers_can_load


def backbone_library(folder: Path) -> str | None:
    """Return `timm` or `transformers` for a vision backbone alone, and None for a checkpoint with a text tower."""
    if is_open_clip(folder) or not (folder / "config.json").exists():
        return None
    config = read_json(folder / "config.json")
    has_text_config = "text_config" in config or "text_config_dict" in config
    if has_text_config or config.get("model_type") in ("clip", "siglip", "siglip2"):
        return None
    return "timm" if "architecture" in config else "transformers"


def config_of(identity: Identity) -> dict[str, Any]:
    """Return a checkpoint's transformers configuration, which is empty if it has none."""
    with loading_errors(identity, f"`{identity.encoder}`"):
        return dict(read_json(fetch(identity) / "config.json"))
