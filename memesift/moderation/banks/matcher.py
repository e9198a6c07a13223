"""Look for the banks' entries in each frame of a meme, and say which of its views a match covers."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from memesift._core.errors import ItemError
from memesift._core.records import BankEntry, Identity, Meme, Role, View
from memesift._core.regions import PDQ_ORIENTATIONS, WHOLE, Region
from memesift.embedder.encoders.layout import Frame, frames_of
from memesift.embedder.encoders.miniature import MINIATURE, Crop, crops_of
from memesift.embedder.encoders.outlines import OUTLINES
from memesift.embedder.protocols import fast_form
from memesift.moderation.banks.matching import Candidate, MatchKey, resemblance
from memesift.moderation.banks.words import are_same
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
_UNRELATED = 96  # bits of PDQ's 256, from which a frame is another image. Unrelated ones differ in about half


class _NearView(NamedTuple):
    """This is a view with the entries that the index proposes for it."""

    view: View
    key: MatchKey
    candidates: list[Candidate]


class _Resemblance(NamedTuple):
    """This is an uncertain match with the entry that it is about."""

    match: Match
    entry: BankEntry
    is_whole: bool  # whether its PDQ distance is that of all the frame


@dataclass
class _FrameSearch:
    """This holds the state of the search in one frame, which each step adds to."""

    frame: Frame | None  # None for a stored meme that has no layout
    views: list[View]  # the whole frame, and then the regions that are scored or suspected
    rough_hashes: dict[Region, str] = field(default_factory=dict)  # of the suspected regions
    near: list[_NearView] = field(default_factory=list)
    resemblances: list[_Resemblance] = field(default_factory=list)
    best: Match | None = None
    is_same_file: bool = False  # as the best match's entry

    @property
    def whole(self) -> View:
        """Return the view of the whole frame."""
        return self.views[0]


@dataclass(frozen=True)
class BankEvidence:
    """This is what the banks know of one meme."""

    matches: list[Match | None]  # for each of a meme's views
    examined: list[View]  # all that the banks looked at, whose values a store should keep
    error: ItemError | None


class BankMatcher:
    """A matcher looks for a store's bank entries in batches of memes.

    The index only proposes entries, which are then read from the store. So a removed one stops matching at once.
    """

    def __init__(self, store: Store, ocr: Callable[[], Identity], *, fast: bool) -> None:
        self._store = store
        self._ocr = ocr
        self._fast = fast
        self._index: BankIndex | None = None
        self._last_indexed_key = 0  # of an entry
        self._stored_image: Identity | None = None
        self._image: Identity | None = None
        self._pdq = pdq_identity()
        self._lock = threading.Lock()  # FAISS can't search an index while it changes

    def refresh(self) -> list[Identity]:
        """Index the entries that are new, and return the features that a whole image now needs."""
        with self._lock:
            return self._refresh()

    def _refresh(self) -> list[Identity]:
        """Do the work of `refresh`, whose lock the caller holds."""
        newest = self._store.banks.newest()
        if not newest:
            self._index = None
            return []
        from memesift.moderation.banks.index import BankIndex

        image = image_feature(self._store)
        if self._index is None or image != self._stored_image:
            self._index = BankIndex()
            self._last_indexed_key = 0
            self._stored_image = image
            self._image = fast_form(image) if image and self._fast else image
        if newest > self._last_indexed_key:
            for keys, hashes in self._store.banks.hashes(self._last_indexed_key, newest):
                self._index.add_hashes(np.fromstring(keys, np.int64, sep=","), hashes)
            memes = self._store.banks.image_hashes(self._last_indexed_key, newest)
            vectors = self._store.features.get(image, set(memes.values())) if image else {}
            for key, address in memes.items():
                self._index.add_meme(key, address, vectors[address].array if address in vectors else None)
            self._last_indexed_key = newest
        return [*self._compared_features, OUTLINES]

    @property
    def _compared_features(self) -> list[Identity]:
        """Return the features that views are compared by: PDQ, and the image vector if the store has one."""
        return [self._pdq, self._image] if self._image else [self._pdq]

    def __call__(self, memes: Sequence[Meme], cache: FeatureCache) -> list[BankEvidence]:
        """Search each meme's frames for the banks' entries, and return its evidence. Missing values are encoded.

        A stored meme whose file is gone is compared by what the store has of it.
        """
        by_meme = [_searches_of(meme) if self._index else [] for meme in memes]
        searches = list(chain.from_iterable(by_meme))
        if searches:
            cache.fill(([search.whole for search in searches], [*self._compared_features, OUTLINES]))
            for search in searches:
                self._add_suspects(search, cache)
            regions = [view for search in searches for view in search.views[1:]]
            cache.fill((regions, self._compared_features))
            for search in searches:
                search.near = self._candidates_by_view(search, cache)
        near = [search for search in searches if search.near]
        if near:
            cache.fill(([search.whole for search in near], [self._ocr()]))
            for search in near:
                search.resemblances = _resemblances(search, Reading(cache.value(search.whole, self._ocr())))
            self._confirm([search for search in near if search.resemblances], cache)
        return [_evidence_of(meme, of_meme, cache) for meme, of_meme in zip(memes, by_meme, strict=True)]

    def _confirm(self, searches: Sequence[_FrameSearch], cache: FeatureCache) -> None:
        """Give each search its best match, which is certain if it is the same meme.

        The same file needs no miniature.
        """
        from memesift.moderation.banks.certainty import FrameEvidence, Original, confirmed

        edited = []
        entries = set()
        for search in searches:
            whole = search.whole
            others = {entry for _, entry, _ in search.resemblances if entry.image_hash != whole.address("image")}
            if others:
                edited.append(whole)
                entries |= others
        originals = self._originals(entries)
        unread = [view for entry, view in originals.items() if entry.printed is None]
        cache.fill(([*edited, *originals.values()], [MINIATURE]), (unread, [self._ocr()]))

        def crops(view: View) -> list[Crop]:
            """Return the crops of a view's miniature, or none if it has no miniature."""
            value = cache.value(view, MINIATURE)
            return crops_of(value) if value else []

        def original(entry: BankEntry) -> Original | None:
            """Return the pixels and words of an entry's own image, or None if the store lacks its miniature."""
            view = originals.get(entry)
            original_crops = crops(view) if view else []
            if view is None or not original_crops:
                return None
            reading = Reading(cache.value(view, self._ocr()))
            return Original(crops=original_crops, text=reading.text(None))

        for search in searches:
            whole = search.whole
            frame = FrameEvidence(
                whole=whole,
                reading=Reading(cache.value(whole, self._ocr())),
                crops=crops(whole),
                is_transparent=bool(search.frame and search.frame.is_transparent),
            )
            ranked = sorted(search.resemblances, key=lambda similar: similar.match.rank, reverse=True)
            for match, entry, is_whole in ranked:
                if search.best and (search.best.certain or search.best.action != match.action):
                    break
                match = confirmed(match, entry, original(entry), frame, is_whole=is_whole)
                if match.certain or not search.best:
                    search.best = match
                    search.is_same_file = entry.image_hash == whole.meme.image_hash

    def _originals(self, entries: Iterable[BankEntry]) -> dict[BankEntry, View]:
        """Return the whole view of each entry's stored meme, unless that has got another image since."""
        originals = {}
        for entry in entries:
            meme = self._store.memes.get(entry.dataset or "", entry.id) if entry.id is not None else None
            if meme and meme.image_hash == entry.image_hash:
                originals[entry] = meme.whole()
        return originals

    def _add_suspects(self, search: _FrameSearch, cache: FeatureCache) -> None:
        """Add further regions to a frame's search: those whose rough hashes lie near an entry's.

        Where OCR has not read the frame, all regions that might hold a meme are added too.
        """
        whole = search.whole
        known = {view.region for view in search.views}
        outlines = cache.value(whole, OUTLINES)
        rough = outlines.details["turns"] if outlines and outlines.details else []
        with self._lock:
            nearest = self._index.nearest_regions([hashes for _, hashes in rough]) if self._index and rough else []
        for position, hash_number in nearest:
            box, hashes = rough[position]
            orientation = PDQ_ORIENTATIONS[hash_number]
            region = Region("panel", tuple(box), orientation) if box else Region(orientation=orientation)
            if region not in known and len(search.rough_hashes) < _MAX_SUSPECTS:
                search.rough_hashes[region] = hashes[hash_number]
        suspects = list(search.rough_hashes)
        if search.frame and cache.value(whole, self._ocr()) is None:
            # Without this, a cell would be missed that OCR would have shown to be a meme.
            suspects += choose_regions(search.frame, Reading(None, may_have_text=True))
        new = [region for region in dict.fromkeys(suspects) if region not in known]
        search.views += [whole._replace(region=region) for region in new[:MAX_REGIONS]]

    def _candidates_by_view(self, search: _FrameSearch, cache: FeatureCache) -> list[_NearView]:
        """Return the entries that each view resembles. The whole is also hashed as other tools do."""
        keys = []
        for view in search.views:
            pdq = cache.value(view, self._pdq)
            image = cache.value(view, self._image) if self._image else None
            key = MatchKey.of(view, pdq, image, None)
            if pdq is None and view.region in search.rough_hashes:  # its file is gone, so the match stays in doubt
                key = replace(key, entry=replace(key.entry, pdq=search.rough_hashes[view.region]))
            keys.append((view, key))
        whole, key = keys[0]
        outlines = cache.value(whole, OUTLINES)
        as_stored = set(outlines.details["as_stored"] if outlines and outlines.details else ())
        for other in sorted(as_stored - {key.entry.pdq}):
            keys.append((whole, replace(key, entry=replace(key.entry, pdq=other))))
        with self._lock:
            near = [_NearView(view=view, key=key, candidates=self._candidates(key)) for view, key in keys]
        return [near_view for near_view in near if near_view.candidates]

    def _candidates(self, key: MatchKey) -> list[Candidate]:
        """Return the live entries near this key, and drop removed ones from the index. The caller holds the lock."""
        while self._index:
            near = self._index.near(key)
            entries = self._store.banks.get(near) if near else []
            if len(entries) == len(near):
                live = [listed for listed in entries if listed.is_live]
                return [Candidate(listed=listed, vector=self._index.vector(listed.key)) for listed in live]
            self._index.remove(near - {listed.key for listed in entries})  # they may have crowded out others
        return []


