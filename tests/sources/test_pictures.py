import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from memesift._core.errors import ItemError
from memesift.sources import image_decoding
from memesift.sources.image_decoding import decode


def saved(image, form="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, form, **options)
    return buffer.getvalue()


def png(width, height, depth, colour, rows, transparent=b""):
    """Write a PNG file chunk by chunk, for the depths that Pillow can't write."""
    content = b"\x89PNG\r\n\x1a\n"
    content += png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    if transparent:
        content += png_chunk(b"tRNS", transparent)
    content += png_chunk(b"IDAT", zlib.compress(b"\0" + rows))
    return content + png_chunk(b"IEND", b"")


def png_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def reds(content):
    """Return the red channel of an image's first row of pixels."""
    return np.asarray(decode(content))[0, :, 0].tolist()


def test_orientation():
    image = Image.new("RGB", (2, 1))
    exif = Image.Exif()
    image.putpixel((0, 0), (255, 0, 0))
    exif[0x0112] = 6
    assert np.asarray(decode(saved(image, exif=exif)))[..., 0].tolist() == [[255], [0]]


def test_black_text_on_transparency_stays_readable():
    image = Image.new("RGBA", (3, 1))
    image.putdata([(0, 0, 0, 0), (0, 0, 0, 128), (0, 0, 0, 255)])
    assert reds(saved(image)) == [255, 127, 0]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (png(3, 1, 16, 0, struct.pack(">3H", 0, 32896, 65535)), [0, 128, 255]),
        (png(2, 1, 16, 0, struct.pack(">2H", 1000, 1001), struct.pack(">H", 1000)), [255, 4]),
        (png(2, 1, 4, 0, b"\x51", struct.pack(">H", 5)), [255, 17]),
        (png(4, 1, 2, 0, bytes([0b00011011]), struct.pack(">H", 1)), [0, 255, 170, 255]),
        (png(2, 1, 16, 2, struct.pack(">6H", *[4112] * 3, *[8224] * 3), struct.pack(">3H", *[4112] * 3)), [255, 32]),
    ],
)
def test_depths_and_transparent_colours(content, expected):
    assert reds(content) == expected


def test_cmyk():
    pixel = decode(saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG")).getpixel((4, 4))
    assert pixel == pytest.approx((255, 0, 0), abs=3)


def test_png_gamma_is_applied():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 100_000))
    assert reds(saved(Image.new("L", (1, 1), 128), pnginfo=chunks)) == [188]


def test_broken_metadata_is_no_reason_to_refuse():
    assert reds(saved(Image.new("RGB", (1, 1), "red"), icc_profile=b"junk", exif=b"junk")) == [255]


NOISE = Image.fromarray(np.random.default_rng(0).integers(255, size=(64, 64, 3), dtype=np.uint8))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>not found</html>", "not an image"),
        (saved(NOISE, "EPS"), "not an image"),
        (saved(NOISE, "JPEG")[:1500], "damaged"),
        (saved(NOISE)[:3000], "damaged"),
        (png(10_000, 10_000, 8, 0, b""), "megapixels"),
        (png(50_000, 50_000, 8, 0, b""), "megapixels"),
        (saved(Image.new("L", (1, 300))), "thinner"),
    ],
    ids=range(8),
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_refusals(content, cause):
    with pytest.raises(ItemError, match=cause):
        decode(content)


def test_oversized_files_are_not_read(tmp_path):
    with (tmp_path / "big.png").open("wb") as file:
        file.truncate(image_decoding.MAX_BYTES + 1)
    with pytest.raises(ItemError, match="limit of 100 MB"):
        image_decoding.read(tmp_path / "big.png")


def test_every_sample_format_decodes(shared):
    files = list((shared / "formats").rglob("*.*"))
    assert len(files) > 180
    assert {decode(file.read_bytes()).mode for file in files} == {"RGB"}
    turned = [
        decode(file.read_bytes()).resize((24, 16)) for file in (shared / "formats/exif_orientation").glob("*.jpg")
    ]
    assert np.ptp(np.array(turned, dtype=float), axis=0).mean() < 5


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_without_its_end_marker_is_whole_unless_it_has_lost_pixels(options):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(noise).save(file, "JPEG", quality=90, **options)
    whole = file.getvalue()
    for lost in (1, 2):
        assert image_decoding.decode(whole[:-lost]).tobytes() == image_decoding.decode(whole).tobytes()
    ends = [len(whole) - 20, len(whole) // 2]
    if "restart_marker_rows" in options:
        ends.append(whole.rindex(b"\xff\xd1"))
    for end in ends:
        with pytest.raises(ItemError, match="truncated"):
            image_decoding.decode(whole[:end])
