"""`audit`: what in a store would make its figures misleading."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from memesift._core import arguments, files, splits
from memesift._core.arguments import Names, PathLike, checked
from memesift._core.errors import InputError
from memesift._core.records import Array, Meme
from memesift._core.tables import Tabular, flat
from memesift.heads.evaluation import cross_validation
from memesift.heads.registry import clone_with, make_head
from memesift.pipeline.training import examples, feature_selection, grouping, selection
from memesift.pipeline.training.context import feature_context
from memesift.store import Store
from memesift.store.memes import Name

MAX_LABEL_PROBABILITY = 0.1  # a label is suspect below this held-out probability


@dataclass(frozen=True)
class MemeRef:
    dataset: str
    id: str
    splits: list[str]
    label: int | None


@dataclass(frozen=True, kw_only=True)
class Leak:
    """A held-out meme whose image is also in a split that comes before it."""

    meme: MemeRef
    twin: MemeRef
    identical: bool  # the same bytes, and not only a near-duplicate


@dataclass(frozen=True)
class Conflict:
    memes: list[MemeRef]  # with the same image
    same_text: bool  # if not, both labels may well be right


@dataclass(frozen=True)
class LabelError:
    meme: MemeRef
    probability: float  # of its label, from a model that did not see it


@dataclass(frozen=True)
class Truncation:
    meme: MemeRef
    feature: str
    tokens: int  # that the encoder read


@dataclass(frozen=True)
class Audit(Tabular):
    memes: int
    duplicates: list[Leak]
    conflicts: list[Conflict]
    label_errors: list[LabelError]
    truncated: list[Truncation]
    notes: list[str]

    def _rows(self) -> list[dict[str, object]]:
        found = [("duplicate", one.meme, f"of {one.twin.id}") for one in self.duplicates]
        found += [("conflict", meme, f"with {one.memes[0].id}") for one in self.conflicts for meme in one.memes[1:]]
        found += [("label error", one.meme, f"its probability is {one.probability:.3f}") for one in self.label_errors]
        found += [("truncated", one.meme, f"`{one.feature}` read {one.tokens} tokens") for one in self.truncated]
        return [{"finding": finding} | flat(meme) | {"detail": detail} for finding, meme, detail in found]


@checked
def audit(*, store: PathLike, datasets: Names = (), report: PathLike | None = None) -> Audit:
    """Find duplicates across splits, images with conflicting labels, likely label errors and truncated texts.

    `report` is an HTML file to write, with a map of the collection that is coloured by label, split or error.
    """
    page = arguments.page("report", report)
    with Store(Path(store)) as source:
        memes = selection.memes_of(source, arguments.values(datasets))
        scores, label_errors, notes = _label_errors(source, memes)
        duplicates = grouping.group_memes(source, memes) if any(map(_stage, memes)) else None
        leaks = _leaks(memes, duplicates.groups) if duplicates else []
        notes += duplicates.notes if duplicates else []
        found = Audit(len(memes), leaks, _conflicts(memes), label_errors, _truncated(source, memes), notes)
        if page:
            from memesift.pipeline.training.audit_report import audit_page

            files.write(page, audit_page(source, found, memes, scores).encode())
    return found


def _ref(meme: Meme) -> MemeRef:
    return MemeRef(meme.dataset, meme.id, meme.splits, meme.label)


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


def _leaks(memes: Sequence[Meme], groups: Array) -> list[Leak]:
    leaks = []
    for group in _grouped(memes, groups.tolist()):
        group.sort(key=_stage)
        first_with = {meme.image_hash: meme for meme in reversed(group)}
        for meme in group:
            twins = [twin for twin in (first_with[meme.image_hash], group[0]) if _stage(twin) < _stage(meme)]
            if len(set(map(splits.role, meme.splits)) - {None}) > 1:
                twins = [meme]  # one meme that two splits list
            for twin in sorted(twins, key=_stage)[:1]:
                leaks.append(Leak(meme=_ref(meme), twin=_ref(twin), identical=twin.image_hash == meme.image_hash))
    return sorted(leaks, key=lambda leak: not leak.identical)


def _conflicts(memes: Sequence[Meme]) -> list[Conflict]:
    """Within each dataset, since two of them may label different things."""
    labelled = [meme for meme in memes if meme.label is not None]
    conflicts = []
    for group in _grouped(labelled, ((meme.dataset, meme.image_hash) for meme in labelled)):
        if len({meme.label for meme in group}) > 1:
            positive, negative = (
                {" ".join((m.text or "").lower().split()) for m in group if m.label == side} for side in (1, 0)
            )
            conflicts.append(Conflict(list(map(_ref, group)), same_text=bool(positive & negative)))
    return conflicts


def _label_errors(store: Store, memes: Sequence[Meme]) -> tuple[dict[Name, float], list[LabelError], list[str]]:
    """By `auto`, cross-validated within each dataset. It goes without the policy, which is no evidence on labels.

    Returns the held-out scores, the likely errors, and notes.
    """
    labelled = [meme for meme in memes if meme.label is not None]
    scores = dict[Name, float]()
    label_errors = []
    notes = []
    for members in _grouped(labelled, (meme.dataset for meme in labelled)):
        try:
            probabilities = _held_out_probabilities(store, members)
        except InputError as error:
            notes.append(f"the labels of {members[0].dataset} were not checked. {error}")
            continue
        y = examples.encode_labels(members, examples.LABEL)
        scores |= zip(((meme.dataset, meme.id) for meme in members), probabilities[:, 1].tolist(), strict=True)
        own = probabilities[np.arange(len(members)), y]
        # Where positives are rare, each is unlikely. Only a label less likely than its base rate is suspect.
        is_suspect = own < np.minimum(MAX_LABEL_PROBABILITY, (np.bincount(y) / len(members))[y] / 2)
        label_errors += [LabelError(_ref(members[row]), float(own[row])) for row in np.flatnonzero(is_suspect)]
    return scores, sorted(label_errors, key=lambda error: error.probability), notes


def _held_out_probabilities(store: Store, memes: Sequence[Meme]) -> Array:
    head = make_head("auto")
    features, _ = feature_selection.pick_features(store, [], head.takes, memes)
    data = examples.read_examples(store, memes, [examples.LABEL], features)
    head = clone_with(head, context=feature_context(store, features, None))
    held_out = cross_validation.fit(head, data.inputs, data.y, data.groups).held_out
    if held_out is None:
        raise InputError("They are too few to hold any out.")
    return held_out.class_scores


def _truncated(store: Store, memes: Sequence[Meme]) -> list[Truncation]:
    found = []
    for name, identity in store.features.named().items():
        details = store.features.details(identity) if identity.reads != "image" else {}
        for meme in memes:
            limit = details.get(meme.address(identity.reads) or "", {}).get("truncated_at")
            if limit:
                found.append(Truncation(_ref(meme), name, limit))
    return found
