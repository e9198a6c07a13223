"""`score`: decide on new memes with a model, as a stream of results or as a resumable job that writes a file."""

import glob
import logging
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import cast

from memesift._core import arguments, files
from memesift._core.arguments import PathLike, Progress, checked
from memesift._core.errors import InputError
from memesift._core.tables import RecordStream, Tabular
from memesift._core.text_files import UTF_8
from memesift.embedder import registry
from memesift.heads.model import Model
from memesift.moderation.judges.judge import JudgeOptions, JudgeUse
from memesift.moderation.scoring.forgotten_inputs import ForgottenInputs
from memesift.moderation.scoring.journal import open_journal
from memesift.moderation.scoring.session import Recall, Scored, ScoreOptions, ScoringSession, open_scoring
from memesift.pipeline.built_in import choose_model, folder_of
from memesift.pipeline.decide import DECISIONS
from memesift.pipeline.engine.ids import keep_dataset_names
from memesift.pipeline.engine.timing import Timing
from memesift.pipeline.result_files import refuse_if_edited, replacing_results, writer_for
from memesift.pipeline.results import Result
from memesift.sources.inputs import Input, Sources, inputs_of
from memesift.sources.opening import Source, SourceOptions, bursts, open_sources
from memesift.sources.streams import Stream
from memesift.store import Store

log = logging.getLogger(__name__)


@checked
def score(
    sources: Sources | None = None,
    *,
    model: PathLike | None = None,
    policy: PathLike | None = None,
    store: PathLike | None = None,
    keep: bool = True,
    images: PathLike | None = None,
    dataset: str | None = None,
    since: str | timedelta | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str = UTF_8,
    allow_empty: bool = False,
    trust_text: bool = False,
    explain: bool = False,
    neighbours: int = 0,
    ocr: PathLike | None = None,
    fast: bool = False,
    judge: PathLike | None = None,
    judge_share: float | str | None = None,
    judge_model: str | None = None,
    judge_policy: PathLike | None = None,
    judge_prompt: PathLike | None = None,
    update_queue: bool = False,
    device: str = "auto",
    engine: str = "local",
    progress: Progress | None = None,
) -> RecordStream[Result]:
    """An iterator with one result for each input, in order, as the work goes on. `.to_pandas()` collects them.

    `sources` are paths, or a pandas DataFrame, an Arrow table or an iterable of dicts, as for `embed`.

    Without a `model` it takes a built-in one: that which suits the store, or else the default. `model="multilingual"`
    names the other. `policy` is a file that swaps a built-in model's policy.

    OCR reads every image, and a given text is scored beside what it reads. With `trust_text`, a given text takes the
    place of OCR: use that only for texts that you transcribed yourself.

    A `store` gives cached features and banks, and new memes are added to it unless `keep` is off. `explain` adds the
    cached explanation, and `neighbours` so many of the nearest labelled memes. `ocr` names languages to read, such as
    "ru,ar", or a folder of OCR models. `fast` takes the quick, lossy path for `image` and OCR, whichever the model was
    trained on. Sources without any meme raise `InputError`, unless `allow_empty`.

    `judge` is a model server's address, or an NLI or vision-language checkpoint. It decides the `judge_share` (10%) of
    memes that are likeliest to matter. For a server, `judge_model` names one of its models, `judge_policy` is a file
    with a policy in prose, and `judge_prompt` one with the whole prompt. The key is read from `MEMESIFT_JUDGE_KEY`.

    Without `sources`, it scores the store's own memes from its cache: those of `dataset`, and of the last "7d" with
    `since`. Unless `keep` is off, the store holds each meme's latest decision, for the review queue. Only the first
    model's folder to score into a store changes those decisions, until `update_queue` gives that part to another.
    """
    options = ScoreOptions(
        keep=keep,
        trust_text=trust_text,
        explain=explain,
        neighbours=neighbours,
        ocr=ocr,
        fast=fast,
        engine=engine,
        judge=JudgeOptions(judge=judge, share=judge_share, model=judge_model, policy=judge_policy, prompt=judge_prompt),
    )
    trained = choose_model(model, policy, store, device)
    inputs = None if sources is None else inputs_of(sources)
    reading = _reading(images, dataset, columns, encoding, allow_empty=allow_empty)
    opened, notes = open_for_scoring(inputs, reading, trained, store, since)
    for note in notes:
        log.warning("%s", note)

    def results() -> Generator[Result, None, None]:
        with open_scoring(trained, store, options, device) as scoring:
            _offer_to_queue(scoring, model, by_force=update_queue)
            tally = _Tally()
            yield from map(tally.count, (scored.result for scored in run_job(scoring, opened, progress)))
            if scoring.judge:
                log.info("%s.", scoring.judge.use(tally.judged, tally.results))
            for note in scoring.notes() + _trial_notes(scoring):
                log.warning("%s", note)

    return RecordStream(results(), Result)


