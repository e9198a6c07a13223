"""Make a bank's entries of memes, and store what they are compared by."""

from collections.abc import Iterable, Iterator
from itertools import chain

from memesift._core.errors import ItemError
from memesift._core.records import BankEntry, Meme, Problem, Value
from memesift.embedder.encoders.layout import LAYOUT, frames_of
from memesift.embedder.encoders.miniature import MINIATURE
from memesift.embedder.encoders.words import WORDS
from memesift.embedder.runner import Runner
from memesift.moderation.banks.matching import MatchKey
from memesift.moderation.scoring.keep import keep
from memesift.pipeline.engine.feature_specs import pdq_identity
from memesift.pipeline.engine.image_tasks import reread
from memesift.pipeline.engine.stored import image_feature, stored_values
from memesift.pipeline.views.whole import encode_wholes, ocr_of
from memesift.sources.opening import Source
from memesift.store import Store


def entries_of(
    store: Store, wanted: Iterable[Meme | Source], runner: Runner, notes: list[str]
) -> Iterator[BankEntry | Problem]:
    """Yield an entry for each stored meme, and for each meme of a source, which is stored. It adds to `notes`."""
    to_encode: list[Iterable[Meme | Problem]] = []
    pdq = pdq_identity()
    image = image_feature(store)
    ocr = ocr_of(store, runner)
    for item in wanted:
        if not isinstance(item, Meme):
            to_encode.append(item)
        elif _has_its_image(item):
            to_encode.append([item])
        else:
            notes.append(f"the image of {item.id} is gone or has changed, so its stored features stand for it")
            (hashed,) = store.values(pdq, [item])
            (read,) = stored_values(store, ocr, [item])
            yield _entry(item, hashed, read)
    features = [pdq, ocr, MINIATURE, WORDS, LAYOUT]
    if image:
        features.append(image)
    for batch in encode_wholes(chain.from_iterable(to_encode), features, store, runner):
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


def _has_its_image(meme: Meme) -> bool:
    """Tell whether a stored meme's file is still there, and unchanged."""
    try:
        reread(meme)
    except ItemError:
        return False
    return True


def _entry(meme: Meme, pdq: Value | None, ocr: Value | None) -> BankEntry:
    """Make a meme's entry from its PDQ hash and from what OCR read in it.

    Any one frame of an animation may be harmless, so only the whole file stands for it.
    """
    if _is_animated(meme):
        return BankEntry(pdq=None, printed=None, dataset=meme.dataset, id=meme.id, image_hash=meme.image_hash)
    return MatchKey.of(meme.whole(), pdq, None, ocr).entry


def _is_animated(meme: Meme) -> bool:
    """Tell whether a meme has several frames.

    A meme that was stored without its layout, and whose file is gone, has only its name to go by.
    """
    if meme.layout:
        return len(frames_of(meme.layout)) > 1
    return meme.image.suffix.lower() in (".gif", ".apng")
