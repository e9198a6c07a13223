"""Draw a round of spot checks from a store's traffic, and weigh the labels by the rounds that have been answered."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from memesift.heads.evaluation import sampling
from memesift.pipeline.text.plain import letters
from memesift.pipeline.training.copies import MAX_REPOSTS, near_copies
from memesift.store import Store
from memesift.store.spot_checks import Draw

_NEW_FOR_A_CHECK = 2  # with fewer new allowed memes than this for each check, the last round's are drawn from again


def draw_round(
    store: Store, count: int, datasets: Sequence[str], random: np.random.Generator, *, only_new: bool = False
) -> list[Draw]:
    """Record a round of up to `count` allowed memes without a label, and return those.

    They are from the memes that came since the last round. Unless `only_new`, it goes further back if those are few.
    """
    counts = store.traffic.counts(datasets)
    uploads = [name for name, dataset in counts.items() if not dataset.came_labelled]
    last = store.memes.ever_added()
    earlier = store.spot_checks.last_round()
    starts = [earlier.last, earlier.after, 0] if earlier else [0]
    if only_new:
        starts = starts[:1]
    for after in dict.fromkeys(starts):
        contents = store.traffic.arrived(uploads, after, last) if uploads else []
        allowed = [content for content in contents if not (content.is_labelled or content.is_flagged)]
        if len(allowed) >= _NEW_FOR_A_CHECK * count:
            break
    checks = []
    if allowed:
        allowed.sort(key=lambda content: -(content.score or 0))
        is_ranked = any(content.score is not None for content in allowed)
        places, bands, chances = sampling.draw(len(allowed), count, random, is_ranked=is_ranked)
        for place, band, chance in zip(places.tolist(), bands.tolist(), chances.tolist(), strict=True):
            checks.append(Draw(meme=allowed[place].meme, stratum=band, chance=chance, score=allowed[place].score))
    certain = []
    for content in contents:
        if content.is_labelled or content.is_flagged:
            stratum = sampling.FLAGGED if content.is_flagged else sampling.LABELLED
            certain.append(Draw(meme=content.meme, stratum=stratum, chance=1, score=content.score))
    if checks:
        store.spot_checks.add_round(after, last, checks + certain)
    elif only_new:  # so that the page does not go through the same memes at every request
        store.spot_checks.add_round(after, last, [])
    return checks


def label_weights(
    store: Store, datasets: Sequence[str] | None, labelled: Collection[str]
) -> tuple[dict[str, float], int]:
    """Return a weight for each of these contents that stands for some traffic, and how many spot checks that took."""
    weights: defaultdict[str, float] = defaultdict(float)
    checks = 0
    rounds = store.spot_checks.rounds(datasets)
    unlabelled: set[int] = set()
    for all_draws in rounds:
        unlabelled.update(draw.meme for content, draw in all_draws if content and content not in labelled)
    repeated = _near_copy_contents(store, sorted(unlabelled))
    for all_draws in rounds:
        draws = [(content, draw) for content, draw in all_draws if content not in repeated]
        if not draws:
            continue
        is_labelled = np.array([content in labelled for content, _ in draws])
        _, strata, chances, scores = np.array([draw for _, draw in draws], dtype=float).T
        round_weights = sampling.round_weights(strata, chances, scores, is_labelled)
        if round_weights is None:
            continue
        checks += int((is_labelled & (strata > sampling.FLAGGED)).sum())
        for (content, _), weight in zip(draws, round_weights.tolist(), strict=True):
            weights[content] += weight
    return weights, checks


def _near_copy_contents(store: Store, keys: Sequence[int]) -> set[str]:
    """Return the contents of the near-copies among these memes, which must not pass for so many unreviewed ones."""
    words = {key: letters(text or "") for key, text in store.memes.texts(keys).items()}
    counts = Counter(words.values())
    suspects = store.memes.by_keys([key for key in words if counts[words[key]] > MAX_REPOSTS])  # few need be read whole
    return {meme.content_key for meme in near_copies(store, list(suspects.values()))}
