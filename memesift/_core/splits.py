"""Tell from the name of a split whether it is for training, validation or testing."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

_ROLES = {
    **dict.fromkeys(["training", "train"], "train"),
    **dict.fromkeys(["validation", "validate", "valid", "val", "development", "devel", "dev"], "val"),
    **dict.fromkeys(["evaluation", "eval"], "val"),
    **dict.fromkeys(["testing", "test", "tst", "holdout", "heldout"], "test"),
}
_QUALIFIERS = ("seen", "unseen")
_PIECE = "|".join([*_ROLES, *_QUALIFIERS, "sets", "set", "data", "split", "mini", "std"])
_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def _words(name: str) -> list[str]:
    """Split a name into lower-case words, without `set` and `data`.

    `TestData`, `testset`, `devtest` and `testA` all hold the word `test`. `contest` does not.
    """
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    text = re.sub(r"(set|data)(?![a-z])", " ", text)
    text = re.sub(r"(?<![a-z])(hold|held)[\W_]*out", r"\1out", text)
    words = []
    for word in re.findall(r"[a-z]+", text):
        is_compound = re.fullmatch(f"({_PIECE})+|(test|dev|val)[ab]", word)
        if is_compound:
            words += re.findall(_PIECE, word)
        else:
            words.append(word)
    return [word for word in words if word not in ("set", "sets", "data")]


def canonical(split: str) -> str:
    """Return the usual spelling of a split's name: `Training` becomes `train`, and `dev_seen` stays as it is."""
    split = unicodedata.normalize("NFKC", split).strip(" .").lower()
    return _SPELLINGS.get(split, split)


@lru_cache(1024)
def role(split: str) -> str | None:
    """Return what a split is for: `train`, `val` or `test`. A test word in its name overrules any other.

    The result is None for a name that says none of them, and for `trainval`, the usual name for training on both.
    """
    words = _words(split)
    roles = {_ROLES[word] for word in words if word in _ROLES}
    if "test" in roles or words == ["unseen"]:
        return "test"
    return roles.pop() if len(roles) == 1 else None


def held_out(splits: Iterable[str]) -> bool:
    """Tell whether a meme in these splits must be kept from training."""
    return any(role(split) in ("val", "test") for split in splits)


def from_file_name(stem: str) -> str | None:
    """Return the split that a file's name implies, or None.

    `Testing_meme_dataset` gives `test`, `dev_unseen` and `test_eval` give themselves, and `train_test` gives None.
    """
    words = _words(stem)
    by_role: dict[str, str] = {}
    for word in words:
        if word in _ROLES:
            by_role.setdefault(_ROLES[word], canonical(word))
    if not by_role or ("train" in by_role and len(by_role) > 1):
        return None
    qualifiers = [word for word in words if word in _QUALIFIERS]
    return "_".join([*by_role.values(), *qualifiers])


def from_folder_name(name: str) -> str | None:
    """Return the split that a folder's name plainly is, or None: `test_set` is one, and `test memes` is not."""
    split_words = {*_ROLES, *_QUALIFIERS} - {"development", "devel"}
    if all(word in split_words for word in _words(name)):
        return from_file_name(name)
    return None
