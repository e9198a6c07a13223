"""Look for the banks' entries in each frame of a meme, and say which of its views a match covers."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from memesift._core.errors import ItemError
from memesift._core.records import Identity, Meme, Role, View
from memesift._core.regions import PDQ_TURNS, WHOLE, Region
from memesift.embedder import registry
from memesift.embedder.boxes import area
from memesift.embedder.encoders.layout import Frame, frames_of
from memesift.embedder.encoders.outlines import OUTLINES
from memesift.moderation.banks.matching import Known, MatchKey, best_match
from memesift.pipeline.decide import Match
from memesift.pipeline.engine.cache import FeatureCache
from memesift.pipeline.engine.feature_specs import pdq_identity
from memesift.pipeline.engine.stored import image_feature
from memesift.pipeline.text.plain import letters
from memesift.pipeline.views.parts import Reading, choose_regions
from memesift.pipeline.views.viewer import MAX_REGIONS
from memesift.store import Store

if TYPE_CHECKING:
    from memesift.moderation.banks.index import BankIndex

_MAX_SUSPECTS = 4  # further regions of a frame that are encoded, since their rough hashes lie near an entry's
_HASHED_SHARE = 0.1
_STRAY_LETTERS = 2  # that OCR may find in an icon


@dataclass
class _Search:
    """The search in one frame."""

    frame: Frame | None  # None for a stored meme that has no layout
    views: list[View]  # the whole frame, and then the regions that are scored or suspected
    rough_hashes: dict[Region, str] = field(default_factory=dict)  # of the suspected regions
    near: list[tuple[View, MatchKey, list[Known]]] = field(default_factory=list)


@dataclass(frozen=True)
class BankEvidence:
    matches: list[Match | None]  # for each of a meme's views
    examined: list[View]  # all that the banks looked at, whose values a store should keep
    error: ItemError | None


class BankMatcher:
    """The index only proposes entries, which are then read from the store. So a removed one stops matching at once."""

    def __init__(self, store: Store, ocr: Callable[[], Identity], *, fast: bool) -> None:
        self._store = store
        self._ocr = ocr
        self._fast = fast
        self._index: BankIndex | None = None
        self._indexed = 0  # the highest key in it
        self._stored_image: Identity | None = None
        self._image: Identity | None = None
        self._pdq = pdq_identity()
        self._lock = threading.Lock()  # FAISS can't search an index while it changes

    def refresh(self) -> list[Identity]:
        """Index the entries that are new, and return the features that a whole image now needs."""
        with self._lock:
            return self._refresh()

    def _refresh(self) -> list[Identity]:
        newest = self._store.banks.newest()
        if not newest:
            self._index = None
            return []
        from memesift.moderation.banks.index import BankIndex

        image = image_feature(self._store)
        if self._index is None or image != self._stored_image:
            self._index = BankIndex()
            self._indexed = 0
            self._stored_image = image
            self._image = registry.encoder_of(image).fast() if image and self._fast else image
        if newest > self._indexed:
            for keys, hashes in self._store.banks.hashes(self._indexed, newest):
                self._index.add_hashes(np.fromstring(keys, np.int64, sep=","), hashes)
            memes = self._store.banks.image_hashes(self._indexed, newest)
            vectors = self._store.features.get(image, set(memes.values())) if image else {}
            for key, address in memes.items():
                self._index.add_meme(key, address, vectors[address].array if address in vectors else None)
            self._indexed = newest
        return [*self._compared, OUTLINES]

    @property
    def _compared(self) -> list[Identity]:
        return [self._pdq, self._image] if self._image else [self._pdq]

    def __call__(self, memes: Sequence[Meme], cache: FeatureCache) -> list[BankEvidence]:
        """A stored meme whose file is gone is compared by what the store has of it."""
        by_meme = [_searches(meme) if self._index else [] for meme in memes]
        searches = [search for own in by_meme for search in own]
        if searches:
            cache.fill(([search.views[0] for search in searches], [*self._compared, OUTLINES]))
            for search in searches:
                self._add_suspects(search, cache)
            cache.fill(([view for search in searches for view in search.views[1:]], self._compared))
            for search in searches:
                search.near = self._near(search, cache)
        to_read = [search.views[0] for search in searches if search.near]
        if to_read:
            cache.fill((to_read, [self._ocr()]))
        return [self._evidence(meme, own, cache) for meme, own in zip(memes, by_meme, strict=True)]

    def _evidence(self, meme: Meme, searches: Sequence[_Search], cache: FeatureCache) -> BankEvidence:
        """A match covers the frame that it was found in, and never a post. A whole file's covers all its frames."""
        by_frame = {}
        for search in searches:
            if search.near:
                by_frame[search.views[0].frame] = _best(search, Reading(cache.value(search.views[0], self._ocr())))
        first = by_frame.get(0)
        of_file = first if first and first.certain and first.pdq is None else None
        matches = [None if view.role.is_post else of_file or by_frame.get(view.frame) for view in meme.views]
        examined = [view for search in searches for view in search.views]
        return BankEvidence(matches=matches, examined=examined, error=cache.failure(examined))

    def _add_suspects(self, search: _Search, cache: FeatureCache) -> None:
        whole = search.views[0]
        known = {view.region for view in search.views}
        outlines = cache.value(whole, OUTLINES)
        rough = outlines.details["turns"] if outlines and outlines.details else []
        with self._lock:
            nearest = self._index.nearest_turns([hashes for _, hashes in rough]) if self._index and rough else []
        for place, turn in nearest:
            box, hashes = rough[place]
            region = Region("panel", tuple(box), PDQ_TURNS[turn]) if box else Region(turn=PDQ_TURNS[turn])
            if region not in known and len(search.rough_hashes) < _MAX_SUSPECTS:
                search.rough_hashes[region] = hashes[turn]
        suspects = list(search.rough_hashes)
        if (
            search.frame and cache.value(whole, self._ocr()) is None
        ):  # so that no cell is missed which OCR would have shown to be a meme
            suspects += choose_regions(search.frame, Reading(None, may_have_text=True))
        new = [region for region in dict.fromkeys(suspects) if region not in known]
        search.views += [whole._replace(region=region) for region in new[:MAX_REGIONS]]

    def _near(self, search: _Search, cache: FeatureCache) -> list[tuple[View, MatchKey, list[Known]]]:
        """Return the entries that each view resembles. The whole is also hashed as other tools do."""
        keys = []
        for view in search.views:
            pdq = cache.value(view, self._pdq)
            key = MatchKey.of(view, pdq, cache.value(view, self._image) if self._image else None, None)
            if pdq is None and view.region in search.rough_hashes:  # its file is gone, so the match stays in doubt
                key = replace(key, entry=replace(key.entry, pdq=search.rough_hashes[view.region]), is_framed=True)
            keys.append((view, replace(key, may_allow=view.region == WHOLE and _hash_shows_all(search))))
        whole, key = keys[0]
        outlines = cache.value(whole, OUTLINES)
        as_stored = set(outlines.details["as_stored"] if outlines and outlines.details else ())
        for other in sorted(as_stored - {key.entry.pdq}):
            keys.append((whole, replace(key, entry=replace(key.entry, pdq=other), may_allow=False)))
        with self._lock:
            near = [(view, key, self._candidates(key)) for view, key in keys]
        return [(view, key, known) for view, key, known in near if known]

    def _candidates(self, key: MatchKey) -> list[Known]:
        while self._index:
            near = self._index.near(key)
            listed = self._store.banks.get(near) if near else {}
            if len(listed) == len(near):
                vector = self._index.vector
                return [Known(entry, vector(number), bank, action) for number, (bank, action, entry) in listed.items()]
            self._index.remove(near - listed.keys())  # they may have crowded out others
        return []


