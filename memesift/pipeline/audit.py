"""`audit`: find what in a store would make its figures misleading."""

from collections.abc import Mapping, Sequence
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
from memesift.pipeline.training.grouping import memes_by_key
from memesift.store import Store
from memesift.store.memes import Name

MAX_LABEL_PROBABILITY = 0.1  # a label is suspect below this held-out probability


@dataclass(frozen=True)
class MemeRef:
    """It names a meme that a finding is about."""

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
    """It lists memes of one dataset that have the same image and different labels."""

    memes: list[MemeRef]  # with the same image
    same_text: bool  # if not, both labels may well be right


@dataclass(frozen=True)
class LabelError:
    """It names a meme whose label is probably wrong."""

    meme: MemeRef
    probability: float  # of its label, from a model that did not see it


@dataclass(frozen=True)
class Truncation:
    """It names a meme whose text was too long for an encoder to read whole."""

    meme: MemeRef
    feature: str
    tokens: int  # that the encoder read


@dataclass(frozen=True)
class Audit(Tabular):
    """It holds the findings of `audit`."""

    memes: int
    duplicates: list[Leak]
    conflicts: list[Conflict]
    label_errors: list[LabelError]
    truncated: list[Truncation]
    notes: list[str]

    def _rows(self) -> list[dict[str, object]]:
        findings = [("duplicate", leak.meme, f"of {leak.twin.id}") for leak in self.duplicates]
        for conflict in self.conflicts:
            first, *others = conflict.memes
            findings += [("conflict", meme, f"with {first.id}") for meme in others]
        for error in self.label_errors:
            findings.append(("label error", error.meme, f"its probability is {error.probability:.3f}"))
        for cut in self.truncated:
            findings.append(("truncated", cut.meme, f"`{cut.feature}` read {cut.tokens} tokens"))
        return [{"finding": kind} | flat(meme) | {"detail": detail} for kind, meme, detail in findings]


@checked
def audit(*, store: PathLike, datasets: Names = (), report: PathLike | None = None) -> Audit:
    """Find duplicates across splits, images with conflicting labels, likely label errors and truncated texts.

    `report` is an HTML file to write, with a map of the collection that is coloured by label, split or error.
    """
    page = arguments.page("report", report)
    with Store(Path(store)) as source:
        memes = selection.memes_of(source, arguments.values(datasets))
        scores, label_errors, notes = _find_label_errors(source, memes)
        leaks = []
        if any(_stage(meme) for meme in memes):
            duplicates = grouping.group_memes(source, memes)
            leaks = _find_leaks(memes, duplicates.groups)
            notes += duplicates.notes
        findings = Audit(
            memes=len(memes),
            duplicates=leaks,
            conflicts=_find_conflicts(memes),
            label_errors=label_errors,
            truncated=_find_truncations(source, memes),
            notes=notes,
        )
        if page:
            files.write(page, _render_page(source, findings, memes, scores).encode())
    return findings


def _render_page(store: Store, findings: Audit, memes: Sequence[Meme], scores: Mapping[Name, float]) -> str:
    """Return the audit as an HTML page. `scores` are the held-out ones of the labelled memes."""
    from memesift.explain import pages  # only a page needs these, and they are slow to import
    from memesift.pipeline.training import audit_report

    by_name = {(meme.dataset, meme.id): meme for meme in memes}

    def remarked(ref: MemeRef, remark: str = "") -> tuple[Meme, str]:
        return by_name[ref.dataset, ref.id], remark

    twins = []
    for leak in findings.duplicates:
        twins += [remarked(leak.meme, f"Like {leak.twin.id}"), remarked(leak.twin)]
    conflicting = []
    for conflict in findings.conflicts:
        conflicting += [remarked(ref) for ref in conflict.memes]
    suspects = [
        remarked(error.meme, f"Its label has a probability of {error.probability:.3f}")
        for error in findings.label_errors
    ]
    truncated = [remarked(cut.meme, f"{cut.feature} read {cut.tokens} tokens") for cut in findings.truncated]
    sections = {
        "Duplicates across splits": (len(findings.duplicates), audit_report.finding_cards(twins)),
        "Images with conflicting labels": (len(findings.conflicts), audit_report.finding_cards(conflicting)),
        "Likely label errors": (len(suspects), audit_report.finding_cards(suspects)),
        "Truncated texts": (len(truncated), audit_report.finding_cards(truncated)),
    }
    errors = {(error.meme.dataset, error.meme.id) for error in findings.label_errors}
    collection_map = audit_report.draw_map(store, memes, scores, errors)
    return pages.audit_page(findings.memes, findings.notes, sections, collection_map)


