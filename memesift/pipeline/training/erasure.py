"""Take forgotten memes out of a saved model: their ids, labels and scores, and what its head has learned of them."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from memesift._core.errors import InputError, MemesiftError
from memesift._core.records import Meme, Problem
from memesift.embedder.runner import Runner
from memesift.heads.classifier import Classifier
from memesift.heads.fit_options import FitOptions
from memesift.heads.model import Model, tidy
from memesift.heads.model_folder import SPARES
from memesift.heads.registry import clone_with
from memesift.pipeline.evidence import PostReading
from memesift.pipeline.training import examples
from memesift.pipeline.training.context import feature_context
from memesift.pipeline.training.taught import as_labelled, probabilities_of
from memesift.pipeline.training.view_table import ViewReader
from memesift.store import Store
from memesift.store.memes import Name


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    model: Model
    is_spare: bool  # whether it is a candidate or a predecessor, and not in use


def saved_models(folder: Path, problems: list[Problem]) -> list[SavedModel]:
    """Return the model in this folder, and those that lie beside it. One of those that does not load is a problem."""
    saved = [SavedModel(folder, Model.load(folder), is_spare=False)]
    for inner in sorted(file.parent for file in folder.glob("*/model.json")):
        try:
            saved.append(SavedModel(inner, Model.load(inner), is_spare=inner.name in SPARES))
        except InputError as error:
            problems.append(Problem(str(folder), None, None, f"{error}. It may still hold them, so delete it"))
    return saved


def forgotten_rows(store: Store, model: Model, names: Collection[Name], images: Collection[str]) -> list[int]:
    """Return the places in `trained_on` of these memes and images, and of the memes that were forgotten lately."""
    trained_on = [Meme(dataset, id, Path(), image) for dataset, id, image in model.trained_on]
    marked = store.forgotten.since(0, trained_on)
    stored = {name: row.image_hash for name, row in store.memes.rows(marked).items()}
    rows = []
    for row, (dataset, id, image) in enumerate(model.trained_on):
        was_forgotten = (dataset, id) in marked and stored.get((dataset, id)) != image
        if was_forgotten or (dataset, id) in names or image in images:
            rows.append(row)
    return rows


def erase(store: Store, saved: SavedModel, rows: Sequence[int]) -> str | None:
    """Save it without these of its training memes, with its calibration and its thresholds. Returns any note.

    Raises `InputError` if its head holds their vectors, and can't be fitted again.
    """
    model = _without(saved.model, rows)
    note = None
    if model.head.supervised and not model.head.fine_tuned:
        try:
            model = _refitted(store, model)
        except MemesiftError as error:
            note = f"{saved.folder} can't be fitted without them: {str(error).rstrip('.')}"
    if not (note and model.head.stores_vectors):
        model.save(saved.folder)
        return note
    if not saved.is_spare:
        raise InputError(f"{note}. It still holds their vectors. Train it again, and then repeat this `forget`")
    (saved.folder / "model.json").unlink()  # first, so that a kill leaves no model without its weights
    shutil.rmtree(saved.folder)
    return f"{note}. So it was deleted"


def remove_leftovers(folder: Path) -> None:
    """Remove the earlier weights and the half-written files that a killed writer left, here and beside this model."""
    for one in (folder, *filter(Path.is_dir, folder.iterdir())):
        tidy(one)


def _without(model: Model, rows: Sequence[int]) -> Model:
    kept = np.delete(np.arange(len(model.trained_on)), rows).tolist()
    return replace(
        model,
        trained_on=[model.trained_on[row] for row in kept],
        labels=model.labels and [model.labels[row] for row in kept],
        held_out=model.held_out and [model.held_out[row] for row in kept],
        saved_as=None,
    )


def _refitted(store: Store, model: Model) -> Model:
    """Fit its heads again on the training memes that the store still has."""
    stored = store.memes.get_many((dataset, id) for dataset, id, _ in model.trained_on)
    judge_labels = (
        {label.meme.content_key: label for label in store.judge_labels.all()} if model.training.taught else {}
    )
    taught = []
    memes = []
    for row, (dataset, id, image) in enumerate(model.trained_on):
        meme = stored.get((dataset, id))
        if meme is None or meme.image_hash != image:
            continue
        if not model.labels or model.labels[row] is not None:
            memes.append(meme.changed(label=model.labels[row]) if model.labels else meme)
        elif meme.content_key in judge_labels:
            taught.append(judge_labels[meme.content_key])
    of_people, _ = examples.labelled(memes, model.targets)
    memes = of_people + as_labelled(taught)
    if 2 * len(memes) < len(model.trained_on):
        raise InputError(f"the store has only {len(memes):,} of its other {len(model.trained_on):,} training memes")
    _, lacking = examples.class_counts(memes, model.targets)
    if lacking:
        raise InputError(f"there are {lacking} left")
    posts = PostReading(model.head, model.features, model.targets[0], model.policy)
    reader = ViewReader(store, Runner(), [posts], whole_images=model.whole_images)
    data = examples.read_examples_with_views(reader, memes, model.targets, model.features)
    head = clone_with(model.head, context=feature_context(store, model.features, model.policy))
    then = model.training.then
    options = FitOptions(
        then=np.array([meme.dataset == then for meme in memes]) if then else None,
        balance=model.training.balanced,
        probabilities=probabilities_of(memes, taught),
    )
    classifiers: list[Classifier] = []
    for classifier, y in zip(model.classifiers, data.ys, strict=True):
        fitted = clone_with(head).fit(data.inputs, y, data.groups, options)
        classifiers.append(replace(classifier, head=fitted))
    counts, _ = examples.class_counts(of_people, model.targets)
    training = replace(model.training, n=len(memes), classes=counts, taught=len(taught))
    return replace(model, classifiers=classifiers, training=training)