def _searches(meme: Meme) -> list[_Search]:
    frames = {frame.number: frame for frame in frames_of(meme.layout)} if meme.layout else {}
    searches: dict[int, _Search] = {}
    for view in meme.views:
        if view.role is not Role.IMAGE or view.window:
            continue
        if view.frame not in searches:
            searches[view.frame] = _Search(frames.get(view.frame), [view._replace(region=WHOLE)])
        if view.region != WHOLE:
            searches[view.frame].views.append(view)
    return list(searches.values())


def _hash_shows_all(search: _Search) -> bool:
    """The whole's hash knows nothing of a dark ground, and hardly moves when a small image is pasted in."""
    if search.frame is None:
        return True
    least = _HASHED_SHARE * math.prod(search.frame.size)
    panels = [view.region.box for view in search.views if view.region.kind == "panel" and view.region.box]
    return not search.frame.is_transparent and all(area(box) >= least for box in panels)


def _best(search: _Search, reading: Reading) -> Match | None:
    matches = []
    for view, key, known in search.near:
        own = reading.text(view.region.box) or ""
        is_framed = len(letters(reading.text(None) or "")) - len(letters(own)) > _STRAY_LETTERS
        texts: list[str | None] = [own]
        if view.region == WHOLE:  # the entries of a store of format 1 hold a reading whose rows run across panels
            texts = sorted({own, reading.details.get("plain", own)})
        if reading.value is None or reading.is_unread:
            texts = [None]
        for text in texts:
            has_same_letters = sorted(letters(text or "")) == sorted(letters(own))
            read = replace(
                key,
                entry=replace(key.entry, printed=text),
                is_framed=is_framed or key.is_framed,
                may_allow=key.may_allow and has_same_letters,
            )
            match = best_match(known, read)
            if match:
                matches.append(replace(match, view=view.region.name or None))
    return max(matches, key=lambda match: match.rank, default=None)
