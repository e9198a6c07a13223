"""What folders' names say of the images in them: `test/not_hateful/1.png` has a split and a label."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, takewhile
from pathlib import Path

from memesift._core import splits
from memesift._core.records import Meme
from memesift.sources.labels import class_of, is_unjudged, spelling

_GENERAL = ("data", "images", "img", "imgs", "memes", "default")


def is_part_of_export(name: str) -> bool:
    """Tell whether a folder's name is a split's, a class's, or a general one such as `images`."""
    return bool(splits.from_folder_name(name)) or class_of(name) is not None or name.casefold() in _GENERAL


class FolderClasses:
    """The folders of one job. A class's name may also be a topic's, as in `hate/`, so it needs the other class.

    A folder that `positive` names is a class too, and makes those beside it negative.
    """

    def __init__(self, positive: Sequence[str]) -> None:
        self._positive = set(map(spelling, positive))
        self._chosen: set[Path] = set()
        self._parents: set[Path] = set()  # of the chosen
        self._beside: set[str] = set()  # the names in those
        self._nearest: set[str] = set()  # up to three names of the images' own folders
        self._classes: set[Path] = set()
        self._topics: set[Path] = set()
        self._splits: set[str] = set()
        self._buried: Path | None = None  # a class's folder that gives no label
        self._surveyed: set[tuple[Path, ...]] = set()

    def is_class(self, folder: Path) -> bool:
        return class_of(folder.name) is not None or spelling(folder.name) in self._positive

    def survey(self, folders: Sequence[Path]) -> None:
        """Those above one image, the nearest first."""
        self._surveyed.update([tuple(folders)] if self._positive else [])
        self._nearest.update(folder.name for folder in folders[:1] if len(self._nearest) < 3)
        named = []
        for place, folder in enumerate(folders):
            if class_of(folder.name) is None:
                continue
            # Below a folder of any other name, it may be part of an upload, which must not label itself.
            if all(is_part_of_export(above.name) for above in folders[place + 1 : -1]):
                named.append(folder)
            else:
                self._buried = self._buried or folder
        self._classes.update(named)
        self._topics.update(out for inner, out in combinations(named, 2) if class_of(inner.name) != class_of(out.name))
        self._chosen.update(folder for folder in folders if spelling(folder.name) in self._positive)
        self._splits.update(filter(None, [_split(folders)]))

    def resolve(self) -> list[str]:
        """After every survey. Returns notes."""
        self._classes -= self._topics
        self._parents = {folder.parent for folder in self._chosen}
        self._beside = {f.name for folders in self._surveyed for f in folders if f.parent in self._parents}
        notes = [f"folders give the splits {', '.join(sorted(self._splits))}"] * bool(self._splits)
        if self._buried and not self._chosen:
            notes.append(f"{self._buried} gave no label. If it is a class, name {self._buried.parent} as the source")
        if self._chosen:
            found = sorted({label for folders in self._surveyed if (label := self.label(folders))}, key=str)
            negative, unjudged = (", ".join([name for name, own in found if own == one][:20]) for one in (0, None))
            note = f"the folders {', '.join(self.names())} are positive, and these negative: {negative or 'none'}"
            return [*notes, note + f". These give no label: {unjudged}" * bool(unjudged)]
        if any(class_of(name) == 0 for name in self.names()):
            return [*notes, f"labelled by the folders {', '.join(self.names())}. Other images have no label"]
        notes += ["the folders 0 and 1 gave no labels. If they are classes: --positive 1"] * (self._nearest == {*"01"})
        for name in list(self.names())[:1]:
            notes.append(
                f"no folder names a second class, so {name} gave no label. If it is one: --positive {shlex.quote(name)}"
            )
        self._classes.clear()
        return notes

    def names(self) -> dict[str, str]:
        """Each class, and a folder of it."""
        return {folder.name: str(folder) for folder in sorted(self._chosen or self._classes)}

    def _is_beside(self, folder: Path) -> bool:
        """Or would be, if its split had a positive class."""
        return folder.parent in self._parents or (folder.name in self._beside and bool(_split([folder.parent])))

    def label(self, folders: Sequence[Path]) -> tuple[str, int | None] | None:
        marks = [folder for folder in folders[:1] if is_unjudged(folder.name) and folder not in self._chosen]
        if marks:
            return (marks[0].name, None) if self._chosen else None
        if not self._chosen:
            return next(((folder.name, class_of(folder.name)) for folder in folders if folder in self._classes), None)
        beside = [f for f in folders if (self._is_beside(f) and not _split([f])) or class_of(f.name) == 0]
        found = [(folder.name, 1) for folder in folders if folder in self._chosen]
        return next(iter(found), None) or next(((f.name, None if is_unjudged(f.name) else 0) for f in beside), None)


@dataclass(frozen=True)
class FolderLabels:
    """One source's folders: those below `top`. All its images count as lying in `only`, if that is given."""

    classes: FolderClasses
    top: Path
    only: Path | None = None

    def holds(self, folder: Path) -> bool:
        return bool(self.only) or self._placed(folder).is_relative_to(self.top)

    def _placed(self, folder: Path) -> Path:
        """`top` is resolved for a folder, and as it was named for an archive."""
        if folder.is_relative_to(self.top) and ".." not in folder.parts:
            return folder
        return (
            self.top / folder.relative_to(own)
            if folder.is_relative_to(own := self.top.absolute())
            else folder.resolve()
        )

    def _folders(self, folder: Path) -> list[Path]:
        folder = self.only or self._placed(folder)
        return list(takewhile(lambda one: one != self.top, [folder, *folder.parents]))

    def survey(self, folder: Path) -> None:
        self.classes.survey(self._folders(folder))

    def split(self, folder: Path) -> str | None:
        return _split(self._folders(folder))

    def labelled(self, meme: Meme, folder: Path) -> Meme:
        if meme.label is None and (found := self.classes.label(self._folders(folder))) and found[1] is not None:
            return meme.changed(label=found[1], columns={"label": found[0], **meme.columns})
        return meme


def _split(folders: Sequence[Path]) -> str | None:
    return next(filter(None, (splits.from_folder_name(folder.name) for folder in folders)), None)
