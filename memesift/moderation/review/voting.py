"""Cast a moderator's votes, each only for what that moderator saw, and report what became of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from memesift._core.errors import InputError
from memesift._core.records import Action, BankEntry, Identity, Meme, Problem, Role
from memesift.moderation.banks import words
from memesift.moderation.banks.entries import entries_of
from memesift.moderation.banks.matching import MIN_TEXT
from memesift.moderation.review.standing import bank_sentence, verdict_sentence
from memesift.moderation.review.summaries import VOTES, Answer, Summary, content_of, summary_of
from memesift.moderation.scoring.session import ScoringSession
from memesift.pipeline.engine.stored import stored_values
from memesift.pipeline.results import Result
from memesift.store import Store
from memesift.store.votes import Ballot, CastVote

DEFAULT_BANK = "removed"  # the only one that a vote makes

_FOR_GIVEN_TEXT = "It was flagged for a text that came with it, and the image alone may be harmless."

Status = Literal["saved", "conflict", "changed", "gone"]

_NOT_SAVED: dict[Status, str] = {
    "conflict": "Not saved: a colleague voted otherwise while you were looking.",
    "changed": "Not saved: its image, text or post has changed since you saw it.",
    "gone": "Not saved: the store has no such meme. It may have been deleted.",
}


@dataclass(frozen=True, kw_only=True)
class NewVote:
    dataset: str
    id: str
    vote: Answer | None  # None takes the rater's vote back
    settles: bool = False  # whether it overrules the other votes
    bank: str | None = None  # to put it into, for as long as this vote stands and the verdict agrees
    content: str | None = None  # the item's. If the meme has changed since, the vote is not saved
    step: int | None = None  # the item's. If a colleague has voted otherwise since, the vote is not saved


@dataclass(frozen=True)
class Outcome:
    dataset: str
    id: str
    status: Status
    message: str  # in sentences: whether the vote was saved, the verdict now and why, and what the banks do
    meme: Summary | None  # as it is now. None if it is gone
    model_flags: bool | None  # by the score of the model in use. None if it has none


def known_spelling(store: Store, rater: str) -> str:
    """Return a rater's name as the store's earlier votes spell it, so that `eve` and `Eve` are one rater."""
    spell = store.votes.raters()
    return spell(rater)


def why_not_bankable(store: Store, meme: Meme, ocr: Identity) -> str | None:
    """Return a sentence on why a vote can't put this meme into a bank, or None if it can.

    A bank blocks an image whatever comes with it, so it must not take one that only its words made hateful.
    """
    if not meme.has_image:
        return "It is a post without an image."
    stored = store.decisions.of([meme]).get((meme.dataset, meme.id))
    view = stored.result.get("view") if stored and stored.severity else None
    if view == Role.POST.value:
        return "It was flagged for its post, and the image alone may be harmless."
    if view == Role.GIVEN_TEXT.value:
        (ocr_value,) = stored_values(store, ocr, [meme])
        if ocr_value and words.similarity(meme.text or "", ocr_value.text or "") < MIN_TEXT:
            return _FOR_GIVEN_TEXT
    return None


def cast_votes(store: Store, scoring: ScoringSession, rater: str, votes: Sequence[NewVote]) -> list[Outcome]:
    """Cast a rater's votes in one commit, with the bank entries that they ask for, and return each one's outcome.

    Sending the same votes again changes nothing.
    """
    entries = [_entry_for(store, scoring, vote) for vote in votes]  # it may encode, so no lock is held yet
    with store.catalog.writing():
        rater = known_spelling(store, rater)
        statuses = [_cast_vote(store, rater, vote, entry) for vote, entry in zip(votes, entries, strict=True)]
    stored = store.memes.get_many((vote.dataset, vote.id) for vote in votes)
    results = dict(zip(stored, scoring.preview(list(stored.values())), strict=True))
    outcomes = []
    for vote, entry, status in zip(votes, entries, statuses, strict=True):
        result = results.get((vote.dataset, vote.id))
        refusal = entry if isinstance(entry, str) else None
        outcomes.append(_outcome_of(store, scoring, vote, status=status, result=result, bank_refusal=refusal))
    return outcomes


def _outcome_of(
    store: Store,
    scoring: ScoringSession,
    vote: NewVote,
    *,
    status: Status,
    result: Result | None,
    bank_refusal: str | None,
) -> Outcome:
    """Tell a rater whether a vote was saved, what the verdict now is, and what the banks do to the meme's reposts.

    `result` is what the meme would get if it were scored now, and `bank_refusal` says why it went into no bank.
    """
    with store.catalog.reading():
        meme = store.memes.get(vote.dataset, vote.id)
        if meme is None or result is None:
            message = _NOT_SAVED["gone"]
            return Outcome(
                dataset=vote.dataset, id=vote.id, status="gone", message=message, meme=None, model_flags=None
            )
        summary = summary_of(store, meme)
        entries = store.banks.with_image_of(meme)

    confirmation = "Saved." if vote.vote else "Your vote is taken back."
    sentences = [_NOT_SAVED.get(status, confirmation), verdict_sentence(summary)]
    if status == "saved" and bank_refusal is not None:
        sentences.append(f"The image was not put into a bank. {bank_refusal}")
    sentences.append(bank_sentence(result.match, entries))
    return Outcome(
        dataset=vote.dataset,
        id=vote.id,
        status=status,
        message=" ".join(sentences),
        meme=summary,
        model_flags=_model_flags(scoring, result),
    )


def _action_of(vote: NewVote) -> Action:
    """Return the action of the banks that this vote may fill: `block` for Remove, and `allow` for Clear."""
    if vote.vote not in ("remove", "clear"):
        raise InputError("bank: only a vote to remove or to clear puts a meme into a bank.")
    return "block" if vote.vote == "remove" else "allow"


def _entry_for(store: Store, scoring: ScoringSession, vote: NewVote) -> BankEntry | str | None:
    """Return the bank entry that the vote asks for, or a sentence on why it is refused.

    Return None if the vote names no bank, or if its meme is gone.
    """
    meme = store.memes.get(vote.dataset, vote.id)
    if vote.bank is None or meme is None:
        return None
    action = _action_of(vote)
    actions = {DEFAULT_BANK: "block", **store.banks.actions()}
    if actions.get(vote.bank) != action:
        return f"No bank to {action} is called \u201c{vote.bank}\u201d."
    refusal = why_not_bankable(store, meme, scoring.ocr)
    if refusal:
        return refusal
    (entry,) = entries_of(store, [meme], scoring.runner, [])
    if isinstance(entry, Problem):
        return f"It could not be read: {entry.cause}."
    if action == "allow" or entry.text is None or entry.printed is None:
        return entry
    if words.similarity(entry.text, entry.printed) < MIN_TEXT and _is_flagged_only_with_text(scoring, meme):
        return _FOR_GIVEN_TEXT
    return replace(entry, text=None)  # the vote is to block the image, so a repost need not bring the same text


def _is_flagged_only_with_text(scoring: ScoringSession, meme: Meme) -> bool:
    """Tell whether the model flags the meme with its given text, and allows the image without it.

    A trusted text takes the place of OCR's, so no stored decision tells which of the two was flagged.
    """
    with_text = meme.changed(post=None)
    image_alone = meme.changed(text=None, text_source=None, plain_text=None, post=None)
    result_with_text, result_of_image = scoring.preview([with_text, image_alone])
    return bool(_model_flags(scoring, result_with_text)) and not _model_flags(scoring, result_of_image)


def _model_flags(scoring: ScoringSession, result: Result) -> bool | None:
    """Tell whether the model's score alone would flag this result. Return None if it has no score."""
    return None if result.score is None else scoring.model.thresholds.decide(result.score) != "allow"


