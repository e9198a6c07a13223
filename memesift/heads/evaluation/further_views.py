"""A head trains on one view of each meme, and is measured on the worst of them all, since that one decides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from memesift._core.records import Array
from memesift.heads.target import Target


@dataclass(frozen=True)
class FurtherViews:
    """What n memes show beside the views that are trained on."""

    target: Target
    inputs: Mapping[str, Array]  # the features of m views
    memes: Array  # (m,): the meme that each view belongs to
    attacks: Array  # (n,): the highest log-odds that a meme's post is an attack, or minus infinity
    has_image: Array  # (n,) booleans. A meme without an image is judged by its further views alone

    def take(self, rows: Array) -> Self:
        """Return the further views of the memes in `rows` alone, with those memes numbered from 0."""
        new_numbers = np.full(len(self.attacks), -1)
        new_numbers[rows] = np.arange(len(rows))
        kept = np.flatnonzero(new_numbers[self.memes] >= 0)
        return replace(
            self,
            inputs={name: array[kept] for name, array in self.inputs.items()},
            memes=new_numbers[self.memes[kept]],
            attacks=self.attacks[rows],
            has_image=self.has_image[rows],
        )

    def worst(self, logits: Array, predict_logits: Callable[[Mapping[str, Array]], Array]) -> Array:
        """Return the logits (n, k) of each meme's highest-scoring view.

        `logits` (n, k) are those of the views that are trained on, and `predict_logits` scores the further ones.
        """
        if not len(self.memes):
            return logits
        meme_of_view = np.concatenate([np.flatnonzero(self.has_image), self.memes])
        view_logits = np.concatenate([logits[self.has_image], predict_logits(self.inputs)])
        view_scores = self.target.scores(softmax(view_logits, axis=1))
        order = np.lexsort((-view_scores, meme_of_view))  # by meme, and within a meme from the highest score down
        memes, firsts = np.unique(meme_of_view[order], return_index=True)
        worst = logits.copy()
        worst[memes] = view_logits[order[firsts]]
        return worst

    def with_posts(self, logits: Array, post_log_odds: Array) -> Array:
        """Return the logits (n, 2), raised for each meme whose post scores higher than all of its views.

        `post_log_odds` (n,) are `attacks` on the head's scale. A meme without any view gets those of its post.
        """
        has_post = np.isfinite(self.attacks)
        if not has_post.any():
            return logits
        has_view = self.has_image | np.isin(np.arange(len(logits)), self.memes)
        view_log_odds = np.where(has_view | ~has_post, logits[:, 1] - logits[:, 0], -np.inf)
        return np.column_stack([np.zeros(len(logits)), np.maximum(view_log_odds, post_log_odds)])