class _Tally:
    def __init__(self) -> None:
        self.decisions: dict[str, int] = dict.fromkeys(DECISIONS, 0)
        self.judged = 0
        self.results = 0

    def count(self, result: Result) -> Result:
        self.decisions[result.decision] += 1
        self.judged += result.judge is not None
        self.results += 1
        return result


def _offer_to_queue(scoring: ScoringSession, model: PathLike | None, *, by_force: bool) -> None:
    scoring.queue_folder = folder_of(model)
    if by_force and not scoring.claim_queue(by_force=True):
        raise InputError("--update-queue needs a --store that it can write to, and no --no-keep.")


def _trial_notes(scoring: ScoringSession) -> list[str]:
    if not scoring.is_on_trial:
        return []
    return [
        "another model makes this store's review queue, so this one changed no stored decision, and only new memes "
        "got its own. To make the queue with this one from now on, add --update-queue"
    ]


@dataclass(frozen=True)
class Stored:
    """The store's own memes, in place of sources."""

    dataset: str | None
    since: datetime | None


def _reading(
    images: PathLike | None, dataset: str | None, columns: Mapping[str, str] | None, encoding: str, *, allow_empty: bool
) -> SourceOptions:
    return SourceOptions(
        images=Path(images) if images else None,
        dataset=dataset,
        columns=columns or {},
        encoding=encoding,
        labelled=False,
        allow_empty=allow_empty,
    )


def open_for_scoring(
    inputs: list[Input] | None,
    reading: SourceOptions,
    model: Model,
    store: PathLike | None,
    since: str | timedelta | None,
) -> tuple[list[Source] | Stored, list[str]]:
    """Open the sources, or else choose among the store's own memes. Also return notes."""
    if inputs is None:
        if store is None or reading.images or reading.columns:
            raise InputError("Name some sources. Or name a --store to score its memes, without --images and --column.")
        return Stored(reading.dataset, None if since is None else arguments.moment("since", since)), []
    if since is not None:
        raise InputError("--since chooses among a store's own memes, so it takes no sources.")
    # A model may take captions from a captioner, or have been trained on given ones alone.
    takers = [one for one in map(registry.encoder_of, model.features.values()) if one.traits.column]
    needs_captions = any(not encoder.identity.revision for encoder in takers)
    opened, notes = open_sources(inputs, replace(reading, needs_captions=needs_captions))
    if store and not reading.dataset:
        with Store(Path(store)) as target:
            keep_dataset_names(opened, target)
    for encoder in takers:
        if encoder.identity.revision and not encoder.identity.parents and any(one.has_captions for one in opened):
            column = encoder.traits.column
            notes.append(f"the {column} column takes the place of the values of {encoder.identity.checkpoint}")
    return opened, notes


def run_job(
    scoring: ScoringSession, sources: Sequence[Source] | Stored, progress: Progress | None, recall: Recall | None = None
) -> Iterator[Scored]:
    if isinstance(sources, Stored):
        memes = cast(Store, scoring.store).memes
        memes.check_datasets([] if sources.dataset is None else [sources.dataset])
        total = memes.count(sources.dataset, sources.since)
        results = scoring.run([chain.from_iterable(memes.pages(sources.dataset, sources.since))])
    else:
        is_piped = any(isinstance(source, Stream) for source in sources)
        total = 0 if is_piped else sum(source.size for source in sources)
        results = scoring.run(bursts(sources), recall, total)
    for done, scored in enumerate(results, 1):
        yield scored
        if progress:
            progress(done, total)
    scoring.finish()


