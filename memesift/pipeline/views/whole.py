"""Get the values of whole images, for the commands that look at no other view: searches, banks and checks."""

import functools
from collections.abc import Iterable, Iterator, Sequence

from memesift._core.errors import InputError
from memesift._core.records import Identity, Meme, Problem, Value, View
from memesift.embedder.runner import Runner
from memesift.pipeline.engine.batch import Batch, Item
from memesift.pipeline.engine.cache import FeatureCache
from memesift.pipeline.engine.engine import Engine
from memesift.pipeline.engine.feature_specs import ocr_identity
from memesift.pipeline.views.viewer import Viewer
from memesift.store import Store


def ocr_of(store: Store | None, runner: Runner) -> Identity:
    """Return the identity of the OCR that reads the memes that come without text."""
    return runner.ocr or ocr_identity(store.features.named() if store else None)


def whole_viewer(features: Sequence[Identity], store: Store | None, runner: Runner) -> Viewer:
    """Return a viewer that looks at the whole first frame alone, without regions or windows."""
    return Viewer(features, ocr=functools.cache(lambda: ocr_of(store, runner)), has_regions=False, has_windows=False)


def encode_wholes(
    items: Iterable[Item], features: Sequence[Identity], store: Store | None, runner: Runner
) -> Iterator[Batch]:
    """Yield the items in batches, with the features of each meme's whole image. Nothing is stored."""
    with Engine(store, runner) as engine:
        yield from engine.run(items, whole_viewer(features, store, runner))


def values_of_meme(meme: Meme, features: Sequence[Identity], store: Store | None, runner: Runner) -> list[Value]:
    """Return the values of one meme, after reading its text if need be. A text alone serves the features of text."""
    if meme.text is not None and not meme.image.name and meme.content is None:
        if any(feature.reads != "text" for feature in features):
            raise InputError(str(meme.problem("names no image")))
        view = whole_viewer(features, store, runner).with_whole(meme).views[0]
        return values_of_view(view, features, store, runner)
    (batch,) = encode_wholes([meme], features, store, runner)
    (item,) = batch.items
    if isinstance(item, Problem):
        raise InputError(str(item))
    return _all_values(batch.cache, batch.memes[0].whole(), features)


def values_of_view(view: View, features: Sequence[Identity], store: Store | None, runner: Runner) -> list[Value]:
    """Look up or encode one view's value of each feature. Raise `InputError` if any can't be made."""
    with Engine(store, runner) as engine:
        cache = engine.cache()
        cache.fill(([view], features))
    return _all_values(cache, view, features)


def _all_values(cache: FeatureCache, view: View, features: Sequence[Identity]) -> list[Value]:
    """Return the view's value of each feature from a filled cache, or raise an `InputError` that says why not."""
    values = [cache.value(view, feature) for feature in features]
    if not all(values):
        cause = cache.failure([view]) or cache.file_error(view.meme) or "has no text"
        raise InputError(str(view.meme.problem(cause)))
    return [value for value in values if value]
