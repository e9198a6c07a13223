"""Count copies once, so that a meme which is reposted a thousand times is one label."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from memesift._core.records import Meme
from memesift.heads.target import Target
from memesift.pipeline.text.plain import letters
from memesift.pipeline.training.examples import encode_label
from memesift.pipeline.training.grouping import group_memes
from memesift.store import Store

MAX_REPOSTS = 10  # with other bytes, that still count each for itself. Published datasets have such small sets


def counted_once(
    store: Store, memes: Sequence[Meme], targets: Sequence[Target], then: str | None = None
) -> tuple[list[Meme], list[Meme]]:
    """Return the first of the copies that agree in their labels, and the near-copies that were left out.

    Near-copies have the same words, and images that are near-duplicates. A second stage keeps its own copies.
    """

    def labels(meme: Meme) -> Hashable:
        return *(encode_label(meme, target) for target in targets), meme.dataset == then

    distinct = [copies[0] for copies in _sets(memes, ((meme.content_key, labels(meme)) for meme in memes))]
    words = ((letters(meme.text or ""), meme.post, labels(meme)) for meme in distinct)
    left_out = []
    for same_words in _sets(distinct, words):
        if len(same_words) > MAX_REPOSTS:
            for reposts in _sets(same_words, group_memes(store, same_words, by_text=False).groups.tolist()):
                if len(reposts) > MAX_REPOSTS:
                    left_out += reposts[1:]
    names = {(meme.dataset, meme.id) for meme in left_out}
    return [meme for meme in distinct if (meme.dataset, meme.id) not in names], left_out


def _sets(memes: Sequence[Meme], keys: Iterable[Hashable]) -> list[list[Meme]]:
    sets = defaultdict(list)
    for meme, key in zip(memes, keys, strict=True):
        sets[key].append(meme)
    return list(sets.values())
