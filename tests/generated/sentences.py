"""Harmless sentences, drawn with any ground, turn, size and aspect."""

import math
import random
import textwrap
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


def _between(rng: random.Random, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def drawn(rng: random.Random, max_pixels: int = 16_000_000) -> tuple[Image.Image, str]:
    width, height = 0, 0
    while not 0 < width * height <= max_pixels or max(width, height) > 40 * min(width, height):
        width, height = (_between(rng, 160, 12_000) for _ in "wh")
    ground, ink, outline = rng.choice(
        [
            ("white", "black", None),
            ("black", "white", None),
            ((0, 0, 0, 0), "white", None),
            ((0, 0, 0, 0), "black", None),
            (tuple(rng.randint(0, 110) for _ in "rgb"), "yellow", None),
            (None, "white", "black"),
        ]
    )
    size, blur = (width, height), rng.choice(probes(8)).resize((12, 12)).convert("RGBA")
    image = Image.new("RGBA", size, ground) if ground else blur.resize(size)
    sentence, font_size = rng.choice(SENTENCES), _between(rng, 16, min(120, width / 9, height / 7))
    file = Path(matplotlib.get_data_path(), "fonts/ttf", rng.choice(FONTS))
    text = textwrap.fill(sentence.upper() if rng.random() < 0.5 else sentence, int(width / font_size / 0.85))
    style = {"font": ImageFont.truetype(file, font_size), "stroke_width": (outline and 1 + font_size // 20) or 0}
    _, _, right, bottom = (draw := ImageDraw.Draw(image)).textbbox((0, 0), text, **style)
    place = (rng.uniform(0.1, 0.9) * (side - edge) for side, edge in zip(size, (right, bottom), strict=True))
    draw.text(tuple(place), text, ink, stroke_fill=outline, **style)
    turn = rng.choice([None, *Image.Transpose])
    return image if turn is None else image.transpose(turn), sentence


def is_read(sentence: str, text: str) -> bool:
    """With nine letters in ten, in their order."""
    wanted, found = letters(sentence), letters(text)
    return len(found) >= 0.9 * len(wanted) and fuzz.partial_ratio(wanted, found) >= 90
