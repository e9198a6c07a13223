"""What folders' names say of the images in them: `test/not_hateful/1.png` has a split and a label."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, takewhile
from pathlib import Path

from memesift import splits
from memesift.records import Meme
from memesift.sources.labels import class_of, spelling


class FolderClasses:
    """The folders of one job. A class's name may also be a topic's, as in `hate/`, so it needs the other class.

    A folder that `positive` names is a class too, and makes those beside it negative.
    """

    def __init__(self, positive: Sequence[str]) -> None:
        self._positive = set(map(spelling, positive))
        self._chosen: set[Path] = set()
        self._parents: set[Path] = set()  # of the chosen
        self._classes: set[Path] = set()
        self._topics: set[Path] = set()
        self._splits: set[str] = set()

    def is_class(self, folder: Path) -> bool:
        return class_of(folder.name) is not None or spelling(folder.name) in self._positive

    def survey(self, folders: Sequence[Path]) -> None:
        """Those above one image, the nearest first."""
        named = [folder for folder in folders if class_of(folder.name) is not None]
        self._classes.update(named)
        self._topics.update(out for inner, out in combinations(named, 2) if class_of(inner.name) != class_of(out.name))
        self._chosen.update(folder for folder in folders if spelling(folder.name) in self._positive)
        self._splits.update(filter(None, [_split(folders)]))

    def resolve(self) -> list[str]:
        """After every survey. Returns notes."""
        self._classes -= self._topics
        self._parents = {folder.parent for folder in self._chosen}
        notes = [f"folders give the splits {', '.join(sorted(self._splits))}"] * bool(self._splits)
        if self._chosen:
            return [*notes, f"the folders {', '.join(self.names())} are positive, and those beside them negative"]
        if any(class_of(name) == 0 for name in self.names()):
            return [*notes, f"labelled by the folders {', '.join(self.names())}. Other images have no label"]
        for name in list(self.names())[:1]:
            notes.append(
                f"no folder names a second class, so {name} gave no label. If it is one: --positive {shlex.quote(name)}"
            )
        self._classes.clear()
        return notes

    def names(self) -> dict[str, str]:
        """Each class, and a folder of it."""
        return {folder.name: str(folder) for folder in sorted(self._chosen or self._classes)}

    def label(self, folders: Sequence[Path]) -> tuple[str, int | None] | None:
        if not self._chosen:
            return next(((folder.name, class_of(folder.name)) for folder in folders if folder in self._classes), None)
        beside = [f for f in folders if (f.parent in self._parents and not _split([f])) or class_of(f.name) == 0]
        found = [(folder.name, 1) for folder in folders if folder in self._chosen] + [(f.name, 0) for f in beside]
        return next(iter(found), None)


@dataclass(frozen=True)
class FolderLabels:
    """One source's folders: those below `top`. All its images count as lying in `only`, if that is given."""

    classes: FolderClasses
    top: Path
    only: Path | None = None

    def _folders(self, folder: Path) -> list[Path]:
        folder = self.only or folder
        return list(takewhile(lambda one: one != self.top, [folder, *folder.parents]))

    def survey(self, folder: Path) -> None:
        self.classes.survey(self._folders(folder))

    def split(self, folder: Path) -> str | None:
        return _split(self._folders(folder))

    def labelled(self, meme: Meme, folder: Path) -> Meme:
        if meme.label is None and (found := self.classes.label(self._folders(folder))):
            return meme.changed(label=found[1], columns={"label": found[0], **meme.columns})
        return meme


def _split(folders: Sequence[Path]) -> str | None:
    return next(filter(None, (splits.from_folder_name(folder.name) for folder in folders)), None)
