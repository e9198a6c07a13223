"""Describe a region of an image: a part of it, an orientation, or another background."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from PIL import Image

Box = tuple[int, int, int, int]  # left, top, right and bottom, in pixels
# Keys of a decoded image's `info`: the same on black if it is transparent, and its pixels as the file has them.
ON_DARK = "memesift.on_dark"
AS_STORED = "memesift.as_stored"
_ON_DARK_NAME = "on a dark ground"


class Orientation(NamedTuple):
    axes: tuple[tuple[int, int], tuple[int, int]]  # the directions along a line of its text, and down from that
    undo: int | None  # Pillow's `Transpose`


ORIENTATIONS = {
    "": Orientation(((1, 0), (0, 1)), None),
    "mirrored": Orientation(((-1, 0), (0, 1)), 0),
    "upside down": Orientation(((-1, 0), (0, -1)), 3),
    "turned right": Orientation(((0, 1), (-1, 0)), 2),
    "turned left": Orientation(((0, -1), (1, 0)), 4),
    "mirrored and upside down": Orientation(((1, 0), (0, -1)), 1),
    "mirrored and turned right": Orientation(((0, -1), (-1, 0)), 6),
    "mirrored and turned left": Orientation(((0, 1), (1, 0)), 5),
}
# These are in the order in which PDQ gives an image's eight hashes.
PDQ_ORIENTATIONS = [
    "",
    "turned right",
    "upside down",
    "turned left",
    "mirrored and upside down",
    "mirrored",
    "mirrored and turned left",
    "mirrored and turned right",
]


@dataclass(frozen=True)
class Region:
    """By default, a region is the whole image, as it lies, on a white background."""

    kind: Literal["", "panel", "tile"] = ""
    box: Box | None = None
    orientation: str = ""  # a key of `ORIENTATIONS`: how it lies in the image
    on_dark: bool = False

    @cached_property
    def name(self) -> str:
        """Return a name such as `panel 0,360,720,900, mirrored`, or "" for the whole. It is part of the cache key."""
        parts = []
        if self.box:
            parts.append(f"{self.kind} {','.join(map(str, self.box))}")
        if self.orientation:
            parts.append(self.orientation)
        if self.on_dark:
            parts.append(_ON_DARK_NAME)
        return ", ".join(parts)

    @classmethod
    def named(cls, name: str) -> Region:
        """Return the region that has this name. A name that describes none, such as `post`, gives the whole image."""
        parts = name.split(", ")
        orientation = next((part for part in parts if part in ORIENTATIONS), "")
        region = cls(orientation=orientation, on_dark=_ON_DARK_NAME in parts)
        kind, _, edges = parts[0].partition(" ")
        if kind not in ("panel", "tile"):
            return region
        left, top, right, bottom = map(int, edges.split(","))
        return replace(region, kind="panel" if kind == "panel" else "tile", box=(left, top, right, bottom))

    def of(self, image: Image.Image) -> Image.Image:
        """Cut this region out of a decoded image, and set it upright."""
        shown: Image.Image = image.info.get(ON_DARK, image) if self.on_dark else image
        shown = shown.crop(self.box) if self.box else shown.copy()
        shown.info = {}
        undo: Any = ORIENTATIONS[self.orientation].undo
        return shown if undo is None else shown.transpose(undo)


WHOLE = Region()
