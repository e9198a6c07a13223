"""Count copies once, so that a meme which is reposted a thousand times is one meme."""

from collections.abc import Callable, Hashable, Sequence

from memesift._core.records import Meme
from memesift.heads.target import Target
from memesift.pipeline.text.plain import letters
from memesift.pipeline.training.examples import encode_label
from memesift.pipeline.training.grouping import group_reposts, memes_by_key
from memesift.store import Store

MAX_REPOSTS = 10  # with other bytes, that still count each for itself. Published datasets have such small sets


def counted_once(
    store: Store, memes: Sequence[Meme], targets: Sequence[Target], then: str | None = None
) -> tuple[list[Meme], list[Meme]]:
    """Return the first of the copies that agree in their labels, and the near-copies that were left out.

    A second stage keeps its own copies.
    """

    def labels(meme: Meme) -> Hashable:
        classes = tuple(encode_label(meme, target) for target in targets)
        return classes, meme.dataset == then

    keys = [(meme.content_key, labels(meme)) for meme in memes]
    distinct = [copies[0] for copies in memes_by_key(memes, keys)]
    left_out = near_copies(store, distinct, labels)
    names = {(meme.dataset, meme.id) for meme in left_out}
    return [meme for meme in distinct if (meme.dataset, meme.id) not in names], left_out


def near_copies(store: Store, memes: Sequence[Meme], labels: Callable[[Meme], Hashable] = lambda _: None) -> list[Meme]:
    """Return all but the first of each large set that has the same words and labels, and near-duplicate images."""
    later = []
    keys = [(letters(meme.text or ""), meme.post, labels(meme)) for meme in memes]
    for same_words in memes_by_key(memes, keys):
        if len(same_words) > MAX_REPOSTS:
            for reposts in memes_by_key(same_words, group_reposts(store, same_words).tolist()):
                if len(reposts) > MAX_REPOSTS:
                    later += reposts[1:]
    return later
