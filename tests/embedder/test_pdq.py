"""PDQ gives the bits of Meta's C++. The expected values are from its bindings, pdqhash 0.2.8, on x86."""

import hashlib

import numpy as np
import pytest

from memesift.embedder.encoders.pdq import hex_of
from memesift.embedder.pdq_hash import dihedral_pdq, pdq

FORMS = {
    "blocks": lambda pixels: pixels,
    "grey": lambda pixels: pixels[..., :1].repeat(3, axis=2),
    "faint": lambda pixels: pixels // 8,
    "symmetric": lambda pixels: np.maximum(pixels, pixels[:, ::-1]),
    # Rounding decides most bits of these.
    "striped": lambda pixels: pixels[:1].repeat(len(pixels), axis=0),
    "flat": lambda pixels: np.full_like(pixels, 200),
}
HASHES = [
    ("blocks", 4, 300, 0, "0000000000000000000000000000000000000000000000000000000000000000"),
    ("blocks", 5, 5, 85, "d4b593a42b4a6e5b685bc4f164d93b0e93a491a4d4b593a42b4a6e5b6c5bc4f1"),
    ("blocks", 33, 47, 100, "d4a00cddaa5da4d1d32e1b479f8cdf216b73c0be2cd1849e14ae70a26f51d729"),
    ("blocks", 9, 1024, 100, "85bc8b5dab51f261126eba459c8c45ba637305baed910d9e54ae74a2ea53d629"),
    ("blocks", 1024, 7, 100, "903e818e3dc86f61292d4f213b84907ec47bb0ded6d2909ec3376e716dc9689d"),
    ("blocks", 500, 701, 100, "15ac8b5daa51f361126efa459c8c01fe637305baed910c9e55ae74a2ea53d629"),
    ("grey", 257, 129, 100, "867809dfc9994d93063ee1f0bc14be1443eb1e2ff9c1b2e43666f62079839e0d"),
    ("faint", 300, 400, 19, "15ac8a5daa55fb41126eba459d8c9c9c637345baed910c9e15ae75a2ea539629"),
    ("symmetric", 64, 64, 100, "84bf898cf8c14b95c76e3e008cc58891726ec1ae7894e4bb05bf30a63a53e369"),
    ("symmetric", 128, 128, 100, "95f89a18be51fa158679ee44f99511bb066a11bb798405ea456e65e77a078669"),
    ("symmetric", 384, 640, 100, "85f99a19ba11fa158669ee45b99141ee466e11ba799405ea45ee66e67a178669"),
    ("striped", 200, 333, 86, "d26d6f0898cda9d4b0e72b5ed4ae873dd0e96f1238c7a63010cdcb59027a29f5"),
    ("flat", 300, 300, 0, "0000113411342c4b2c4b554b11342c4b00000000000000002c4b13a01134585e"),
]
ORIENTATIONS = [
    "94bc0b5dab51f361136ebb459c8c44ba637304baec910c9e55aef4a2ea53d629",
    "b627ee5034a661f266327c827c830377837c837d99cd1e0dcb5931e609de8b5c",
    "d1e9a1f7ff0459cb463b11efc9d9ee103626ae10b9c4a63400fb5e08bf067c83",
    "e27244fa61f34b583367d62829d609ddd62929d7cc98b4a79e0c9b4c5c8b21f6",
    "84bcf4a2aa510c9e136e44ba9c8c3b456373fb45ec91f36155ae0b5dea5329d2",
    "c0e95e08fe04a634463bee10c9d911ef362651efb9c459cb00fba1f7bf068378",
    "b62711af34a69e0d6632837d7c837c88837c7c8299cde1f2cb59ce1809de74a3",
    "e372bb0561f3b4a7336729d729d6f622d629d628cc984b589e0c64b25c8bde09",
]


def image(form, height, width):
    colours = np.frombuffer(hashlib.shake_128(b"pdq").digest(9 * 9 * 3), np.uint8).reshape(9, 9, 3)
    return FORMS[form](colours[np.ix_(np.arange(height) * 9 // height, np.arange(width) * 9 // width)])


@pytest.mark.parametrize(("form", "height", "width", "quality", "expected"), HASHES)
@pytest.mark.parametrize("order", ["C", "F"])
def test_hashes(form, height, width, quality, expected, order):
    bits, actual_quality = pdq(np.asarray(image(form, height, width), order=order))
    assert hex_of(bits) == expected
    assert actual_quality == quality


def test_orientations():
    hashes, quality = dihedral_pdq(image("blocks", 128, 128))
    assert [hex_of(bits) for bits in hashes] == ORIENTATIONS
    assert quality == 100
