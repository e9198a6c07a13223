"""Add scored memes to a store with their decisions, without changing what it has of any."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from memesift._core import splits
from memesift._core.records import Meme
from memesift.heads.model import Model
from memesift.moderation.scoring.batch_evidence import Scored
from memesift.moderation.scoring.stored_decisions import record_decisions
from memesift.pipeline.engine.cache import NewValues
from memesift.pipeline.engine.posts import is_another_post, is_named_by_file, variant_id
from memesift.store import Store


class KeptBatch(NamedTuple):
    """This is what keeping a batch of scored memes came to."""

    scored: list[Scored]  # each new meme's result has its `kept_as`, unless it has just been forgotten
    kept_judge_flags: int  # memes that stay in the queue only because a judge flagged them earlier


def keep(store: Store, memes: Sequence[Meme], values: NewValues) -> list[Meme | None]:
    """Commit the memes that are new to the store, and these feature values. A known meme only gains what it lacked.

    Return each meme as it is stored: as `ID#HASH` if another meme has its id, and None if it has just been forgotten.
    """
    variants = [variant_id(meme) for meme in memes]
    names = []
    for meme, variant in zip(memes, variants, strict=True):
        names += [(meme.dataset, meme.id), (meme.dataset, variant)]
    kept = []
    to_commit = {}
    with store.catalog.writing():
        known = store.memes.get_many(names)
        for meme, variant in zip(memes, variants, strict=True):
            holder = known.get((meme.dataset, meme.id))
            keeps_its_id = _is_same_meme(holder, meme) if holder else (meme.dataset, variant) not in known
            id = meme.id if keeps_its_id else variant
            name = meme.dataset, id
            stored = known.get(name)
            if stored is None:
                known[name] = meme.changed(id=id, label=None, views=())
                to_commit[name] = known[name]
            elif meme.columns.keys() - stored.columns.keys() or (meme.post and not stored.post):
                known[name] = stored.changed(columns={**meme.columns, **stored.columns}, post=stored.post or meme.post)
                to_commit[name] = known[name]
            kept.append(known[name])
        store.commit(list(to_commit.values()), values)
        forgotten = store.forgotten.since(store.since, kept)
    return [None if (meme.dataset, meme.id) in forgotten else meme for meme in kept]


def _is_same_meme(stored: Meme, meme: Meme) -> bool:
    """Tell whether a meme is the stored one with its id, and not another image, text or user's post."""
    if stored.image_hash != meme.image_hash or (meme.text_source == "given" and stored.text != meme.text):
        return False
    if meme.post and meme.post != stored.post and (stored.post or stored.verdict):
        return False
    if is_another_post(stored, meme):
        return False
    # A count of likes may change. But a post never goes to another row's user.
    agrees = all(stored.columns.get(name, cell) == cell for name, cell in meme.columns.items())
    return agrees or (meme.post == stored.post and not is_named_by_file(meme))


def keep_scored(
    store: Store, scored: Sequence[Scored], values: NewValues, model: Model, *, updates_queue: bool
) -> KeptBatch:
    """Add the memes that are new, in one commit with their decisions and the values of all their views.

    A meme without a dataset is an upload that is not to be kept. Unless it `updates_queue`, only a meme that comes
    from a source, and that has no decision, gets one.
    """
    memes = {row: item.meme for row, item in enumerate(scored) if item.meme and item.meme.dataset}
    new_memes = [meme for meme in memes.values() if not meme.is_stored]
    updated = list(scored)
    viewed = []
    decided = []
    with store.catalog.writing():
        added = iter(keep(store, new_memes, []))
        for row, meme in memes.items():
            stored = meme if meme.is_stored else next(added)
            if stored is None:
                continue
            item = scored[row]
            if not meme.is_stored:
                updated[row] = item._replace(result=replace(item.result, kept_as=stored.id))
            result = item.for_queue or item.result
            if result.error or stored.post != meme.post:  # what was scored without its post says nothing of that
                continue
            viewed.append(stored.changed(views=meme.views, layout=meme.layout))
            if not meme.is_stored or (updates_queue and not _is_of_labelled_set(meme, model)):
                decided.append((stored, result))
        kept_judge_flags = record_decisions(store, decided, model, overwrite=updates_queue)
        store.memes.keep_view_values(viewed)
        store.commit([], values)
    return KeptBatch(scored=updated, kept_judge_flags=kept_judge_flags)


def _is_of_labelled_set(meme: Meme, model: Model) -> bool:
    """Tell whether a meme belongs to a labelled set, but lacks the label that would keep it out of the queue."""
    return meme.label is None and (splits.held_out(meme.splits) or model.targets[0].column in meme.columns)
