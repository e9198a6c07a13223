"""Which column of a label file plays which role."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from memesift.errors import InputError

# For each role, the names that it goes by, most certain first.
_NAMES = {
    "image": "img, image, image name, image path, image file, img path, file name, filename, file path, "
    "filepath, picture, file, path, name",
    "id": "id, meme id, image id",
    "text": "text, text transcription, text corrected, sentence, translation, text ocr, ocr text, meme text",
    "post": "post, post text",
    "label": "label, labels 0, labels",
    "split": "split, set, subset, partition",
}
# A column named after what it labels is the label only if it has no rival.
_VERDICTS = {"abusive", "hate", "hateful", "is hateful", "hatespeech", "harmful", "misogynous", "offensive", "toxic"}


def plain(name: str) -> str:
    """`Image_Name ` and `image name` are the same word."""
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


def check_roles(chosen: Mapping[str, str]) -> None:
    if unknown := sorted(set(chosen) - set(_NAMES)):
        raise InputError(f"--column: unknown role {unknown[0]!r}. The roles are {', '.join(_NAMES)}.")


def is_key(column: str, chosen: Mapping[str, str]) -> bool:
    """Whether a column can lead to an image. Once one is chosen, a title's `Name:` or `File:` does not."""
    own = {plain(chosen[role]) for role in ("image", "id") if role in chosen}
    known = {name for role in ("image", "id") for name in _NAMES[role].split(", ")}
    return plain(column) in own | (known - {"name", "file"} if own else known)


def find(name: str, columns: Iterable[str]) -> str | None:
    """The column that a user means by `name`."""
    matches = [column for column in columns if plain(column) in (plain(name), plain(name) + " 0")]
    return name if name in matches else next(iter(matches), None)


def assign_roles(file: Path, columns: list[str], chosen: Mapping[str, str], *, required: bool = True) -> dict[str, str]:
    """Role -> column. A role that was chosen is never guessed, even where this file lacks the column."""
    roles = {role: column for role, name in chosen.items() if (column := find(name, columns))}
    free = {plain(column): column for column in reversed(columns) if column not in roles.values()}
    for role, names in _NAMES.items():
        if role not in chosen and (name := next((n for n in names.split(", ") if n in free), None)):
            roles[role] = free.pop(name)
    if {"dataset", "picture", "text_source", "verdict"} <= set(columns):  # as memesift's own exports have them
        roles["dataset"] = "dataset"
    if "label" not in roles and "label" not in chosen:
        verdicts = sorted(free[name] for name in _VERDICTS.intersection(free))
        if len(verdicts) == 1:
            roles["label"] = verdicts[0]
    if required and "image" not in roles and "id" not in roles:
        raise InputError(
            f"{file}: no column names the images. Its columns are {', '.join(columns)[:300] or 'none'}. "
            "Choose one with --column image=NAME."
        )
    return roles
