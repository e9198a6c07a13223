"""`explain_split`: which features, words, tags and kinds of image drive a model, over a whole split."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from memesift._core import arguments, files
from memesift._core.arguments import Names, PathLike, Progress, checked
from memesift._core.errors import CheckpointError, InputError
from memesift._core.records import JOINT, Array, Meme
from memesift._core.tables import Tabular, flat
from memesift.embedder.encoders.tags import Tags
from memesift.embedder.runner import Runner
from memesift.explain import global_importance, pages, shap_objects
from memesift.explain.global_importance import Term
from memesift.explain.shapley import ShapleyValues
from memesift.heads.head import take
from memesift.heads.model import Model
from memesift.pipeline.attribution.cards import card_of
from memesift.pipeline.attribution.instance import LogOdds
from memesift.pipeline.attribution.modalities import background_of, modalities
from memesift.pipeline.built_in import choose_model
from memesift.pipeline.engine import stored
from memesift.pipeline.engine.cache import as_input
from memesift.pipeline.engine.engine import Engine
from memesift.pipeline.engine.feature_specs import ocr_identity
from memesift.pipeline.training import selection
from memesift.store import Store

MAX_MEMES = 2000
_CLUSTERS = 5
_EXAMPLES = 4
_BACKGROUND = 32  # memes of the split itself, where the store has none of the training memes


@dataclass(frozen=True)
class ImageCluster:
    """Images that look alike."""

    value: float  # the mean of what the image adds to their logits
    memes: int
    words: list[str]  # far more common in them than in the rest
    tags: list[str]
    examples: list[str]  # ids


@dataclass(frozen=True)
class SplitExplanation(Tabular):
    """It says which modalities, words, tags and kinds of image drive a model's scores over a whole split."""

    datasets: list[str]
    split: str
    n: int
    modalities: dict[str, float]  # the mean size of each one's Shapley value, in logits
    words: list[Term]  # of the text, and of the text in the image where the store has `ocr`
    tags: list[Term]
    groups: list[ImageCluster]  # those whose images raise the score most
    notes: list[str]
    _values: dict[str, Array] = field(repr=False, compare=False)  # of each modality, for each meme
    _bases: Array = field(repr=False, compare=False)

    def to_shap(self) -> Any:
        """Return a `shap.Explanation` of each meme's modalities, for `shap.plots.beeswarm` and `bar`."""
        return shap_objects.of_modalities(self._values, self._bases)

    def _rows(self) -> list[dict[str, object]]:
        rows: list[dict[str, object]] = [
            {"kind": "modality", "name": name, "value": value} for name, value in self.modalities.items()
        ]
        rows += [{"kind": "word"} | flat(term) for term in self.words]
        rows += [{"kind": "tag"} | flat(term) for term in self.tags]
        return rows


