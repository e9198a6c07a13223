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

from memesift._core.errors import InputError, MemesiftError

if TYPE_CHECKING:
    from memesift.embedder.encoder import Encoder
    from memesift.embedder.registry import register_encoder
    from memesift.heads.contract import check_head
    from memesift.heads.head import Head
    from memesift.heads.registry import register_head
    from memesift.moderation.bank import Banks
    from memesift.moderation.explain import explain
    from memesift.moderation.score import score, write_scores
    from memesift.moderation.scoring.scorer import Scorer
    from memesift.moderation.teach import teach
    from memesift.pipeline.attribution.whole_split import explain_split
    from memesift.pipeline.audit import audit
    from memesift.pipeline.backup import backup
    from memesift.pipeline.check_encoder import check_encoder
    from memesift.pipeline.compare import compare
    from memesift.pipeline.embed import embed
    from memesift.pipeline.evaluate import evaluate
    from memesift.pipeline.export import export
    from memesift.pipeline.fetch import fetch
    from memesift.pipeline.forget import forget
    from memesift.pipeline.info import info
    from memesift.pipeline.label import label
    from memesift.pipeline.load import load
    from memesift.pipeline.load_model import load_model
    from memesift.pipeline.preview import preview
    from memesift.pipeline.results import Result
    from memesift.pipeline.rollback import rollback
    from memesift.pipeline.sample import sample
    from memesift.pipeline.similar import similar
    from memesift.pipeline.train import train
else:
    # `explain` is a subpackage and a function. Python binds a subpackage only on first import, so the function wins.
    importlib.import_module("memesift.explain")
    del globals()["explain"]

__all__ = [
    "Banks",
    "Encoder",
    "Head",
    "InputError",
    "MemesiftError",
    "Result",
    "Scorer",
    "audit",
    "backup",
    "check_encoder",
    "check_head",
    "compare",
    "embed",
    "evaluate",
    "explain",
    "explain_split",
    "export",
    "fetch",
    "forget",
    "info",
    "label",
    "load",
    "load_model",
    "preview",
    "register_encoder",
    "register_head",
    "rollback",
    "sample",
    "score",
    "similar",
    "teach",
    "train",
    "write_scores",
]
_MODULES = {  # the others are in `pipeline.NAME`
    "Banks": "moderation.bank",
    "Encoder": "embedder.encoder",
    "Head": "heads.head",
    "Result": "pipeline.results",
    "Scorer": "moderation.scoring.scorer",
    "check_head": "heads.contract",
    "explain": "moderation.explain",
    "explain_split": "pipeline.attribution.whole_split",
    "register_encoder": "embedder.registry",
    "register_head": "heads.registry",
    "score": "moderation.score",
    "teach": "moderation.teach",
    "write_scores": "moderation.score",
}


def __getattr__(name: str) -> object:
    """Import a public name on its first use, so that `memesift --help` does not wait for scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module 'memesift' has no attribute {name!r}")
    module = _MODULES.get(name, f"pipeline.{name}")
    return getattr(importlib.import_module(f"memesift.{module}"), name)


def __dir__() -> list[str]:
    return __all__
