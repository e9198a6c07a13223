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
from memesift.store.votes import Ballot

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


def why_not_bankable(store: Store, meme: Meme, ocr: Identity) -> str | None:
    """A bank blocks an image whatever comes with it, so it must not take one that only its words made hateful."""
    if not meme.has_image:
        return "It is a post without an image."
    stored = store.decisions.of([meme]).get((meme.dataset, meme.id))
    view = stored.result.get("view") if stored and stored.severity else None
    if view == Role.POST.value:
        return "It was flagged for its post, and the image alone may be harmless."
    if view == Role.GIVEN_TEXT.value:
        (read,) = stored_values(store, ocr, [meme])
        if read and words.similarity(meme.text or "", read.text or "") < MIN_TEXT:
            return _FOR_GIVEN_TEXT
    return None


def cast_votes(store: Store, scoring: ScoringSession, rater: str, votes: Sequence[NewVote]) -> list[Outcome]:
    """Cast them in one commit, with their banks' entries. To send the same votes again changes nothing."""
    entries = [_entry_for(store, scoring, vote) for vote in votes]  # it may encode, so no lock is held yet
    with store.catalog.writing():
        rater = store.votes.raters()(rater)
        statuses = [_cast(store, rater, vote, entry) for vote, entry in zip(votes, entries, strict=True)]
    stored = store.memes.get_many((vote.dataset, vote.id) for vote in votes)
    results = dict(zip(stored, scoring.preview(list(stored.values())), strict=True))
    outcomes = []
    for vote, entry, status in zip(votes, entries, statuses, strict=True):
        with store.catalog.reading():
            meme = store.memes.get(vote.dataset, vote.id)
            result = results.get((vote.dataset, vote.id))
            if meme is None or result is None:
                outcomes.append(Outcome(vote.dataset, vote.id, "gone", _NOT_SAVED["gone"], None, None))
                continue
            summary = summary_of(store, meme)
            sentences = [_NOT_SAVED.get(status, "Saved." if vote.vote else "Your vote is taken back.")]
            sentences.append(verdict_sentence(summary))
            if status == "saved" and isinstance(entry, str):
                sentences.append(f"The image was not put into a bank. {entry}")
            sentences.append(bank_sentence(result.match, store.banks.with_image_of(meme)))
        model_flags = _model_flags(scoring, result)
        outcomes.append(Outcome(vote.dataset, vote.id, status, " ".join(sentences), summary, model_flags))
    return outcomes


def _action_of(vote: NewVote) -> Action:
    if vote.vote not in ("remove", "clear"):
        raise InputError("bank: only a vote to remove or to clear puts a meme into a bank.")
    return "block" if vote.vote == "remove" else "allow"


def _entry_for(store: Store, scoring: ScoringSession, vote: NewVote) -> BankEntry | str | None:
    """Return the entry that the vote asks for, or why there can be none."""
    meme = store.memes.get(vote.dataset, vote.id)
    if vote.bank is None or meme is None:
        return None
    action = _action_of(vote)
    if {DEFAULT_BANK: "block", **store.banks.actions()}.get(vote.bank) != action:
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
    """A trusted text takes the place of what is printed, so no stored decision tells which of the two was flagged."""
    bare = meme.changed(text=None, text_source=None, plain_text=None, post=None)
    with_text, without = (_model_flags(scoring, result) for result in scoring.preview([meme.changed(post=None), bare]))
    return bool(with_text and not without)


def _model_flags(scoring: ScoringSession, result: Result) -> bool | None:
    return None if result.score is None else scoring.model.thresholds.decide(result.score) != "allow"


def _cast(store: Store, rater: str, vote: NewVote, entry: BankEntry | str | None) -> Status:
    meme = store.memes.get(vote.dataset, vote.id)
    if meme is None:
        return "gone"
    if vote.content not in (None, content_of(meme)):
        return "changed"
    ballot = Ballot(meme, rater, VOTES[vote.vote] if vote.vote else None, settles=vote.settles and bool(vote.vote))
    if vote.step is not None and ballot.vote:
        unseen = [cast for cast in store.votes.standing(meme.content_key) if cast.step > vote.step]
        bank = vote.bank if isinstance(entry, BankEntry) else None
        asked = rater, ballot.vote, ballot.settles, bank
        if any((cast.rater, cast.vote, cast.settles, cast.bank) == asked for cast in unseen):
            return "saved"  # by an earlier request, whose reply was lost
        if any(cast.rater != rater and cast.vote != ballot.vote for cast in unseen):
            return "conflict"
    if vote.bank and isinstance(entry, BankEntry):
        if entry.image_hash != meme.image_hash:
            return "changed"
        in_bank = [listed for listed in store.banks.with_image_of(meme) if listed.bank == vote.bank]
        if all(listed.follows for listed in in_bank):  # else it is there for good
            store.banks.create(vote.bank, _action_of(vote))
            store.banks.add_for_votes(vote.bank, meme, entry)
            ballot = ballot._replace(bank=vote.bank)
    store.votes.cast_all([ballot])
    return "saved"
