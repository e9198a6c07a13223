"""Harmless sentences, drawn with any background, orientation, size and aspect ratio."""

import math
import random
import textwrap
from functools import cache
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont
from rapidfuzz import fuzz

from memesift.embedder.runtime.probes import probes
from memesift.pipeline.text.plain import letters

SENTENCES = (
    "my cat sleeps all day",
    "the kettle is boiling again",
    "please bring two green apples",
    "see you at the garden gate",
    "the library opens at nine",
    "nobody likes cold wet socks",
    "good morning",
)
FONTS = ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf", "DejaVuSerif.ttf", "STIXGeneralBol.ttf")


def _log_uniform(rng: random.Random, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _random_size(rng: random.Random, max_pixels: int) -> tuple[int, int]:
    """Draw a width and a height from 160 to 12,000, of which neither is over 40 times the other."""
    while True:
        width = _log_uniform(rng, 160, 12_000)
        height = _log_uniform(rng, 160, 12_000)
        if width * height <= max_pixels and max(width, height) <= 40 * min(width, height):
            return width, height


@cache
def _textures() -> list[Image.Image]:
    """Return tiny images that make a blurred background when they are enlarged."""
    return [probe.resize((12, 12)).convert("RGBA") for probe in probes(8)]


def drawn(rng: random.Random, max_pixels: int = 16_000_000) -> tuple[Image.Image, str]:
    """Return an image with one sentence on it, and that sentence."""
    width, height = _random_size(rng, max_pixels)
    dark_colour = tuple(rng.randint(0, 110) for _ in range(3))
    background, ink, outline = rng.choice(
        [
            ("white", "black", None),
            ("black", "white", None),
            ((0, 0, 0, 0), "white", None),
            ((0, 0, 0, 0), "black", None),
            (dark_colour, "yellow", None),
            (None, "white", "black"),
        ]
    )
    texture = rng.choice(_textures())
    image = Image.new("RGBA", (width, height), background) if background else texture.resize((width, height))

    sentence = rng.choice(SENTENCES)
    font_size = _log_uniform(rng, 16, min(120, width / 9, height / 7))
    font_file = Path(matplotlib.get_data_path(), "fonts/ttf", rng.choice(FONTS))
    text = sentence.upper() if rng.random() < 0.5 else sentence
    text = textwrap.fill(text, int(width / font_size / 0.85))
    style = {"font": ImageFont.truetype(font_file, font_size), "stroke_width": 1 + font_size // 20 if outline else 0}
    draw = ImageDraw.Draw(image)
    _, _, text_width, text_height = draw.textbbox((0, 0), text, **style)
    left = rng.uniform(0.1, 0.9) * (width - text_width)
    top = rng.uniform(0.1, 0.9) * (height - text_height)
    draw.text((left, top), text, ink, stroke_fill=outline, **style)

    transposition = rng.choice([None, *Image.Transpose])
    if transposition is not None:
        image = image.transpose(transposition)
    return image, sentence


def is_read(sentence: str, text: str) -> bool:
    """Tell whether a text has nine in ten of the sentence's letters, in their order."""
    expected = letters(sentence)
    actual = letters(text)
    return len(actual) >= 0.9 * len(expected) and fuzz.partial_ratio(expected, actual) >= 90
