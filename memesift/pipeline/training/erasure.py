"""Take forgotten memes out of a saved model: their ids, labels and scores, and what its head has learned of them."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from memesift._core.errors import InputError, MemesiftError
from memesift._core.records import Meme, Problem
from memesift._core.wording import counted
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
from memesift.store.judge_labels import JudgeLabel
from memesift.store.memes import Name


@dataclass(frozen=True)
class SavedModel:
    """It is a loaded model with the folder that it came from."""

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
    """Save the model without these rows of its training memes, and return a note if it could not be fitted again.

    It keeps its calibration and its thresholds. If its head holds their vectors and can't be fitted again, a spare
    model is deleted, and one in use raises `InputError`.
    """
    model = _without_records(saved.model, rows)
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
    subfolders = [path for path in folder.iterdir() if path.is_dir()]
    for model_folder in (folder, *subfolders):
        tidy(model_folder)


def _without_records(model: Model, rows: Sequence[int]) -> Model:
    """Return the model without the ids, labels and scores of these rows of its training memes, but with its head."""
    kept = np.delete(np.arange(len(model.trained_on)), rows).tolist()
    return replace(
        model,
        trained_on=[model.trained_on[row] for row in kept],
        labels=model.labels and [model.labels[row] for row in kept],
        held_out=model.held_out and [model.held_out[row] for row in kept],
        saved_as=None,
    )


def _remaining_memes(store: Store, model: Model) -> tuple[list[Meme], list[JudgeLabel]]:
    """Return the training memes that the store still has: those with people's labels, and the judge's labels."""
    stored = store.memes.get_many((dataset, id) for dataset, id, _ in model.trained_on)
    judge_labels = {}
    if model.training.taught:
        judge_labels = {label.meme.content_key: label for label in store.judge_labels.all()}
    taught = []
    memes = []
    for row, (dataset, id, image) in enumerate(model.trained_on):
        meme = stored.get((dataset, id))
        if meme is None or meme.image_hash != image:
            continue
        if not model.labels:
            memes.append(meme)
        elif model.labels[row] is not None:
            memes.append(meme.changed(label=model.labels[row]))
        elif meme.content_key in judge_labels:
            taught.append(judge_labels[meme.content_key])
    labelled_by_people, _ = examples.labelled(memes, model.targets)
    return labelled_by_people, taught


def _refitted(store: Store, model: Model) -> Model:
    """Return the model with its heads fitted again, on the training memes that the store still has."""
    labelled_by_people, taught = _remaining_memes(store, model)
    memes = labelled_by_people + as_labelled(taught)
    if 2 * len(memes) < len(model.trained_on):
        others = counted(len(model.trained_on), "training meme")
        raise InputError(f"the store has only {len(memes):,} of its other {others}")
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
    counts, _ = examples.class_counts(labelled_by_people, model.targets)
    training = replace(model.training, n=len(memes), classes=counts, taught=len(taught))
    return replace(model, classifiers=classifiers, training=training)
