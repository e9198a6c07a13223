"""Find the folders that hold a checkpoint's files, to copy them to another host."""

from pathlib import Path

from memesift._core.records import Identity
from memesift.embedder.encoders.ocr import Ocr


def folders_of(identity: Identity) -> list[Path]:
    """Return the folders on this host that hold a feature's checkpoint, which must have been downloaded already."""
    from huggingface_hub.constants import HF_HUB_CACHE

    if Path(identity.checkpoint).is_absolute():
        return [Path(identity.checkpoint)]
    if identity.revision.startswith("sha256:") and identity.encoder != Ocr.name:
        from memesift.embedder.checkpoints import timm_models

        return [timm_models.weights_folder()]
    cache = Path(HF_HUB_CACHE).resolve()
    commits = identity.revision.split("+")
    snapshots = [folder for folder in cache.glob("models--*/snapshots/*") if folder.name in commits]
    # A snapshot's files are links, to its repository's blobs or to those that all repositories share.
    top_folders = set()
    for snapshot in snapshots:
        for link in snapshot.rglob("*"):
            for file in (link, link.resolve()):
                if file.is_relative_to(cache):
                    top_folders.add(cache / file.relative_to(cache).parts[0])
    return sorted(top_folders)