def _evidence_of(meme: Meme, searches: Sequence[_FrameSearch], cache: FeatureCache) -> BankEvidence:
    """Turn the searches in a meme's frames into a match, or None, for each of its views.

    A match covers the frame that it was found in, and never a post. A whole file's covers all its frames.
    """
    by_frame = {search.whole.frame: search.best for search in searches if search.best}
    if searches and searches[0].is_same_file and by_frame[0].certain:
        by_frame = {view.frame: by_frame[0] for view in meme.views}
    for frame, match in list(by_frame.items()):
        if match.certain and match.action == "block" and _is_remarked_on(meme, frame, by_frame):
            by_frame[frame] = replace(match, certain=False)
    matches = [None if view.role.is_post else by_frame.get(view.frame) for view in meme.views]
    examined = [view for search in searches for view in search.views]
    return BankEvidence(matches=matches, examined=examined, error=cache.failure(examined))


def _searches_of(meme: Meme) -> list[_FrameSearch]:
    """Start a search for each frame of a meme, with the whole frame and the regions that are scored."""
    frames = {frame.number: frame for frame in frames_of(meme.layout)} if meme.layout else {}
    searches: dict[int, _FrameSearch] = {}
    for view in meme.views:
        if view.role is not Role.IMAGE or view.window:
            continue
        if view.frame not in searches:
            searches[view.frame] = _FrameSearch(frame=frames.get(view.frame), views=[view._replace(region=WHOLE)])
        if view.region != WHOLE:
            searches[view.frame].views.append(view)
    return list(searches.values())


