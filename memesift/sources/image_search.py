"""Find the column that names the images, and their folder. It is the column whose values are found as images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from memesift._core import splits
from memesift._core.errors import InputError
from memesift._core.spelling import argument
from memesift.sources import columns, layout
from memesift.sources.image_finder import EndingFinder, ImageFinder, ImageName
from memesift.sources.image_names import is_inline, is_web_address, looks_like_image, names_in
from memesift.sources.reader import Reader
from memesift.sources.rows import Row
from memesift.sources.suffix_index import SuffixIndex

MAX_SEARCHED = 200_000  # files around a label file. Below a folder that the user names, there is no limit

_MAX_TRIED = 20  # of the columns that only might name images


def with_file_names(rows: Sequence[Row], roles: Mapping[str, str]) -> list[str]:
    """Return the columns and lists whose values end like images' names, but for thumbnails and other roles."""
    taken = tuple(f"{column}." for role, column in roles.items() if role not in ("image", "id"))
    names: dict[str, None] = {}
    for row in rows:
        for name, cell in row.cells.items():
            if any(map(looks_like_image, names_in(cell.strip()))):
                names[columns.family(name)] = None
    return [name for name in names if not columns.is_aside(name) and not f"{name}.".startswith(taken)]


def further_images(column: str, rows: Sequence[Row]) -> tuple[str, ...]:
    """Return the columns such as `image2` beside `image`, if their values end like images' names."""
    return tuple(name for name in with_file_names(rows, {}) if columns.is_further(name, column))


@dataclass(frozen=True)
class ImageColumn:
    """An image column comes with the finder of its images."""

    name: str
    finder: ImageFinder
    paths: dict[ImageName, Path]  # of the sample's images that were found
    fallbacks: tuple[str, ...] = ()  # in a chat, the columns that hold a message's image when this one is empty


class _Tier(NamedTuple):
    """A tier holds candidates for the image column that are equally good."""

    names: list[str]
    is_likely: bool = True  # whether their names or values speak for them


