"""Add scored memes to a store with their decisions, without changing what it has of any."""

from collections.abc import Iterator, Sequence

from memesift._core.records import READS, Meme, digest
from memesift.moderation.scoring.inputs import Input
from memesift.pipeline.engine.batch import NewValues
from memesift.pipeline.results import DECISIONS, Result
from memesift.store import Store
from memesift.store.decisions import Decision, StoredView

_RECORDED = ("decision", "decided_by", "threshold", "calibrated", "unread", "frame", "view", "rule", "target")


def keep(store: Store, memes: Sequence[Meme], values: NewValues) -> list[Meme | None]:
    """Each as it is stored: as `ID#HASH` if another meme has its id. None if it has just been forgotten."""
    choices = [(meme.id, f"{meme.id}#{_mark(meme)}") for meme in memes]
    kept, new = [], {}
    with store.catalog.writing():
        known = store.memes.get_many((meme.dataset, id) for meme, ids in zip(memes, choices, strict=True) for id in ids)
        forgotten = store.forgotten.since(store.since, memes)
        for meme, ids in zip(memes, choices, strict=True):
            id = next(id for id in ids if id == ids[-1] or _is_same(known.get((meme.dataset, id), meme), meme))
            if (meme.dataset, meme.id) in forgotten:
                kept.append(meme)
                continue
            if (stored := known.get(name := (meme.dataset, id))) is None:
                known[name] = new[name] = meme.changed(id=id, label=None)
            elif meme.columns.keys() - stored.columns.keys() or (meme.post and not stored.post):
                added = stored.changed(columns={**meme.columns, **stored.columns}, post=stored.post or meme.post)
                known[name] = new[name] = added
            kept.append(known[name])
        store.commit(list(new.values()), values)
        forgotten = store.forgotten.since(store.since, kept)
    return [None if (meme.dataset, meme.id) in forgotten else meme for meme in kept]


def _mark(meme: Meme) -> str:
    own = meme.address("both") or meme.image_hash or ""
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


def keep_decided(store: Store, decided: Sequence[tuple[Input, Result]], values: NewValues) -> list[Meme | None]:
    """As `keep`, in one commit with their decisions and the values of all their views."""
    with store.catalog.writing():
        kept = keep(store, [still.whole.meme for one, _ in decided if (still := one.stills[0])], [])
        pairs = ((meme, one, result) for meme, (one, result) in zip(kept, decided, strict=True) if meme)
        # What was scored without its post says nothing of that.
        record(store, [(meme, one, result) for meme, one, result in pairs if meme.post == result.post], values)
    return kept


def record(store: Store, decided: Sequence[tuple[Meme, Input, Result]], values: NewValues) -> None:
    with store.catalog.writing():
        rows = [(meme, _decision(meme, one, result), _held(one)) for meme, one, result in decided if not result.error]
        store.decisions.put(rows)
        store.commit([], values)


def _decision(meme: Meme, one: Input, result: Result) -> Decision:
    """It names no other meme, and holds nothing that the meme's own row does."""
    fields = {name: value for name in (*_RECORDED, "fingerprint") if (value := getattr(result, name)) is not None}
    if match := result.match:
        fields["match"] = {"bank": match.bank, "action": match.action, "certain": match.certain}
    views = [
        StoredView(number, seen.meme.image_hash or "", seen.view or "", seen.meme.text)
        for number, still in zip(one.numbers, one.stills, strict=True)
        if still
        for seen in still.views
        if seen.view != "post" and (seen.view or seen is still.whole)
    ]
    if not one.has_all_views:
        fields["whole_only"] = True
    item = digest(repr([meme.image_hash, meme.post, meme.text if meme.text_source == "given" else None]))
    is_plain = len(views) == 1 and not views[0].name
    score = result.view_score or result.score or 0
    return Decision(DECISIONS.index(result.decision), score, item, fields, () if is_plain else views)


def _held(one: Input) -> Iterator[str]:
    own, *memes = (seen.meme for still in one.stills if still for seen in (still.whole, *still.views))
    others = (meme for meme in memes if meme is not own)
    return filter(None, (meme.address(reads) for meme in others for reads in READS if reads != "post"))
