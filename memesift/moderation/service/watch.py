"""Take up a model that has changed in its folder, unless the new one is damaged."""

import logging
import threading
from pathlib import Path

from memesift._core.errors import MemesiftError
from memesift.heads.model import Model
from memesift.moderation.scoring.session import ScoringSession

log = logging.getLogger(__name__)


def folder_state(folder: Path | None) -> object:
    """Return a value that changes whenever one of the model's files does, or None if there is no model to read.

    It covers every file, so that a model that is copied in piece by piece is tried again.
    """
    if folder is None:
        return None
    try:
        files = [folder / "model.json", *sorted(folder.glob("head-*.safetensors"))]
        stats = [file.stat() for file in files]
    except OSError:
        return None
    return [(stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in stats]


class ModelWatch:
    """A watch keeps a scoring session on the model that its folder holds now."""

    def __init__(self, folder: Path | None, scoring: ScoringSession, state: object) -> None:
        """Watch `folder`, which is None for a built-in model. `state` is its state before the model was read."""
        self.folder = folder
        self._scoring = scoring
        self._state = state
        self._lock = threading.Lock()

    def refresh(self) -> None:
        """Load the folder's model if its files have changed. If it is damaged, log that and keep the model in use."""
        with self._lock:
            state = folder_state(self.folder)
            if state == self._state or self.folder is None:
                return
            self._state = state
            try:
                model = Model.load(self.folder)
                self._scoring.use(model, load=True)
            except MemesiftError as error:
                log.error("Still serving the model %s: %s", self._scoring.model.fingerprint, error)
            else:
                log.info("Now serving the model %s", model.fingerprint)
