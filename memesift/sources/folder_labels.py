"""Tell what folders' names say of the images in them: `test/not_hateful/1.png` has a split and a label."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, takewhile
from pathlib import Path
from typing import NamedTuple

from memesift._core import splits
from memesift._core.records import Meme
from memesift._core.spelling import argument
from memesift.sources.labels import class_of, is_unjudged, spelling

_GENERAL = ("data", "images", "img", "imgs", "memes", "default")
_MAX_LISTED = 20


class FolderLabel(NamedTuple):
    folder_name: str
    label: int | None


def is_part_of_export(name: str) -> bool:
    """Tell whether a folder's name is a split's, a class's, or a general one such as `images`."""
    return bool(splits.from_folder_name(name)) or class_of(name) is not None or name.casefold() in _GENERAL


class FolderClasses:
    """This decides which of a job's folders are classes. Call `survey` for each, then `resolve`, then `label`.

    A class's name may also be a topic's, as in `hate/`, so it counts only together with the other class. A folder that
    `positive` names is a class too, and makes those beside it negative.
    """

    def __init__(self, positive: Sequence[str]) -> None:
        self._positive = set(map(spelling, positive))
        self._chosen: set[Path] = set()  # the folders that `positive` names
        self._parents: set[Path] = set()  # of the chosen
        self._sibling_names: set[str] = set()  # of the folders in those parents
        self._innermost_names: set[str] = set()  # up to three names of the images' own folders
        self._classes: set[Path] = set()
        self._topics: set[Path] = set()
        self._splits: set[str] = set()
        self._buried: Path | None = None  # a class's folder that gives no label
        self._surveyed: set[tuple[Path, ...]] = set()

    def is_class(self, folder: Path) -> bool:
        """Tell whether a folder is named after a class, or by `positive`."""
        return class_of(folder.name) is not None or spelling(folder.name) in self._positive

    def survey(self, folders: Sequence[Path]) -> None:
        """Note the folders above one image, which come innermost first."""
        if self._positive:
            self._surveyed.add(tuple(folders))
        if folders and len(self._innermost_names) < 3:
            self._innermost_names.add(folders[0].name)
        classes = []
        for place, folder in enumerate(folders):
            if class_of(folder.name) is None:
                continue
            # Below a folder of any other name, it may be part of an upload, which must not label itself.
            if all(is_part_of_export(above.name) for above in folders[place + 1 : -1]):
                classes.append(folder)
            else:
                self._buried = self._buried or folder
        self._classes.update(classes)
        for inner, outer in combinations(classes, 2):
            if class_of(inner.name) != class_of(outer.name):
                self._topics.add(outer)
        self._chosen.update(folder for folder in folders if spelling(folder.name) in self._positive)
        split = _split(folders)
        if split:
            self._splits.add(split)

    def resolve(self) -> list[str]:
        """Settle which folders are classes, once all have been surveyed. Return notes on that."""
        self._classes -= self._topics
        self._parents = {folder.parent for folder in self._chosen}
        surveyed = {folder for folders in self._surveyed for folder in folders}
        self._sibling_names = {folder.name for folder in surveyed if folder.parent in self._parents}
        notes = []
        if self._splits:
            notes.append(f"folders give the splits {', '.join(sorted(self._splits))}")
        if self._chosen:
            return [*notes, self._note_on_chosen()]
        if self._buried:
            notes.append(f"{self._buried} gave no label. If it is a class, name {self._buried.parent} as the source")
        names = list(self.names())
        if any(class_of(name) == 0 for name in names):
            return [*notes, f"labelled by the folders {', '.join(names)}. Other images have no label"]
        if self._innermost_names == {"0", "1"}:
            notes.append(f"the folders 0 and 1 gave no labels. If they are classes: {argument('positive', ['1'])}")
        if names:
            advice = f"If it is one: {argument('positive', names[:1])}"
            notes.append(f"no folder names a second class, so {names[0]} gave no label. {advice}")
        self._classes.clear()
        return notes

    def _note_on_chosen(self) -> str:
        """Say which folders `positive` has made positive, which negative, and which give no label."""
        distinct = {self.label(folders) for folders in self._surveyed}
        folder_labels = sorted((label for label in distinct if label), key=str)
        negative = [name for name, label in folder_labels if label == 0][:_MAX_LISTED]
        unjudged = [name for name, label in folder_labels if label is None][:_MAX_LISTED]
        positive = ", ".join(self.names())
        note = f"the folders {positive} are positive, and these negative: {', '.join(negative) or 'none'}"
        return f"{note}. These give no label: {', '.join(unjudged)}" if unjudged else note

    def names(self) -> dict[str, str]:
        """Return each class's name, with a folder of it."""
        return {folder.name: str(folder) for folder in sorted(self._chosen or self._classes)}

    def label(self, folders: Sequence[Path]) -> FolderLabel | None:
        """Return what the folders above an image say of its class. They come innermost first."""
        if folders and is_unjudged(folders[0].name) and folders[0] not in self._chosen:
            return FolderLabel(folders[0].name, None)
        for folder in folders:
            if folder in self._chosen:
                return FolderLabel(folder.name, 1)
            if not self._chosen and folder in self._classes:
                return FolderLabel(folder.name, class_of(folder.name))
        if not self._chosen:
            return None
        for folder in folders:
            if self._is_beside_chosen(folder) or class_of(folder.name) == 0:
                return FolderLabel(folder.name, None if is_unjudged(folder.name) else 0)
        return None

    def _is_beside_chosen(self, folder: Path) -> bool:
        """Tell whether a folder lies beside a positive class, or would if its split had one."""
        if splits.from_folder_name(folder.name):
            return False
        is_in_split = splits.from_folder_name(folder.parent.name) is not None
        return folder.parent in self._parents or (is_in_split and folder.name in self._sibling_names)


