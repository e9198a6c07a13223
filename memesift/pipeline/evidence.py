"""What a model says of each view of a meme."""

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
    """How a model reads the words beside an image.

    If it is about hate, `stance` scores them alone, so that no harmless image outweighs them. Its head also reads them
    with the image, unless that head is only the policy, which knows no more of words than `stance` does.
    """

    def __init__(self, head: Head, features: Mapping[str, Identity], target: Target, policy: PolicyText | None) -> None:
        self._head = head
        self._features = features
        has_built_in_policy = policy is None or policy.lines == read_policy(BUILT_IN).lines
        self.is_about_hate = target.column is None and has_built_in_policy

    def roles(self, meme: Meme) -> list[Role]:
        roles = [Role.POST] if self.is_about_hate else []
        if any(feature.reads == "post" for feature in self._features.values()):
            roles.append(Role.POST_WITH_MEME)
        elif not self.is_about_hate or (self._head.supervised and meme.has_image):
            roles.append(Role.POST_AS_TEXT)
        return roles

    @cached_property
    def stance(self) -> Identity:
        """The model's own `stance`, or else the first adapter, since what a saved model decides must never change."""
        for feature in self._features.values():
            if feature.encoder == stance.Stance.name:
                return replace(feature, reads="text")
        default = registry.identify(stance.Stance.name, None, DECODER_VERSION)  # looked up only once a post needs it
        return replace(default, options={"adapter": stance.FIRST_ADAPTER})


def post_scale(spread: Spread) -> PostScale:
    head = PostScale(spread, column=stance.LOGIT, scale=stance.LOGIT_SCALE)
    return head.restore(classes=[0, 1], shapes={}, weights={})


class ViewScorer:
    """A model, with the views that it looks at."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.posts = PostReading(model.head, model.features, model.targets[0], model.policy)

    def viewer(self, store: Store | None, ocr: Callable[[], Identity], of_whole: Sequence[Identity] = ()) -> Viewer:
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
        return self._of_words if view.role is Role.POST else self.model

    @cached_property
    def _of_words(self) -> Model:
        """The model of a post's words alone. Being a model, it can be explained as any other."""
        model = self.model
        calibration = Calibration(slope=1, biases=[0, 0]) if model.calibrated else None
        classifier = Classifier(post_scale(model.spread), model.targets[0], calibration)
        return replace(
            model, classifiers=[classifier], features={"stance": self.posts.stance}, saved_as=model.fingerprint
        )

    def __call__(self, memes: Sequence[Meme], cache: FeatureCache) -> list[list[Evidence]]:
        """Return the evidence for each view of each meme. The cache must have the values of those."""
        views = [view for meme in memes for view in meme.views]
        scored: dict[int, tuple[float, dict[str, float]]] = {}
        size = _TOKEN_ROWS_AT_ONCE if self.model.head.fine_tuned else _ROWS_AT_ONCE
        alone = [view for view in views if view.role is Role.POST]
        others = [view for view in views if view.role is not Role.POST]
        for alike in (alone, others):
            for start in range(0, len(alike), size):
                some = alike[start : start + size]
                model = self.model_for(some[0])
                scores, classes = model.predict(cache.inputs(some, model.features))
                for row, view in enumerate(some):
                    scored[id(view)] = float(scores[row]), {name: float(each[row]) for name, each in classes.items()}
        evidence = []
        for meme in memes:
            has_frames = any(view.frame for view in meme.views)
            evidence.append([_evidence(meme, view, *scored[id(view)], has_frames=has_frames) for view in meme.views])
        return evidence


def _evidence(meme: Meme, view: View, score: float, classes: dict[str, float], *, has_frames: bool) -> Evidence:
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