def _ref(meme: Meme) -> MemeRef:
    """Return what a finding shows of a meme."""
    return MemeRef(dataset=meme.dataset, id=meme.id, splits=meme.splits, label=meme.label)


def _stage(meme: Meme) -> int:
    """Return the latest stage that a meme is used in: 0 for training, 1 for validation, 2 for test."""
    roles = {splits.role(split) for split in meme.splits}
    if "test" in roles:
        return 2
    return 1 if "val" in roles else 0


def _find_leaks(memes: Sequence[Meme], groups: Array) -> list[Leak]:
    """Return the memes that have a near-duplicate in an earlier stage, with the identical files first."""
    leaks = []
    for group in memes_by_key(memes, groups.tolist()):
        group.sort(key=_stage)
        earliest_with_image = {meme.image_hash: meme for meme in reversed(group)}
        for meme in group:
            roles = {splits.role(split) for split in meme.splits} - {None}
            if len(roles) > 1:
                twin = meme  # one meme that two splits list
            else:
                twin = min(earliest_with_image[meme.image_hash], group[0], key=_stage)
                if _stage(twin) >= _stage(meme):
                    continue
            leaks.append(Leak(meme=_ref(meme), twin=_ref(twin), identical=twin.image_hash == meme.image_hash))
    return sorted(leaks, key=lambda leak: not leak.identical)


def _find_conflicts(memes: Sequence[Meme]) -> list[Conflict]:
    """Return the images that have both labels within one dataset. Two datasets may well label different things."""
    labelled = [meme for meme in memes if meme.label is not None]
    conflicts = []
    for group in memes_by_key(labelled, [(meme.dataset, meme.image_hash) for meme in labelled]):
        if len({meme.label for meme in group}) > 1:
            positive_texts = {_normalised_text(meme) for meme in group if meme.label == 1}
            negative_texts = {_normalised_text(meme) for meme in group if meme.label == 0}
            refs = [_ref(meme) for meme in group]
            conflicts.append(Conflict(memes=refs, same_text=bool(positive_texts & negative_texts)))
    return conflicts


def _normalised_text(meme: Meme) -> str:
    """Return the meme's text in lower case, with single spaces."""
    return " ".join((meme.text or "").lower().split())


def _find_label_errors(store: Store, memes: Sequence[Meme]) -> tuple[dict[Name, float], list[LabelError], list[str]]:
    """Cross-validate within each dataset, and return the held-out scores, the unlikely labels, and notes."""
    labelled = [meme for meme in memes if meme.label is not None]
    scores: dict[Name, float] = {}
    label_errors = []
    notes = []
    for members in memes_by_key(labelled, [meme.dataset for meme in labelled]):
        try:
            probabilities = _held_out_probabilities(store, members)
        except InputError as error:
            notes.append(f"the labels of {members[0].dataset} were not checked. {error}")
            continue
        names = [(meme.dataset, meme.id) for meme in members]
        scores |= zip(names, probabilities[:, 1].tolist(), strict=True)
        y = examples.encode_labels(members, examples.LABEL)
        label_probabilities = probabilities[np.arange(len(members)), y]
        # Where positives are rare, each is unlikely. Only a label far less likely than its base rate is suspect.
        base_rates = np.bincount(y) / len(members)
        is_suspect = label_probabilities < np.minimum(MAX_LABEL_PROBABILITY, base_rates[y] / 2)
        for row in np.flatnonzero(is_suspect):
            label_errors.append(LabelError(meme=_ref(members[row]), probability=float(label_probabilities[row])))
    return scores, sorted(label_errors, key=lambda error: error.probability), notes


def _held_out_probabilities(store: Store, memes: Sequence[Meme]) -> Array:
    """Return each meme's class probabilities (n, 2) from an `auto` head that was not fitted to it.

    The head goes without the policy, which is no evidence on labels.
    """
    head = make_head("auto")
    features, _ = feature_selection.pick_features(store, [], head.takes, memes)
    data = examples.read_examples(store, memes, [examples.LABEL], features)
    head = clone_with(head, context=feature_context(store, features, None))
    held_out = cross_validation.fit(head, data.inputs, data.y, data.groups).held_out
    if held_out is None:
        raise InputError("They are too few to hold any out.")
    return held_out.class_scores


def _find_truncations(store: Store, memes: Sequence[Meme]) -> list[Truncation]:
    """Return a finding for each meme and each feature whose encoder cut the meme's text short."""
    truncations = []
    for name, identity in store.features.named().items():
        if identity.reads == "image":
            continue
        details = store.features.details(identity)
        for meme in memes:
            address = meme.address(identity.reads) or ""
            tokens = details.get(address, {}).get("truncated_at")
            if tokens:
                truncations.append(Truncation(meme=_ref(meme), feature=name, tokens=tokens))
    return truncations
