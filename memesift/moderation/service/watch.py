"""Take up a model that has changed in its folder, unless the new one is damaged."""

import logging
import threading
from pathlib import Path

from memesift._core.errors import MemesiftError
from memesift.heads.model import Model
from memesift.moderation.scoring.session import ScoringSession

log = logging.getLogger(__name__)


def state_of(folder: Path | None) -> object:
    """It changes with any of the model's files, so one that is copied in piece by piece is tried again."""
    if folder is None:
        return None
    try:
        files = [folder / "model.json", *sorted(folder.glob("head-*.safetensors"))]
        return [(stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in map(Path.stat, files)]
    except OSError:
        return None


class ModelWatch:
    def __init__(self, folder: Path | None, scoring: ScoringSession, state: object) -> None:
        """`state` is that of the folder before the model in use was read. A built-in model has no folder."""
        self.folder = folder
        self._scoring = scoring
        self._state = state
        self._lock = threading.Lock()

    def refresh(self) -> None:
        with self._lock:
            state = state_of(self.folder)
            if state == self._state or self.folder is None:
                return
            self._state = state
            try:
                self._scoring.use(model := Model.load(self.folder), load=True)
            except MemesiftError as error:
                log.error("Still serving the model %s: %s", self._scoring.model.fingerprint, error)
            else:
                log.info("Now serving the model %s", model.fingerprint)
