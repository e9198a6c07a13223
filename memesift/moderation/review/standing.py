"""Say in plain sentences what a meme's verdict is and why, and what the banks do to its reposts."""

from collections.abc import Sequence

from memesift.moderation.review.summaries import RaterVote, Summary
from memesift.pipeline.decide import Match
from memesift.store.banks import ListedEntry


def verdict_sentence(summary: Summary) -> str:
    """Say what a meme's verdict is, whose votes made it, and how many copies it covers."""
    votes = summary.votes
    if summary.verdict is None:
        if summary.label:
            return f"It has no verdict, and needs none: it is a training example, marked {summary.label.capitalize()}."
        return "It has no verdict."
    if summary.verdict == "disputed":
        return f"It is disputed: {_who_says_what(votes)}. There is no verdict until someone settles it."
    settlers = [vote.rater for vote in votes if vote.settles]
    if settlers:
        cause = f"as {settlers[-1]} has settled it"
    elif all(vote.vote == summary.verdict for vote in votes):
        noun = "votes" if len(votes) > 1 else "vote"
        raters = _join_names([vote.rater for vote in votes])
        cause = f"by the {noun} of {raters}"
    elif summary.verdict == "not a meme":
        cause = f"since one such vote is enough: {_who_says_what(votes)}"
    else:
        cause = f"by the majority: {_who_says_what(votes)}"
    sentence = f"The verdict is {summary.verdict.capitalize()}, {cause}."
    if summary.copies:
        sentence += f" It also covers {summary.copies:,} {'copies' if summary.copies > 1 else 'copy'}."
    return sentence


def bank_sentence(match: Match | None, entries: Sequence[ListedEntry]) -> str:
    """Say whether a bank blocks or allows reposts of a meme.

    `match` is what a repost would match now, and `entries` are the banks' entries that hold the meme's image.
    """
    if match and match.certain:
        effect = "blocks" if match.action == "block" else "allows"
        entry = next((listed.entry for listed in entries if listed.key == match.entry), None)
        if entry and entry.pdq is None:
            return f"The bank {_quoted(match.bank)} {effect} only exact copies, since it is animated or too plain."
        return f"The bank {_quoted(match.bank)} {effect} reposts of this image."
    if match and match.action == "block":
        return f"No bank blocks its reposts. They come to Review, since it resembles an entry of {_quoted(match.bank)}."
    for listed in entries:
        if not listed.is_live:
            needed = "Remove" if listed.action == "block" else "Clear"
            return f"Its entry in the bank {_quoted(listed.bank)} is paused until the verdict is {needed} again."
    return "No bank blocks its reposts."


def _who_says_what(votes: Sequence[RaterVote]) -> str:
    """Return a phrase such as `Eve voted Remove, and Bob and Ann voted Clear`."""
    raters: dict[str, list[str]] = {}
    for vote in votes:
        answer = (vote.vote or "").capitalize()
        raters.setdefault(answer, []).append(vote.rater)
    return ", and ".join(f"{_join_names(names)} voted {answer}" for answer, names in raters.items())


def _join_names(names: Sequence[str]) -> str:
    """Join names as `A, B and C`. Of five or more, only the first three are named."""
    *others, last = names
    if len(others) > 3:
        return f"{', '.join(others[:3])} and {len(names) - 3:,} others"
    return f"{', '.join(others)} and {last}" if others else last


def _quoted(name: str) -> str:
    """Put a name in curly quotation marks."""
    return f"\u201c{name}\u201d"
