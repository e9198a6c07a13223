"""`rollback` goes back to the model that `train` replaced."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from memesift._core.arguments import PathLike, checked
from memesift._core.errors import InputError
from memesift._core.tables import Tabular
from memesift.heads.model import Model
from memesift.heads.model_folder import PREVIOUS, finish_swap, loadable_model_in, model_in, put_in_use


@dataclass(frozen=True)
class ModelSummary:
    """This names a model, and says what it was trained on."""

    fingerprint: str
    head: str
    labels: int  # that it was trained on
    datasets: list[str]
    taught: int = 0  # the judge's labels that it was trained on, besides those

    @classmethod
    def of(cls, model: Model) -> Self:
        """Summarise a loaded model."""
        training = model.training
        return cls(
            fingerprint=model.fingerprint,
            head=model.head.title,
            labels=training.labels,
            datasets=training.datasets,
            taught=training.taught,
        )


@dataclass(frozen=True)
class RollbackReport(Tabular):
    """This says which model is in use after a rollback, and which one it replaced."""

    model: str
    in_use: ModelSummary
    previous: ModelSummary | None  # the one that was in use. None if that does not load


@checked
def rollback(*, model: PathLike) -> RollbackReport:
    """Swap the model in this folder with its predecessor. So a second call undoes the first."""
    folder = Path(model)
    if not finish_swap(folder):  # if a killed call began a swap, finishing it is the whole rollback
        if model_in(folder / PREVIOUS) is None or not (folder / "model.json").is_file():
            raise InputError(f"{folder}: has no previous model. `train` keeps one whenever it replaces a model.")
        put_in_use(folder, PREVIOUS)
    outgoing = loadable_model_in(folder / PREVIOUS)
    previous = ModelSummary.of(outgoing) if outgoing else None
    return RollbackReport(model=str(model), in_use=ModelSummary.of(Model.load(folder)), previous=previous)
