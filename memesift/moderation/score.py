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
from memesift._core.spelling import argument
from memesift._core.tables import RecordStream, Tabular
from memesift._core.text_files import UTF_8
from memesift._core.wording import counted
from memesift.embedder import registry
from memesift.heads.model import Model
from memesift.moderation.judges.judge import JudgeOptions, JudgeUse
from memesift.moderation.scoring.batch_evidence import Scored
from memesift.moderation.scoring.forgotten_inputs import ForgottenInputs
from memesift.moderation.scoring.journal import Journal, open_journal
from memesift.moderation.scoring.session import EarlierResults, ScoreOptions, ScoringSession, open_scoring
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
    """Return an iterator that gives each input's result, in order, as the work goes on. `.to_pandas()` collects them.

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
    A meme that a judge has flagged stays in the queue until a person gives a verdict, or a judge answers again.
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
    source_options = _source_options(images, dataset, columns, encoding, allow_empty=allow_empty)
    opened, notes = _open_sources(inputs, source_options, trained, store, since)
    for note in notes:
        log.warning("%s", note)

    def results() -> Generator[Result, None, None]:
        with open_scoring(trained, store, options, device) as scoring:
            _offer_to_queue(scoring, model, by_force=update_queue)
            tally = _Tally()
            for scored in _run_job(scoring, opened, progress):
                yield tally.count(scored.result)
            if scoring.judge:
                log.info("%s.", scoring.judge.use(tally.judged, tally.results))
            for note in scoring.notes() + _queue_notes(scoring):
                log.warning("%s", note)

    return RecordStream(results(), Result)


class _Tally:
    """A tally counts a job's results: in all, by decision, and those with a judge's answer."""

    def __init__(self) -> None:
        self.decisions: dict[str, int] = dict.fromkeys(DECISIONS, 0)
        self.judged = 0
        self.results = 0

    def count(self, result: Result) -> Result:
        """Count a result, and hand it back."""
        self.decisions[result.decision] += 1
        self.judged += result.judge is not None
        self.results += 1
        return result


def _offer_to_queue(scoring: ScoringSession, model: PathLike | None, *, by_force: bool) -> None:
    """Tell the session its model's folder, by which it claims the review queue. `by_force` claims it at once."""
    scoring.queue_folder = folder_of(model)
    if by_force and not scoring.claim_queue(by_force=True):
        raise InputError(
            f"{argument('update_queue', True)} needs a {argument('store')} that it can write to, "
            f"and no {argument('keep', False)}."
        )


def _queue_notes(scoring: ScoringSession) -> list[str]:
    """Return notes on where the store's review queue does not follow this job's results."""
    notes = []
    if scoring.kept_judge_flags:
        memes = counted(scoring.kept_judge_flags, "allowed meme stays", "allowed memes stay")
        notes.append(
            f"{memes} in the review queue, because a judge's earlier flag holds until a person gives a verdict "
            f"or a judge answers again. To ask one about every meme, add {argument('judge')} "
            f"and {argument('judge_share', 1)}"
        )
    if scoring.is_on_trial:
        notes.append(
            "another model makes this store's review queue, so this one changed no stored decision, and only new memes "
            f"got its own. To make the queue with this one from now on, add {argument('update_queue', True)}"
        )
    return notes


@dataclass(frozen=True)
class _StoredMemes:
    """This selects among the store's own memes, which a job scores in place of sources."""

    dataset: str | None
    since: datetime | None


def _source_options(
    images: PathLike | None, dataset: str | None, columns: Mapping[str, str] | None, encoding: str, *, allow_empty: bool
) -> SourceOptions:
    """Return the options for reading sources that are to be scored, whose labels don't matter."""
    return SourceOptions(
        images=Path(images) if images else None,
        dataset=dataset,
        columns=columns or {},
        encoding=encoding,
        labelled=False,
        allow_empty=allow_empty,
    )


def _open_sources(
    inputs: list[Input] | None,
    source_options: SourceOptions,
    model: Model,
    store: PathLike | None,
    since: str | timedelta | None,
) -> tuple[list[Source] | _StoredMemes, list[str]]:
    """Open the sources, or else choose among the store's own memes. Also return notes."""
    if inputs is None:
        if store is None or source_options.images or source_options.columns:
            raise InputError(
                f"Name some sources. Or name a {argument('store')} to score its memes, "
                f"without {argument('images')} and {argument('columns')}."
            )
        moment = None if since is None else arguments.moment("since", since)
        return _StoredMemes(dataset=source_options.dataset, since=moment), []
    if since is not None:
        raise InputError(f"{argument('since')} chooses among a store's own memes, so it takes no sources.")
    # A model may take captions from a captioner, or have been trained on given ones alone.
    encoders = [registry.encoder_of(feature) for feature in model.features.values()]
    column_encoders = [encoder for encoder in encoders if encoder.traits.column]
    needs_captions = any(not encoder.identity.revision for encoder in column_encoders)
    opened, notes = open_sources(inputs, replace(source_options, needs_captions=needs_captions))
    if store and not source_options.dataset:
        with Store(Path(store)) as target:
            keep_dataset_names(opened, target)
    has_captions = bool(column_encoders) and any(source.has_captions for source in opened)
    for encoder in column_encoders:
        if encoder.identity.revision and not encoder.identity.parents and has_captions:
            column = encoder.traits.column
            notes.append(f"the {column} column takes the place of the values of {encoder.identity.checkpoint}")
    return opened, notes


