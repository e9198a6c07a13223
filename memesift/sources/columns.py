"""Decide which column of a label file plays which role, by its name."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from memesift._core.errors import InputError
from memesift._core.spelling import argument

# For each role, the names that it goes by, the most certain first.
_NAMES = {
    "image": (
        *("img", "image", "image name", "image path", "image file", "img path"),
        *("file name", "filename", "file path", "filepath", "picture", "file", "path", "name"),
    ),
    "id": ("id", "meme id", "image id"),
    "text": (
        *("text", "text transcription", "text corrected", "sentence", "translation"),
        *("text ocr", "ocr text", "meme text"),
    ),
    "post": ("post", "post text"),
    "label": ("label", "labels"),
    "split": ("split", "set", "subset", "partition"),
}
ROLES = (*_NAMES, "rows")  # the last is a list in a JSON object
# A column that is named after what it labels is the label only if it has no rival.
VERDICTS = {"abusive", "hate", "hateful", "is hateful", "hatespeech", "harmful", "misogynous", "offensive", "toxic"}
RATERS = ("rater", "rater id", "annotator", "annotator id", "completed by", "reviewer", "moderator", "worker id")
EMBEDDED_IMAGE_NAMES = ("image", "img", "picture", "meme", "photo", "jpg", "png", "webp")

_MAY_BE_LISTS = ("text", "post", "label", "labels")
_ITEM = re.compile(r"\.\d+(?=\.|$)")
_ENVELOPE = re.compile(r"(task\.)?data\.")  # around a record's own fields
_PREDICTION = re.compile(r"\b(pred\w*|drafts?|models?|decision|guess|suggest\w*|auto)\b")
_ASIDE = re.compile(r"thumb|avatar|icon|preview|mask|emoji|profile|predictions\.|drafts\.", re.IGNORECASE)
_MAX_LISTED = 400  # characters


@lru_cache(8192)
def plain(name: str) -> str:
    """Return a name's words, so that `Image_Name ` and `image name` are the same."""
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


@lru_cache(8192)
def family(column: str) -> str:
    """Return the list that a column is an item of: `tag.label` for `tag.0.label` and `tag.1.label`."""
    return _ITEM.sub("", column)


def families(columns: Iterable[str]) -> dict[str, list[str]]:
    """Group the columns by the list that each is an item of. Any other column is a group of its own."""
    grouped = defaultdict(list)
    for column in columns:
        grouped[family(column)].append(column)
    return grouped


def members(name: str, columns: Collection[str]) -> frozenset[str]:
    """Return the columns that a name stands for. A repeated header, saved as `label.1`, is no list's item."""
    named = frozenset(column for column in columns if name in (column, family(column)))
    if name in named and not any(".0" in column for column in named):
        return frozenset([name])
    return named


def argument_for(role: str, name: str = "NAME") -> str:
    """Spell, for a message, the argument that gives a role to the column `name`."""
    return argument("columns", {role: name})


def check_roles(chosen: Mapping[str, str], known: Collection[str] = ROLES) -> None:
    """Raise `InputError` if the user has chosen a column for a role that does not exist."""
    unknown = sorted(set(chosen) - set(known))
    if unknown:
        raise InputError(f"{argument('columns')}: unknown role {unknown[0]!r}. The roles are {', '.join(known)}.")


def is_key(column: str, chosen: Mapping[str, str]) -> bool:
    """Tell whether a column can lead to an image. Once one is chosen, a title's `Name:` or `File:` can't."""
    name = plain(column)
    chosen_keys = [plain(chosen[role]) for role in ("image", "id") if role in chosen]
    if name in chosen_keys:
        return True
    if chosen_keys and name in ("name", "file"):
        return False
    return name in _NAMES["image"] or name in _NAMES["id"]


def find(name: str, columns: Collection[str]) -> str | None:
    """Return the column or the list that a user means by `name`. The end of a nested one will do, if it is unique."""
    known = list(dict.fromkeys([*columns, *map(family, columns)]))
    matches = [column for column in known if plain(column) == plain(name)]
    if matches:
        return name if name in matches else matches[0]
    ending = f".{name.casefold()}"
    nested = [column for column in known if column == family(column) and column.casefold().endswith(ending)]
    nested = [column for column in nested if not is_prediction(column[: -len(name)])]
    answers = [column for column in nested if not _ENVELOPE.match(column)] or nested
    return answers[0] if len(answers) == 1 else None


def is_prediction(column: str) -> bool:
    """Tell whether a column's name says that it holds a model's guess or a rater's draft, which is no verdict."""
    return bool(_PREDICTION.search(plain(column)))


def is_aside(column: str) -> bool:
    """Tell whether a column's images are thumbnails, avatars or the like, and no memes."""
    return bool(_ASIDE.search(column))


def is_further(column: str, first: str) -> bool:
    """Tell whether `column` is a numbered sequel of the column `first`, as `image2` and `image_3` are of `image`."""
    return column.startswith(first) and bool(re.fullmatch(r"[ _-]?[2-9]", column.removeprefix(first)))


def assign_roles(columns: Collection[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Return the column or list of each role. A role that the user chose is never guessed, even if it is absent."""
    roles = {}
    for role, name in chosen.items():
        column = None if role == "rows" else find(name, columns)
        if column:
            roles[role] = column
    free = _by_plain_name(without(columns, roles.values()))
    for role, names in _NAMES.items():
        present = [name for name in names if name in free]
        if present and role not in chosen:
            roles[role] = free.pop(present[0])
    verdicts = VERDICTS.intersection(free)
    if len(verdicts) == 1 and "label" not in roles and "label" not in chosen:
        roles["label"] = free[verdicts.pop()]
    return roles


def without(columns: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Return the columns that are not taken, by their own names or by their lists'."""
    names = set(taken)
    return [column for column in columns if column not in names and family(column) not in names]


def _by_plain_name(columns: list[str]) -> dict[str, str]:
    """Return the columns and lists by their plain names. Of two with the same plain name, the first counts."""
    named = {plain(column): column for column in reversed(columns)}
    for list_name in map(family, columns):
        if plain(list_name) in _MAY_BE_LISTS:
            named.setdefault(plain(list_name), list_name)
    if named.keys().isdisjoint(_NAMES["image"]):
        for column in columns:
            envelope = _ENVELOPE.match(column)
            if envelope:
                named[plain(column[envelope.end() :])] = column
    return named


def listed(columns: Iterable[str]) -> str:
    """Join the columns' names for a message, and cut them off if they are many. A list counts as one column."""
    names = ", ".join(families(columns)) or "none"
    if len(names) <= _MAX_LISTED:
        return names
    return f"{names[:_MAX_LISTED].rpartition(', ')[0]}, ..."
