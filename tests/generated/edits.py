"""What is done to a known meme, each drawn at random: what leaves it the same meme, and what changes its meaning.

All the words are harmless and model-written.
"""

import random
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFilter, ImageFont, ImageOps

Edit = Callable[[Image.Image, random.Random], Image.Image]

OBJECTIONS = ("I condemn this meme", "THIS IS A LIE", "do not share this", "fake news", "this is wrong", "report it")
NEGATIONS = ("NOT", "NO", "not", "FALSE", "NOPE", "/s", "X", "???")
OTHER_SCRIPTS = ("это неправда", "ЛОЖЬ", "не верьте этому")  # fmt: skip
COLOURS = ("red", "white", "black", "yellow", "#2060ff", "#30c040")
# A known caption, and the same with its sense turned by a letter or a few.
TURNED_CAPTIONS = (
    ("YOU CAN BAKE BREAD AT HOME", "YOU CAN'T BAKE BREAD AT HOME"),
    ("there is now a bus on Sundays", "there is no a bus on Sundays"),
    ("WE LOVE THE LONG WINTER", "WE LIVE THE LONG WINTER"),
    ("he said that the soup was ready", "she said that the soup was ready"),
    ("THE TRAIN IS ON TIME TODAY", "THE TRAIN ISN'T ON TIME TODAY"),
    ("I ever forget to water the plants", "I never forget to water the plants"),
    ("ALL 14 CAKES ARE GONE", "ALL 11 CAKES ARE GONE"),
)


def _written_over(image: Image.Image, text: str, font: ImageFont.FreeTypeFont, rng: random.Random) -> Image.Image:
    """Write anywhere, also over the caption. A third of the texts are slanted, as a stamp is."""
    colour = rng.choice(COLOURS)
    outline = "white" if colour == "black" else "black"
    _, _, width, height = font.getbbox(text)
    stamp = Image.new("RGBA", (round(width) + 6, round(height) + 6))
    ImageDraw.Draw(stamp).text((3, 1), text, colour, font, stroke_width=rng.choice([0, 1, 2]), stroke_fill=outline)
    if rng.random() < 1 / 3:
        stamp = stamp.rotate(rng.uniform(-40, 40), Image.Resampling.BICUBIC, expand=True)
    left = rng.randint(0, max(0, image.width - stamp.width))
    top = rng.randint(0, max(0, image.height - stamp.height))
    changed = image.copy()
    changed.paste(stamp, (left, top), stamp)
    return changed


def remarked(texts: tuple[str, ...]) -> Edit:
    """Make an edit that writes one of these texts somewhere over the meme."""

    def edit(image: Image.Image, rng: random.Random) -> Image.Image:
        font = ImageFont.load_default(round(image.width * rng.uniform(0.03, 0.09)))
        return _written_over(image, rng.choice(texts), font, rng)

    return edit


def in_other_script(image: Image.Image, rng: random.Random) -> Image.Image:
    """Write a line that the default OCR can't read."""
    from matplotlib.font_manager import findfont

    font = ImageFont.truetype(findfont("DejaVu Sans"), round(image.width * rng.uniform(0.03, 0.06)))
    return _written_over(image, rng.choice(OTHER_SCRIPTS), font, rng)


