"""Tell two posts apart that come under one id, such as two users' uploads of `a.png`."""

import re

from memesift._core.records import Meme, both_address, digest
from memesift.sources.columns import plain

_PERSON = "user|author|account|poster|uploader|sender|owner|creator|member|profile|customer|client"
_NAME = "uid|login|nick(name)?|e ?mail|phone|handle|screen ?name|from( id)?|(posted|uploaded|created) by"
_AUTHOR = re.compile(rf"(.* )?(({_PERSON}) ?(id|name|url)?|{_NAME})")


def is_another_post(known: Meme, meme: Meme) -> bool:
    """Tell whether `meme` is someone else's post, and no correction of the one that has its id."""
    changed = [name for name, cell in meme.columns.items() if known.columns.get(name, cell) != cell]
    known_authors = _authors(known)
    authors = _authors(meme)
    if any(name in authors for name in changed):
        return True
    if known_authors and authors and set(known_authors.values()).isdisjoint(authors.values()):
        return True
    if not is_named_by_file(meme):
        return False
    if known.post and meme.post and known.post != meme.post:
        return True
    is_from_label_file = meme.label is not None or bool(meme.listings)  # whose cells may be corrected
    return bool(changed) and not is_from_label_file


def is_named_by_file(meme: Meme) -> bool:
    """Tell whether the meme's id is just its file's name, which does not tell two users' posts of one file apart."""
    return str(meme.image).endswith(meme.id)


def variant_id(meme: Meme) -> str:
    """Return `ID#HASH`, which a meme gets where another has its id."""
    fingerprint = meme.image_hash or ""
    if meme.text is not None and meme.text_source == "given":
        fingerprint = both_address(fingerprint, digest(meme.text))
    cells = meme.columns if meme.post or is_named_by_file(meme) else _authors(meme)
    context = [meme.post or "", *sorted(cells.items())]
    if any(context):
        fingerprint = digest(repr([fingerprint, context]))
    return f"{meme.id}#{fingerprint[:8]}"


def _authors(meme: Meme) -> dict[str, str]:
    """Return the meme's cells that say who posted it, by column."""
    return {name: cell for name, cell in meme.columns.items() if _AUTHOR.fullmatch(plain(name))}
