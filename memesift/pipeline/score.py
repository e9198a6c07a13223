"""`score`: embed and judge new memes with a model."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

from memesift.embedder.runner import Runner
from memesift.errors import InputError
from memesift.heads.model import Model
from memesift.pipeline import arguments
from memesift.pipeline.arguments import PathLike, Progress
from memesift.pipeline.cached import as_input
from memesift.pipeline.featurise import Featuriser, Window, read_pictures
from memesift.records import Array, Meme, Problem
from memesift.sources.job import Reading, Source, open_sources
from memesift.sources.pictures import DECODER_VERSION
from memesift.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    id: str | None  # None for a row that is too broken to have one
    decision: Literal["allow", "review", "block", "error"]
    score: float | None = None
    calibrated: bool | None = None  # whether the score is a probability, or only ranks
    classes: dict[str, float] | None = None  # each one's probability, for a target that is not 1 or 0
    text: str | None = None
    text_source: Literal["given", "ocr"] | None = None
    picture: str | None = None
    error: str | None = None


def score(
    sources: PathLike | Iterable[PathLike],
    *,
    model: PathLike | Model,
    store: PathLike | None = None,
    images: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> Iterator[Result]:
    """One result for each input, in order, as the work goes on. A `store` is only read, as a cache."""
    trained = load_model(model)
    reading = Reading(images=Path(images) if images else None, columns=columns or {}, labelled=False)
    opened, notes = open_sources(arguments.paths(sources), reading)
    captioners = [i for i in trained.features.values() if i.encoder == "caption" and i.revision and not i.parents]
    if captioners and any(source.has_captions for source in opened):
        notes.append(f"the caption column takes the place of the captions of {captioners[0].checkpoint}")
    for note in notes:
        log.warning("%s", note)
    return _stream(opened, trained, Path(store) if store else None, device, progress)


def load_model(model: PathLike | Model) -> Model:
    """For use on pictures that this version decodes."""
    trained = model if isinstance(model, Model) else Model.load(model)
    if any(identity.decoder not in (None, DECODER_VERSION) for identity in trained.features.values()):
        raise InputError("This model's pictures were decoded by another version of memesift. Use that version.")
    return trained


def _stream(
    sources: Sequence[Source], model: Model, store: Path | None, device: str, progress: Progress | None
) -> Iterator[Result]:
    done, total = 0, sum(source.size for source in sources)
    with Store(store) if store else nullcontext() as cache:
        featuriser = Featuriser(model.features.values(), cache, Runner(device))
        for window in featuriser.windows(read_pictures(chain(*sources))):
            rows = iter(_probabilities(model, featuriser, window))
            for item in window.results:
                yield _failed(item) if isinstance(item, Problem) else _judged(item, next(rows), model)
            done += len(window.results)
            if progress:
                progress(done, total)


def _probabilities(model: Model, featuriser: Featuriser, window: Window) -> list[Array | None]:
    values = {name: featuriser.values(window, identity) for name, identity in model.features.items()}
    whole = [place for place, row in enumerate(zip(*values.values(), strict=True)) if all(row)]
    inputs = {
        name: as_input(identity, [value for place in whole if (value := values[name][place])])
        for name, identity in model.features.items()
    }
    rows = dict(zip(whole, model.probabilities(inputs), strict=True)) if whole else {}
    return [rows.get(place) for place in range(len(window.memes))]


def _failed(problem: Problem) -> Result:
    return Result(problem.id, "error", error=str(problem))


def _judged(meme: Meme, probabilities: Array | None, model: Model) -> Result:
    if probabilities is None:
        return _failed(meme.problem("its features left the store while this job ran. Score it again."))
    score = float(model.target.scores(probabilities[None])[0])
    if not 0 <= score <= 1:
        return _failed(meme.problem("the model gave no finite score"))
    return Result(
        id=meme.id,
        decision=model.thresholds.decide(score),
        score=score,
        calibrated=model.calibration is not None,
        classes=None
        if model.target.is_binary
        else dict(zip(model.target.classes, probabilities.tolist(), strict=True)),
        text=meme.text,
        text_source=meme.text_source,
        picture=str(meme.picture),
    )
