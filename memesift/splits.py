"""What the name of a split means."""

import re
import unicodedata
from collections.abc import Iterable

_ROLES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval", "evaluation"], "val"),
    **dict.fromkeys(["test", "testing", "holdout", "heldout"], "test"),
}
_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def _words(name: str) -> list[str]:
    """`TestData` and `testset` both hold the word `test`."""
    return re.findall(r"[a-z]+", re.sub(r"(set|data)(?![a-z])", " ", name.lower()))


def canonical(split: str) -> str:
    """`Training` is `train`; `dev_seen` stays `dev_seen`."""
    split = unicodedata.normalize("NFKC", split).strip(" .").lower()
    return _SPELLINGS.get(split, split)


def role(split: str) -> str | None:
    """`train`, `val` or `test`; None for a name that says none of them, or several."""
    roles = {_ROLES[word] for word in _words(split) if word in _ROLES}
    return roles.pop() if len(roles) == 1 else None


def held_out(splits: Iterable[str]) -> bool:
    """Whether a meme in these splits must be kept from training."""
    return any(role(split) in ("val", "test") for split in splits)


def from_file_name(stem: str) -> str | None:
    """`Testing_meme_dataset` gives `test`, and `dev_unseen` gives `dev_unseen`."""
    if role(stem) is None:
        return None
    words = _words(stem)
    split = canonical(next(word for word in words if word in _ROLES))
    return "_".join([split, *(word for word in words if word in ("seen", "unseen"))])


def from_folder_name(name: str) -> str | None:
    """Only a bare name counts: `test_set` is a split, and `test memes` may be anything."""
    return from_file_name(name) if set(_words(name)) <= {*_ROLES, "seen", "unseen"} else None