@dataclass(frozen=True)
class FolderLabels:
    """This labels one source's images by their folders below `top`. With `only`, all count as lying there."""

    classes: FolderClasses
    top: Path  # it is resolved for a folder, and as it was named for an archive
    only: Path | None = None

    def holds(self, folder: Path) -> bool:
        """Tell whether a folder lies in this source."""
        return bool(self.only) or self._placed(folder).is_relative_to(self.top)

    def survey(self, folder: Path) -> None:
        """Note a folder that holds images, so that the job can settle its classes."""
        self.classes.survey(self._folders(folder))

    def split(self, folder: Path) -> str | None:
        """Return the split that a folder, or the nearest one above it, is named after."""
        return _split(self._folders(folder))

    def labelled(self, meme: Meme, folder: Path) -> Meme:
        """Return the meme with the label that its image's `folder` gives, unless it has a label already."""
        named = self.classes.label(self._folders(folder)) if meme.label is None else None
        if named is None or named.label is None:
            return meme
        return meme.changed(label=named.label, columns={"label": named.folder_name, **meme.columns})

    def _placed(self, folder: Path) -> Path:
        """Return a folder's path in the form that `top` has, relative or absolute, so that they compare."""
        if folder.is_relative_to(self.top) and ".." not in folder.parts:
            return folder
        if folder.is_relative_to(self.top.absolute()):
            return self.top / folder.relative_to(self.top.absolute())
        return folder.resolve()

    def _folders(self, folder: Path) -> list[Path]:
        """Return a folder and those above it, innermost first, up to but not including `top`."""
        innermost = self.only or self._placed(folder)
        return list(takewhile(lambda above: above != self.top, [innermost, *innermost.parents]))


def _split(folders: Sequence[Path]) -> str | None:
    """Return the split that the first of these folders with a split's name stands for."""
    for folder in folders:
        split = splits.from_folder_name(folder.name)
        if split:
            return split
    return None
