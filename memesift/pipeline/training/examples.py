"""Labelled memes with their features, ready for a head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from memesift._core import arguments
from memesift._core.arguments import Names, PathLike
from memesift._core.errors import InputError
from memesift._core.records import Array, Identity, Meme, PolicyText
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
    memes: list[Meme]
    inputs: dict[str, Array]  # of the view of each meme that heads train on
    ys: list[Array]  # (n,) for each target
    grouping: Grouping
    views: ViewTable | None = None  # the other views. None if the whole images alone are measured

    @property
    def y(self) -> Array:
        return self.ys[0]

    @property
    def groups(self) -> Array:
        return self.grouping.groups


def read_examples(
    store: Store, memes: Sequence[Meme], targets: Sequence[Target], features: Mapping[str, Identity]
) -> Examples:
    """Read the whole images' values. `memes` are those that `labelled` gave."""
    inputs = whole_inputs(store, features, memes)
    return Examples(
        list(memes), inputs, [encode_labels(memes, target) for target in targets], group_memes(store, memes)
    )


def read_examples_with_views(
    reader: ViewReader, memes: Sequence[Meme], targets: Sequence[Target], features: Mapping[str, Identity]
) -> Examples:
    """As `read_examples`, with every view that a model of these features would score."""
    inputs, views = reader.read(memes, features)
    ys = [encode_labels(memes, target) for target in targets]
    return Examples(list(memes), inputs, ys, group_memes(reader.store, memes), views)


def encode_labels(memes: Sequence[Meme], target: Target) -> Array:
    return np.array([encode_label(meme, target) for meme in memes], dtype=int)


def find_column(memes: Sequence[Meme], name: str) -> str:
    known = list(dict.fromkeys(column for meme in memes for column in meme.columns))
    column = columns.find(name, known)
    if column is None:
        raise InputError(f"These memes have no column {name!r}. Their columns are {', '.join(known) or 'none'}.")
    return column


def choose_targets(memes: Sequence[Meme], names: Names | None, positive: Sequence[str]) -> list[Target]:
    """The label, one column, or several binary ones. `"a,b"` is two, unless a column has that very name."""
    given = [] if names is None else arguments.values(names)
    if not given:
        if positive:
            raise InputError("--positive names values of a column: choose it with --target.")
        return [LABEL]
    known = {column for meme in memes for column in meme.columns}
    wanted = [
        one for name in given for one in ([name] if columns.find(name, known) else arguments.names(name) or [name])
    ]
    values = {
        column: sorted({meme.columns[column] for meme in memes if column in meme.columns})
        for column in (find_column(memes, name) for name in wanted)
    }
    if positive:
        places: dict[labels.Votes, str] = {((value,),): column for column, own in values.items() for value in own}
        LabelMap(places, positive).check_positive()
        return [Target(column, LABEL.classes, LABEL.allowed, list(positive)) for column in values]
    targets = [_target(column, own) for column, own in values.items()]
    if len(targets) > 1 and (other := next((target for target in targets if not target.is_binary), None)):
        raise InputError(
            f"--target: each of several labels must be yes or no, and {other.column} has the values "
            f"{', '.join(other.classes[:10])}. Name the positive ones with --positive."
        )
    return targets


def _target(column: str, values: Sequence[str]) -> Target:
    """A column of two values that mean 1 and 0 is binary. Else each value is a class."""
    unjudged = labels.unjudged_among(values, positive=())
    meanings = {value: labels.verdict(value) for value in values if value not in unjudged}
    classes = list({labels.spelling(value): value for value in meanings}.values())
    if len(classes) <= 2 and {meanings[value] for value in classes} in ({0, 1}, {0}, {1}):
        return Target(column, LABEL.classes, LABEL.allowed, [])
    if set(map(labels.spelling, classes)) == {"-1", "1"}:
        raise InputError(f"--target {column}: -1 may be the negative class, or no label. For a class, add --positive 1")
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"--target {column}: has {len(classes)} values, and a target needs 2 to {MAX_CLASSES}")
    # Among several classes, "not harmful" is harmless, but 0 may be just the first kind of harm.
    allowed = [index for index, value in enumerate(classes) if meanings[value] == 0 and labels.spelling(value) != "0"]
    return Target(column, classes, allowed if len(allowed) < len(classes) else [], [])


def encode_label(meme: Meme, target: Target) -> int | None:
    """None if the meme has no label, or one that is not among the target's classes."""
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
    spellings = list(map(labels.spelling, target.classes))
    return spellings.index(spelling) if (spelling := labels.spelling(value)) in spellings else None


def labelled(memes: Sequence[Meme], targets: Sequence[Target]) -> tuple[list[Meme], list[str]]:
    """The memes that have a class for every target, and a note on the others."""
    kept = [meme for meme in memes if all(encode_label(meme, target) is not None for target in targets)]
    names = ", ".join(target.name for target in targets)
    what = "a label" if targets[0].column is None else f"a known value of {'each of ' * (len(targets) > 1)}{names}"
    others = len(memes) - len(kept)
    return kept, [f"left out {others:,} memes without {what}"] * (others > 0)


def choose_policy(file: PathLike | None, target: Target) -> PolicyText | None:
    if target.is_binary:
        return read_policy(BUILT_IN if file is None else Path(file))
    if file is not None:
        raise InputError("A policy tells two classes apart. Name the values that it flags with --positive.")
    return None


def regrouped(data: Examples, name: str) -> Examples:
    """Memes that share a value of this column join one group, with all their near-duplicates."""
    column = find_column(data.memes, name)
    values = [meme.columns.get(column, f" {row}") for row, meme in enumerate(data.memes)]  # no value starts so
    groups = join_groups(data.groups, np.unique(values, return_inverse=True)[1])
    return replace(data, grouping=replace(data.grouping, groups=groups, column=column))


def class_counts(memes: Sequence[Meme], targets: Sequence[Target]) -> tuple[dict[str, int], str | None]:
    """The memes of each class, or each label's positives. And the counts in words, if some class has none."""
    counts = [np.bincount(encode_labels(memes, one), minlength=len(one.classes)).tolist() for one in targets]
    lacking = None
    for target, own in zip(targets, counts, strict=True):
        if not (all(own) or lacking):
            lacking = f"{own[1]} positive and {own[0]} negative labels"
            if len(targets) > 1:
                lacking += f" of {target.name}"
    if len(targets) > 1:
        return {target.name: own[1] for target, own in zip(targets, counts, strict=True)}, lacking
    return dict(zip(targets[0].classes, counts[0], strict=True)), lacking
