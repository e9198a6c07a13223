"""Score each view of a meme with a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from memesift._core.records import Identity, Meme, PolicyText, Role, View
from memesift.embedder import registry
from memesift.embedder.encoders import stance
from memesift.heads.classifier import Classifier
from memesift.heads.evaluation.calibration import Calibration
from memesift.heads.head import Head
from memesift.heads.model import Model
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.heads.post_scale import PostScale, Spread
from memesift.heads.target import Target
from memesift.pipeline.decide import Evidence
from memesift.pipeline.engine.cache import FeatureCache
from memesift.pipeline.views.viewer import Viewer
from memesift.sources.image_decoding import DECODER_VERSION
from memesift.store import Store

_ROWS_AT_ONCE = 2500
_TOKEN_ROWS_AT_ONCE = 128  # tokens are large


class PostReading:
    """This settles how a model reads the words that are posted beside an image.

    If it is about hate, `stance` scores them alone, so that no harmless image outweighs them. Its head also reads them
    with the image, unless that head is only the policy, which knows no more of words than `stance` does.
    """

    def __init__(self, head: Head, features: Mapping[str, Identity], target: Target, policy: PolicyText | None) -> None:
        self._head = head
        self._features = features
        has_built_in_policy = policy is None or policy.lines == read_policy(BUILT_IN).lines
        self.is_about_hate = target.column is None and has_built_in_policy

    def roles(self, meme: Meme) -> list[Role]:
        """Return the ways in which the model reads this meme's post. Each of them becomes a view."""
        roles = [Role.POST] if self.is_about_hate else []
        if any(feature.reads == "post" for feature in self._features.values()):
            roles.append(Role.POST_WITH_MEME)
        elif not self.is_about_hate or (self._head.supervised and meme.has_image):
            roles.append(Role.POST_AS_TEXT)
        return roles

    @cached_property
    def stance(self) -> Identity:
        """Return the `stance` feature that scores a post's words alone.

        It is the model's own, or else the first adapter, since what a saved model decides must never change.
        """
        for feature in self._features.values():
            if feature.encoder == stance.Stance.name:
                return replace(feature, reads="text")
        default = registry.identify(stance.Stance.name, None, DECODER_VERSION)  # looked up only once a post needs it
        return replace(default, options={"adapter": stance.FIRST_ADAPTER})


def post_scale(spread: Spread) -> PostScale:
    """Build the head that puts the log-odds of `stance` on the scale of a model whose scores have this spread."""
    head = PostScale(spread, column=stance.LOGIT, scale=stance.LOGIT_SCALE)
    return head.restore(classes=[0, 1], shapes={}, weights={})


class ViewScorer:
    """This chooses the views that a model looks at, and scores them."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.posts = PostReading(model.head, model.features, model.targets[0], model.policy)

    def viewer(self, store: Store | None, ocr: Callable[[], Identity], of_whole: Sequence[Identity] = ()) -> Viewer:
        """Build the viewer that finds a meme's views and encodes them for this model.

        `ocr` gives the feature that reads an image's text. Those in `of_whole` are encoded for whole images only.
        """
        return Viewer(
            features=list(self.model.features.values()),
            ocr=ocr,
            store=store,
            of_whole=of_whole,
            has_regions=not self.model.whole_images,
            has_windows=not self.model.whole_images,
            post_roles=self.posts.roles,
            post_feature=lambda: self.posts.stance,
        )

    def model_for(self, view: View) -> Model:
        """Return the model that scores this view. A post's words alone have their own."""
        return self._post_model if view.role is Role.POST else self.model

    @cached_property
    def _post_model(self) -> Model:
        """Return the model that scores a post's words alone. It can be explained like any other model."""
        model = self.model
        calibration = Calibration(slope=1, biases=[0, 0]) if model.calibrated else None
        classifier = Classifier(post_scale(model.spread), model.targets[0], calibration)
        return replace(
            model, classifiers=[classifier], features={"stance": self.posts.stance}, saved_as=model.fingerprint
        )

    def __call__(self, memes: Sequence[Meme], cache: FeatureCache) -> list[list[Evidence]]:
        """Return the evidence for each view of each meme. The cache must hold the views' feature values."""
        views = [view for meme in memes for view in meme.views]
        posts = [view for view in views if view.role is Role.POST]
        others = [view for view in views if view.role is not Role.POST]
        predictions = self._predict(posts, cache) | self._predict(others, cache)
        evidence = []
        for meme in memes:
            has_frames = any(view.frame for view in meme.views)
            evidence.append(
                [_evidence(meme, view, *predictions[id(view)], has_frames=has_frames) for view in meme.views]
            )
        return evidence

    def _predict(self, views: Sequence[View], cache: FeatureCache) -> dict[int, tuple[float, dict[str, float]]]:
        """Score views that share a model. Return each one's score and class probabilities, by its `id()`."""
        batch_size = _TOKEN_ROWS_AT_ONCE if self.model.head.fine_tuned else _ROWS_AT_ONCE
        predictions = {}
        for start in range(0, len(views), batch_size):
            batch = views[start : start + batch_size]
            model = self.model_for(batch[0])
            scores, class_scores = model.predict(cache.inputs(batch, model.features))
            for row, view in enumerate(batch):
                classes = {name: float(column[row]) for name, column in class_scores.items()}
                predictions[id(view)] = (float(scores[row]), classes)
        return predictions


def _evidence(meme: Meme, view: View, score: float, classes: dict[str, float], *, has_frames: bool) -> Evidence:
    """Record a view's score as evidence, with its text if that is not simply the meme's text or post."""
    words = view.post if view.role is Role.POST_WITH_MEME else view.text
    typed = meme.post if view.role.is_post else meme.text
    return Evidence(
        view=view.name,
        score=score,
        frame=view.frame if has_frames and view.role is Role.IMAGE else None,
        window=view.window,
        text=None if words == typed else words,
        unread=view.unread,
        classes=classes or None,
    )
