"""What folders' names say of the pictures in them: `test/not_hateful/1.png` has a split and a label."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from memesift import splits
from memesift.records import Meme
from memesift.sources.labels import names_a_class, spelling, to_binary


class Shelves:
    """A class's name may also be a topic's, as in `hate/`. So it labels only where the job has another class.

    A value in `positive` is a class too, and makes every other folder of pictures a negative one.
    """

    def __init__(self, positive: Sequence[str]) -> None:
        self._positive, self._chosen = positive, set(map(spelling, positive))
        self._classes: set[Path] = set()
        self._topics: set[Path] = set()
        self._is_chosen = False

    def is_class(self, folder: Path) -> bool:
        return names_a_class(folder.name) or spelling(folder.name) in self._chosen

    def survey(self, folders: Iterable[Path], top: Path) -> None:
        """`folders` hold pictures. Only the names from below `top` speak for them."""
        for folder in folders:
            named = list(filter(self.is_class, _down_to(folder, top)))
            self._classes.update(named[:1])
            self._topics.update(named[1:])

    def settle(self) -> list[str]:
        """After every survey. Gives notes."""
        self._classes -= self._topics
        names = sorted({folder.name for folder in self._classes})
        self._is_chosen = any(spelling(name) in self._chosen for name in names)
        if not names:
            return []
        if self._is_chosen or 0 in to_binary(names).values():
            rest = "are negative" if self._is_chosen else "have no label"
            return [f"labelled by the folders {', '.join(names)}. Pictures in other folders {rest}"]
        self._classes.clear()
        return [f"no folder names a second class, so {names[0]} gave no label. If it is one: --positive '{names[0]}'"]

    def names(self) -> dict[str, str]:
        """Each class, and a folder of it."""
        return {folder.name: str(folder) for folder in sorted(self._classes)}

    def applied(self, meme: Meme, folder: Path, top: Path, source: str) -> Meme:
        """With the label and the split that it lacks."""
        folders = _down_to(folder, top)
        split = next(filter(None, (splits.from_folder_name(folder.name) for folder in folders)), None)
        if split and not meme.listings:
            meme = replace(meme, listings=frozenset([(split, source)]))
        named = [folder for folder in folders if folder in self._classes] or folders * self._is_chosen
        if meme.label is not None or not named:
            return meme
        name = named[0].name
        label = to_binary([name], self._positive if self._is_chosen else ()).get(name)
        return replace(meme, label=label, columns={"label": name, **meme.columns})


def _down_to(folder: Path, top: Path) -> list[Path]:
    return list(takewhile(lambda one: one != top, [folder, *folder.parents]))
