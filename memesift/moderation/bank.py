"""`bank`: keep lists of known memes, to block or to allow."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from memesift._core import arguments, files
from memesift._core.arguments import PathLike, checked
from memesift._core.errors import InputError, ItemError
from memesift._core.records import Action, Bank, BankEntry, Meme, Problem, Value
from memesift._core.tables import Tabular
from memesift.embedder.encoders.layout import LAYOUT, frames_of
from memesift.embedder.encoders.words import WORDS
from memesift.embedder.runner import Runner
from memesift.moderation.banks.matching import MatchKey
from memesift.moderation.scoring.keep import keep
from memesift.pipeline.engine.feature_specs import ocr_identity, pdq_identity
from memesift.pipeline.engine.ids import keep_dataset_names
from memesift.pipeline.engine.image_tasks import reread
from memesift.pipeline.engine.stored import image_feature, stored_values
from memesift.pipeline.views.whole import encode_wholes, ocr_of
from memesift.sources.opening import Source, SourceOptions, open_sources
from memesift.sources.readers.hash_list import hash_lines, read_hashes
from memesift.store import Store
from memesift.store.find import stored_meme


@dataclass(frozen=True)
class BankReport(Tabular):
    banks: list[Bank]  # all of the store's, as they are now
    added: int = 0
    removed: int = 0
    exported: int = 0
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def _rows(self) -> Iterable[Bank]:
        return self.banks


class Banks:
    """The banks of a store. `score` and `serve` match memes against all of them."""

    @checked
    def __init__(self, store: PathLike) -> None:
        self._folder = Path(store)

    def list(self) -> BankReport:
        with Store(self._folder) as store:
            return BankReport(_all(store))

    @checked
    def add(
        self,
        name: str,
        memes: PathLike | Iterable[PathLike] = (),
        *,
        hashes: PathLike | None = None,
        action: Action | None = None,
        dataset: str | None = None,
        ocr: PathLike | None = None,
        device: str = "auto",
    ) -> BankReport:
        """`memes` are stored ids, or sources as for `embed`, whose memes are stored. `hashes` is a hash list.

        A new bank needs its `action`.
        """
        named = arguments.paths_or_ids(memes)
        notes = list[str]()
        if not name.strip() or not (named or hashes) or action not in (None, "block", "allow"):
            raise InputError("Name a bank to block or to allow, and some memes or a list of --hashes.")
        with Store(self._folder) as store:
            if action is None and name not in store.banks.all():
                raise InputError(f"The bank {name!r} is new. Say whether to --block or --allow its memes.")
            action = action or store.banks.named(name).action
            reader = ocr_identity(store.features.named(), ocr)
            found = [*read_hashes(Path(hashes))] if hashes else []
            found += _described(store, _named(store, named, dataset), Runner(device, ocr=reader), notes)
            if not found:
                raise InputError(f"{hashes}: holds no hashes")
            entries = [one for one in found if isinstance(one, BankEntry)]
            added = store.banks.add(name, action, entries) if entries else 0
            store.compact()
            bare = sum(bool(one.pdq) and one.printed is None and one.text is None for one in entries)
            if bare:
                notes.append(f"{bare:,} entries have no text to compare, so a meme with words is an uncertain match")
            unhashed = sum(entry.pdq is None for entry in entries)
            if unhashed:
                notes.append(f"{unhashed:,} images are animated or have no hash, so edited copies may not match")
            problems = [one for one in found if isinstance(one, Problem)]
            return BankReport(_all(store), added=added, problems=problems, notes=notes)

    @checked
    def remove(self, name: str, entries: str | Iterable[str]) -> BankReport:
        """Each is a meme's id or a PDQ hash. The memes stay in the store."""
        wanted = set(arguments.values(entries))
        with Store(self._folder) as store, store.catalog.writing():
            found = store.banks.entries(store.banks.named(name).name, wanted)
            absent = wanted - {part for one in found for part in (one.id, one.pdq)}
            if absent:
                raise InputError(f"The bank {name!r} has no id or hash {min(absent)!r}. Nothing was removed.")
            removed = sum(store.banks.remove(name, entry) for entry in found)
            return BankReport(_all(store), removed=removed)

    @checked
    def drop(self, name: str) -> BankReport:
        with Store(self._folder) as store:
            removed = store.banks.named(name).entries
            store.banks.drop(name)
            return BankReport(_all(store), removed=removed)

    @checked
    def export(self, name: str, out: PathLike) -> BankReport:
        """As a hash list, which holds the memes' texts."""
        with Store(self._folder) as store:
            entries = store.banks.entries(store.banks.named(name).name)
            hashed = [entry for entry in entries if entry.pdq]
            files.write(Path(out), "".join(hash_lines(hashed)).encode())
            notes = [
                f"left out {entry.id}, which is animated or too plain to hash" for entry in entries if not entry.pdq
            ]
            return BankReport(_all(store), exported=len(hashed), notes=notes)


