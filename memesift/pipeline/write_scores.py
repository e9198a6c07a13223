"""`score --out`: a job that writes one file, and resumes after a kill."""

import glob
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from memesift import files
from memesift.errors import InputError
from memesift.heads.model import Model
from memesift.pipeline import arguments
from memesift.pipeline.arguments import PathLike, Progress
from memesift.pipeline.extraction.timing import Timing
from memesift.pipeline.journal import open_journal
from memesift.pipeline.outputs import writer_for
from memesift.pipeline.results import DECISIONS, Result
from memesift.pipeline.score import open_for_scoring, run_job
from memesift.pipeline.scoring import Wishes, open_scoring

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobReport:
    out: str
    results: int
    decisions: dict[str, int]
    resumed: int  # results that an earlier run had
    encoded: int  # inputs run through an encoder
    notes: list[str]
    timing: Timing = field(compare=False)


def write_scores(
    sources: PathLike | Iterable[PathLike],
    *,
    out: PathLike,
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
) -> JobReport:
    """As `score`, into a `.jsonl`, `.csv` or `.parquet` file that appears when it is complete.

    The same call after a kill scores only the inputs that had no result yet, or an error. Errors are also logged.
    """
    path, named, counts = Path(out), arguments.paths(sources), dict.fromkeys(DECISIONS, 0)
    write = writer_for(path)
    if path.resolve() in map(Path.resolve, named):
        raise InputError(f"--out {out}: expected a file that is none of the sources")
    with open_scoring(
        Model.load(model), store, Wishes(keep, explain, neighbours, ocr, fast, engine), device
    ) as scoring:
        opened, notes = open_for_scoring(named, scoring.model, images, dataset, columns)
        banks = scoring.store.banks.version() if scoring.store else None
        settings = scoring.model.fingerprint, scoring.ocr.key, banks, str(store), keep, explain, neighbours
        with open_journal(path, settings, scoring.wishes.began) as journal:
            if scoring.store:
                scoring.store.since = journal.began
            files.remove_partials(path.parent, glob.escape(path.name))

            def results() -> Iterator[Result]:
                for meme, result in run_job(scoring, opened, progress, journal.recall):
                    if result.error:
                        log.error("%s", result.error)
                    elif meme:
                        journal.note(meme, result)
                    counts[result.decision] += 1
                    yield result

            with files.replacing(path) as file:
                write(file, results())
    timing = scoring.stopwatch.timing()
    return JobReport(str(path), sum(counts.values()), counts, journal.recalled, scoring.encoded, notes, timing)
