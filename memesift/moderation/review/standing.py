"""Say in plain sentences what a meme's verdict is and why, and what the banks do to its reposts."""

from collections.abc import Sequence

from memesift.moderation.review.summaries import RaterVote, Summary
from memesift.pipeline.decide import Match
from memesift.store.banks import Listed


def verdict_sentence(summary: Summary) -> str:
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
        cause = f"by the {'votes' if len(votes) > 1 else 'vote'} of {_listed([vote.rater for vote in votes])}"
    elif summary.verdict == "not a meme":
        cause = f"since one such vote is enough: {_who_says_what(votes)}"
    else:
        cause = f"by the majority: {_who_says_what(votes)}"
    sentence = f"The verdict is {summary.verdict.capitalize()}, {cause}."
    if summary.copies:
        sentence += f" It also covers {summary.copies:,} {'copies' if summary.copies > 1 else 'copy'}."
    return sentence


def bank_sentence(match: Match | None, entries: Sequence[Listed]) -> str:
    """`match` is what a repost would get now, and `entries` are those that hold its image."""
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
    raters: dict[str, list[str]] = {}
    for vote in votes:
        raters.setdefault((vote.vote or "").capitalize(), []).append(vote.rater)
    return ", and ".join(f"{_listed(names)} voted {answer}" for answer, names in raters.items())


def _listed(names: Sequence[str]) -> str:
    *others, last = names
    if len(others) > 3:
        return f"{', '.join(others[:3])} and {len(names) - 3:,} others"
    return f"{', '.join(others)} and {last}" if others else last


def _quoted(name: str) -> str:
    return f"\u201c{name}\u201d"
