"""`embed` imports memes into a store, and encodes what it lacks."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from memesift._core import arguments
from memesift._core.arguments import Names, PathLike, Progress, checked
from memesift._core.errors import InputError
from memesift._core.records import Identity, PolicyText, Problem, Role
from memesift._core.spelling import argument
from memesift._core.tables import Tabular
from memesift._core.text_files import UTF_8
from memesift._core.wording import counted
from memesift.embedder import registry
from memesift.embedder.runner import Runner
from memesift.heads.policy_file import read_policy
from memesift.pipeline.engine.batch import Item
from memesift.pipeline.engine.engine import Engine, executor_named
from memesift.pipeline.engine.feature_specs import choose_features, ocr_identity
from memesift.pipeline.engine.ids import IdResolver, keep_dataset_names
from memesift.pipeline.engine.imported_vectors import check_fits, import_vectors, open_vectors
from memesift.pipeline.engine.timing import Stopwatch, Timing
from memesift.pipeline.engine.writer import Writer
from memesift.pipeline.training.policy_vectors import cache_built_in
from memesift.pipeline.views.viewer import Viewer
from memesift.pipeline.views.whole import whole_viewer
from memesift.sources.inputs import Sources, inputs_of
from memesift.sources.opening import Source, SourceOptions, bursts, count_memes, in_order_of_import, open_sources
from memesift.sources.streams import Stream
from memesift.store import Store
from memesift.store.verify import drop_damaged


@dataclass(frozen=True)
class EmbedReport(Tabular):
    """This says what `embed` imported and encoded, and which inputs it could not use."""

    read: int  # imported + rejected
    imported: int
    rejected: int
    encoded: int  # inputs run through an encoder
    memes: int  # in the store now
    features: list[str]
    problems: list[Problem]
    notes: list[str]
    timing: Timing = field(compare=False)
    vectors: int = 0  # rows of `vectors` that were imported


@dataclass
class _ImportOutcome:
    """This says how the import of the sources' rows went."""

    read: int = 0
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@checked
def embed(
    sources: Sources = (),
    *,
    store: PathLike,
    images: PathLike | None = None,
    dataset: str | None = None,
    split: str | None = None,
    features: Names = (),
    policy: PathLike | None = None,
    vectors: Mapping[str, Any] | None = None,
    ids: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    positive: Names = (),
    encoding: str = UTF_8,
    strict: bool = False,
    allow_empty: bool = False,
    repair: bool = False,
    ocr: PathLike | None = None,
    fast: bool = False,
    whole_images: bool = False,
    device: str = "auto",
    engine: str = "local",
    progress: Progress | None = None,
) -> EmbedReport:
    """Import images, folders, archives, label files or a data frame. Without sources, complete the store's own memes.

    In place of a pandas DataFrame, an Arrow table or an iterable of dicts will do. Their images are paths, bytes or
    Pillow images. `encoding` is that of the text files that are not UTF-8 and have no byte-order mark.

    `features` defaults to the store's own, and to `image`, `sbert` and `stance` in a new one. `policy` is the file
    whose rules a `judge` among them answers. Bad rows and images are listed in the report while the rest go on; with
    `strict` they raise `InputError` before any encoding. Sources without any meme raise it too, unless `allow_empty`.
    `vectors` maps a feature's name to a `.npy`, `.npz` or Parquet file, or to a pair of ids and an (n, d) array. `ids`
    is a file with the ids of a `.npy` file's rows. With `vectors`, a new store gets no default features.
    `ocr` adds the feature `ocr` for these languages, such as "ru,ar", or from this folder of models. `repair` encodes
    damaged values again. `fast` takes the quick, lossy path for `image` and OCR.

    It stores every view that `score` would use, unless `whole_images`.
    """
    began = time.time()
    stopwatch = Stopwatch()
    executor_named(engine)  # a wrong name is refused before anything is read
    source_options = SourceOptions(
        images=Path(images) if images else None,
        dataset=dataset,
        split=split,
        columns=columns or {},
        positive=arguments.values(positive),
        encoding=encoding,
        allow_empty=allow_empty,
    )
    with stopwatch("list"):
        opened, notes = open_sources(inputs_of(sources), source_options)
    vector_files = open_vectors(vectors or {}, ids)
    rules = None if policy is None else read_policy(Path(policy))
    if not opened and (images or split or (dataset and not vector_files)):
        raise InputError(
            f"{argument('images')}, {argument('dataset')} and {argument('split')} describe sources, and none was named."
        )
    if repair and (opened or features or vector_files):
        raise InputError(
            f"{argument('repair')} works on the whole store. Run it without sources and {argument('features')}."
        )
    if strict and any(isinstance(source, Stream) for source in opened):
        raise InputError(
            f"{argument('strict')} reads its sources twice, so it can't take standard input or an iterator."
        )
    opened = in_order_of_import(opened)
    with Store(Path(store), create=bool(opened), since=began) as target:
        if not dataset:
            keep_dataset_names(opened, target)
        for name, file in vector_files.items():
            check_fits(target, name, file)
        if strict:
            _refuse_problems(opened, target)

        requests = arguments.features(features)
        stored = target.features.named()
        from_columns = [name for name in requests if name not in stored and _is_given_by_a_column(name, opened)]
        notes += [f"`{name}` is taken from the {name} column, so no captioner ran" for name in from_columns]
        requests = [name for name in requests if name not in from_columns]
        # Beside imported vectors, new memes get the store's features too.
        with_defaults = not from_columns and (not vector_files or bool(opened and stored))
        chosen = _features_to_encode(requests, stored, with_defaults=with_defaults, ocr=ocr, policy=rules, fast=fast)
        if repair:
            notes.append(f"dropped {counted(drop_damaged(target), 'damaged value')}")

        ocr_feature = ocr_identity(stored | chosen, fast=fast or None)
        runner = Runner(device, ocr=ocr_feature)
        total = count_memes(opened) if opened else len(target.memes)
        viewer = _viewer(chosen, target, ocr_feature, whole_images=whole_images)
        embeds = list(chosen.values())

        def show_progress(rows: int) -> None:
            if progress:
                progress(min(rows, total) if total else rows, total)

        with Engine(target, runner, executor=engine, total=total, embeds=embeds, stopwatch=stopwatch) as job:
            if opened or chosen or not vector_files:
                outcome = _import(opened, job, viewer, store=target, features=chosen, progress=show_progress)
            else:
                outcome = _ImportOutcome()
        problems = list(outcome.problems)
        notes += outcome.notes

        stored_vectors = 0
        for name, file in vector_files.items():
            with stopwatch("write"):
                imported = import_vectors(target, name, file, dataset, strict=strict)
            problems += imported.problems
            notes += imported.notes
            stored_vectors += imported.vectors
        with stopwatch("index"):
            target.compact(device=device)
        with stopwatch("load"):
            notes += cache_built_in(target, runner)
        notes += _notes_on_missing_vectors(target)
        notes += job.texts.notes(stored | chosen)
        store_size = len(target.memes)
    return EmbedReport(
        read=outcome.read,
        imported=outcome.read - len(outcome.problems),
        rejected=len(outcome.problems),
        encoded=job.encoded,
        memes=store_size,
        features=[*chosen, *vector_files],
        problems=problems,
        notes=notes,
        timing=stopwatch.timing(),
        vectors=stored_vectors,
    )