def _resemblances(search: _FrameSearch, reading: Reading) -> list[_Resemblance]:
    """Compare a frame's words with those of each proposed entry, and return the matches that hold up."""
    resemblances = []
    for view, key, candidates in search.near:
        in_region = reading.text(view.region.box) or ""
        texts: list[str | None] = [in_region]
        if view.region == WHOLE:  # the entries of a store of format 1 hold a reading whose rows run across panels
            texts = sorted({in_region, reading.details.get("plain", in_region)})
        if reading.value is None or reading.is_unread:
            texts = [None]
        for text, candidate in product(texts, candidates):
            match = resemblance(candidate, replace(key, entry=replace(key.entry, printed=text)))
            if match:
                match = replace(match, view=view.region.name or None)
                resemblances.append(_Resemblance(match=match, entry=candidate.listed.entry, is_whole=key.is_whole))
    return resemblances


def _is_remarked_on(meme: Meme, frame: int, by_frame: Mapping[int, Match]) -> bool:
    """Tell whether another frame has other words, or shows the same entry with a change."""
    entry = by_frame[frame].entry
    doubtful = [match for match in by_frame.values() if match.entry == entry and not match.certain]
    if any(match.pdq_distance is not None and match.pdq_distance < _UNRELATED for match in doubtful):
        return True
    wholes = {view.frame: view for view in meme.views if view.role is Role.IMAGE and not view.region.box}
    text = wholes[frame].text if frame in wholes else None
    for number, view in wholes.items():
        shows_same_entry = number in by_frame and by_frame[number].entry == entry
        if number == frame or shows_same_entry:
            continue
        if view.unread or (letters(view.text or "") and not are_same(text or "", view.text or "")):
            return True
    return False
