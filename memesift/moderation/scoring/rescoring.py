"""Score a store's own memes from its cache, in the views that they had before."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from memesift._core.records import Identity, Meme, Problem, Value
from memesift._core.view import View
from memesift.embedder.registry import encoder_of
from memesift.embedder.runner import needs_image
from memesift.moderation.scoring.decider import Decider
from memesift.moderation.scoring.inputs import Input
from memesift.moderation.scoring.stills import Seen, Still
from memesift.moderation.scoring.views import Reading
from memesift.pipeline.engine import cached
from memesift.pipeline.engine.batch import NewValues
from memesift.pipeline.engine.extractor import values_of
from memesift.pipeline.results import Match, Result
from memesift.store import Store
from memesift.store.decisions import Decision, StoredView


class Rescoring:
    def __init__(self, store: Store, decider: Decider, ocr: Identity) -> None:
        self._store, self._decider, self._ocr = store, decider, ocr
        self._stand_ins, self._whole_only = Counter[str](), 0

    @property
    def notes(self) -> list[str]:
        whole_only = (
            f"{self._whole_only:,} memes were embedded and never scored from their files, so only the whole first "
            "frame counts. Score their source with --store to look at their panels, turns and other frames"
        )
        return cached.notes_on_stand_ins(self._stand_ins) + [whole_only] * (self._whole_only > 0)

    def __call__(self, memes: Sequence[Meme]) -> tuple[list[Input | None], list[bool], NewValues]:
        """Each as decided, or None if it lacks a value. Whether its file would tell more. And the new values."""
        earlier, decider = self._store.decisions.of(memes), self._decider
        before = [earlier.get((meme.dataset, meme.id)) for meme in memes]
        inputs = [self._planned(meme, one.views if one else ()) for meme, one in zip(memes, before, strict=True)]
        self._read(stills := [still for one in inputs for still in one.stills if still])
        for one, decision in zip(inputs, before, strict=True):
            one.has_all_views = bool(decision and "whole_only" not in decision.result)
            if decision and decision.result.get("unread") and (first := one.stills[0]) and not first.reading.value:
                first.reading = Reading(Value(text=first.whole.meme.text, details={"unread": True}))
        new = self._fill(stills)
        usable = [one if self._has_values(one) else None for one in inputs]
        whole = list(filter(None, usable))
        decided, values = decider([still for one in whole for still in one.stills if still], without_files=True)
        rest, self._whole_only = iter(decided), self._whole_only + sum(not one.has_all_views for one in whole)
        for one in whole:
            one.decided = [next(rest) for _ in one.stills]
        for one, decision in zip(inputs, before, strict=True):
            if decision and one.decided:
                one.decided[0] = self._with_lost_match(one.decided[0][0], decision), one.decided[0][1]
        self._stand_ins += cached.count_stand_ins(self._store, decider.model.features, memes)
        was_matched = [bool(one and "match" in one.result) for one in before]
        return usable, was_matched, new + values

    def _with_lost_match(self, result: Result, before: Decision) -> Result:
        """A bank may have matched a view that was not scored, and so is not cached. That match stays, in doubt."""
        match, view = before.result.get("match"), before.result.get("view")
        is_lost = match and view and not result.match and view not in (one.name for one in before.views)
        if not (match and is_lost and result.decision == "allow"):
            return result
        if self._store.banks.actions().get(match["bank"]) != "block":
            return result
        unsure = Match(match["bank"], "block", False, None, None, None, None, None, None)
        return replace(result, decision="review", decided_by="bank", view=view, match=unsure)

    def _has_values(self, one: Input) -> bool:
        views = [seen for still in one.stills if still for seen in still.views]
        return all(identity.key in seen.values for seen in views for identity in self._decider.model.features.values())

    def _planned(self, meme: Meme, views: Sequence[StoredView]) -> Input:
        if not views:
            return Input(meme, None, [meme], [0], stills=[Still(whole := Seen(meme, {}), Reading(None), views=[whole])])
        one = Input(meme)
        for (number, image_hash), own in groupby(views, lambda view: view[:2]):
            frame = meme.changed(image_hash=image_hash, post=None, text_source="ocr") if number else meme
            seen = [Seen(frame.changed(view=View.named(view.name), text=view.text), {}) for view in own]
            whole = Seen(frame.changed(text=seen[0].meme.text) if number else frame, {})
            one.stills.append(Still(whole, Reading(None), views=[other if other.view else whole for other in seen]))
            one.items.append(frame)
            one.numbers.append(number)
        return one

    def _read(self, stills: Sequence[Still]) -> None:
        """What OCR read says whether a meme is `unread`, and how a model of format 1 reads it."""
        wanted = stills if self._decider.compared else [one for one in stills if one.whole.meme.text_source == "ocr"]
        readings = cached.stored_readings(self._store, self._ocr, [still.whole.meme for still in wanted])
        for still, value in zip(wanted, readings, strict=True):
            still.whole.values.update({self._ocr.key: value} if value else {})
            still.reading = Reading(value if still.whole.meme.text_source == "ocr" else None)
        for still in stills:
            for meme in still.texts_of_its_own(self._decider.model, is_turned=still.views[0] is not still.whole):
                still.add(Seen(meme, {}))

    def _fill(self, stills: Sequence[Still]) -> NewValues:
        """Features of text need no file, so those that the store lacks are encoded."""
        seen, new = (
            list({id(one): one for still in stills for one in (still.whole, *still.views)}.values()),
            NewValues(),
        )
        own = self._decider.model.features.values()
        for identity in {one.key: one for one in (*own, *self._decider.compared)}.values():
            values: list[Value | Problem | None] = [
                *cached.stored_values(self._store, identity, [one.meme for one in seen])
            ]
            posts = [row for row, one in enumerate(seen) if identity.reads == "text" and one.view == "post"]
            of_posts = self._store.values(cached.of_post(identity), [seen[row].meme for row in posts])  # from `embed`
            for row, value in zip(posts, of_posts, strict=True):
                values[row] = values[row] or value
            encoder = encoder_of(identity)
            if identity in own and encoder.computed and not needs_image(encoder) and not identity.parents:
                rows = [
                    row
                    for row, one in enumerate(seen)
                    if not values[row] and one.meme.words(identity.reads) is not None
                ]
                lacking = [seen[row].meme.changed(view=View()) for row in rows]
                made, more = values_of(lacking, identity, self._store, self._decider.runner)
                new += more
                for row, answer in zip(rows, made, strict=True):
                    values[row] = answer
            for one, found in zip(seen, values, strict=True):
                if isinstance(found, Value):
                    one.values[identity.key] = found
        return new
