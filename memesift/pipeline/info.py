"""`info` says what a store holds, and whether it is whole."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from memesift._core.arguments import PathLike, checked
from memesift._core.records import Bank, Verdict
from memesift._core.tables import Tabular
from memesift.store import Store
from memesift.store import verify as checks


@dataclass(frozen=True)
class SplitInfo:
    """This counts the memes in one split of one dataset."""

    dataset: str
    split: str | None
    memes: int
    positive: int
    negative: int
    read_by_ocr: int


@dataclass(frozen=True)
class FeatureInfo:
    """This describes one of a store's features."""

    name: str
    kind: str
    shape: list[int] | None
    memes: int  # that have it
    checkpoint: str  # with its options, such as +inpaint
    revision: str
    array: str | None  # its Zarr array, below the store


@dataclass(frozen=True)
class StoreInfo(Tabular):
    """This says what a store holds."""

    format: int
    memes: int
    splits: list[SplitInfo]
    features: list[FeatureInfo]
    verdicts: dict[Verdict, int]  # how many memes their votes make positive, negative, a tie or not a meme
    judge_labels: dict[str, int]  # how many memes each judge has labelled
    banks: list[Bank]
    damage: list[str] | None  # None unless it was verified

    def _rows(self) -> list[SplitInfo]:
        return self.splits


@checked
def info(*, store: PathLike, verify: bool = False) -> StoreInfo:
    """Describe a store's memes, features, verdicts and banks.

    With `verify`, also check every feature value and text against its checksum. Images are not read.
    """
    with Store(Path(store)) as source:
        damage = checks.verify(source) if verify else None
        with source.catalog.reading():
            return StoreInfo(
                format=source.catalog.format,
                memes=len(source.memes),
                splits=_splits(source),
                features=_features(source),
                verdicts=source.votes.verdicts(),
                judge_labels=source.judge_labels.counts(),
                banks=list(source.banks.all().values()),
                damage=damage,
            )


def _splits(store: Store) -> list[SplitInfo]:
    """Count the memes in each split of each dataset. A meme that is in several splits counts in each."""
    counts: dict[tuple[str, str], Counter[object]] = {}
    for dataset, splits, label, text_source, memes in store.memes.tally():
        for split in splits or [""]:
            counter = counts.setdefault((dataset, split), Counter())
            for trait in ("all", label, text_source):
                counter[trait] += memes
    return [
        SplitInfo(
            dataset=dataset,
            split=split or None,
            memes=counter["all"],
            positive=counter[1],
            negative=counter[0],
            read_by_ocr=counter["ocr"],
        )
        for (dataset, split), counter in sorted(counts.items())
    ]


def _features(store: Store) -> list[FeatureInfo]:
    """Describe each of the store's named features."""
    features = []
    for name, identity in store.features.named().items():
        shape = store.features.shape(identity) or None
        feature = FeatureInfo(
            name=name,
            kind=identity.kind,
            shape=shape,
            memes=store.features.coverage(identity),
            checkpoint=identity.spec,
            revision=identity.revision,
            array=f"features/{identity.key}" if shape else None,
        )
        features.append(feature)
    return features
