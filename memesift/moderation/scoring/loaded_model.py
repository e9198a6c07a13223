"""A model that is ready to score, with the scorer, cascade and explainers that are built from it."""

from dataclasses import replace

from memesift._core.records import View
from memesift.embedder.protocols import fast_form
from memesift.embedder.runner import Runner
from memesift.heads.model import Model
from memesift.moderation.judges.cascade import Cascade
from memesift.moderation.judges.judge import JudgeSource
from memesift.pipeline.attribution.explainer import Explainer
from memesift.pipeline.evidence import ViewScorer
from memesift.store import Store


class LoadedModel:
    """A run holds on to one of these from start to end, so a new model takes over only between runs.

    `trained` is the model as it was saved. `model` is the one that scores: with `fast`, it reads the fast features.
    """

    def __init__(
        self, trained: Model, store: Store | None, runner: Runner, judge: JudgeSource | None, *, fast: bool
    ) -> None:
        trained.move_to(runner.device)
        self.trained = trained
        self.model = trained
        if fast:
            fast_features = {name: fast_form(feature) for name, feature in trained.features.items()}
            self.model = replace(trained, features=fast_features)
        self.scorer = ViewScorer(self.model)
        self.cascade = Cascade(self.model, judge) if judge else None
        self._store = store
        self._runner = runner
        self._explainers: dict[bool, Explainer] = {}  # by whether they explain `model` itself

    def explainer(self, view: View) -> Explainer:
        """Return the explainer of the model that scores this view.

        It is made anew after a `forget`, since it holds some stored memes' vectors.
        """
        model = self.scorer.model_for(view)
        is_main_model = model is self.model
        explainer = self._explainers.get(is_main_model)
        if explainer is None or (self._store and self._store.forgotten.any_since(explainer.made)):
            trained = self.trained if is_main_model else model
            explainer = Explainer(model, self._store, self._runner, trained)
            self._explainers[is_main_model] = explainer
        return explainer
