"""Choose what to predict, and read labelled memes with their features, ready for a head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from memesift._core import arguments
from memesift._core.arguments import Names, PathLike
from memesift._core.errors import InputError
from memesift._core.records import Array, Identity, Meme, PolicyText
from memesift._core.spelling import argument
from memesift._core.wording import counted
from memesift.heads.evaluation.duplicates import join_groups
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.heads.target import Target
from memesift.pipeline.engine.stored import whole_inputs
from memesift.pipeline.training.grouping import Grouping, group_memes
from memesift.pipeline.training.view_table import ViewReader, ViewTable
from memesift.sources import columns, labels
from memesift.sources.label_map import LabelMap
from memesift.store import Store

MAX_CLASSES = 50
LABEL = Target(None, ["0", "1"], [0], [])


@dataclass(frozen=True)
class Examples:
    """It holds n labelled memes with their features, their classes, and their groups of near-duplicates."""

    memes: list[Meme]
    inputs: dict[str, Array]  # of the view of each meme that heads train on
    ys: list[Array]  # (n,) for each target
    grouping: Grouping
    views: ViewTable | None = None  # the other views. None if the whole images alone are measured

    @property
    def y(self) -> Array:
        """The classes (n,) of the first target."""
        return self.ys[0]

    @property
    def groups(self) -> Array:
        return self.grouping.groups


def read_examples(
    store: Store, memes: Sequence[Meme], targets: Sequence[Target], features: Mapping[str, Identity]
) -> Examples:
    """Read the features of the whole images. Each meme needs a class for every target, as `labelled` ensures."""
    inputs = whole_inputs(store, features, memes)
    ys = [encode_labels(memes, target) for target in targets]
    return Examples(memes=list(memes), inputs=inputs, ys=ys, grouping=group_memes(store, memes))


def read_examples_with_views(
    reader: ViewReader, memes: Sequence[Meme], targets: Sequence[Target], features: Mapping[str, Identity]
) -> Examples:
    """Read the features of the views to train on, and of every other view that a model would score."""
    inputs, views = reader.read(memes, features)
    ys = [encode_labels(memes, target) for target in targets]
    return Examples(memes=list(memes), inputs=inputs, ys=ys, grouping=group_memes(reader.store, memes), views=views)


def encode_labels(memes: Sequence[Meme], target: Target) -> Array:
    """Return the index (n,) of each meme's class. Each meme must have one."""
    return np.array([encode_label(meme, target) for meme in memes], dtype=int)


def find_column(memes: Sequence[Meme], name: str) -> str:
    """Return the memes' column that this name means, as they spell it. Raise `InputError` if they have none."""
    known = list(dict.fromkeys(column for meme in memes for column in meme.columns))
    column = columns.find(name, known)
    if column is None:
        raise InputError(f"These memes have no column {name!r}. Their columns are {', '.join(known) or 'none'}.")
    return column


def choose_targets(memes: Sequence[Meme], names: Names | None, positive: Sequence[str]) -> list[Target]:
    """Return what to predict: the label, one named column, or several yes-or-no columns.

    `positive` lists the values that count as yes.
    """
    requested = [] if names is None else arguments.values(names)
    if not requested:
        if positive:
            raise InputError(f"{argument('positive')} names values of a column: choose it with {argument('target')}.")
        return [LABEL]
    values_by_column = {}
    for column in _target_columns(memes, requested):
        values_by_column[column] = sorted({meme.columns[column] for meme in memes if column in meme.columns})
    if positive:
        _check_positive(values_by_column, positive)
        return [Target(column, LABEL.classes, LABEL.allowed, list(positive)) for column in values_by_column]
    targets = [_infer_target(column, values) for column, values in values_by_column.items()]
    for target in targets:
        if len(targets) > 1 and not target.is_binary:
            raise InputError(
                f"{argument('target')}: each of several labels must be yes or no, and {target.column} has the values "
                f"{', '.join(target.classes[:10])}. Name the positive ones with {argument('positive')}."
            )
    return targets


def _target_columns(memes: Sequence[Meme], requested: Sequence[str]) -> list[str]:
    """Return the columns that these names mean. `"a,b"` is two, unless a column has that very name."""
    known = {column for meme in memes for column in meme.columns}
    names = []
    for request in requested:
        if columns.find(request, known):
            names.append(request)
        else:
            names += arguments.names(request) or [request]
    return [find_column(memes, name) for name in names]


