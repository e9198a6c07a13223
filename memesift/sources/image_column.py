"""Which column names the images, and where they are: the column whose values are found as images."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from memesift._core import splits
from memesift._core.errors import InputError
from memesift.sources import columns, layout
from memesift.sources.image_finder import EndingFinder, ImageFinder, Named
from memesift.sources.names import Endings, is_inline, looks_like_image
from memesift.sources.rows import Row

_ASIDE = re.compile(r"thumb|avatar|icon|preview|mask|emoji|profile|predictions\.|drafts\.", re.IGNORECASE)
_MAX_TRIED = 20  # of the columns that only might name images
MAX_SEARCHED = 200_000  # files around a label file. Below --images there is no limit


def values(column: str, names: Collection[str], rows: Sequence[Row]) -> list[tuple[str, Row]]:
    own = columns.members(column, names)
    return [(cell.strip(), row) for row in rows for name, cell in row.cells.items() if name in own]


def with_file_names(rows: Sequence[Row], roles: Mapping[str, str]) -> list[str]:
    """The columns and lists whose values end like images' names, but for thumbnails and the like."""
    words = {column for role, column in roles.items() if role not in ("image", "id")}
    cells = ((columns.family(name), cell) for row in rows for name, cell in row.cells.items())
    found = dict.fromkeys(name for name, cell in cells if looks_like_image(cell))
    return [
        name for name in found if not _ASIDE.search(name) and not any(f"{name}.".startswith(f"{w}.") for w in words)
    ]


@dataclass(frozen=True)
class Located:
    column: str
    finder: ImageFinder
    found: dict[Named, Path]  # of the sample
    others: tuple[str, ...] = ()  # in a chat, the columns that hold a message's image when that one is empty