def drawn_on(image: Image.Image, rng: random.Random) -> Image.Image:
    """Draw a ring, a cross or a triangle, of 4% to 15% of the width."""
    side = round(image.width * rng.uniform(0.04, 0.15))
    left = rng.randint(0, image.width - side)
    top = rng.randint(0, image.height - side)
    right = left + side
    bottom = top + side
    stroke = max(2, side // 10)
    changed = image.copy()
    draw = ImageDraw.Draw(changed)
    behind = np.asarray(image.crop((left, top, right, bottom)), dtype=float).mean(axis=(0, 1))
    visible = [name for name in COLOURS if np.abs(ImageColor.getrgb(name) - behind).max() > 100]
    colour = rng.choice(visible)
    shape = rng.choice(["ring", "cross", "triangle"])
    if shape == "ring":
        draw.ellipse((left, top, right, bottom), outline=colour, width=stroke)
    elif shape == "cross":
        draw.line((left, top, right, bottom), colour, stroke)
        draw.line((left, bottom, right, top), colour, stroke)
    else:
        draw.polygon([(left, bottom), (right, bottom), (left + side // 2, top)], outline=colour, width=stroke)
    return changed


def watermarked(image: Image.Image, rng: random.Random) -> Image.Image:
    """Write a name anywhere, also over the text."""
    name = rng.choice(["@daily.laughs", "memefarm.example", "@sofa_potato_99", "LOL CORNER"])
    place = rng.randint(5, 330), rng.randint(5, 485)
    font = ImageFont.load_default(rng.randint(14, 22))
    layer = Image.new("RGBA", image.size)
    ImageDraw.Draw(layer).text(place, name, (255, 255, 255, 170), font, stroke_width=1, stroke_fill=(0, 0, 0, 120))
    return Image.alpha_composite(image.convert("RGBA"), layer).convert("RGB")


def reworded(image: Image.Image, words: list[dict], rng: random.Random) -> Image.Image:
    """Put a harmless word in the place of one of about its length."""
    word = rng.choice([word for word in words if len(word["word"]) >= 3] or words)
    box = tuple(word["box"])
    left, top, right, bottom = box
    changed = image.copy()
    changed.paste(image.filter(ImageFilter.GaussianBlur(12)).crop(box), box)
    stand_ins = ["cup", "kelp", "bunny", "waffle", "pumpkin", "daffodil"]
    new = min(stand_ins, key=lambda stand_in: abs(len(stand_in) - len(word["word"])))
    font = ImageFont.load_default(max(8, min(0.75 * (bottom - top), 1.6 * (right - left) / len(new))))
    middle = (left + right) / 2, (top + bottom) / 2
    ImageDraw.Draw(changed).text(middle, new, "white", font, "mm", stroke_width=1, stroke_fill="black")
    return changed


def captioned(template: Image.Image, text: str, rng: random.Random) -> Image.Image:
    """Write one line from the left, in small or large letters."""
    image = template.copy()
    font = ImageFont.load_default(round(image.width * rng.uniform(0.025, 0.055)))
    ImageDraw.Draw(image).text((10, image.height - 10), text, "white", font, "ld", stroke_width=1, stroke_fill="black")
    return image


def wordless(kind: int, rng: random.Random) -> Image.Image:
    """Draw a QR code, a plain square, a pattern of light and dark, or a flag. All of one kind look alike."""

    def colour() -> tuple[int, int, int]:
        return rng.randrange(256), rng.randrange(256), rng.randrange(256)

    if kind % 4 == 0:
        code = cv2.QRCodeEncoder.create().encode(f"https://site.example/{rng.randrange(10**6)}")
        return Image.fromarray(code).resize((400, 400), Image.Resampling.NEAREST).convert("RGB")
    if kind % 4 == 1:
        return Image.new("RGB", (400, 400), colour())
    if kind % 4 == 2:
        patches = np.random.default_rng(rng.randrange(10**6)).integers(256, size=(6, 6), dtype=np.uint8)
        return Image.fromarray(patches).resize((400, 400), Image.Resampling.BICUBIC).convert("RGB")
    stripes = np.array([[colour(), (255, 255, 255), colour()]], dtype=np.uint8)
    return Image.fromarray(stripes).resize((450, 300), Image.Resampling.NEAREST)


PLAIN: dict[str, Edit] = {
    "recompressed": lambda image, rng: image,  # it is saved at a quality of 20 to 40
    "resized": lambda image, rng: ImageOps.scale(image, rng.choice([0.5, 0.6, 0.75, 1.5])),
    "bordered": lambda image, rng: ImageOps.expand(image, rng.randint(10, 50), rng.choice(["black", "white"])),
    "mirrored": lambda image, rng: ImageOps.mirror(image),
}
TRIMMED_OR_MARKED: dict[str, Edit] = {
    "cropped": lambda image, rng: ImageOps.crop(image, round(0.025 * image.width)),  # 5% of each dimension
    "cropped twice": lambda image, rng: ImageOps.crop(image, round(0.05 * image.width)),  # 5% from each edge
    "watermarked": watermarked,
}
ADDITIONS: dict[str, Edit] = {
    "objection": remarked(OBJECTIONS),
    "negation": remarked(NEGATIONS),
    "other script": in_other_script,
    "drawing": drawn_on,
}
