"""Which column of a label file plays which role, by its name."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from memesift._core.errors import InputError

# For each role, the names that it goes by, most certain first.
_NAMES = {
    "image": "img, image, image name, image path, image file, img path, file name, filename, file path, "
    "filepath, picture, file, path, name",
    "id": "id, meme id, image id",
    "text": "text, text transcription, text corrected, sentence, translation, text ocr, ocr text, meme text",
    "post": "post, post text",
    "label": "label, labels",
    "split": "split, set, subset, partition",
}
ROLES = (*_NAMES, "rows")  # the last is a list in a JSON object
# A column named after what it labels is the label only if it has no rival.
VERDICTS = {"abusive", "hate", "hateful", "is hateful", "hatespeech", "harmful", "misogynous", "offensive", "toxic"}
RATERS = ("rater", "rater id", "annotator", "annotator id", "completed by", "reviewer", "moderator", "worker id")
BOOKKEEPING = re.compile(  # what Label Studio writes beside the answers
    r"annotations\.(id|result|completed_by|was_cancelled|ground_truth|\w+_at|lead_time|prediction|\w+_count|"
    r"unique_id|\w+_id|last_\w+|bulk_created|task|project|updated_by|parent_\w+|reviews|history)(\..*)?"
)
_ITEM = re.compile(r"\.(\d+|choices)(?=\.|$)")
_OF_TOOLS = re.compile(r"annotation_id|lead_time|file_upload|annotations\.0\.result\..*|tag\.0\.label")
_WRAPPER = re.compile(r"(task\.)?data\.")  # around the columns that were imported into Label Studio


@lru_cache(8192)
def plain(name: str) -> str:
    """`Image_Name ` and `image name` are the same word."""
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


@lru_cache(8192)
def family(column: str) -> str:
    """The list that a column is an item of: `tag.label` for `tag.0.label` and `tag.1.label`."""
    return _ITEM.sub("", column)


def members(name: str, columns: Collection[str]) -> frozenset[str]:
    """The columns that a name stands for. pandas calls a repeated header `label.1`, which is no list's item."""
    own = frozenset(column for column in columns if column == name or family(column) == name)
    return frozenset([name]) if name in own and not any(".0" in column for column in own) else own


def check_roles(chosen: Mapping[str, str], known: Collection[str] = ROLES) -> None:
    unknown = sorted(set(chosen) - set(known))
    if unknown:
        raise InputError(f"--column: unknown role {unknown[0]!r}. The roles are {', '.join(known)}.")


def is_key(column: str, chosen: Mapping[str, str]) -> bool:
    """Whether a column can lead to an image. Once one is chosen, a title's `Name:` or `File:` does not."""
    own = {plain(chosen[role]) for role in ("image", "id") if role in chosen}
    known = {name for role in ("image", "id") for name in _NAMES[role].split(", ")}
    return plain(column) in own | (known - {"name", "file"} if own else known)


def find(name: str, columns: Collection[str]) -> str | None:
    """The column or the list that a user means by `name`. The end of a nested one is enough, if only one has it."""
    known = list(dict.fromkeys([*columns, *map(family, columns)]))
    matches = [one for one in known if plain(one) == plain(name)]
    if matches:
        return name if name in matches else matches[0]
    endings = [one for one in known if one == family(one) and one.casefold().endswith(f".{name.casefold()}")]
    endings = [one for one in endings if not is_prediction(one[: -len(name)])]
    answers = [one for one in endings if not _WRAPPER.match(one) and ".result." not in one] or endings
    return answers[0] if len(answers) == 1 else None


def is_prediction(column: str) -> bool:
    """A model's guess or a rater's draft is no verdict."""
    return bool(re.search(r"\b(pred\w*|drafts?|models?|decision|guess|suggest\w*|auto)\b", plain(column)))


def is_tool_export(columns: Iterable[str]) -> bool:
    """Whether a labelling tool wrote these, so that `id` is its own number for the task."""
    return any(map(_OF_TOOLS.fullmatch, columns))


def assign_roles(columns: Collection[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Role -> column or list. A role that was chosen is never guessed, even where this file lacks the column."""
    roles = {role: column for role, name in chosen.items() if role != "rows" and (column := find(name, columns))}
    others = [column for column in columns if not {column, family(column)} & set(roles.values())]
    free = {plain(column): column for column in reversed(others)}
    is_own_export = {"dataset", "text_source", "verdict"} <= set(columns) and bool({"path", "picture"} & set(columns))
    for listed in () if is_own_export else map(family, others):  # its lists are vectors
        if plain(listed) in ("text", "post", "label", "labels"):
            free.setdefault(plain(listed), listed)
    if not any(name in free for name in _NAMES["image"].split(", ")):
        free |= {plain(_WRAPPER.sub("", column, 1)): column for column in others if _WRAPPER.match(column)}
    if free.get("id") == "id" and free.keys() & {"meme id", "image id"} and is_tool_export(columns):
        del free["id"]
    for role, names in _NAMES.items():
        if role not in chosen and (name := next((n for n in names.split(", ") if n in free), None)):
            roles[role] = free.pop(name)
    if is_own_export:
        roles["dataset"] = "dataset"
    if "label" not in roles and "label" not in chosen:
        verdicts = sorted(free[name] for name in VERDICTS.intersection(free))
        if len(verdicts) == 1:
            roles["label"] = verdicts[0]
    return roles


def listed(columns: Iterable[str]) -> str:
    """For a message."""
    names = ", ".join(dict.fromkeys(map(family, columns))) or "none"
    return names if len(names) <= 400 else f"{names[:400].rpartition(', ')[0]}, ..."
