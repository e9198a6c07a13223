"""A view of an image: a part of it, a turn, or another ground."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from PIL import Image

Box = tuple[int, int, int, int]  # left, top, right and bottom, in pixels
# Keys of a decoded image's `info`: the same on black if it is transparent, and its pixels as the file has them.
ON_DARK, AS_STORED = "memesift.on_dark", "memesift.as_stored"


class Turn(NamedTuple):
    axes: tuple[tuple[int, int], tuple[int, int]]  # the directions along a line of its text, and down from that
    undo: int | None  # Pillow's `Transpose`


TURNS = {
    "": Turn(((1, 0), (0, 1)), None),
    "mirrored": Turn(((-1, 0), (0, 1)), 0),
    "upside down": Turn(((-1, 0), (0, -1)), 3),
    "turned right": Turn(((0, 1), (-1, 0)), 2),
    "turned left": Turn(((0, -1), (1, 0)), 4),
    "mirrored and upside down": Turn(((1, 0), (0, -1)), 1),
    "mirrored and turned right": Turn(((0, -1), (-1, 0)), 6),
    "mirrored and turned left": Turn(((0, 1), (1, 0)), 5),
}
PDQ_TURNS = [name for undo in (None, 2, 3, 4, 1, 0, 5, 6) for name, turn in TURNS.items() if turn.undo == undo]


@dataclass(frozen=True)
class View:
    """One way to look at an image. Without a field, it is the whole, as it lies, on white."""

    kind: Literal["", "panel", "tile", "post"] = ""  # `post` is the whole image with its post in place of its text
    box: Box | None = None
    turn: str = ""  # of `TURNS`: how it lies in the image
    on_dark: bool = False

    @property
    def name(self) -> str:
        """Such as `panel 0,360,720,900, mirrored`."""
        part = f"{self.kind} {','.join(map(str, self.box))}" if self.box else self.kind
        return ", ".join(filter(None, [part, self.turn, "on a dark ground" * self.on_dark]))

    @property
    def changes_image(self) -> bool:
        return bool(self.box or self.turn or self.on_dark)

    @classmethod
    def named(cls, name: str) -> View:
        parts = name.split(", ")
        kind: Any = next((kind for kind in ("panel", "tile", "post") if name.startswith(kind)), "")
        box: Any = tuple(map(int, parts[0].removeprefix(kind).split(","))) if "," in parts[0] else None
        return cls(kind, box, next((part for part in parts if part in TURNS), ""), "on a dark ground" in parts)

    def of(self, image: Image.Image) -> Image.Image:
        shown: Image.Image = image.info.get(ON_DARK, image) if self.on_dark else image
        shown = shown.crop(self.box) if self.box else shown.copy()
        shown.info = {}
        undo: Any = TURNS[self.turn].undo
        return shown if undo is None else shown.transpose(undo)
