"""Look for the banks' entries in each view of a meme, and let them overrule the model's decisions."""

import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from memesift._core.records import Identity, Problem
from memesift._core.view import PDQ_TURNS, View
from memesift.embedder import registry
from memesift.embedder.boxes import area
from memesift.embedder.encoders.layout import LAYOUT, OUTLINES
from memesift.embedder.encoders.words import WORDS
from memesift.embedder.runner import Runner
from memesift.moderation.banks.matching import Known, MatchKey, best_match, is_unread, rank
from memesift.moderation.banks.text_similarity import letters
from memesift.moderation.scoring.stills import Seen, Still, seen_in
from memesift.moderation.scoring.views import MAX_VIEWS, Reading, choose_views
from memesift.pipeline.engine.batch import NewValues
from memesift.pipeline.engine.cached import image_feature
from memesift.pipeline.engine.extractor import extract, values_of
from memesift.pipeline.engine.feature_specs import pdq_identity
from memesift.pipeline.results import Match, Result
from memesift.store import Store

if TYPE_CHECKING:
    from memesift.moderation.banks.index import BankIndex

_MAX_SUSPECTS = 4  # further views of an image that are encoded, since their rough hashes lie near an entry's
_HASHED_SHARE = 0.1
_STRAY_LETTERS = 2  # that OCR may find in an icon


class Found(NamedTuple):
    match: Match
    view: str | None

    def applied(self, result: Result, seen: Seen) -> Result:
        """An entry to allow says nothing of the words beside the image."""
        match = self.match
        if match.certain and (match.action == "block" or seen.view != "post"):
            return replace(result, match=match, decision=match.action, decided_by="bank", view=self.view)
        if match.action == "block" and result.decision == "allow":
            return replace(result, match=match, decision="review", decided_by="bank", view=self.view)
        return replace(result, match=match)


