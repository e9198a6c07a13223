"""One model's folder makes a store's review queue, so that trying another model changes nobody's work."""

from functools import lru_cache
from pathlib import Path

from memesift.heads.model_folder import PREVIOUS, fingerprint_in
from memesift.store import Store

_BUILT_IN = "built-in"  # below the store, with the fingerprint: what is recorded for a model without a folder


def claim_queue(store: Store, folder: Path | None, fingerprint: str, *, by_force: bool = False) -> bool:
    """Tell whether the model in this folder, which has this fingerprint, makes the queue. Record it if none does yet.

    Where none is recorded, or that one has moved, it is the folder whose model made the latest decision.
    A built-in model has no folder, and gives way to the first trained one.
    """
    built_in = store.folder.resolve() / _BUILT_IN
    claimant = folder.resolve() if folder else built_in / fingerprint
    recorded = store.decisions.queue_model()
    if recorded == claimant:
        return True
    if by_force:
        is_free = True
    elif recorded and recorded.parent == built_in:
        is_free = folder is not None
    elif recorded and (recorded / "model.json").is_file():
        is_free = False
    else:
        is_free = store.decisions.latest_fingerprint() in (
            None,
            fingerprint,
            _previous_fingerprint(claimant, fingerprint),
        )
    if is_free:
        store.decisions.set_queue_model(claimant)
    return is_free


@lru_cache(8)
def _previous_fingerprint(folder: Path, fingerprint: str) -> str | None:
    """Return the fingerprint of the model that this folder held before its present one, if it held any.

    It is cached, since every batch asks for it. The present `fingerprint` serves only as the cache's key.
    """
    return fingerprint_in(folder / PREVIOUS)
