"""`score`: embed and judge new memes with a model."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from memesift.embedder import registry
from memesift.heads.model import Model
from memesift.pipeline import arguments
from memesift.pipeline.arguments import PathLike, Progress
from memesift.pipeline.results import Result
from memesift.pipeline.scoring import Recall, Scoring, Wishes, open_scoring
from memesift.records import Meme
from memesift.sources.job import Reading, Source, bursts, open_sources
from memesift.sources.pipe import Pipe

log = logging.getLogger(__name__)


def score(
    sources: PathLike | Iterable[PathLike],
    *,
    model: PathLike,
    store: PathLike | None = None,
    keep: bool = True,
    images: PathLike | None = None,
    dataset: str | None = None,
    columns: Mapping[str, str] | None = None,
    explain: bool = False,
    neighbours: int = 0,
    ocr: PathLike | None = None,
    fast: bool = False,
    device: str = "auto",
    engine: str = "local",
    progress: Progress | None = None,
) -> Iterator[Result]:
    """One result for each input, in order, as the work goes on.

    A `store` gives cached features and banks, and new memes are added to it unless `keep` is off. `explain` adds the
    cached explanation, and `neighbours` so many of the nearest labelled memes. `ocr` is a folder of other OCR models.
    `fast` takes the quick, lossy path for `image` and OCR, whichever the model was trained on.
    """
    wishes, trained = Wishes(keep, explain, neighbours, ocr, fast, engine), Model.load(model)
    opened, notes = open_for_scoring(sources, trained, images, dataset, columns)
    for note in notes:
        log.warning("%s", note)

    def results() -> Iterator[Result]:
        with open_scoring(trained, store, wishes, device) as scoring:
            yield from (result for _, result in run_job(scoring, opened, progress))

    return results()


def open_for_scoring(
    sources: PathLike | Iterable[PathLike],
    model: Model,
    images: PathLike | None,
    dataset: str | None,
    columns: Mapping[str, str] | None,
) -> tuple[list[Source], list[str]]:
    reading = Reading(Path(images) if images else None, dataset, columns=columns or {}, labelled=False)
    opened, notes = open_sources(arguments.paths(sources), reading)
    for encoder in map(registry.encoder_of, model.features.values()):
        made = encoder.identity.revision and not encoder.identity.parents
        if encoder.column and made and any(source.has_captions for source in opened):
            notes.append(f"the {encoder.column} column takes the place of the values of {encoder.identity.checkpoint}")
    return opened, notes


def run_job(
    scoring: Scoring, sources: Sequence[Source], progress: Progress | None, recall: Recall | None = None
) -> Iterator[tuple[Meme | None, Result]]:
    total = 0 if any(isinstance(source, Pipe) for source in sources) else sum(source.size for source in sources)
    for done, pair in enumerate(scoring.run(bursts(sources), recall, total), 1):
        yield pair
        if progress:
            progress(done, total)
    scoring.finish()