@dataclass(frozen=True)
class ImageSearch:
    """A search finds one label file's image column and folder, from a sample of its rows."""

    reader: Reader
    sample: Sequence[Row]
    roles: Mapping[str, str]
    is_chosen: bool  # whether the user has named the image column
    images: Path | None = None  # the folder that the user has named
    hint: Path | None = None  # the folder of the job's last label file
    members: Sequence[str] | None = None  # the images below `images`, if that lies in an archive

    @property
    def _file(self) -> Path:
        """Return the label file's path."""
        return self.reader.table.path

    @cached_property
    def _root(self) -> Path | None:
        """Return the images' folder, if it needs no search. A data frame's paths start at the working folder."""
        if self.images:
            return self.images
        if not self.reader.table.is_file:
            return Path.cwd()
        of_tool = self.reader.image_folder()
        return of_tool.absolute() if of_tool and of_tool.is_dir() else None

    def choose(self) -> ImageColumn:
        """Return the column and its finder, or raise `InputError` with the cause and the argument that settles it."""
        tiers = self._tiers()
        for tier in tiers:
            located = [self._locate(name, is_likely=tier.is_likely) for name in tier.names]
            if any(located):
                return self._best_column([column for column in located if column])
        guesses = [tier.names[0] for tier in tiers if tier.names and tier.is_likely]
        if not guesses:
            raise InputError(self._say_no_column())
        names = self._sampled_names(guesses[0])
        if not names or (self.images and len(names) == 1):  # each row will say what it lacks
            return ImageColumn(guesses[0], self._plain_finder(), {})
        raise InputError(self._say_none_found(guesses[0], example=names[0][0]))

    def _plain_finder(self) -> ImageFinder:
        """Return a finder for the known folder of the images, or else for the label file's own."""
        return ImageFinder(self._root or self._file.absolute().parent)

    def _say_no_column(self) -> str:
        """Return the error message for a file in which no column can name images."""
        if self.reader.is_chat:
            return f"{self._file}: no message names an image file. Export the chat with its photos."
        return (
            f"{self._file}: no column names the images. Its columns are {columns.listed(self.reader.columns)}. "
            f"Choose one with {columns.argument_for('image')}."
        )

    def _say_none_found(self, column: str, example: str) -> str:
        """Return the error message for a column none of whose images was found. `example` is one of its values."""
        shown = f"such as {example[:200]!r} in the column `{column}`"
        other = ""
        if not self.is_chosen:
            other = f", or another of {columns.listed(self.reader.columns)} with {columns.argument_for('image')}"
        images = argument("images")
        if is_web_address(example):
            return f"{self._file}: its images are web addresses, {shown}. Download them, and name {images}{other}."
        if self.images and self.members is None:
            given = argument("images", self.images)
            return f"{given}: holds none of {self._file}'s images, {shown}. Name their folder{other}."
        place = "near it" if self.reader.table.is_file else "in the working folder"
        return f"{self._file}: found none of its images {place}, {shown}. Name their folder with {images}{other}."

    def _with_role(self, role: str) -> list[str]:
        """Return the column that has this role, in a list that is empty if none has."""
        return [self.roles[role]] if role in self.roles else []

    def _tiers(self) -> list[_Tier]:
        """Return the candidates for the image column in tiers, the best first."""
        named = self._with_role("image")
        ids = self._with_role("id")
        files = with_file_names(self.sample, self.roles)
        if self.is_chosen:
            return [_Tier(named or ids)]
        if self.reader.is_chat and not files:
            return []
        if self.reader.knows_images and named:
            return [_Tier(named)]
        web = [name for name in files if self._has_web_addresses(name)]
        local = [name for name in files if name not in web]
        if self.reader.is_chat:  # a message's id and name are no image's
            return [_Tier(local or web)]
        tiers = [
            _Tier([name for name in named if name in local or not files]),  # by its name, with no better rival
            _Tier(local),  # by its values
            _Tier([name for name in named if name not in web]),  # by its name alone
        ]
        # Where a column plainly names files that are not here, an id must not lead to another image.
        if self.reader.is_labelling_tool:
            return [*tiers, _Tier(web), _Tier([name for name in ids if name != "id"])]
        if len(set(local) - set(ids)) == 1 or set(named) & set(local):
            return [*tiers, _Tier(web)]
        return [*tiers, _Tier(ids + web), _Tier(self._unique_columns(files), is_likely=False)]

    def _has_web_addresses(self, column: str) -> bool:
        """Tell whether the sample names any image in this column by a web address."""
        return any(is_web_address(name) for name, _ in self._sampled_names(column))

    def _unique_columns(self, files: list[str]) -> list[str]:
        """Return the first columns without a role whose values never repeat, as ids would not."""
        unique = []
        for name in self.reader.columns:
            cells = [row.cells[name] for row in self.sample if name in row.cells]
            if cells and len(cells) == len(set(cells)) and name not in (*self.roles.values(), *files):
                unique.append(name)
        return unique[:_MAX_TRIED]

    def _sampled_names(self, column: str) -> list[ImageName]:
        """Return the images that the sample names in this column."""
        members = columns.members(column, self.reader.columns)
        names = []
        for row in self.sample:
            split = row.cells.get(self.roles.get("split", ""))
            cells = [cell.strip() for name, cell in row.cells.items() if name in members]
            for cell in cells:
                names += [(name, split) for name in names_in(cell)]
        return names

    def _locate(self, column: str, *, is_likely: bool) -> ImageColumn | None:
        """Find the images that a column names in the sample. Return None if it does not lead to them.

        Unless the column `is_likely`, more than half must be found. If several folders fit, this raises `InputError`.
        """
        names = self._sampled_names(column)
        files = [(name, split) for name, split in names if not is_inline(name)]
        if not files:
            return ImageColumn(column, self._plain_finder(), {}) if names else None
        folders = [self._root] if self._root else self._nearest_folders(files)
        finder = ImageFinder(folders[0]) if folders else self._plain_finder()
        paths = finder.find_all(files) if folders else {}
        if len(paths) < len(set(files)):
            wanted = set(files)
            if paths:  # beside local images, a web address is not taken for a file of its name
                wanted = {(name, split) for name, split in files if not is_web_address(name)}
            by_ending = self._ending_finder(wanted)
            if by_ending and by_ending.count_fitting(wanted) > len(paths):
                return ImageColumn(column, by_ending, by_ending.find_all(files))
        has_images = bool(paths) or len(files) < len(names)
        if not has_images or (not is_likely and 2 * len(paths) <= len(files)):
            return None
        if len(folders) == 1 and not self._root:
            folders += _rival_splits(folders[0], files)
        if len(folders) > 1:
            choice = " or ".join(map(str, folders))
            raise InputError(f"{self._file}: its images could be those in {choice}. Choose with {argument('images')}.")
        return ImageColumn(column, finder, paths)

    def _ending_finder(self, names: set[ImageName]) -> EndingFinder | None:
        """Return a finder that matches paths by their endings, or None where that would be unsafe or useless."""
        if not self.reader.table.is_file and not self.images:  # the working folder may hold anything
            return None
        takes_stems = self.reader.knows_images and not self.reader.is_chat
        if not takes_stems and not any(looks_like_image(name) for name, _ in names):
            return None
        return EndingFinder(*self._suffix_index, takes_stems=takes_stems)

    @cached_property
    def _suffix_index(self) -> tuple[Path, SuffixIndex[str]]:
        """Return the outermost folder that may hold the images, and an index of all the images below it."""
        root = self._root or layout.search_roots(self._file.absolute().parent)[-1]
        paths = self.members
        if paths is None:
            paths = layout.images_below(root, None if self._root else MAX_SEARCHED)
        return root, SuffixIndex((path, path) for path in paths)

    def _nearest_folders(self, names: list[ImageName]) -> list[Path]:
        """Return the folder near the file that holds most of these images, or all those that tie."""
        for root in layout.search_roots(self._file.absolute().parent):
            paths_by_folder = {folder: ImageFinder(folder).find_all(names) for folder in layout.folders_near(root)}
            most = max(map(len, paths_by_folder.values()))
            if not most:
                continue
            best = [folder for folder, images in paths_by_folder.items() if len(images) == most]
            namesakes = [folder for folder in best if self._is_named_like_file(folder)]
            if len(namesakes) == 1:
                return namesakes
            for preferred in (root, self.hint):
                if preferred and preferred in best:
                    return [preferred]
            first_images = [next(iter(paths_by_folder[folder].values())) for folder in best]
            are_links_to_one = len({image.resolve() for image in first_images}) == 1
            return best[:1] if are_links_to_one else best
        return []

    def _is_named_like_file(self, folder: Path) -> bool:
        """Tell whether a folder has the label file's name or split, as `memes/en` has for `captions/en.csv`.

        So `train.csv` goes with `training_images`.
        """
        if columns.plain(folder.name) == columns.plain(self._file.stem):
            return True
        split = splits.role(self._file.stem)
        return split is not None and splits.role(folder.name) == split

    def _best_column(self, located: list[ImageColumn]) -> ImageColumn:
        """Return the column that finds the most images. Raise `InputError` if another names different files.

        In a chat, the others become its fallbacks.
        """
        best = max(located, key=_rank)
        others = [column for column in located if column is not best]
        if self.reader.is_chat:
            return replace(best, fallbacks=tuple(column.name for column in others))
        paths = {path.resolve() for path in best.paths.values()}
        for rival in others:
            if any(path.resolve() not in paths for path in rival.paths.values()):
                raise InputError(
                    f"{self._file}: both `{best.name}` and `{rival.name}` name images. "
                    f"Choose one, as in {columns.argument_for('image', best.name)}."
                )
        return best


def _rank(column: ImageColumn) -> tuple[int, int]:
    """Rank a column by how many images it finds, and then by how many of those it names with their folders."""
    with_folders = [name for name, _ in column.paths if "/" in name]
    return len(column.paths), len(with_folders)


def _rival_splits(folder: Path, names: list[ImageName]) -> list[Path]:
    """Return a folder such as `test` beside `train` that has its own image for a row of its split."""
    if not splits.from_folder_name(folder.name):
        return []
    rivals = []
    for entry in layout.entries(folder.parent):
        split = splits.from_folder_name(entry.name)
        if split and entry.name != folder.name:
            of_split = [(name, given) for name, given in names if splits.role(given or "") == splits.role(split)]
            if ImageFinder(Path(entry)).find_all(of_split):
                rivals.append(Path(entry))
    return rivals
