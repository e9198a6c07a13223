"""What the name of a split means."""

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
    """`TestData`, `testset`, `devtest` and `testA` all hold the word `test`. `contest` does not."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    joined = re.sub(r"(?<![a-z])(hold|held)[\W_]*out", r"\1out", re.sub(r"(set|data)(?![a-z])", " ", spaced))
    words = []
    for word in re.findall(r"[a-z]+", joined):
        words += re.findall(_PIECE, word) if re.fullmatch(f"({_PIECE})+|(test|dev|val)[ab]", word) else [word]
    return [word for word in words if word not in ("set", "sets", "data")]


def canonical(split: str) -> str:
    """`Training` is `train`; `dev_seen` stays `dev_seen`."""
    split = unicodedata.normalize("NFKC", split).strip(" .").lower()
    return _SPELLINGS.get(split, split)


@lru_cache(1024)
def role(split: str) -> str | None:
    """`train`, `val` or `test`. A name with a test word is a test split, whatever else it says.

    None for a name that says none of them, and for `trainval`, which is the usual name for training on both.
    """
    words = _words(split)
    roles = {_ROLES[word] for word in words if word in _ROLES}
    if "test" in roles or words == ["unseen"]:
        return "test"
    return roles.pop() if len(roles) == 1 else None


def held_out(splits: Iterable[str]) -> bool:
    """Whether a meme in these splits must be kept from training."""
    return any(role(split) in ("val", "test") for split in splits)


def from_file_name(stem: str) -> str | None:
    """`Testing_meme_dataset` gives `test`, `dev_unseen` and `test_eval` themselves, and `train_test` none."""
    words = _words(stem)
    by_role = dict[str, str]()
    for word in filter(_ROLES.get, words):
        by_role.setdefault(_ROLES[word], canonical(word))
    if not by_role or ("train" in by_role and len(by_role) > 1):
        return None
    return "_".join([*by_role.values(), *(word for word in words if word in _QUALIFIERS)])


def from_folder_name(name: str) -> str | None:
    """Only a plain name counts: `test_set` is a split, and `test memes` may be anything."""
    return from_file_name(name) if set(_words(name)) <= {*_ROLES, *_QUALIFIERS} - {"development", "devel"} else None
