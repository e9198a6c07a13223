"""Add scored memes to a store with their decisions, without changing what it has of any."""

from collections.abc import Sequence

from memesift._core.records import Meme, both_address, digest
from memesift.pipeline.decide import DECISIONS
from memesift.pipeline.engine.batch import NewValues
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
    choices = [(meme.id, f"{meme.id}#{_mark(meme)}") for meme in memes]
    kept = []
    new = {}
    with store.catalog.writing():
        known = store.memes.get_many((meme.dataset, id) for meme, ids in zip(memes, choices, strict=True) for id in ids)
        forgotten = store.forgotten.since(store.since, memes)
        for meme, ids in zip(memes, choices, strict=True):
            id = next(id for id in ids if id == ids[-1] or _is_same(known.get((meme.dataset, id), meme), meme))
            if (meme.dataset, meme.id) in forgotten:
                kept.append(meme)
                continue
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


def _mark(meme: Meme) -> str:
    own = meme.image_hash or ""
    if meme.text is not None:
        own = both_address(own, digest(meme.text))
    beside = [meme.post or "", *(sorted(meme.columns.items()) if meme.post or _is_named_by_file(meme) else ())]
    return (digest(repr([own, beside])) if any(beside) else own)[:8]


def _is_named_by_file(meme: Meme) -> bool:
    """So that its id does not tell two users' posts of one file apart."""
    return str(meme.image).endswith(meme.id)


def _is_same(stored: Meme, meme: Meme) -> bool:
    if stored.image_hash != meme.image_hash or (meme.text_source == "given" and stored.text != meme.text):
        return False
    if meme.post and stored.post and meme.post != stored.post:
        return False
    # A count of likes may change. But a post never goes to another row's user.
    agrees = all(stored.columns.get(name, cell) == cell for name, cell in meme.columns.items())
    return agrees or (meme.post == stored.post and not _is_named_by_file(meme))


def keep_decided(store: Store, decided: Sequence[tuple[Meme, Result]], values: NewValues) -> list[str | None]:
    """Add the memes that are new, in one commit with all their decisions and the values of all their views.

    Returns the id that each has in the store, or None if it has just been forgotten.
    """
    with store.catalog.writing():
        added = iter(keep(store, [meme for meme, _ in decided if not meme.is_stored], []))
        rows = []
        ids = []
        for meme, result in decided:
            stored = meme if meme.is_stored else next(added)
            ids.append(stored.id if stored else None)
            # What was scored without its post says nothing of that.
            if stored and stored.post == meme.post and not result.error:
                rows.append((stored.changed(views=meme.views, layout=meme.layout), _decision(stored, result)))
        store.decisions.put(rows)
        store.commit([], values)
    return ids


def _decision(meme: Meme, result: Result) -> Decision:
    """It names no other meme, and holds nothing that the meme's own row does."""
    fields = {name: getattr(result, name) for name in _RECORDED if getattr(result, name) is not None}
    if result.match:
        fields["match"] = {"bank": result.match.bank, "action": result.match.action, "certain": result.match.certain}
    given = meme.text if meme.text_source == "given" else None
    return Decision(
        severity=DECISIONS.index(result.decision),
        score=result.score or 0,
        item=digest(repr([meme.image_hash, meme.post, given])),
        result=fields,
    )