def _features_to_encode(
    requests: list[str],
    stored: Mapping[str, Identity],
    *,
    with_defaults: bool,
    ocr: PathLike | None,
    policy: PolicyText | None,
    fast: bool,
) -> dict[str, Identity]:
    """Resolve the requested features by name, and leave out those that no encoder computes, such as imported ones.

    Without requests, it takes the store's features or the default ones, but only if `with_defaults`.
    """
    chosen: dict[str, Identity] = {}
    if requests or with_defaults:
        chosen = choose_features(requests, stored, fast=fast, policy=policy)
    if ocr:
        chosen["ocr"] = ocr_identity({**stored, **chosen}, ocr, fast=fast or None)
    if policy and not any("policy" in identity.options for identity in chosen.values()):
        raise InputError(
            f"{argument('policy')} is for a judge: add {argument('features', 'judge=CHECKPOINT')}. "
            "A head's policy goes to `train`."
        )
    return {name: identity for name, identity in chosen.items() if registry.traits_of(identity).computed}


def _notes_on_missing_vectors(store: Store) -> list[str]:
    """Return a note for each imported feature that some memes lack, since no encoder can fill that gap."""
    notes = []
    for name, identity in store.features.named().items():
        if registry.traits_of(identity).computed:
            continue
        lacking = len(store.memes) - store.features.coverage(identity)
        if lacking > 0:
            memes_lack = counted(lacking, "meme lacks", "memes lack")
            notes.append(f"{memes_lack} `{name}`, which {argument('vectors')} imports")
    return notes


