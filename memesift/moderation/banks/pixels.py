"""Compare two images' miniatures spot by spot, since a hash hardly moves when a word or a sign is drawn on."""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from memesift._core.records import Array
from memesift._core.regions import Box
from memesift.embedder.boxes import area
from memesift.embedder.encoders.miniature import SIDE, Crop
from memesift.embedder.encoders.pdq import Pdq, hex_of
from memesift.embedder.pdq_hash import pdq
from memesift.moderation.banks.matching import hash_distance

# By how many of 255 levels a spot may differ, for images of these sides. Recompressing at a quality of 20, or halving
# the size, stays below that. In a larger image a spot averages more pixels, so both noise and a thin line show less.
_LENGTHS = (200, 350, 600, 1200)
_DIFFERENCES = (26, 16, 16, 10)
_EDGE_ALLOWANCE = 0.15  # of the contrast around a spot, since resizing shifts edges a little
_INNER = np.pad(np.ones((SIDE - 4, SIDE - 4), bool), 2)  # JPEG spreads a border's colour into the outermost spots
_CHANNEL_WEIGHTS = np.array([1, 0.6, 0.6], np.float32)  # JPEG keeps brightness better than colour


def distance_if_unchanged(
    known: Sequence[Crop], seen: Sequence[Crop], watermarks: Sequence[Box], *, may_be_turned: bool
) -> int | None:
    """Return the PDQ distance of two crops that differ nowhere outside the watermarks, or None if there are no such.

    With `may_be_turned`, one may be rotated or mirrored. Images that are too plain to hash are never the same.
    """
    for crop in seen:
        pixels = np.asarray(crop.pixels)
        is_compared = _spots_outside(watermarks, crop.box)
        if crop is not seen[0]:
            is_compared &= _INNER
        for original in known:
            side = min(_mean_side(crop.box), _mean_side(original.box))
            tolerance = np.interp(side, _LENGTHS, _DIFFERENCES)
            orientations = _orientations(original) if may_be_turned else [np.asarray(original.pixels)]
            for oriented in orientations:
                if _differences(oriented, pixels)[is_compared].max(initial=0) > tolerance:
                    continue
                known_hash = _hash(oriented)
                seen_hash = _hash(pixels)
                if known_hash and seen_hash:
                    return hash_distance(known_hash, seen_hash)
    return None


def distance_from_hash(known_hash: str, seen: Sequence[Crop]) -> int | None:
    """Return the least PDQ distance of any crop in any orientation, or None if all are too plain to hash."""
    hashes = (_hash(oriented) for crop in seen for oriented in _orientations(crop))
    return min((hash_distance(known_hash, seen_hash) for seen_hash in hashes if seen_hash), default=None)


def _mean_side(box: Box) -> float:
    """Return the side of a square with the box's area."""
    return math.sqrt(area(box))


def _orientations(crop: Crop) -> Iterator[Array]:
    """Yield a crop's pixels in all eight orientations: four rotations, each also mirrored."""
    pixels = np.asarray(crop.pixels)
    for quarters in range(4):
        oriented = np.rot90(pixels, quarters)
        yield np.ascontiguousarray(oriented)
        yield np.ascontiguousarray(oriented[:, ::-1])


def _hash(pixels: Array) -> str | None:
    """Return the PDQ hash of these pixels as hex digits, or None if they are too plain to hash."""
    bits, quality = pdq(pixels)
    return hex_of(bits) if quality >= int(Pdq.options["least_quality"]) else None


def _differences(known: Array, seen: Array) -> Array:
    """Return by how much each spot (SIDE, SIDE) differs, beyond what an edge in the known image accounts for."""
    known = cv2.cvtColor(known, cv2.COLOR_RGB2YCrCb)
    seen = cv2.cvtColor(seen, cv2.COLOR_RGB2YCrCb)
    contrast = cv2.morphologyEx(known, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    excess = cv2.absdiff(known, seen) - np.float32(_EDGE_ALLOWANCE) * contrast
    differences: Array = (excess * _CHANNEL_WEIGHTS).max(axis=2)
    return differences


def _spots_outside(boxes: Sequence[Box], crop: Box) -> Array:
    """Return which spots of a crop's miniature lie in none of these boxes, nor next to one."""
    is_outside = np.ones((SIDE, SIDE), bool)
    origin = np.array(crop[:2])
    scale = SIDE / (np.array(crop[2:]) - origin)
    for box in boxes:
        left, top = np.floor((box[:2] - origin) * scale - 1).clip(0).astype(int)
        right, bottom = np.ceil((box[2:] - origin) * scale + 1).clip(0).astype(int)
        is_outside[top:bottom, left:right] = False
    return is_outside
