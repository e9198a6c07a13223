"""List the pages of a file that holds several full images: TIFF, HEIF, or a JPEG with further images (MPO)."""

from typing import Any

from PIL import Image

from memesift._core.errors import ItemError
from memesift.sources import image_decoding

FORMATS = ("TIFF", "HEIF", "MPO")
MAX_PAGES = 16
MAX_PIXELS = 200_000_000  # of all pages together
_MAX_IMAGES = 4 * MAX_PAGES  # with their thumbnails, masks and gain maps
_SUBFILE_TYPE = 254  # TIFF's tag, with a bit for a reduced copy and one for a mask
_REDUCED = 1
_MASK = 4
_MP_ENTRIES = 0xB002


def later_pages(image: Image.Image) -> list[int]:
    """Return the numbers of an image's pages after page 0, which is the one that viewers show first.

    This moves `image` to another page. It raises `ItemError` if the pages are too many or too large.
    """
    count = getattr(image, "n_frames", 1)
    if image.format not in FORMATS or count == 1:
        return []
    if count > _MAX_IMAGES:
        raise ItemError(_too_many(count))
    first = image.tell()
    pixels = image.width * image.height
    total = pixels
    is_colour = image.mode != "L"
    pages = []
    for number in range(1, count):
        try:
            image.seek(index_of(number, first))
        except (ValueError, SyntaxError, EOFError):
            if image.format != "MPO":
                raise
            break  # editors often cut the further images off, and leave their list
        if _is_page(image, is_smaller=image.width * image.height < pixels, first_is_colour=is_colour):
            image_decoding.check_size(*image.size)
            pages.append(number)
            total += image.width * image.height
    if len(pages) >= MAX_PAGES:
        raise ItemError(_too_many(len(pages) + 1))
    if total > MAX_PIXELS:
        raise ItemError(f"its {len(pages) + 1} pages are larger than the limit of {MAX_PIXELS // 10**6} megapixels")
    return pages


def index_of(number: int, first: int) -> int:
    """Return a page's index in its file, given the index of the page that is shown `first`.

    HEIF may show any of its images first. That one and the file's own first swap numbers.
    """
    return {0: first, first: 0}.get(number, number)


def _too_many(count: int) -> str:
    """Say that a file has too many pages."""
    return f"has {count} pages, which is more than the limit of {MAX_PAGES}, so none was looked at"


def _is_page(image: Any, *, is_smaller: bool, first_is_colour: bool) -> bool:
    """Tell whether the current image of a file is a page, and no thumbnail, mask or gain map.

    HEIF's decoder leaves those out itself.
    """
    if image.format == "TIFF":
        kind = image.tag_v2.get(_SUBFILE_TYPE, 0)
        return not (kind & _MASK or (kind & _REDUCED and is_smaller))
    if image.format == "MPO":
        kind = image.mpinfo[_MP_ENTRIES][image.tell()]["Attribute"]["MPType"]
        is_gain_map = b"gainmap" in image.info.get("xmp", b"").lower().replace(b"-", b"")
        is_grey_layer = is_smaller and first_is_colour and image.mode == "L"
        return not ("Thumbnail" in kind or is_gain_map or is_grey_layer)
    return True
