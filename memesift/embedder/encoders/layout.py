"""`layout`: the frames, panels and tiles of an image, from which its views are chosen."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from memesift._core.records import Identity
from memesift._core.regions import ON_DARK, Box
from memesift.embedder.boxes import MIN_PICTURE, Panel, area
from memesift.embedder.encoder import Encoder, Traits

if TYPE_CHECKING:
    from PIL import Image

# It has no revision, since it has no network.
LAYOUT = Identity(
    encoder="layout",
    kind="text",
    reads="image",
    revision="",
    checkpoint="edges",
    options={"version": 2},
    decoder_version=1,
)


@dataclass(frozen=True)
class Frame:
    """One frame or page of an image. A still image has one."""

    size: tuple[int, int]
    number: int = 0
    hash: str | None = None  # of a later frame's pixels
    panels: tuple[Panel, ...] = ()
    tiles: tuple[Box, ...] = ()
    is_transparent: bool = False


def _layout_of_still(image: Image.Image) -> str:
    """Return the layout of a single frame, as JSON."""
    return json.dumps([describe(image)])


def with_later_frames(layout: str, later: Sequence[dict[str, Any]]) -> str:
    """Append the fields of an animation's later frames to the JSON layout of its first."""
    return json.dumps([*json.loads(layout), *later]) if later else layout


def describe(image: Image.Image) -> dict[str, Any]:
    """Find an image's panels and tiles, and return the fields of its `Frame` without those that are empty."""
    fields: dict[str, Any] = {"size": image.size}
    if ON_DARK in image.info:
        fields["is_transparent"] = True
    if image.width * image.height <= MIN_PICTURE**2 and max(image.size) < 1000:
        return fields
    from memesift.embedder.panels import find_panels, find_tiles

    pictures = [panel for panel in find_panels(image) if panel.is_picture and area(panel.box) >= MIN_PICTURE**2]
    if pictures:
        fields["panels"] = [[panel.box, panel.edge, panel.is_inset] for panel in pictures]
    tiles = find_tiles(image)
    if tiles:
        fields["tiles"] = tiles
    return fields


@lru_cache(1024)
def frames_of(layout: str) -> tuple[Frame, ...]:
    """Parse a layout's JSON into its frames."""
    frames = []
    for fields in json.loads(layout):
        fields["size"] = tuple(fields["size"])
        fields["tiles"] = tuple(map(tuple, fields.get("tiles", ())))
        fields["panels"] = tuple(
            Panel(box=tuple(box), edge=edge, is_picture=True, is_inset=is_inset)
            for box, edge, is_inset in fields.get("panels", ())
        )
        frames.append(Frame(**fields))
    return tuple(frames)


class Layout(Encoder):
    """A value is a JSON list of frames, to which workers add the later ones. A store keeps it in the meme's row."""

    name = "layout"
    kind = "text"
    traits = Traits(requestable=False, stored=False, trains_by_default=False)
    batch_size = 512
    preprocess = staticmethod(_layout_of_still)

    def encode(self, batch: Sequence[str]) -> Sequence[str]:
        return batch
