"""`fetch`: download checkpoints ahead of their use, as for a host without a network."""

from collections.abc import Iterable, Iterator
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
    checkpoint: str
    revision: str
    encoders: list[str]  # that were loaded from it
    folders: list[str]  # empty if it comes with a package


@dataclass(frozen=True)
class FetchReport(Tabular):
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
    chosen = choose_features(requests, stored) if requests or (store is None and not trained) else {}
    wanted += chosen.values()
    for built_in in map(shipped.load, shipped.NAMES):
        if len(shipped.counterparts(built_in, chosen)) == len(built_in.features):
            trained.append(built_in)
    for model in trained:
        wanted += [*model.features.values(), ocr_identity(model.features, model.ocr)]
        posts = ViewScorer(model).posts
        if posts.is_about_hate:
            wanted.append(posts.stance)
    loaded: dict[tuple[str, str], list[Identity]] = {}
    for identity in {one.key: one for named in wanted for one in _with_helpers(named)}.values():
        if identity.revision and registry.traits_of(identity).computed:
            registry.load(identity, "cpu")
            loaded.setdefault((identity.checkpoint, identity.revision), []).append(identity)
    checkpoints = [
        FetchedCheckpoint(*name, sorted({one.encoder for one in own}), list(map(str, locations.folders_of(own[0]))))
        for name, own in loaded.items()
    ]
    return FetchReport(checkpoints, sorted({folder for one in checkpoints for folder in one.folders}))


def _with_helpers(identity: Identity) -> Iterator[Identity]:
    """With its parents, and with the text tower that reads policies and searches for it."""
    source = stored_form(identity)
    yield source
    yield from filter(None, [prompt_encoder(source)])
    for parent in identity.parents:
        yield from _with_helpers(parent)
