"""Read the views of labelled memes as arrays, so that heads are measured on the score that decides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from memesift._core.records import Array, Identity, Meme, Role, View
from memesift.embedder.runner import Runner
from memesift.heads.evaluation.further_views import FurtherViews
from memesift.heads.head import Inputs, take
from memesift.heads.post_scale import Spread
from memesift.heads.target import Target
from memesift.pipeline.engine.batch import Batch
from memesift.pipeline.engine.feature_specs import other_ocr
from memesift.pipeline.evidence import PostReading, post_scale
from memesift.pipeline.text.plain import make_plain
from memesift.pipeline.views.stored_views import StoredViews, ocr_for
from memesift.pipeline.views.viewer import Viewer
from memesift.store import Store


@dataclass(frozen=True)
class ViewTable:
    """The m views of n memes, without those that heads train on."""

    memes: Sequence[Meme]
    inputs: Inputs  # (m, ...)
    owners: Array  # (m,): the place of each view's meme
    roles: list[Role]  # (m,)
    attacks: Array  # (n,): the highest log-odds that a meme's post is an attack, or minus infinity
    unread: Array  # (n,) booleans

    def further(self, target: Target, posts: PostReading) -> FurtherViews | None:
        """Return the views that a model which reads posts like this would score. None if there are none."""
        rows = []
        for row, (owner, role) in enumerate(zip(self.owners.tolist(), self.roles, strict=True)):
            if not role.is_post or role in posts.roles(self.memes[owner]):
                rows.append(row)
        attacks = self.attacks if posts.is_about_hate else np.full(len(self.memes), -np.inf)
        if not rows and not np.isfinite(attacks).any():
            return None
        kept = np.array(rows, dtype=int)
        has_image = np.array([meme.has_image for meme in self.memes])
        return FurtherViews(target, take(self.inputs, kept), self.owners[kept], attacks, has_image)


class ViewReader:
    """It reads the views of every model in `readings`, which say how each takes posts."""

    def __init__(self, store: Store, runner: Runner, readings: Sequence[PostReading], *, whole_images: bool) -> None:
        self.store = store
        self.stored = StoredViews(store, runner)
        self._readings = readings
        self._whole_images = whole_images

    def read(self, memes: Sequence[Meme], features: Mapping[str, Identity]) -> tuple[dict[str, Array], ViewTable]:
        """Return the inputs of the views to train on, and the table of the others."""
        viewer = Viewer(
            features=list(features.values()),
            ocr=ocr_for(features, self.store, other_ocr(self.store.features.named())),
            store=self.store,
            has_regions=not self._whole_images,
            has_windows=not self._whole_images,
            post_roles=self._post_roles,
            post_feature=self._stance_feature,
        )
        reads_posts = any(feature.reads == "post" for feature in features.values())
        training_batches = []
        further_batches = []
        owners: list[int] = []
        roles: list[Role] = []
        attacks: list[float] = []
        unread: list[bool] = []
        for batch in self.stored.batches(memes, features, viewer):
            trained_on = [_training_view(meme) for meme in batch.memes]
            batch.cache.fill((trained_on, list(features.values())))
            training_batches.append(batch.cache.inputs(trained_on, features))
            views = []
            for meme in batch.memes:
                further = [view for view in meme.views if view.role is not Role.POST]
                if meme.has_image and not (meme.post and reads_posts):  # its first view is the one that is trained on
                    del further[0]
                views += further
                owners += [len(attacks)] * len(further)
                attacks.append(self._attack_log_odds(meme, batch))
                unread.append(any(view.unread for view in meme.views))
            roles += [view.role for view in views]
            if views:
                further_batches.append(batch.cache.inputs(views, features))
        inputs = _concatenate(training_batches)
        further_inputs = _concatenate(further_batches) if further_batches else take(inputs, np.arange(0))
        return inputs, ViewTable(
            memes=memes,
            inputs=further_inputs,
            owners=np.array(owners, dtype=int),
            roles=roles,
            attacks=np.array(attacks),
            unread=np.array(unread),
        )

    def _post_roles(self, meme: Meme) -> list[Role]:
        """Return the kinds of view that any of the models makes of this meme's post."""
        return list(dict.fromkeys(role for reading in self._readings for role in reading.roles(meme)))

    def _stance_feature(self) -> Identity:
        """Return the feature that tells whether a post is an attack."""
        return next(reading for reading in self._readings if reading.is_about_hate).stance

    def _attack_log_odds(self, meme: Meme, batch: Batch) -> float:
        """Return the highest log-odds that the meme's post alone is an attack, or minus infinity without a post."""
        alone = [view for view in meme.views if view.role is Role.POST]
        if not alone:
            return -np.inf
        vectors = batch.cache.inputs(alone, {"stance": self._stance_feature()})["stance"]
        return float(post_scale(Spread(0, 1)).attack_log_odds(vectors.astype(float)).max())


def _training_view(meme: Meme) -> View:
    """Return the view that heads train on: the whole image with its printed text, and with the post for some."""
    first = meme.views[0] if meme.has_image else meme.whole()
    return first._replace(post=make_plain(meme.post).text) if meme.post else first


def _concatenate(parts: Sequence[Inputs]) -> dict[str, Array]:
    """Join several batches' inputs into one array for each feature."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
