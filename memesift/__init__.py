"""Find hateful memes: embed a collection once, then train, score and search on a CPU.

The names in `__all__`, and the fields of the records that they return, are the public API.
Every submodule is private.
"""

import importlib
import os
from typing import TYPE_CHECKING

# Both report to their makers by default, and read these settings once, when they are imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from memesift.errors import InputError, MemesiftError

if TYPE_CHECKING:
    from memesift.pipeline.audit import audit
    from memesift.pipeline.bank import Banks
    from memesift.pipeline.compare import compare
    from memesift.pipeline.embed import embed
    from memesift.pipeline.evaluate import evaluate
    from memesift.pipeline.explain import explain
    from memesift.pipeline.explain_split import explain_split
    from memesift.pipeline.export import export
    from memesift.pipeline.forget import forget
    from memesift.pipeline.info import info
    from memesift.pipeline.label import label
    from memesift.pipeline.results import Result
    from memesift.pipeline.score import score
    from memesift.pipeline.scorer import Scorer
    from memesift.pipeline.similar import similar
    from memesift.pipeline.train import train
    from memesift.pipeline.write_scores import write_scores
else:
    # `explain` is a room and a verb. Python binds a subpackage's name only at its first import, so the verb gets it.
    importlib.import_module("memesift.explain")
    del globals()["explain"]

__all__ = [
    "Banks",
    "InputError",
    "MemesiftError",
    "Result",
    "Scorer",
    "audit",
    "compare",
    "embed",
    "evaluate",
    "explain",
    "explain_split",
    "export",
    "forget",
    "info",
    "label",
    "score",
    "similar",
    "train",
    "write_scores",
]
_HOMES = {"Banks": "bank", "Result": "results", "Scorer": "scorer"}


def __getattr__(name: str) -> object:
    """Import on first use, so that `memesift --help` does not wait for scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module 'memesift' has no attribute {name!r}")
    return getattr(importlib.import_module(f"memesift.pipeline.{_HOMES.get(name, name)}"), name)


def __dir__() -> list[str]:
    return __all__
