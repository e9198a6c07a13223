"""Parse an image's name as label files write it: a path from any machine, an address, or several in one cell."""

import re
import unicodedata

from memesift.sources.image_decoding import SUFFIXES, has_image_suffix

_MAX_NAME = 4096  # characters
_SUFFIX = "|".join(suffix.removeprefix(".") for suffix in sorted(SUFFIXES | {".mov", ".mp4", ".webm"}))
# A name's end, and what parts it from the next name. A copy such as `a.jpg (1).jpg` is one name.
_SEPARATOR = re.compile(
    rf"""(\.(?:{_SUFFIX})(?:\?[^\s,;|'"]*)?)['"]?(?:\s*[,;|&+\uff0c\u3001]\s*|\s+(?![-(]|copy\b))['"]?""", re.IGNORECASE
)
_INNER_SUFFIX = re.compile(rf"\.(?:{_SUFFIX})(?![a-z0-9.])", re.IGNORECASE)
_NEXT_INLINE = re.compile(r"""[\s,;|'"]+(?=data:image/)""")
_BRACKETS = "[](){}'\" \n"


def fold(name: str) -> str:
    """Return one spelling for the cases and Unicode forms of a name."""
    return unicodedata.normalize("NFC", name).casefold()


def is_inline(name: str) -> bool:
    """Tell whether a name is a `data:` address, which holds the image itself."""
    return name.startswith("data:")


def is_web_address(name: str) -> bool:
    return "://" in name


def stem(name: str) -> str:
    """Return a name without its extension, if that is an image's."""
    return name.rpartition(".")[0] if has_image_suffix(name) else name


def parts_of(written: str) -> list[str]:
    """Split a path or an address. A query is left out, unless it holds the path, as in `/files/?d=img/a.png`."""
    path, _, query = written.strip().replace("\\", "/").partition("?")
    if query and not has_image_suffix(path):
        values = [parameter.partition("=")[2] for parameter in query.split("&")]
        named = [value for value in values if has_image_suffix(value)]
        path = re.sub("%5C|%2F", "/", named[0], flags=re.IGNORECASE) if named else f"{path}?{query}"
    return [part for part in path.split("/") if part not in ("", ".")]


def looks_like_image(cell: str) -> bool:
    """Tell whether a cell is an inline image, or a path or an address that ends like an image's name."""
    if cell.startswith("data:image/"):
        return True
    if len(cell) >= _MAX_NAME or "." not in cell or "\n" in cell.strip():
        return False
    return has_image_suffix("/".join(parts_of(cell)))


def holds_image_name(value: object, depth: int) -> bool:
    """Tell whether a list or an object names an image in its own values, or up to `depth` levels below them."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return depth >= 0 and any(holds_image_name(part, depth - 1) for part in parts)
    return isinstance(value, str) and looks_like_image(value)


def may_be_several(written: str) -> bool:
    """Tell whether an image's name ends before the last part of this path, or an address follows another."""
    folders = written.replace("\\", "/").rpartition("/")[0]
    return bool(_INNER_SUFFIX.search(folders)) and (len(names_in(written)) > 1 or "?" not in folders)


def names_in(cell: str) -> list[str]:
    """Return the images of a cell, which may list several: `a.png, b.png`, `a.png b.png` or `['a.png', 'b.png']`."""
    if cell.count(".") == 1 and cell[-1].isalnum() and not is_inline(cell):  # the usual cell, and quick
        return [cell]
    opens_with_quote = cell.startswith(("['", '["', "('", '{"'))
    is_bracketed = opens_with_quote or (cell.startswith(("[", "{")) and cell.endswith(("]", "}")))
    listing = cell.strip(_BRACKETS) if is_bracketed else cell
    if is_inline(listing):
        return _NEXT_INLINE.split(listing) if listing.find("data:image/", 1) > 0 else [listing]
    if not listing:
        return []
    if not (is_bracketed or _SEPARATOR.search(listing)):
        return [cell]
    names = _SEPARATOR.sub("\\1\0", listing).split("\0")
    return [name for name in names if name]
