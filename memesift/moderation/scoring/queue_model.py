"""One model's folder makes a store's review queue, so that trying another model changes nobody's work."""

from functools import lru_cache
from pathlib import Path

from memesift.heads.model_folder import PREVIOUS, fingerprint_in
from memesift.store import Store


def claim_queue(store: Store, folder: Path, fingerprint: str, *, by_force: bool = False) -> bool:
    """Tell whether the model in this folder, which has this fingerprint, makes the queue. Record it if none does yet.

    Where none is recorded, or that one has moved, it is the folder whose model made the latest decision.
    """
    recorded = store.decisions.queue_model()
    if recorded == folder.resolve():
        return True
    if not by_force:
        if recorded and (recorded / "model.json").is_file():
            return False
        latest = store.decisions.latest_fingerprint()
        if latest and latest not in (fingerprint, _predecessor(folder.resolve(), fingerprint)):
            return False
    store.decisions.set_queue_model(folder)
    return True


@lru_cache(8)
def _predecessor(folder: Path, fingerprint: str) -> str | None:
    """Return the previous model's fingerprint. It is asked for at every batch, and changes with the one in use."""
    return fingerprint_in(folder / PREVIOUS)
