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
from memesift.heads.head import take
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
        terms = [
            {"kind": kind} | flat(term) for kind, own in (("word", self.words), ("tag", self.tags)) for term in own
        ]
        return [{"kind": "modality", "name": name, "value": value} for name, value in self.modalities.items()] + terms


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
    """From the cache, on a split chosen as in `evaluate`. It needs no labels. `out` is an HTML file to write."""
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
        inputs = stored.whole_inputs(source, trained.features, memes, runner)
        background = background_of(trained, source, runner) or take(
            inputs, np.random.default_rng(0).permutation(len(memes))[:32]
        )
        log_odds = LogOdds.of(trained, inputs)
        rows = []
        if log_odds.label:
            notes.append(f"this explains {log_odds.label}, which of the model's labels is the highest on average")
        for row in range(len(memes)):
            rows.append(modalities(log_odds, take(inputs, np.array([row])), background, detailed=False))
            if progress:
                progress(row + 1, len(memes))
        values = {name: np.array([row.values[name] for row in rows]) for name in rows[0].values}
        printed = stored.stored_values(source, ocr_identity(source.features.named()), memes)
        vectors, tags = _vectors_and_tags(source, memes, runner, notes)
    if None in printed:
        notes.append(f"other text in the image, such as a watermark, shows after: {_ADD_OCR.format(store)}")
    words = [
        global_importance.words_of(f"{meme.text or ''} {ocr.text if ocr else ''}")
        for meme, ocr in zip(memes, printed, strict=True)
    ]
    total = np.sum(list(values.values()), axis=0)
    of_image = total - values.get("text", 0) - values.get(JOINT, 0)
    alike = sorted(
        global_importance.cluster_images(vectors) if vectors is not None else [], key=lambda r: -of_image[r].mean()
    )
    alike = [group for group in alike[:_CLUSTERS] if of_image[group].mean() > 0]
    found = SplitExplanation(
        datasets=sorted({meme.dataset for meme in memes}),
        split=split,
        n=len(memes),
        modalities={name: float(np.abs(each).mean()) for name, each in values.items()},
        words=global_importance.strongest_terms(words, total),
        tags=global_importance.strongest_terms(tags, of_image),
        groups=[
            ImageCluster(
                float(of_image[group].mean()),
                len(group),
                _typical(words, group),
                _typical(tags, group),
                [memes[row].id for row in group[:_EXAMPLES]],
            )
            for group in alike
        ],
        notes=notes,
        _values=values,
        _bases=np.array([row.base for row in rows]),
    )
    if page:
        cards = [
            [card_of(memes[row], f"its image adds {of_image[row]:+.2f}") for row in group[:_EXAMPLES]]
            for group in alike
        ]
        files.write(page, pages.split_page(asdict(found), cards).encode())
    return found


_ADD_OCR = "memesift embed --store {} --features ocr"


def _vectors_and_tags(
    store: Store, memes: Sequence[Meme], runner: Runner, notes: list[str]
) -> tuple[Array | None, list[list[str]]]:
    """The memes' `image` vectors and top tags, whichever features the model uses. Tags are made where they lack."""
    image = stored.search_feature(store, "image")
    found = [value for value in store.values(image, memes) if value] if image else []
    if image is None or len(found) < len(memes):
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
    return as_input(image, found), tags


def _typical(terms: Sequence[Sequence[str]], group: Array) -> list[str]:
    inside, everywhere = (Counter(t for row in rows for t in set(terms[row])) for rows in (group, range(len(terms))))
    lead = {term: count / len(group) - everywhere[term] / len(terms) for term, count in inside.items()}
    return sorted((term for term in lead if lead[term] > 0.2), key=lambda term: (-lead[term], term))[:3]