def _check_positive(values_by_column: Mapping[str, Sequence[str]], positive: Sequence[str]) -> None:
    """Raise `InputError` if the values that are named as positive don't fit those that the columns hold."""
    places: dict[labels.Votes, str] = {}
    for column, values in values_by_column.items():
        for value in values:
            places[((value,),)] = column
    LabelMap(places, positive).check_positive()


def _infer_target(column: str, values: Sequence[str]) -> Target:
    """Make a target of a column's distinct values. It is binary if they mean 1 and 0, and else each is a class."""
    unjudged = labels.unjudged_among(values, positive=())
    meanings = {value: labels.verdict(value) for value in values if value not in unjudged}
    classes = list({labels.spelling(value): value for value in meanings}.values())
    if len(classes) <= 2 and {meanings[value] for value in classes} in ({0, 1}, {0}, {1}):
        return Target(column, LABEL.classes, LABEL.allowed, [])
    if set(map(labels.spelling, classes)) == {"-1", "1"}:
        raise InputError(
            f"{argument('target', column)}: -1 may be the negative class, or no label. "
            f"For a class, add {argument('positive', '1')}"
        )
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{argument('target', column)}: has {counted(len(classes), 'value')}, and a target needs 2 to {MAX_CLASSES}"
        )
    # Among several classes, "not harmful" is harmless, but 0 may be just the first kind of harm.
    allowed = [index for index, value in enumerate(classes) if meanings[value] == 0 and labels.spelling(value) != "0"]
    return Target(column, classes, allowed if len(allowed) < len(classes) else [], [])


def encode_label(meme: Meme, target: Target) -> int | None:
    """Return the index of the meme's class, or None if it has no label or one that is not among the target's."""
    if target.column is None:
        return meme.label
    value = meme.columns.get(target.column)
    if value is None or labels.is_missing(value):
        return None
    if target.is_binary:
        label = labels.to_binary(value, target.positive)
        if labels.spelling(value) == "-1" and meme.label is not None:  # beside 1, `embed` took it for a class
            return label
        is_unjudged = labels.is_unjudged(value) or labels.unjudged_among([value], target.positive)
        return None if is_unjudged and not label else label
    spellings = [labels.spelling(name) for name in target.classes]
    spelling = labels.spelling(value)
    return spellings.index(spelling) if spelling in spellings else None


def labelled(memes: Sequence[Meme], targets: Sequence[Target]) -> tuple[list[Meme], list[str]]:
    """Return the memes that have a class for every target, and a note on the others if there are any."""
    kept = [meme for meme in memes if all(encode_label(meme, target) is not None for target in targets)]
    left_out = len(memes) - len(kept)
    if not left_out:
        return kept, []
    if targets[0].column is None:
        lacking = "a label"
    elif len(targets) == 1:
        lacking = f"a known value of {targets[0].name}"
    else:
        lacking = f"a known value of each of {', '.join(target.name for target in targets)}"
    return kept, [f"left out {counted(left_out, 'meme')} without {lacking}"]


def choose_policy(file: PathLike | None, target: Target) -> PolicyText | None:
    """Read the policy in this file, or the built-in one. A target that is not yes or no has none."""
    if target.is_binary:
        return read_policy(BUILT_IN if file is None else Path(file))
    if file is not None:
        raise InputError(
            f"A policy tells two classes apart. Name the values that it flags with {argument('positive')}."
        )
    return None


def regrouped(data: Examples, name: str) -> Examples:
    """Return the examples with the memes that share a value of this column in one group, near-duplicates included."""
    column = find_column(data.memes, name)
    # A meme without the column gets a value of its own. No real value starts with a space.
    values = [meme.columns.get(column, f" {row}") for row, meme in enumerate(data.memes)]
    _, groups_by_value = np.unique(values, return_inverse=True)
    groups = join_groups(data.groups, groups_by_value)
    return replace(data, grouping=replace(data.grouping, groups=groups, column=column))


def class_counts(memes: Sequence[Meme], targets: Sequence[Target]) -> tuple[dict[str, int], str | None]:
    """Count the memes of each class, or with several targets the positives of each.

    If some class has no memes, it also returns a phrase such as "0 positive and 9 negative labels", and else None.
    """
    positives = {}
    lacking = None
    for target in targets:
        counts = np.bincount(encode_labels(memes, target), minlength=len(target.classes)).tolist()
        positives[target.name] = counts[1]
        if lacking is None and not all(counts):
            lacking = f"{counts[1]} positive and {counts[0]} negative labels"
            if len(targets) > 1:
                lacking += f" of {target.name}"
    if len(targets) > 1:
        return positives, lacking
    return dict(zip(targets[0].classes, counts, strict=True)), lacking
