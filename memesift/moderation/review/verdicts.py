"""Cast a moderator's vote on a meme and its copies."""

from collections.abc import Sequence

from memesift._core.records import Meme, Verdict, Vote
from memesift.store import Store


def like_copies(store: Store, meme: Meme) -> list[Meme]:
    """Those that stand as it does. One that came later, or was judged on its own, is another case."""
    return [other for other in store.decisions.copies(meme) if other.verdict == meme.verdict]


def cast(store: Store, memes: Sequence[Meme], rater: str, vote: Vote | None) -> Verdict | None:
    """All or none. Returns the first one's verdict."""
    with store.catalog.writing():
        return [store.votes.cast(meme, rater, vote) for meme in reversed(memes)][-1]