class BankMatcher:
    """The index only proposes entries, which are then read from the store. So a removed one stops matching at once."""

    def __init__(self, store: Store, runner: Runner, ocr: Identity, *, fast: bool) -> None:
        self._store, self._runner, self._ocr, self._fast = store, runner, ocr, fast
        self._index: BankIndex | None = None
        self._stored_image: Identity | None = None
        self._image: Identity | None = None
        self._pdq, self._indexed = pdq_identity(), 0
        self._lock = threading.Lock()  # FAISS can't search an index while it changes

    def refresh(self) -> list[Identity]:
        """Index the entries that are new, and give the features that a meme now needs."""
        with self._lock:
            return self._refresh()

    def _refresh(self) -> list[Identity]:
        if not (newest := self._store.banks.newest()):
            self._index = None
            return []
        from memesift.moderation.banks.index import BankIndex

        image = image_feature(self._store)
        if self._index is None or image != self._stored_image:
            self._index, self._indexed, self._stored_image = BankIndex(), 0, image
            self._image = registry.encoder_of(image).fast() if image and self._fast else image
        if newest > self._indexed:
            for keys, hashes in self._store.banks.hashes(self._indexed, newest):
                self._index.add_hashes(np.fromstring(keys, np.int64, sep=","), hashes)
            memes = self._store.banks.image_hashes(self._indexed, newest)
            vectors = self._store.features.get(image, set(memes.values())) if image else {}
            for key, address in memes.items():
                self._index.add_meme(key, address, vectors[address].array if address in vectors else None)
            self._indexed = newest
        return [*self.compared, OUTLINES, WORDS]

    @property
    def compared(self) -> list[Identity]:
        return [self._pdq, *([self._image] if self._image else [])] if self._index else []

    def __call__(
        self, stills: Sequence[Still], *, without_files: bool = False
    ) -> tuple[list[Found | Problem | None], NewValues]:
        """Each one's best match, and the texts that had to be read for them."""
        found: list[Found | Problem | None] = [None] * len(stills)
        views = {
            row: [still.whole, *(seen for seen in still.views if seen.view and seen.view != "post")]
            for row, still in enumerate(stills if self._index else ())
            if (without_files or self._pdq.key in still.whole.values) and not still.problem
        }
        to_search = {} if without_files else views
        suspects = [
            (row, own[0].meme.changed(view=one)) for row, own in to_search.items() for one in self._suspects(own)
        ]
        batches = extract([meme for _, meme in suspects], self.compared, self._store, self._runner) if suspects else ()
        for (row, _), seen in zip(suspects, seen_in(batches, self.compared), strict=True):
            if isinstance(seen, Problem):
                found[row] = seen
            else:
                views[row].append(seen)
        near = {row: self._near(own) for row, own in views.items() if not found[row]}
        readings = {row: Reading(stills[row].whole.values.get(self._ocr.key)) for row, own in near.items() if own}
        to_read = [row for row, reading in readings.items() if reading.value is None and not without_files]
        texts, new = values_of([stills[row].whole.meme for row in to_read], self._ocr, self._store, self._runner)
        for row, text in zip(to_read, texts, strict=True):
            if isinstance(text, Problem):
                found[row] = text
            else:
                readings[row] = Reading(text)
        for row, reading in readings.items():
            found[row] = found[row] or _best(near[row], reading)
        return found, new

    def _suspects(self, views: Sequence[Seen]) -> list[View]:
        outlines = views[0].values.get(OUTLINES.key)
        rough = outlines.details["turns"] if outlines and outlines.details else []
        with self._lock:
            nearest = self._index.nearest_turns([hashes for _, hashes in rough]) if self._index and rough else []
        boxes = [box and tuple(box) for box, _ in rough]
        suspects = [View("panel" if boxes[n] else "", boxes[n], PDQ_TURNS[turn]) for n, turn in nearest]
        known = [View(), *(seen.meme.view for seen in views)]
        suspects = [view for view in suspects if view not in known][:_MAX_SUSPECTS]
        if views[0].meme.text_source == "given":  # which must not hide the cells that OCR would have shown to be memes
            suspects += choose_views(views[0].values.get(LAYOUT.key), Reading(None, may_have_text=True))[0]
        return [view for view in dict.fromkeys(suspects) if view not in known][:MAX_VIEWS]

    def _near(self, views: Sequence[Seen]) -> list[tuple[Seen, MatchKey, list[Known]]]:
        """The entries that each view resembles. The whole is also hashed as other tools do."""
        keys = []
        for seen in views:
            image = seen.values.get(self._image.key) if self._image else None
            keys.append((seen, MatchKey.of(seen.meme, seen.values.get(self._pdq.key), image, None)))
        whole, key = keys[0]
        keys[0] = whole, replace(key, may_allow=_hash_shows_all(views))
        keys[1:] = [(seen, replace(own, may_allow=False)) for seen, own in keys[1:]]
        outlines = whole.values.get(OUTLINES.key)
        others = set(outlines.details["as_stored"] if outlines and outlines.details else ()) - {key.entry.pdq}
        keys += [(whole, replace(key, entry=replace(key.entry, pdq=pdq), may_allow=False)) for pdq in sorted(others)]
        with self._lock:
            return [(seen, key, known) for seen, key in keys if (known := self._candidates(key))]

    def _candidates(self, seen: MatchKey) -> list[Known]:
        while (index := self._index) and (keys := index.near(seen)):
            listed = self._store.banks.get(keys)
            if not (removed := keys - listed.keys()):
                return [Known(entry, index.vector(key), bank, action) for key, (bank, action, entry) in listed.items()]
            index.remove(removed)  # they may have crowded out others
        return []


def _hash_shows_all(views: Sequence[Seen]) -> bool:
    """The whole's hash knows nothing of a dark ground, and hardly moves when a small picture is pasted in."""
    layout = views[0].values.get(LAYOUT.key)
    if not (found := layout and layout.details):
        return True
    panels = [view.box for seen in views if (view := seen.meme.view) and view.kind == "panel" and view.box]
    return "on_dark" not in found and all(area(box) >= _HASHED_SHARE * math.prod(found["size"]) for box in panels)


def _best(near: Sequence[tuple[Seen, MatchKey, list[Known]]], reading: Reading) -> Found | None:
    found = []
    for seen, key, known in near:
        own = reading.text((seen.meme.view or View()).box) or ""
        is_framed = len(letters(reading.text(None) or "")) - len(letters(own)) > _STRAY_LETTERS
        # Entries of release 1 hold the plain reading, whose rows run across panels.
        texts = {own, own if seen.view else reading.details.get("plain", own)}
        for text in [None] if not reading.value or is_unread(reading.value) else sorted(texts):
            may_allow = key.may_allow and (text == own or sorted(letters(text or "")) == sorted(letters(own)))
            read = replace(key, entry=replace(key.entry, printed=text), is_framed=is_framed, may_allow=may_allow)
            found += [Found(match, seen.view)] if (match := best_match(known, read)) else []
    return max(found, key=lambda one: rank(one.match), default=None)