@dataclass(frozen=True)
class JobReport(Tabular):
    out: str
    results: int
    decisions: dict[str, int]
    resumed: int  # results that an earlier run had
    encoded: int  # inputs run through an encoder
    notes: list[str]
    timing: Timing = field(compare=False)
    judge: JudgeUse | None = None


@checked
def write_scores(
    sources: Sources | None = None,
    *,
    out: PathLike,
    model: PathLike | None = None,
    policy: PathLike | None = None,
    store: PathLike | None = None,
    keep: bool = True,
    images: PathLike | None = None,
    dataset: str | None = None,
    since: str | timedelta | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str = UTF_8,
    allow_empty: bool = False,
    trust_text: bool = False,
    explain: bool = False,
    neighbours: int = 0,
    ocr: PathLike | None = None,
    fast: bool = False,
    judge: PathLike | None = None,
    judge_share: float | str | None = None,
    judge_model: str | None = None,
    judge_policy: PathLike | None = None,
    judge_prompt: PathLike | None = None,
    update_queue: bool = False,
    device: str = "auto",
    engine: str = "local",
    progress: Progress | None = None,
) -> JobReport:
    """As `score`, into a `.jsonl`, `.csv` or `.parquet` file that appears when it is complete.

    The same call after a kill scores only the inputs that had no result yet, or an error. Errors are also logged.
    An input that the store has forgotten since the job first began gets no row. An earlier job's file is replaced,
    unless it has been edited.
    """
    path = Path(out)
    named = None if sources is None else inputs_of(sources)
    tally = _Tally()
    write = writer_for(path)
    if any(isinstance(given, Path) and given.resolve() == path.resolve() for given in named or ()):
        raise InputError(f"--out {out}: expected a file that is none of the sources")
    refuse_if_edited(path)
    options = ScoreOptions(
        keep=keep,
        trust_text=trust_text,
        explain=explain,
        neighbours=neighbours,
        ocr=ocr,
        fast=fast,
        engine=engine,
        judge=JudgeOptions(judge=judge, share=judge_share, model=judge_model, policy=judge_policy, prompt=judge_prompt),
    )
    with open_scoring(choose_model(model, policy, store, device), store, options, device) as scoring:
        reading = _reading(images, dataset, columns, encoding, allow_empty=allow_empty)
        opened, notes = open_for_scoring(named, reading, scoring.model, store, since)
        _offer_to_queue(scoring, model, by_force=update_queue)
        banks = scoring.store.banks.version() if scoring.store else None
        settings = scoring.model.fingerprint, scoring.ocr.key, banks, str(store), keep, trust_text, explain, neighbours
        judging = scoring.cascade and (scoring.cascade.judge.identity.key, scoring.cascade.share)
        with open_journal(path, (settings, judging, update_queue), scoring.options.began) as journal:
            if scoring.store:
                scoring.store.since = journal.began
            files.remove_partials(path.parent, glob.escape(path.name))

            erased = ForgottenInputs(scoring, [] if isinstance(opened, Stored) else opened)

            def noted() -> Iterator[Scored]:
                for scored in run_job(scoring, opened, progress, erased.recalling(journal.recall)):
                    if scored.result.error:
                        log.error("%s", scored.result.error)
                    elif scored.meme and named is not None:  # the cache is as quick as the journal
                        journal.note(scored.meme, scored.result)
                    yield scored

            with replacing_results(path) as file:
                write(file, map(tally.count, erased.without(noted())), Result)
    return JobReport(
        out=str(path),
        results=tally.results,
        decisions=tally.decisions,
        resumed=journal.recalled,
        encoded=scoring.encoded,
        notes=notes + scoring.notes() + _trial_notes(scoring) + erased.notes(),
        timing=scoring.stopwatch.timing(),
        judge=scoring.judge.use(tally.judged, tally.results) if scoring.judge else None,
    )