def _is_given_by_a_column(request: str, sources: Sequence[Source]) -> bool:
    """Tell whether every source has a column that takes the requested feature's place, such as `caption`."""
    encoder = registry.ENCODERS.built_in.get(request)
    return bool(encoder and encoder.traits.column and sources and all(source.has_captions for source in sources))


def _viewer(features: Mapping[str, Identity], store: Store, ocr: Identity, *, whole_images: bool) -> Viewer:
    """Build the viewer that encodes every view that `score` would use.

    Those views get the features that heads train on. Any other feature is encoded for the whole image only.
    """
    trained_on = [feature for feature in features.values() if registry.traits_of(feature).trains_by_default]
    return Viewer(
        features=trained_on,
        of_whole=[feature for feature in features.values() if feature not in trained_on],
        ocr=lambda: ocr,
        store=store,
        has_regions=not whole_images,
        has_windows=not whole_images,
        post_roles=lambda meme: [Role.POST_AS_TEXT],
        is_for_store=True,
    )


def _import(
    sources: Sequence[Source],
    engine: Engine,
    viewer: Viewer,
    *,
    store: Store,
    features: Mapping[str, Identity],
    progress: Callable[[int], object],
) -> _ImportOutcome:
    """Encode the sources' memes and commit them to the store. Without sources, complete the store's own memes."""
    id_resolver = IdResolver(store)
    relisted = frozenset(str(source.path.resolve()) for source in sources)

    def resolve_ids(items: list[Item]) -> list[Item]:
        with engine.stopwatch("look up"):
            return id_resolver(items)

    with closing(Writer(store, features, relisted, engine.stopwatch, id_resolver.committed, progress)) as writer:
        if not sources:
            writer.write(engine.run(store.memes, viewer))
        for burst in bursts(sources):
            writer.write(engine.run(burst, viewer, resolve_ids))
    # A `forget` or a correction may have dropped values that this job had found in the store.
    for batch in engine.run(store.memes.get_many(writer.incomplete).values(), viewer):
        store.commit([], batch.cache.to_commit())
    notes = id_resolver.notes + viewer.notes(engine.job)
    if viewer.reread:
        texts_have = counted(len(viewer.reread), "text that OCR had read has", "texts that OCR had read have")
        notes.append(f"{texts_have} changed, so train your models again")
    return _ImportOutcome(read=writer.read, problems=writer.problems, notes=notes)


def _refuse_problems(sources: Sequence[Source], store: Store) -> None:
    """Decode every input without encoding it, and raise an `InputError` that lists those that can't be used."""
    runner = Runner()
    with Engine(store, runner) as checker:  # without features, it only decodes
        batches = checker.run(chain(*sources), whole_viewer((), store, runner), IdResolver(store))
        problems = [item for batch in batches for item in batch.items if isinstance(item, Problem)]
    if problems:
        inputs = counted(len(problems), "input")
        listing = "\n".join(map(str, problems))
        raise InputError(f"{argument('strict')}: {inputs} can't be used, so nothing was encoded.\n{listing}")
