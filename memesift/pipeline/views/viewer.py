"""Give each meme its flat list of views, and fill the cache with their values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from memesift._core.errors import InputError
from memesift._core.records import Identity, Meme, Role, View
from memesift._core.regions import WHOLE, Region
from memesift._core.spelling import argument
from memesift.embedder.encoders.layout import LAYOUT, Frame, frames_of
from memesift.embedder.protocols import languages_of
from memesift.embedder.registry import encoder_of, traits_of
from memesift.embedder.runner import needs_image
from memesift.pipeline.engine.batch import memes_among
from memesift.pipeline.engine.cache import FeatureCache, Job, Request
from memesift.pipeline.text.plain import make_plain
from memesift.pipeline.text.windows import windows_of
from memesift.pipeline.views.parts import NOT_READ, Reading, choose_regions
from memesift.sources.image_decoding import DECODER_VERSION
from memesift.store import Store

MAX_REGIONS = 16  # of one image, shared among its frames
_FOREIGN_WORDS = 8  # letters of another script. Fewer may be an emoticon or a unit


@dataclass
class Viewer:
    """A viewer chooses the views of one job's memes. They follow from the meme, its layout and OCR's reading alone.

    Those two are cached like any value, so a stored meme gets the same views as its file, without that file.
    """

    features: Sequence[Identity]  # of every view
    ocr: Callable[[], Identity]  # it is called only once a meme needs to be read
    store: Store | None = None
    of_whole: Sequence[Identity] = ()  # further features, of the whole image alone
    has_regions: bool = True  # False for the whole first frame alone
    has_windows: bool = True
    post_roles: Callable[[Meme], Sequence[Role]] = lambda meme: ()  # the views of a meme's post
    post_feature: Callable[[], Identity] | None = None  # what `Role.POST` needs, in place of `features`
    is_for_store: bool = False  # whether it prepares for any later model, and not for one
    without_files: set[tuple[str, str]] = field(default_factory=set)  # the memes whose views could not be looked for
    reread: set[tuple[str, str]] = field(default_factory=set)  # the stored memes whose text OCR now reads otherwise

    def __post_init__(self) -> None:
        wanted = [*self.features, *self.of_whole]
        if any((feature.decoder_version or 0) > DECODER_VERSION for feature in wanted):
            raise InputError("These features are of images as a newer memesift decodes them. Upgrade it.")
        self._reads_text = any(feature.reads in ("text", "both") for feature in wanted)
        self._decodes = any(traits_of(feature).computed and needs_image(encoder_of(feature)) for feature in wanted)
        # Imported vectors can't be made for another region, or another text.
        imported = {feature.reads for feature in self.features if not traits_of(feature).computed}
        self._varies_text = self._reads_text and imported.isdisjoint({"text", "both"})
        self.has_regions = self.has_regions and not imported
        readers = [feature for feature in self.features if feature.reads != "image" and feature.revision]
        self._reads_latin_only = all(languages_of(feature) == {"en"} for feature in readers)

    def with_whole(self, meme: Meme) -> Meme:
        """Return the meme with its first view, the whole image, which is all that is known before decoding."""
        may_be_filed_as_typed = meme.is_stored and self._varies_text
        if meme.text is None or (meme.plain_text is not None and not may_be_filed_as_typed):
            return meme.changed(views=(View(meme, meme.plain_text),))
        plain = make_plain(meme.text)
        whole = View(meme, plain.text, unread=plain.unread)
        plain_text = plain.text if meme.plain_text is None else meme.plain_text
        return meme.changed(plain_text=plain_text, views=(whole,))

    def first_requests(self, memes: Sequence[Meme]) -> list[Request]:
        """Return the requests for all that one decoding of each whole image can give: features, layout and OCR."""
        wholes = [meme.views[0] for meme in memes]
        requests: list[Request] = [(wholes, [*self.features, *self.of_whole])]
        has_banks = bool(self.of_whole) and not self.is_for_store  # they look into panels under any model
        if self.has_regions or has_banks or not self._decodes:  # a broken image must show as one
            requests.append(([view for view in wholes if view.meme.layout is None], [LAYOUT]))
        to_read = [view for view in wholes if self._needs_ocr(view.meme)]
        if to_read:
            requests.append((to_read, [self.ocr()]))
        return requests

    def with_followers(self, features: Iterable[Identity]) -> list[Identity]:
        """Return these features and those that will be needed after them: OCR's text goes to the text encoders."""
        features = list(features)
        if any(feature.kind == "text" and feature.revision for feature in features):
            features += [feature for feature in self.features if feature.reads == "text" and feature.revision]
        return features

    def __call__(self, items: Sequence[object], cache: FeatureCache) -> list[object]:
        """Return the items, with each meme's `views` found and encoded, or a problem in its place."""
        memes = memes_among(items)
        cache.fill(*self.first_requests(memes))
        layouts = cache.values([meme.views[0] for meme in memes], LAYOUT)
        for row, layout in enumerate(layouts):
            if layout:
                memes[row] = memes[row].changed(layout=layout.text)

        frames_by_row = {
            row: self._frame_views(meme) for row, meme in enumerate(memes) if self._may_have_more_views(meme)
        }
        self._fill_later_frames(frames_by_row.values(), cache)
        outcomes: list[object] = list(memes)
        for row, frame_views in frames_by_row.items():
            error = cache.failure(frame_views)
            if error:
                outcomes[row] = memes[row].problem(error)
            else:
                outcomes[row] = self._with_views(memes[row], frame_views, cache)
        viewed = iter(self._encoded(outcomes, cache))
        return [next(viewed) if isinstance(item, Meme) else item for item in items]

    def notes(self, job: Job) -> list[str]:
        """Return notes on where the job used fast values for exact ones, or lacked the files to find all views."""
        notes = []
        for encoder, count in job.approximated.items():
            notes.append(
                f"{count:,} values of `{encoder}` are those of {argument('fast', True)}, "
                "which stand in for the exact ones"
            )
        if self.without_files:
            notes.append(
                f"{len(self.without_files):,} memes were stored without all their views, and their files are gone. "
                "They count by the views that the store has"
            )
        return notes

    def features_of(self, view: View) -> Sequence[Identity]:
        """Return the features that a view needs. A post alone may need another than the meme's views."""
        return [self.post_feature()] if view.role is Role.POST and self.post_feature else self.features

    def _needs_ocr(self, meme: Meme) -> bool:
        """Tell whether OCR must read the meme. An untrusted given text adds to the image's, and never replaces it."""
        if meme.text_source == "given" or (meme.text_source is None and meme.text is not None):
            return self._varies_text and not meme.text_is_trusted
        return self._reads_text and (meme.text is None or self._varies_text)

    def _may_have_more_views(self, meme: Meme) -> bool:
        """Tell whether the meme may have views besides its whole image.

        The commonest meme has none: one still image, with a short text that is trusted.
        """
        if meme.post or self._needs_ocr(meme) or (self._varies_text and windows_of(meme.views[0].text or "")):
            return True
        return self.has_regions and not (meme.layout and _has_one_region(meme.layout))

    def _frame_views(self, meme: Meme) -> list[View]:
        """Return one view of each frame that is scored."""
        whole = meme.views[0]
        views = [whole]
        if meme.layout and self.has_regions:
            for frame in frames_of(meme.layout)[1:]:
                views.append(View(whole.meme, None, frame=frame.number, frame_hash=frame.hash))
        return views

    def _fill_later_frames(self, frames_of_memes: Iterable[list[View]], cache: FeatureCache) -> None:
        """Encode and read all but the first of each meme's frames, so that one decoding serves for both."""
        later = [view for frame_views in frames_of_memes for view in frame_views[1:]]
        if not later:
            return
        features = [feature for feature in self.features if feature.reads == "image"]
        if self._reads_text:
            features.append(self.ocr())
        cache.fill((later, features))

    def _with_views(self, meme: Meme, frame_views: list[View], cache: FeatureCache) -> Meme:
        """Return the meme with all its views, and with the text that OCR has read in its frames."""
        whole = frame_views[0]
        readings = [self._reading(view, cache) for view in frame_views]
        is_read = readings[0].text(None) is not None
        fields = self._fields_from_ocr(meme, readings)
        if not meme.has_image:
            views = []
        elif meme.layout and self.has_regions:
            views = self._region_views(frames_of(meme.layout), frame_views, readings)
        else:
            views = [_as_read(whole, readings[0])]
        if self.has_regions and (not meme.layout or (not is_read and self._needs_ocr(meme))):
            self.without_files.add((meme.dataset, meme.id))
            if not meme.layout:
                views = self._as_recorded(views)
        if meme.post or is_read:
            views = self._with_other_words(meme, whole, views)
        if self.has_windows:
            views = [window for view in views for window in self._with_windows(view)]
        return meme.changed(views=tuple(views), **fields)

    def _fields_from_ocr(self, meme: Meme, readings: Sequence[Reading]) -> dict[str, object]:
        """Return the meme's fields that the readings of its frames change. If its text is replaced, note that."""
        fields: dict[str, object] = {}
        frame_texts = [reading.value.text for reading in readings if reading.value]
        if frame_texts:
            distinct_texts = dict.fromkeys(text for text in frame_texts if text)
            fields["printed"] = "\n".join(distinct_texts)
        text = readings[0].text(None)
        if text is not None and meme.text_source != "given" and text != meme.text:
            fields |= {"text": text, "text_source": "ocr", "plain_text": make_plain(text).text}
            if meme.text is not None:
                self.reread.add((meme.dataset, meme.id))
        return fields

    def _reading(self, frame_view: View, cache: FeatureCache) -> Reading:
        """Return what OCR has read in a frame, or `NOT_READ` if this job does not need that."""
        is_read = self._reads_text if frame_view.frame else self._needs_ocr(frame_view.meme)
        return Reading(cache.value(frame_view, self.ocr())) if is_read else NOT_READ

    def _region_views(
        self, frames: Sequence[Frame], frame_views: Sequence[View], readings: Sequence[Reading]
    ) -> list[View]:
        """Return a view of each chosen region of each frame, with the text that OCR has read in it."""
        max_regions = max(2, MAX_REGIONS // len(frames))
        views = []
        for frame, frame_view, reading in zip(frames, frame_views, readings, strict=True):
            regions = choose_regions(frame, reading)[:max_regions]
            if self.is_for_store and reading.value:  # a model without text features chooses without OCR
                regions = list(dict.fromkeys([*regions, *choose_regions(frame, NOT_READ)[:max_regions]]))
            first, *others = (frame_view._replace(region=region) if region.name else frame_view for region in regions)
            views.append(_as_read(first, reading))
            for view in others:
                text = reading.text(view.region.box)
                views.append(view._replace(unread=False) if text is None else _with_text(view, text))
        return views

    def _as_recorded(self, views: list[View]) -> list[View]:
        """Return the views that the store recorded for the meme of these views, or else these.

        A store of format 2 recorded the views of the memes that it scored. They serve where the file is gone.
        """
        if not (views and self.store):
            return views
        whole = views[0]
        recorded = []
        for stored in self.store.decisions.recorded_views(whole.meme):
            frame_hash = stored.image_hash if stored.frame else None
            view = whole._replace(region=Region.named(stored.name), frame=stored.frame, frame_hash=frame_hash)
            recorded.append(view if stored.text is None else _with_text(view, stored.text, unread=whole.unread))
        return recorded or views

    def _with_other_words(self, meme: Meme, whole: View, views: list[View]) -> list[View]:
        """Add the views of a given text that OCR did not confirm, and of the post.

        The image's own views never depend on these, so no kind words can lower their scores.
        """
        first = views[0] if views else whole
        if meme.text_source == "given" and self._varies_text and not (meme.text_is_trusted and views):
            given = self._typed(first, meme.text or "")._replace(role=Role.GIVEN_TEXT)
            if given.text != first.text or not views:
                views.append(given)
        if not meme.post:
            return views
        post = self._typed(first, meme.post)
        for role in self.post_roles(meme):
            if role is Role.POST_WITH_MEME:
                views.append(first._replace(role=role, post=post.text or "", unread=post.unread))
            elif role is Role.POST or self._varies_text:
                views.append(post._replace(role=role))
        return views or [first._replace(unread=True)]  # nothing here can read a post without an image

    def _typed(self, view: View, typed: str) -> View:
        """Return the view with a typed text, made plain, in place of its own.

        English encoders take another script for noise, so words in one are unread, as they are in an image.
        """
        view = _with_text(view, typed)
        if not self._reads_latin_only or typed.isascii():
            return view
        from memesift.pipeline.text.letters import count_foreign_letters

        return view._replace(unread=view.unread or count_foreign_letters(view.text or "") >= _FOREIGN_WORDS)

    def _with_windows(self, view: View) -> list[View]:
        """Return the view, and a view of each window of its text if that is long.

        A panel gets no windows: its text is a part of the whole image's, which has them.
        """
        if view.region.box or view.region.on_dark or not (self._varies_text or view.role.is_post):
            return [view]
        views = [view]
        if view.role is Role.POST_WITH_MEME:
            for number, words in enumerate(windows_of(view.post), 1):
                views.append(view._replace(window=number, post=words, unread=False))
        else:
            for number, words in enumerate(windows_of(view.text or ""), 1):
                views.append(view._replace(window=number, text=words, unread=False))
        return views

    def _encoded(self, items: list[object], cache: FeatureCache) -> list[object]:
        """Fill in the values of all views, and return the items with a problem in place of each meme that failed.

        Most memes have only their first view, which has been done.
        """
        memes = [meme for meme in memes_among(items) if meme.printed is not None or meme.has_further_inputs]
        wholes = {id(meme): View(meme, meme.plain_text) for meme in memes}
        views = [view for meme in memes for view in meme.views]
        post_views = [view for view in views if view.role is Role.POST]
        requests: list[Request] = [
            ([view for view in views if view.role is not Role.POST], self.features),
            (list(wholes.values()), [*self.features, *self.of_whole]),
        ]
        if self.is_for_store and any(meme.post for meme in memes):  # a model of posts reads the lack of one too
            sentence_encoders = [feature for feature in self.features if encoder_of(feature).embeds_policy]
            requests.append((views[:1], [feature.of_post for feature in sentence_encoders]))
        if post_views:
            requests.append((post_views, self.features_of(post_views[0])))
        cache.fill(*requests)
        if not cache.has_errors:
            return items
        for row, item in enumerate(items):
            if not isinstance(item, Meme):
                continue
            whole = wholes.get(id(item), item.views[0])
            error = cache.failure((*item.views, whole))
            if cache.file_error(item) and self._lacks_values(item, cache):
                error = cache.file_error(item)
            if error:
                items[row] = item.problem(error)
        return items

    def _lacks_values(self, meme: Meme, cache: FeatureCache) -> bool:
        """Tell whether the cache lacks any value of this meme that the job can't do without."""
        if self.is_for_store:
            wanted = [(View(meme, meme.plain_text), feature) for feature in (*self.features, *self.of_whole)]
        else:
            wanted = [(view, feature) for view in meme.views for feature in self.features_of(view)]
        return any(cache.value(view, feature) is None for view, feature in wanted)


@lru_cache(1024)
def _has_one_region(layout: str) -> bool:
    """Tell whether a layout is of one frame that, without OCR, has no region to score but the whole."""
    return [choose_regions(frame, NOT_READ) for frame in frames_of(layout)] == [[WHOLE]]


def _with_text(view: View, text: str, *, unread: bool = False) -> View:
    """Return the view with this text, made plain. It is unread if the caller says so, or if a disguise remains."""
    plain = make_plain(text)
    return view._replace(text=plain.text, unread=unread or plain.unread)


def _as_read(view: View, reading: Reading) -> View:
    """Return the view with all the text that OCR has read, or as it is if OCR did not run."""
    text = reading.text(None)
    return view if text is None else _with_text(view, text, unread=reading.is_unread)