def _all(store: Store) -> list[Bank]:
    return list(store.banks.all().values())


def add_stored(store: Store, name: str, action: Action, meme: Meme, runner: Runner) -> None:
    (entry,) = _described(store, [meme], runner, [])
    if isinstance(entry, Problem):
        raise InputError(str(entry))
    store.banks.add(name, action, [entry])


def _named(store: Store, named: list[str], dataset: str | None) -> Iterator[Meme | Source]:
    for one in named:
        if os.path.isdir(one) or not (stored := stored_meme(store, one, dataset)):  # noqa: PTH112  # never raises
            sources = open_sources([Path(one)], SourceOptions(dataset=dataset, labelled=False))[0]
            yield from sources if dataset else keep_dataset_names(sources, store)
        else:
            yield stored


def _described(
    store: Store, wanted: Iterable[Meme | Source], runner: Runner, notes: list[str]
) -> Iterator[BankEntry | Problem]:
    memes: list[Iterable[Meme | Problem]] = []
    pdq = pdq_identity()
    image = image_feature(store)
    ocr = ocr_of(store, runner)
    for stored in wanted:
        if not isinstance(stored, Meme):
            memes.append(stored)
            continue
        try:
            reread(stored)
            memes.append([stored])
        except ItemError:
            notes.append(f"the image of {stored.id} is gone or has changed, so its stored features stand for it")
            (hashed,) = store.values(pdq, [stored])
            (read,) = stored_values(store, ocr, [stored])
            yield _entry(stored, hashed, read)
    features = [pdq, ocr, *([image] if image else []), WORDS, LAYOUT]
    all_memes = (meme for some in memes for meme in some)
    for batch in encode_wholes(all_memes, features, store, runner):
        yield from (item for item in batch.items if isinstance(item, Problem))
        kept_as = keep(store, batch.memes, batch.cache.to_commit(with_stored=True))
        for meme, kept in zip(batch.memes, kept_as, strict=True):
            hashed = batch.cache.value(meme.whole(), pdq)
            read = batch.cache.value(meme.whole(), ocr)
            if kept is None or hashed is None:
                yield meme.problem("it was forgotten while this job ran")
            elif not meme.has_image:
                yield meme.problem("it is a post without an image, and a bank holds images")
            else:
                yield _entry(kept.changed(layout=meme.layout), hashed, read)


def _entry(meme: Meme, pdq: Value | None, ocr: Value | None) -> BankEntry:
    """Any one frame of an animation may be harmless, so only the whole file stands for it."""
    if _is_animated(meme):
        return BankEntry(pdq=None, printed=None, dataset=meme.dataset, id=meme.id, image_hash=meme.image_hash)
    return MatchKey.of(meme.whole(), pdq, None, ocr).entry


def _is_animated(meme: Meme) -> bool:
    """A meme that was stored without its layout, and whose file is gone, has only its name to go by."""
    if meme.layout:
        return len(frames_of(meme.layout)) > 1
    return meme.image.suffix.lower() in (".gif", ".apng")
