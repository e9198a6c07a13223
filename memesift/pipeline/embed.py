"""`embed`: import memes into a store, and encode what it lacks."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from memesift.embedder.runner import Runner
from memesift.embedder.threads import prefetch
from memesift.errors import InputError
from memesift.pipeline import arguments
from memesift.pipeline.admit import Admissions
from memesift.pipeline.arguments import Names, PathLike, Progress
from memesift.pipeline.choose import choose_features, ocr_identity
from memesift.pipeline.engines import engine_named
from memesift.pipeline.featurise import Featuriser, Window, read_pictures
from memesift.pipeline.prompts import cache_built_in
from memesift.records import Identity, Problem
from memesift.sources.job import Reading, Source, open_sources
from memesift.sources.pipe import Pipe
from memesift.store import Store
from memesift.store.verify import drop_damaged


@dataclass(frozen=True)
class EmbedReport:
    read: int  # imported + rejected
    imported: int
    rejected: int
    encoded: int  # inputs run through an encoder
    memes: int  # in the store now
    features: list[str]
    problems: list[Problem]
    notes: list[str]


def embed(
    sources: PathLike | Iterable[PathLike] = (),
    *,
    store: PathLike,
    images: PathLike | None = None,
    dataset: str | None = None,
    split: str | None = None,
    features: Names = (),
    columns: Mapping[str, str] | None = None,
    positive: Names = (),
    strict: bool = False,
    repair: bool = False,
    fast: bool = False,
    device: str = "auto",
    engine: str = "local",
    progress: Progress | None = None,
) -> EmbedReport:
    """Import pictures, folders, archives and label files. Without sources, complete the store's own memes.

    `features` defaults to the store's own, and to `image` and `sbert` in a new one. Bad rows and pictures are
    listed in the report while the rest go on; with `strict` they raise `InputError` before any encoding.
    `repair` encodes damaged values again. `fast` takes the quick, lossy path for `image` and OCR.
    """
    began, make_featuriser = time.time(), engine_named(engine)
    reading = Reading(Path(images) if images else None, dataset, split, columns or {}, arguments.values(positive))
    opened, notes = open_sources(arguments.paths(sources), reading)
    if not opened and (images or dataset or split):
        raise InputError("--images, --dataset and --split describe sources, and none was named.")
    if repair and (opened or features):
        raise InputError("--repair works on the whole store. Run it without sources and --features.")
    if strict and any(isinstance(source, Pipe) for source in opened):
        raise InputError("--strict reads its sources twice, so it can't take standard input.")
    opened.sort(key=lambda source: not source.has_text)  # a text that one file gives spares another the OCR
    with Store(Path(store), create=bool(opened), since=began) as target:
        if strict:
            _refuse_problems(opened, target)
        requests, stored = arguments.features(features), target.features.named()
        if "caption" in requests and "caption" not in stored and opened and all(s.has_captions for s in opened):
            requests.remove("caption")
            notes.append("`caption` is taken from the caption column, so no captioner ran")
            chosen = choose_features(requests, stored, fast=fast) if requests else {}
        else:
            chosen = choose_features(requests, stored, fast=fast)
        if repair:
            notes.append(f"dropped {drop_damaged(target)} damaged values")
        ocr = ocr_identity(stored | chosen, fast=fast or None)
        featuriser = make_featuriser(chosen.values(), target, runner := Runner(device, ocr=ocr))
        admissions, read, problems = Admissions(target), 0, []
        streams = [admissions(read_pictures(source)) for source in opened] or [read_pictures(target.memes)]
        total = sum(source.size for source in opened) if opened else len(target.memes)
        relisted = frozenset(str(source.path.resolve()) for source in opened)
        with Store(target.folder, since=began) as writer:  # its own connection, so that a GPU need not wait for it

            def commit(window: Window) -> tuple[int, list[Problem]]:
                rejected = _commit(writer, window, chosen, relisted)
                writer.tidy_if_due()
                return len(window.results), rejected

            for stream in streams:
                for count, rejected in prefetch(
                    commit, featuriser.windows(stream), ahead=lambda: runner.on_gpu, threads=1
                ):
                    read += count
                    problems += rejected
                    if progress:
                        progress(read, total)
        # A `forget`, or a commit that lagged behind, may have dropped values that this job took for cached.
        if target.forgotten.any_since(began) or (runner.on_gpu and writer.has_dropped):
            for window in featuriser.windows(read_pictures(admissions.stored())):
                target.commit(window.memes, window.fresh)
        target.tidy()
        encoded, memes = featuriser.runner.encoded, len(target.memes)
        notes += admissions.notes + cache_built_in(target, featuriser.runner)
    return EmbedReport(read, read - len(problems), len(problems), encoded, memes, list(chosen), problems, notes)


def _commit(store: Store, window: Window, features: Mapping[str, Identity], relisted: frozenset[str]) -> list[Problem]:
    with store.catalog.writing():
        # Named only with their first values: a checkpoint that won't load must not take a name.
        for name, identity in features.items() if window.memes else ():
            store.features.name(name, identity, replace=identity.encoder == "ocr")
        stored = {(meme.dataset, meme.id) for meme in store.commit(window.memes, window.fresh, relisted)}
    return [
        result if isinstance(result, Problem) else result.problem("it was forgotten while this job ran")
        for result in window.results
        if isinstance(result, Problem) or (result.dataset, result.id) not in stored
    ]


def _refuse_problems(sources: Sequence[Source], store: Store) -> None:
    checker, admissions = Featuriser((), store, Runner()), Admissions(store)  # no features: it only decodes
    problems = [
        result
        for source in sources
        for window in checker.windows(admissions(read_pictures(source)))
        for result in window.results
        if isinstance(result, Problem)
    ]
    if problems:
        listing = "\n".join(map(str, problems))
        raise InputError(f"--strict: {len(problems)} inputs can't be used, so nothing was encoded.\n{listing}")
