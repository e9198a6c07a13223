"""Meta's PDQ hash: the luminance is blurred and sampled to 64 by 64, and 16 by 16 of its DCT is cut at the median.

Every sum is in float32 and in the order of Meta's C++, so the bits are the same. Matrix products would be quicker,
but round another way. In an image of stripes, where most coefficients are zero, that changes half the bits.
"""

import numpy as np

from memesift._core.records import Array

_SIDE = 64
_MIN_SIDE = 5
_FREQUENCIES = np.arange(1, 17)[:, None]
_COSINES = np.cos(np.pi / (2 * _SIDE) * _FREQUENCIES * (2 * np.arange(_SIDE) + 1))
_DCT = (np.float32(np.sqrt(2 / _SIDE)) * _COSINES).astype(np.float32)  # (16, 64)
_MIRROR = np.where(_FREQUENCIES % 2, -1, 1)  # mirroring an axis negates its odd frequencies
_LUMA = np.array([299, 587, 114], np.float32)  # in thousandths, so that the sum is exact


def pdq(pixels: Array) -> tuple[Array, int]:
    """Hash (height, width, 3) uint8 pixels. Return the 256 bits, highest first, and a quality from 0 to 100."""
    spectrum, quality = _spectrum(pixels, downsample=pixels.shape[:2] != (_SIDE, _SIDE))
    return _bits(spectrum), quality


def dihedral_pdq(pixels: Array) -> tuple[list[Array], int]:
    """Return an image's hash bits for each of the eight orientations in `PDQ_ORIENTATIONS`, and its quality."""
    spectrum, quality = _spectrum(pixels, downsample=True)
    flipped = spectrum * _MIRROR
    mirrored = spectrum * _MIRROR.T
    both = spectrum * _MIRROR * _MIRROR.T
    orientations = spectrum, mirrored.T, both, flipped.T, flipped, mirrored, spectrum.T, both.T
    return [_bits(oriented) for oriented in orientations], quality


def _bits(spectrum: Array) -> Array:
    """Return the 256 bits that say which coefficients of a (16, 16) spectrum lie above the median, highest first."""
    values = spectrum.ravel()[::-1]
    bits: Array = values > np.sort(values)[127]
    return bits


def _spectrum(pixels: Array, *, downsample: bool) -> tuple[Array, int]:
    """Return the (16, 16) low frequencies of an image's luminance, and a quality from 0 to 100 by its gradients."""
    if min(pixels.shape[:2]) < _MIN_SIDE:
        return np.zeros((16, 16), np.float32), 0
    luma = pixels.astype(np.float32) @ _LUMA / 1000
    if downsample:
        once = _blurred(_blurred(luma.T).T)  # across, then down
        luma = _sampled(_blurred(_sampled(_blurred(once.T)).T))
    gradients = sum(int(np.abs(np.diff(luma, axis=axis) * 100 / 255).astype(int).sum()) for axis in (0, 1))
    return _dct(_dct(luma).T).T, min(100, gradients // 90)


def _blurred(rows: Array) -> Array:
    """Apply a box filter down the columns, by a running sum that takes in one row and then drops another."""
    count, width = rows.shape
    window = -(-count // (2 * _SIDE))
    ahead = window // 2
    padded = np.zeros((window + count + ahead, width), np.float32)
    padded[window : window + count] = rows
    entering = padded[window:]
    sums = padded[:-window]  # each sum takes the place of the row that it dropped
    if width < 256 and width % 2 == 0:  # too narrow to pay for a loop. A complex number adds two columns at once
        steps = np.stack([entering, -sums], axis=1).reshape(-1, width)
        sums = steps.view(np.complex64).cumsum(axis=0).view(np.float32)[1::2]
    else:
        total = np.zeros(width, np.float32)
        for new, old in zip(entering, sums, strict=True):
            total = np.subtract(total + new, old, old)
    ends = np.arange(count) + ahead + 1
    sums[ahead:] /= (np.minimum(ends, count) - np.maximum(ends - window, 0)).astype(np.float32)[:, None]
    return sums[ahead:]


def _sampled(rows: Array) -> Array:
    """Return the middle row of each of 64 equal bands."""
    return rows[(2 * np.arange(_SIDE) + 1) * len(rows) // (2 * _SIDE)]


def _dct(rows: Array) -> Array:
    """Return frequencies 1 to 16 of the cosine transform down the columns: (64, n) becomes (16, n)."""
    # NumPy adds in order along any axis but the fastest in memory.
    spectrum: Array = np.multiply(_DCT.T[:, :, None], rows[:, None], order="C").sum(axis=0)
    return spectrum