def _run_job(
    scoring: ScoringSession,
    sources: Sequence[Source] | _StoredMemes,
    progress: Progress | None,
    earlier_results: EarlierResults | None = None,
) -> Iterator[Scored]:
    """Yield the result of each meme of the sources, report progress, and compact the store at the end."""
    if isinstance(sources, _StoredMemes):
        memes = cast(Store, scoring.store).memes
        memes.check_datasets([] if sources.dataset is None else [sources.dataset])
        total = memes.count(sources.dataset, sources.since)
        results = scoring.run([chain.from_iterable(memes.pages(sources.dataset, sources.since))])
    else:
        is_piped = any(isinstance(source, Stream) for source in sources)
        total = 0 if is_piped else sum(source.size for source in sources)
        results = scoring.run(bursts(sources), earlier_results, total)
    for done, scored in enumerate(results, 1):
        yield scored
        if progress:
            progress(done, total)
    scoring.finish()


@dataclass(frozen=True)
class JobReport(Tabular):
    """This says what `write_scores` wrote, and what that took."""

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
    """Score as `score` does, into a `.jsonl`, `.csv` or `.parquet` file that appears when it is complete.

    The same call after a kill scores only the inputs that had no result yet, or an error. Errors are also logged.
    An input that the store has forgotten since the job first began gets no row. An earlier job's file is replaced,
    unless it has been edited.
    """
    path = Path(out)
    inputs = None if sources is None else inputs_of(sources)
    tally = _Tally()
    write = writer_for(path)
    if any(isinstance(given, Path) and given.resolve() == path.resolve() for given in inputs or ()):
        raise InputError(f"{argument('out', out)}: expected a file that is none of the sources")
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
        source_options = _source_options(images, dataset, columns, encoding, allow_empty=allow_empty)
        opened, notes = _open_sources(inputs, source_options, scoring.model, store, since)
        _offer_to_queue(scoring, model, by_force=update_queue)
        settings = _journal_settings(scoring, store, update_queue=update_queue)
        with open_journal(path, settings, scoring.options.began) as journal:
            if scoring.store:
                scoring.store.since = journal.began
            files.remove_partials(path.parent, glob.escape(path.name))
            forgotten = ForgottenInputs(scoring, [] if isinstance(opened, _StoredMemes) else opened)
            scored = _run_job(scoring, opened, progress, forgotten.without_forgotten(journal.earlier_results))
            # A store's own memes need no journal, since the cache is as quick.
            scored = _log_and_journal(scored, None if inputs is None else journal)
            with replacing_results(path) as file:
                write(file, map(tally.count, forgotten.filter_results(scored)), Result)
    return JobReport(
        out=str(path),
        results=tally.results,
        decisions=tally.decisions,
        resumed=journal.reused,
        encoded=scoring.encoded,
        notes=notes + scoring.notes() + _queue_notes(scoring) + forgotten.notes(),
        timing=scoring.stopwatch.timing(),
        judge=scoring.judge.use(tally.judged, tally.results) if scoring.judge else None,
    )


def _journal_settings(scoring: ScoringSession, store: PathLike | None, *, update_queue: bool) -> object:
    """Return all the settings that a result depends on. A resumed job reuses only results that were made under them."""
    options = scoring.options
    banks_version = scoring.store.banks.version() if scoring.store else None
    settings = (
        scoring.model.fingerprint,
        scoring.ocr.key,
        banks_version,
        str(store),
        options.keep,
        options.trust_text,
        options.explain,
        options.neighbours,
    )
    cascade = scoring.cascade
    judge_settings = (cascade.judge.identity.key, cascade.share) if cascade else None
    return settings, judge_settings, update_queue


def _log_and_journal(scored: Iterator[Scored], journal: Journal | None) -> Iterator[Scored]:
    """Pass the results on. On the way, log each error, and note each other new result in the journal."""
    for item in scored:
        if item.result.error:
            log.error("%s", item.result.error)
        elif item.meme and journal:
            journal.note(item.meme, item.result)
        yield item
