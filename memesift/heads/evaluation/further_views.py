"""A head trains on one view of each meme, and is measured on the worst of them all, since that one decides."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from memesift._core.records import Array
from memesift.heads.head import Head, Inputs, take
from memesift.heads.post_scale import Spread
from memesift.heads.target import Target


@dataclass(frozen=True)
class FurtherViews:
    """What n memes show beside the views that are trained on."""

    target: Target
    inputs: Inputs  # of m views
    memes: Array  # (m,): the meme that each view belongs to
    attacks: Array  # (n,): the highest log-odds that a meme's post is an attack, or minus infinity
    has_image: Array  # (n,) booleans. A meme without an image is judged by its further views alone

    def take(self, rows: Array) -> Self:
        """Keep these memes, and number them anew."""
        places = np.full(len(self.attacks), -1)
        places[rows] = np.arange(len(rows))
        kept = np.flatnonzero(places[self.memes] >= 0)
        return replace(
            self,
            inputs=take(self.inputs, kept),
            memes=places[self.memes[kept]],
            attacks=self.attacks[rows],
            has_image=self.has_image[rows],
        )

    def worst(self, head: Head, logits: Array) -> Array:
        """From the logits (n, k) of the views that are trained on, return those of each meme's worst view."""
        if not len(self.memes):
            return logits
        owners = np.concatenate([np.flatnonzero(self.has_image), self.memes])
        candidates = np.concatenate([logits[self.has_image], head.logits(self.inputs)])
        order = np.lexsort((-self.target.scores(softmax(candidates, axis=1)), owners))
        found, firsts = np.unique(owners[order], return_index=True)
        worst = logits.copy()
        worst[found] = candidates[order[firsts]]
        return worst

    def with_posts(self, logits: Array, spread: Spread) -> Array:
        """Raise the logits (n, 2) of the memes whose posts' words are worse than all that the head has seen."""
        has_words = np.isfinite(self.attacks)
        if not has_words.any():
            return logits
        is_seen = self.has_image | np.isin(np.arange(len(logits)), self.memes)
        log_odds = np.where(is_seen | ~has_words, logits[:, 1] - logits[:, 0], -np.inf)
        return np.column_stack([np.zeros(len(logits)), np.maximum(log_odds, spread.placed(self.attacks))])
