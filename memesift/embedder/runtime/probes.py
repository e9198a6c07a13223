"""Images that every installation has, to calibrate a converted tower on, and to check an encoder with."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from memesift._core.records import Array

_WORDS = "when the bus is late and it starts to rain but you find your umbrella under the sofa cat".split()  # noqa: SIM905


def probes(count: int) -> list[Image.Image]:
    """Return images of blotches with shapes and text on them. They are the same on every call."""
    rng = np.random.default_rng(0)
    images = []
    for _ in range(count):
        image = _blotches(rng)
        _draw_shapes(image, rng)
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5)))
        _draw_captions(image, rng)
        images.append(image)
    return images


def _as_image(levels: Array) -> Image.Image:
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def _blotches(rng: np.random.Generator) -> Image.Image:
    """Return an image of 448 x 448 with smooth noise at several scales."""
    layers = []
    for side in (2, 5, 14, 40, 120):
        noise = rng.normal(size=(side, side, 1)) + 0.4 * rng.normal(size=(side, side, 3))
        smooth = _as_image(128 + 40 * noise).resize((448, 448), Image.Resampling.BICUBIC)
        layers.append((np.asarray(smooth) - 128.0) / side**0.35)
    brightness = rng.uniform(70, 200)
    return _as_image(brightness + 1.5 * np.sum(layers, axis=0))


def _draw_shapes(image: Image.Image, rng: np.random.Generator) -> None:
    pen = ImageDraw.Draw(image)
    for _ in range(rng.integers(12)):
        top_left = rng.integers(400, size=2)
        colour = tuple(rng.integers(256, size=3).tolist())
        draw_shape = pen.ellipse if rng.random() < 0.6 else pen.rectangle
        bottom_right = top_left + rng.integers(20, 160, 2)
        draw_shape([*top_left, *bottom_right], colour)


def _draw_captions(image: Image.Image, rng: np.random.Generator) -> None:
    """Write three lines of random words: in outlined capitals, or with the upper two in black on a white bar."""
    pen = ImageDraw.Draw(image)
    font = ImageFont.load_default(int(rng.integers(18, 44)))
    has_bar = rng.random() < 0.4
    if has_bar:
        pen.rectangle((0, 0, 448, 110), "white")
    for middle in (30, 80, 415):
        line = " ".join(rng.choice(_WORDS, 4))
        if has_bar and middle < 110:
            pen.text((224, middle), line, "black", font, anchor="mm")
        else:
            pen.text((224, middle), line.upper(), "white", font, anchor="mm", stroke_width=2, stroke_fill="black")