def _cast_vote(store: Store, rater: str, vote: NewVote, entry: BankEntry | str | None) -> Status:
    """Save one vote and its bank entry, unless the meme has changed or a colleague has voted otherwise meanwhile.

    Call it while the catalog is being written. `entry` is what `_entry_for` returned.
    """
    meme = store.memes.get(vote.dataset, vote.id)
    if meme is None:
        return "gone"
    if vote.content not in (None, content_of(meme)):
        return "changed"
    answer = VOTES[vote.vote] if vote.vote else None
    bank = vote.bank if isinstance(entry, BankEntry) else None
    ballot = Ballot(meme=meme, rater=rater, vote=answer, settles=vote.settles and answer is not None, bank=bank)

    if vote.step is not None and answer:
        unseen = [cast for cast in store.votes.standing(meme.content_key) if cast.step > vote.step]
        if any(_is_same_vote(cast, ballot) for cast in unseen):
            return "saved"  # by an earlier request, whose reply was lost
        if any(cast.rater != rater and cast.vote != answer for cast in unseen):
            return "conflict"

    if bank and isinstance(entry, BankEntry):
        if entry.image_hash != meme.image_hash:
            return "changed"
        if _is_in_bank_for_good(store, meme, bank):
            ballot = ballot._replace(bank=None)
        else:
            store.banks.create(bank, _action_of(vote))
            store.banks.add_for_votes(bank, meme, entry)
    store.votes.cast_all([ballot])
    return "saved"


def _is_same_vote(cast: CastVote, ballot: Ballot) -> bool:
    """Tell whether a stored vote is exactly what this ballot would store."""
    return (cast.rater, cast.vote, cast.settles, cast.bank) == (ballot.rater, ballot.vote, ballot.settles, ballot.bank)


def _is_in_bank_for_good(store: Store, meme: Meme, bank: str) -> bool:
    """Tell whether the bank has an entry for this image that was added directly, and so follows no verdict."""
    return any(listed.bank == bank and not listed.follows for listed in store.banks.with_image_of(meme))
