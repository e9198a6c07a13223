"""How often OCR reads a harmless sentence with any ground, turn, size and aspect, and marks it unread if not.

    python -m bench.sentences [--draws 200] [--first 1000] [--fast]

Draw N has the seed N. The tests take those from 0, on smaller images, and those under 1,000 served for tuning. An image
has sides from 160 to 12,000 pixels and an aspect of up to 40. Its letters are 16 to 120 pixels high.
"""

import io
import math
import random
import textwrap
from collections import Counter
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont
from rapidfuzz import fuzz

from bench import common
from memesift.embedder import registry
from memesift.embedder.runtime.probes import probes
from memesift.pipeline.engine.feature_specs import ocr_identity
from memesift.pipeline.text.plain import letters
from memesift.sources import image_decoding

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


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--fast", action="store_true")
    args = parser.parse_args()
    ocr, counts = registry.load(ocr_identity(fast=args.fast), "cpu"), Counter()
    for seed in range(args.first, args.first + args.draws):
        image, sentence = drawn(random.Random(seed))
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        found = ocr.encode([ocr.preprocess(image_decoding.decode(file.getvalue()))])
        outcome = "read" if is_read(sentence, found.texts[0]) else "unread" if found.details[0]["unread"] else "lost"
        counts[outcome] += 1
        if outcome != "read":
            print(f"{seed}, {image.size}: {outcome}, {found.texts[0]!r} for {sentence!r}", flush=True)
    print(", ".join(f"{name}: {common.share(counts[name], args.draws)}" for name in ("read", "unread", "lost")))


if __name__ == "__main__":
    main()
