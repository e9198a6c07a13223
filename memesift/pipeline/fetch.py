"""`fetch` downloads checkpoints ahead of their use, as for a host without a network."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from memesift._core import arguments
from memesift._core.arguments import Names, PathLike, checked
from memesift._core.records import Identity
from memesift._core.tables import Tabular
from memesift.embedder import registry
from memesift.embedder.checkpoints import locations
from memesift.embedder.protocols import prompt_encoder, stored_form
from memesift.heads.model import Model
from memesift.pipeline import shipped
from memesift.pipeline.engine.feature_specs import choose_features, ocr_identity
from memesift.pipeline.evidence import ViewScorer
from memesift.store import Store


@dataclass(frozen=True)
class FetchedCheckpoint:
    """This is a checkpoint that is now on disk, and has been loaded once."""

    checkpoint: str
    revision: str
    encoders: list[str]  # that were loaded from it
    folders: list[str]  # empty if it comes with a package


@dataclass(frozen=True)
class FetchReport(Tabular):
    """This lists the checkpoints that `fetch` made ready, and the folders that hold them."""

    checkpoints: list[FetchedCheckpoint]
    folders: list[str]  # all that another host needs

    def _rows(self) -> list[FetchedCheckpoint]:
        return self.checkpoints


@checked
def fetch(
    *,
    features: Names = (),
    ocr: PathLike | None = None,
    store: PathLike | None = None,
    models: PathLike | Iterable[PathLike] = (),
) -> FetchReport:
    """Download the checkpoints that these features, this store and these models need, and load each once as a check.

    A store's and a model's come at their exact revisions. With none of the three, it takes the default features.
    `ocr` adds the recognisers of these languages, such as "ru,ar".
    """
    stored: dict[str, Identity] = {}
    if store is not None:
        with Store(Path(store)) as source:
            stored = source.features.named()
    trained = [Model.load(folder) for folder in arguments.paths(models)]
    requests = arguments.features(features)
    wanted = [*stored.values(), ocr_identity(stored), ocr_identity(stored, ocr)]
    wants_defaults = store is None and not trained
    chosen = choose_features(requests, stored) if requests or wants_defaults else {}
    wanted += chosen.values()
    for model in [*trained, *_built_in_models_on(chosen)]:
        wanted += _needed_to_score(model)
    checkpoints = _load_checkpoints(wanted)
    folders = {folder for checkpoint in checkpoints for folder in checkpoint.folders}
    return FetchReport(checkpoints=checkpoints, folders=sorted(folders))


def _built_in_models_on(features: Mapping[str, Identity]) -> list[Model]:
    """Return the built-in models that find all of their features among these."""
    models = [shipped.load(name) for name in shipped.NAMES]
    return [model for model in models if len(shipped.counterparts(model, features)) == len(model.features)]


def _needed_to_score(model: Model) -> list[Identity]:
    """Return the features that scoring with a model needs: its own, its OCR, and the `stance` that reads posts."""
    needed = [*model.features.values(), ocr_identity(model.features, model.ocr)]
    posts = ViewScorer(model).posts
    if posts.is_about_hate:
        needed.append(posts.stance)
    return needed


def _load_checkpoints(features: Iterable[Identity]) -> list[FetchedCheckpoint]:
    """Load each encoder that these features need once, which downloads its checkpoint. List those checkpoints."""
    distinct = {}
    for feature in features:
        for identity in _with_dependencies(feature):
            distinct[identity.key] = identity
    by_checkpoint: dict[tuple[str, str], list[Identity]] = {}
    for identity in distinct.values():
        if identity.revision and registry.traits_of(identity).computed:
            registry.load(identity, "cpu")
            by_checkpoint.setdefault((identity.checkpoint, identity.revision), []).append(identity)
    return [
        FetchedCheckpoint(
            checkpoint=checkpoint,
            revision=revision,
            encoders=sorted({identity.encoder for identity in identities}),
            folders=[str(folder) for folder in locations.folders_of(identities[0])],
        )
        for (checkpoint, revision), identities in by_checkpoint.items()
    ]


def _with_dependencies(identity: Identity) -> Iterator[Identity]:
    """Yield a feature as it is stored, the text tower that reads policies and queries for it, and its parents."""
    stored = stored_form(identity)
    yield stored
    text_tower = prompt_encoder(stored)
    if text_tower:
        yield text_tower
    for parent in identity.parents:
        yield from _with_dependencies(parent)
