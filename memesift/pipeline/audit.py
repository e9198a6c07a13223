"""`audit`: what in a store would make its figures misleading."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from memesift import arguments, splits
from memesift.arguments import Names, PathLike
from memesift.errors import InputError
from memesift.heads.evaluation import cross_validation
from memesift.heads.registry import make_head, offer
from memesift.pipeline.training import examples, feature_selection, grouping, selection
from memesift.records import Array, Meme
from memesift.store import Store

_UNLIKELY = 0.1  # a label is doubted below this held-out probability


@dataclass(frozen=True)
class Member:
    dataset: str
    id: str
    splits: list[str]
    label: int | None


@dataclass(frozen=True, kw_only=True)
class Leak:
    """A held-out meme whose picture is also in a split that comes before it."""

    meme: Member
    twin: Member
    identical: bool  # the same bytes, and not only a near-duplicate


@dataclass(frozen=True)
class Conflict:
    memes: list[Member]  # with the same picture
    same_text: bool  # if not, both labels may well be right


@dataclass(frozen=True)
class Doubt:
    meme: Member
    probability: float  # of its label, from a model that did not see it


@dataclass(frozen=True)
class Truncation:
    meme: Member
    feature: str
    tokens: int  # that the encoder read


@dataclass(frozen=True)
class Audit:
    memes: int
    duplicates: list[Leak]
    conflicts: list[Conflict]
    label_errors: list[Doubt]
    truncated: list[Truncation]
    notes: list[str]


def audit(*, store: PathLike, datasets: Names = ()) -> Audit:
    """Find duplicates across splits, pictures with conflicting labels, likely label errors and truncated texts."""
    with Store(Path(store)) as source:
        memes = selection.memes_of(source, arguments.values(datasets))
        doubts, notes = _label_errors(source, memes)
        return Audit(len(memes), _leaks(source, memes), _conflicts(memes), doubts, _truncated(source, memes), notes)


def _member(meme: Meme) -> Member:
    return Member(meme.dataset, meme.id, meme.splits, meme.label)


def _grouped(memes: Sequence[Meme], keys: Iterable[Hashable]) -> list[list[Meme]]:
    groups: dict[Hashable, list[Meme]] = {}
    for meme, key in zip(memes, keys, strict=True):
        groups.setdefault(key, []).append(meme)
    return list(groups.values())


def _stage(meme: Meme) -> int:
    """0 for training, 1 for validation, 2 for test."""
    return max(
        (("val", "test").index(r) + 1 for s in meme.splits if (r := splits.role(s)) in ("val", "test")), default=0
    )


def _leaks(store: Store, memes: Sequence[Meme]) -> list[Leak]:
    if not any(map(_stage, memes)):
        return []
    leaks = []
    for group in _grouped(memes, grouping.groups_of(store, memes).tolist()):
        group.sort(key=_stage)
        first_with = {meme.picture_hash: meme for meme in reversed(group)}
        for meme in group:
            twins = [twin for twin in (first_with[meme.picture_hash], group[0]) if _stage(twin) < _stage(meme)]
            if len(set(map(splits.role, meme.splits)) - {None}) > 1:
                twins = [meme]  # one meme that two splits list
            for twin in sorted(twins, key=_stage)[:1]:
                leaks.append(
                    Leak(meme=_member(meme), twin=_member(twin), identical=twin.picture_hash == meme.picture_hash)
                )
    return sorted(leaks, key=lambda leak: not leak.identical)


def _conflicts(memes: Sequence[Meme]) -> list[Conflict]:
    """Within each data set, since two of them may judge different things."""
    judged = [meme for meme in memes if meme.label is not None]
    conflicts = []
    for group in _grouped(judged, ((meme.dataset, meme.picture_hash) for meme in judged)):
        if len({meme.label for meme in group}) > 1:
            positive, negative = (
                {" ".join((m.text or "").lower().split()) for m in group if m.label == side} for side in (1, 0)
            )
            conflicts.append(Conflict(list(map(_member, group)), same_text=bool(positive & negative)))
    return conflicts


def _label_errors(store: Store, memes: Sequence[Meme]) -> tuple[list[Doubt], list[str]]:
    """By `auto`, cross-validated within each data set. It goes without the policy, which is no evidence on labels."""
    judged = [meme for meme in memes if meme.label is not None]
    doubts, notes = [], []
    for members in _grouped(judged, (meme.dataset for meme in judged)):
        try:
            probabilities = _held_out_probabilities(store, members)
        except InputError as error:
            notes.append(f"the labels of {members[0].dataset} were not checked. {error}")
            continue
        codes = examples.codes_of(members, examples.LABEL)
        own = probabilities[np.arange(len(members)), codes]
        # Where positives are rare, each is unlikely. Only a label less likely than its base rate is doubted.
        doubted = own < np.minimum(_UNLIKELY, (np.bincount(codes) / len(members))[codes] / 2)
        doubts += [Doubt(_member(members[row]), float(own[row])) for row in np.flatnonzero(doubted)]
    return sorted(doubts, key=lambda doubt: doubt.probability), notes


def _held_out_probabilities(store: Store, memes: Sequence[Meme]) -> Array:
    head = make_head("auto")
    features, _ = feature_selection.pick_features(store, [], head.takes, memes)
    data = examples.read_examples(store, memes, examples.LABEL, features)
    head = offer(head, about=examples.describe(store, features, None))
    if (held_out := cross_validation.fit(head, data.inputs, data.codes, data.groups).held_out) is None:
        raise InputError("They are too few to hold any out.")
    return held_out.shares


def _truncated(store: Store, memes: Sequence[Meme]) -> list[Truncation]:
    found = []
    for name, identity in store.features.named().items():
        details = store.features.details(identity) if identity.reads != "picture" else {}
        for meme in memes:
            if limit := details.get(meme.address(identity.reads) or "", {}).get("truncated_at"):
                found.append(Truncation(_member(meme), name, limit))
    return found