@checked
def explain_split(
    *,
    store: PathLike,
    model: PathLike | None = None,
    policy: PathLike | None = None,
    split: str | None = None,
    datasets: Names = (),
    out: PathLike | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> SplitExplanation:
    """Find what drives a model's scores over a split, which is chosen as in `evaluate`.

    It works from the cache, and needs no labels. `out` is an HTML file to write.
    """
    page = arguments.page("out", out)
    trained = choose_model(model, policy, store, device)
    notes = []
    runner = Runner(device)
    with Store(Path(store)) as source:
        split, memes = selection.evaluation_split(source, trained.training, arguments.values(datasets), split)
        if len(memes) > MAX_MEMES:
            notes.append(f"from a random {MAX_MEMES:,} of the {len(memes):,} memes")
            memes = random.Random(0).sample(memes, MAX_MEMES)
        if not memes:
            raise InputError(f"{store}: has no memes")
        by_meme, label = _explain_each(source, trained, memes, runner, progress)
        if label:
            notes.append(f"this explains {label}, which of the model's labels is the highest on average")
        ocr_values = stored.stored_values(source, ocr_identity(source.features.named()), memes)
        vectors, tags = _vectors_and_tags(source, memes, runner, notes)
    if None in ocr_values:
        command = f"memesift embed --store {store} --features ocr"
        notes.append(f"other text in the image, such as a watermark, shows after: {command}")
    words = [
        global_importance.words_of(f"{meme.text or ''} {ocr.text if ocr else ''}")
        for meme, ocr in zip(memes, ocr_values, strict=True)
    ]
    values = {}
    for modality in by_meme[0].values:
        values[modality] = np.array([shapley.values[modality] for shapley in by_meme])
    total = np.sum(list(values.values()), axis=0)
    image_values = total - values.get("text", 0) - values.get(JOINT, 0)
    clusters = [] if vectors is None else _score_raising_clusters(vectors, image_values)
    explanation = SplitExplanation(
        datasets=sorted({meme.dataset for meme in memes}),
        split=split,
        n=len(memes),
        modalities={name: float(np.abs(each).mean()) for name, each in values.items()},
        words=global_importance.strongest_terms(words, total),
        tags=global_importance.strongest_terms(tags, image_values),
        groups=[
            ImageCluster(
                value=float(image_values[rows].mean()),
                memes=len(rows),
                words=_typical_terms(words, rows),
                tags=_typical_terms(tags, rows),
                examples=[memes[row].id for row in rows[:_EXAMPLES]],
            )
            for rows in clusters
        ],
        notes=notes,
        _values=values,
        _bases=np.array([shapley.base for shapley in by_meme]),
    )
    if page:
        cards = []
        for rows in clusters:
            cards.append([card_of(memes[row], f"its image adds {image_values[row]:+.2f}") for row in rows[:_EXAMPLES]])
        files.write(page, pages.split_page(asdict(explanation), cards).encode())
    return explanation


def _explain_each(
    store: Store, model: Model, memes: Sequence[Meme], runner: Runner, progress: Progress | None
) -> tuple[list[ShapleyValues], str | None]:
    """Return the Shapley values of each meme's modalities, and for a model of several labels the one they are of."""
    inputs = stored.whole_inputs(store, model.features, memes, runner)
    background = background_of(model, store, runner)
    if not background:
        rows = np.random.default_rng(0).permutation(len(memes))[:_BACKGROUND]
        background = take(inputs, rows)
    log_odds = LogOdds.of(model, inputs)
    by_meme = []
    for row in range(len(memes)):
        by_meme.append(modalities(log_odds, take(inputs, np.array([row])), background, detailed=False))
        if progress:
            progress(row + 1, len(memes))
    return by_meme, log_odds.label


def _score_raising_clusters(vectors: Array, image_values: Array) -> list[Array]:
    """Cluster the images, and return the rows of the few clusters whose images raise the score most, in that order."""
    clusters = sorted(global_importance.cluster_images(vectors), key=lambda rows: -image_values[rows].mean())
    return [rows for rows in clusters[:_CLUSTERS] if image_values[rows].mean() > 0]


def _vectors_and_tags(
    store: Store, memes: Sequence[Meme], runner: Runner, notes: list[str]
) -> tuple[Array | None, list[list[str]]]:
    """Return the memes' `image` vectors and top tags, whichever features the model uses.

    Tags are made where they lack, and a failure adds to `notes`. Unless every meme has a vector, there are neither.
    """
    image = stored.search_feature(store, "image")
    image_vectors = [value for value in store.values(image, memes) if value] if image else []
    if image is None or len(image_vectors) < len(memes):
        return None, [[] for _ in memes]
    try:
        identity = Tags.of(image)
        views = [meme.whole() for meme in memes]
        with Engine(store, runner, is_rough=True) as engine:
            cache = engine.cache()
            cache.fill((views, [identity]))
        tags = [(value.text or "").split(", ") if value else [] for value in cache.values(views, identity)]
    except (CheckpointError, InputError) as error:
        tags = [[] for _ in memes]
        notes.append(f"there are no tags. {error}")
    return as_input(image, image_vectors), tags


def _typical_terms(terms: Sequence[Sequence[str]], rows: Array) -> list[str]:
    """Return up to three terms that are far more common in these rows than in all. `terms` has each meme's."""
    inside: Counter[str] = Counter()
    for row in rows:
        inside.update(set(terms[row]))
    everywhere: Counter[str] = Counter()
    for meme_terms in terms:
        everywhere.update(set(meme_terms))
    lead = {term: count / len(rows) - everywhere[term] / len(terms) for term, count in inside.items()}
    typical = [term for term in lead if lead[term] > 0.2]
    return sorted(typical, key=lambda term: (-lead[term], term))[:3]