class ImageSearch:
    """For one label file, of which `rows` are a sample. `hint` is the folder of the job's last one."""

    def __init__(
        self,
        file: Path,
        names: Collection[str],
        rows: Sequence[Row],
        roles: Mapping[str, str],
        images: Path | None,
        hint: Path | None,
        members: Sequence[str] | None = None,
    ) -> None:
        """`members` are the images of the archive that `images` lies in."""
        self._file = file
        self._names = names
        self._rows = rows
        self._roles = roles
        self._images = images
        self._hint = hint
        self._members = members
        self._folder = file.absolute().parent
        self._is_export = columns.is_tool_export(names)

    def choose(self, *, is_chosen: bool, is_chat: bool) -> Located:
        tiers = self._candidates(is_chosen, is_chat)
        for tier, is_likely in tiers:
            located = [one for column in tier if (one := self._locate(column, is_likely))]
            if located:
                return self._best(located, is_chat)
        guess = next((tier[0] for tier, is_likely in tiers if tier and is_likely), None)
        if not guess:
            if is_chat:
                raise InputError(f"{self._file}: no message names an image file. Export the chat with its photos.")
            raise InputError(
                f"{self._file}: no column names the images. Its columns are {columns.listed(self._names)}. "
                "Choose one with --column image=NAME."
            )
        sample = self._sample(guess)
        if len(sample) <= bool(self._images):  # each row will say what it lacks
            return Located(guess, ImageFinder(self._images or self._folder), {})
        raise InputError(self._absent(guess, sample[0][0], is_chosen))

    def _absent(self, column: str, name: str, is_chosen: bool) -> str:
        example = f"such as {name[:200]!r} in the column `{column}`"
        other = "" if is_chosen else f", or another of {columns.listed(self._names)} with --column image=NAME"
        if "://" in name:
            return f"{self._file}: its images are web addresses, {example}. Download them, and name --images{other}."
        if self._images and self._members is None:
            return f"--images {self._images}: holds none of {self._file}'s images, {example}. Name their folder{other}."
        return f"{self._file}: found none of its images near it, {example}. Name their folder with --images{other}."

    def _candidates(self, is_chosen: bool, is_chat: bool) -> list[tuple[list[str], bool]]:
        """Columns that are equally good, the best first, and whether their names or values speak for them."""
        named, id = ([self._roles[role]] if role in self._roles else [] for role in ("image", "id"))
        if is_chosen:
            return [(named or id, True)]
        files = with_file_names(self._rows, self._roles)
        local = [name for name in files if not any("://" in cell for cell, _ in self._sample(name))]
        web = [name for name in files if name not in local]
        if is_chat:  # a message's id and name are no image's
            return [(local or web, True)]
        # Where a column plainly names files that are not here, a task's number must not lead to another image.
        is_plain = files and (len(set(local) - set(id)) == 1 or set(named) & set(local))
        first = [name for name in named if name in local or not files]
        tiers = [(first, True), (local, True), ([name for name in named if name not in web], True)]
        if self._is_export:
            return [*tiers, (web, True), ([name for name in id if name != "id"], True)]
        if is_plain:
            return [*tiers, (web, True)]
        spare = [name for name in self._names if name not in {*self._roles.values(), *files}]
        unique = [n for n in spare if len(cells := [cell for cell, _ in self._sample(n)]) == len(set(cells)) > 0]
        return [*tiers, (id + web, True), (unique[:_MAX_TRIED], False)]

    def _sample(self, column: str) -> list[Named]:
        split = self._roles.get("split", "")
        return [(cell, row.cells.get(split)) for cell, row in values(column, self._names, self._rows)]

    def _locate(self, column: str, is_likely: bool) -> Located | None:
        sample = self._sample(column)
        files = [named for named in sample if not is_inline(named[0])]
        if not files:
            return Located(column, ImageFinder(self._images or self._folder), {}) if sample else None
        folders = self._nearest(files)
        finder = ImageFinder(folders[0] if folders else self._images or self._folder)
        found = finder.found(files) if folders else {}
        by_split = self._is_export and "split" in self._roles  # CVAT's subsets are folders, which may hold namesakes
        local = [one for one in files if not found or "://" not in one[0]]
        if local and (by_split or len(found) < len(set(files))):
            by_ending = self._by_ending(local)
            if by_ending and by_ending.count_fitting(set(local)) >= max(1, len(found) + (not by_split)):
                return Located(column, by_ending, by_ending.found(files))
        if not (found or len(files) < len(sample)) or (not is_likely and 2 * len(found) <= len(files)):
            return None
        if len(folders) > 1:
            choice = " or ".join(map(str, folders))
            raise InputError(f"{self._file}: its images could be those in {choice}. Choose with --images.")
        return Located(column, finder, found)

    def _by_ending(self, names: list[Named]) -> EndingFinder | None:
        return EndingFinder(*self._endings) if any(looks_like_image(name) for name, _ in names) else None

    @cached_property
    def _endings(self) -> tuple[Path, Endings[str]]:
        root = self._images or layout.tops(self._folder)[-1]
        paths = layout.images_below(root, None if self._images else MAX_SEARCHED) if self._members is None else None
        return root, Endings((path, path) for path in self._members or paths or ())

    def _nearest(self, names: list[Named]) -> list[Path]:
        """The folder near the file that holds most of these, or those between which nothing decides."""
        if self._images:
            return [self._images]
        for top in layout.tops(self._folder):
            found = {folder: ImageFinder(folder).found(names) for folder in layout.near(top)}
            most = max(map(len, found.values()))
            if not most:
                continue
            best = [folder for folder, own in found.items() if len(own) == most]
            # `captions/en.csv` goes with `memes/en`, and `train.csv` with `training_images`.
            stem = columns.plain(self._file.stem)
            split = splits.role(self._file.stem)
            named = [f for f in best if columns.plain(f.name) == stem or (split and splits.role(f.name) == split)]
            for choice in (named, [f for f in best if f == top], [f for f in best if f == self._hint]):
                if len(choice) == 1:
                    return choice
            return best[:1] if len({next(iter(found[folder].values())).resolve() for folder in best}) == 1 else best
        return []

    def _best(self, located: list[Located], is_chat: bool) -> Located:
        """Of several that name the same files, the one with the fullest paths."""
        located.sort(key=lambda one: (-len(one.found), -sum("/" in name for name, _ in one.found)))
        best = located[0]
        if is_chat:
            others = [one.column for one in located[1:]] + [name for name in ("photo", "file") if name in self._names]
            return Located(best.column, best.finder, best.found, tuple(others))
        own = {path.resolve() for path in best.found.values()}
        rival = next((one for one in located if {path.resolve() for path in one.found.values()} - own), None)
        if rival:
            raise InputError(
                f"{self._file}: both `{best.column}` and `{rival.column}` name images. "
                f"Choose one, as in --column image={best.column}."
            )
        return best
