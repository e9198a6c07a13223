"""Add scored memes to a store with their decisions, without changing what it has of any."""

from collections.abc import Sequence

from memesift._core import splits
from memesift._core.records import Meme
from memesift.heads.model import Model
from memesift.pipeline.decide import DECISIONS
from memesift.pipeline.engine.batch import NewValues
from memesift.pipeline.engine.posts import is_another_post, is_named_by_file, variant_id
from memesift.pipeline.results import Result
from memesift.store import Store
from memesift.store.decisions import Decision

_RECORDED = (
    "decision",
    "decided_by",
    "threshold",
    "calibrated",
    "unread",
    "frame",
    "view",
    "rule",
    "target",
    "fingerprint",
)


def keep(store: Store, memes: Sequence[Meme], values: NewValues) -> list[Meme | None]:
    """Each as it is stored: as `ID#HASH` if another meme has its id. None if it has just been forgotten."""
    variants = list(map(variant_id, memes))
    names = [(meme.dataset, id) for meme, variant in zip(memes, variants, strict=True) for id in (meme.id, variant)]
    kept = []
    new = {}
    with store.catalog.writing():
        known = store.memes.get_many(names)
        for meme, variant in zip(memes, variants, strict=True):
            holder = known.get((meme.dataset, meme.id))
            has_own_id = _is_same(holder, meme) if holder else (meme.dataset, variant) not in known
            id = meme.id if has_own_id else variant
            name = meme.dataset, id
            stored = known.get(name)
            if stored is None:
                known[name] = new[name] = meme.changed(id=id, label=None, views=())
            elif meme.columns.keys() - stored.columns.keys() or (meme.post and not stored.post):
                added = stored.changed(columns={**meme.columns, **stored.columns}, post=stored.post or meme.post)
                known[name] = new[name] = added
            kept.append(known[name])
        store.commit(list(new.values()), values)
        forgotten = store.forgotten.since(store.since, kept)
    return [None if (meme.dataset, meme.id) in forgotten else meme for meme in kept]


def _is_same(stored: Meme, meme: Meme) -> bool:
    if stored.image_hash != meme.image_hash or (meme.text_source == "given" and stored.text != meme.text):
        return False
    if meme.post and meme.post != stored.post and (stored.post or stored.verdict):
        return False
    if is_another_post(stored, meme):
        return False
    # A count of likes may change. But a post never goes to another row's user.
    agrees = all(stored.columns.get(name, cell) == cell for name, cell in meme.columns.items())
    return agrees or (meme.post == stored.post and not is_named_by_file(meme))


def keep_decided(
    store: Store, decided: Sequence[tuple[Meme, Result]], values: NewValues, model: Model, *, updates_queue: bool
) -> list[str | None]:
    """Add the memes that are new, in one commit with their decisions and the values of all their views.

    Unless it `updates_queue`, only a meme that comes from a source, and that has no decision, gets one.
    Returns the id that each has in the store, or None if it has just been forgotten.
    """
    with store.catalog.writing():
        added = iter(keep(store, [meme for meme, _ in decided if not meme.is_stored], []))
        ids = []
        viewed = []
        decisions = []
        for meme, result in decided:
            stored = meme if meme.is_stored else next(added)
            ids.append(stored.id if stored else None)
            # What was scored without its post says nothing of that.
            if stored and stored.post == meme.post and not result.error:
                viewed.append(stored.changed(views=meme.views, layout=meme.layout))
                if not meme.is_stored or (updates_queue and not _is_of_labelled_set(meme, model)):
                    decisions.append((stored, _decision(result)))
        if not updates_queue:
            earlier = store.decisions.of(meme for meme, _ in decisions)
            decisions = [(meme, decision) for meme, decision in decisions if (meme.dataset, meme.id) not in earlier]
        store.decisions.put(decisions)
        store.memes.hold_views(viewed)
        store.commit([], values)
    return ids


def _is_of_labelled_set(meme: Meme, model: Model) -> bool:
    """These may lack a label, for which the queue would leave them out."""
    return meme.label is None and (splits.held_out(meme.splits) or model.targets[0].column in meme.columns)


def _decision(result: Result) -> Decision:
    """It names no other meme, and holds nothing that the meme's own row does."""
    fields = {name: getattr(result, name) for name in _RECORDED if getattr(result, name) is not None}
    if result.match:
        fields["match"] = {"bank": result.match.bank, "action": result.match.action, "certain": result.match.certain}
    entry = result.match.entry if result.match else None
    return Decision(severity=DECISIONS.index(result.decision), score=result.score or 0, result=fields, entry=entry)
