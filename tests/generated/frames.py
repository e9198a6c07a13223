"""The frames that memes are reposted in, each drawn at random. All their words are harmless and model-written."""

import random
from collections.abc import Callable, Sequence

from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

# A frame takes a meme, and other memes that may stand beside it.
Frame = Callable[[Image.Image, Sequence[Image.Image], random.Random], Image.Image]

REMARKS = (
    "found this on my feed today",
    "my cousin sent me this one",
    "look at what was in the group chat this morning",
    "thoughts on this?",
    "saw it again on the way to work",
    "who made this and why",
)
REPLIES = ("just saw this too", "sending it to my sister", "what time is dinner", "see you at the station", "ok then")
NAMES = ("sofa_potato_99", "daily.laughs", "teapot collector", "night owl", "paper_boat")
LIGHT = ((255, 255, 255), (247, 249, 249), (236, 229, 221))
DARK = ((0, 0, 0), (21, 32, 43), (49, 51, 56))
# The left edge and the width of the meme, in each layout of a screenshot.
_COLUMNS = {"feed": (0, 720), "post": (110, 580), "chat": (230, 450), "desktop": (400, 480)}


def _font(size: float) -> ImageFont.FreeTypeFont:
    return ImageFont.load_default(round(size))


def _scaled(image: Image.Image, width: int, max_height: int) -> Image.Image:
    return ImageOps.contain(image, (width, max_height), Image.Resampling.LANCZOS)


def screenshot(backgrounds: Sequence[tuple[int, int, int]]) -> Frame:
    """Make a frame that shows the meme in a phone's feed, a post with margins, a chat, or a desktop page."""

    def framed(image: Image.Image, others: Sequence[Image.Image], rng: random.Random) -> Image.Image:
        background = rng.choice(backgrounds)
        layout = rng.choice(list(_COLUMNS))
        ink = "black" if sum(background) > 400 else "white"
        size = (1280, 800) if layout == "desktop" else (720, 1440)
        left, width = _COLUMNS[layout]
        top = rng.randint(190, size[1] // 4)
        page = Image.new("RGB", size, background)
        meme = _scaled(image, width, round(0.6 * size[1]))
        draw = ImageDraw.Draw(page)
        font = _font(size[1] / 55)
        draw.text((24, 12), f"{rng.randint(7, 12)}:{rng.randint(10, 59)}", ink, font)
        draw.line((0, 64, size[0], 64), "grey")
        avatar_left = max(16, left - 90)
        draw.ellipse((avatar_left, top - 115, avatar_left + 56, top - 59), (90, 140, 200))
        draw.text((max(90, left), top - 105), rng.choice(NAMES), ink, font)
        draw.text((max(16, left), top - 50), rng.choice(REMARKS), ink, font)
        if layout == "chat":
            draw.rounded_rectangle((left - 10, top - 10, left + meme.width + 10, top + meme.height + 10), 18, "#6fae8f")
        corners = Image.new("L", meme.size)
        ImageDraw.Draw(corners).rounded_rectangle((0, 0, *meme.size), 0 if layout == "feed" else 16, 255)
        page.paste(meme, (left, top), corners)
        lines = [f"{rng.randint(2, 900)} likes    Reply    Share", *rng.sample(REPLIES, 2)]
        for index, line in enumerate(lines):
            draw.text((max(16, left), top + meme.height + 24 + 2 * index * font.size), line, ink, font)
        if layout == "desktop":
            for index, word in enumerate(["Home", "Explore", "Messages"]):
                draw.text((60, 140 + 50 * index), word, ink, font)
        return page

    return framed


def story(image: Image.Image, others: Sequence[Image.Image], rng: random.Random) -> Image.Image:
    """Put the meme on a tall, blurred copy of itself."""
    blurred = ImageOps.fit(image, (720, 1280)).filter(ImageFilter.GaussianBlur(40))
    page = ImageEnhance.Brightness(blurred).enhance(0.7)
    meme = _scaled(image, rng.randint(520, 660), 800)
    page.paste(meme, ((720 - meme.width) // 2, (1280 - meme.height) // 2))
    ImageDraw.Draw(page).text((30, 50), rng.choice(NAMES), "white", _font(26))
    return page


def caption_bar(image: Image.Image, others: Sequence[Image.Image], rng: random.Random) -> Image.Image:
    """Add a bar with a remark above or below the meme."""
    height = round(image.width * rng.uniform(0.12, 0.3))
    is_above = rng.random() < 0.7
    background, ink = rng.choice([("white", "black"), ("white", "black"), ("black", "white")])
    if is_above:
        page = ImageOps.expand(image, (0, height, 0, 0), background)
        middle = height / 2
    else:
        page = ImageOps.expand(image, (0, 0, 0, height), background)
        middle = image.height + height / 2
    remark = rng.choice(REMARKS)
    size = image.width * min(0.07, 1.8 / len(remark))
    ImageDraw.Draw(page).text((image.width / 2, middle), remark, ink, _font(size), "mm")
    return page


def border(image: Image.Image, others: Sequence[Image.Image], rng: random.Random) -> Image.Image:
    """Put a wide, plain border around the meme."""
    return ImageOps.expand(image, round(image.width * rng.uniform(0.05, 0.3)), rng.choice(["black", "white", "teal"]))


def collage(image: Image.Image, others: Sequence[Image.Image], rng: random.Random) -> Image.Image:
    """Put the meme among others, in two to four cells of its own size, with or without gutters."""
    across, down = rng.choice([(2, 1), (1, 2), (2, 2), (3, 1)])
    gap = rng.choice([0, 0, 6, 20])
    cells = [image, *(other.resize(image.size) for other in rng.sample(others, across * down - 1))]
    rng.shuffle(cells)
    width = image.width + gap
    height = image.height + gap
    page = Image.new("RGB", (across * width - gap, down * height - gap), rng.choice(["white", "black"]))
    for index, cell in enumerate(cells):
        page.paste(cell, (index % across * width, index // across * height))
    return page


def turned(*turns: Image.Transpose) -> Frame:
    """Make a frame that rotates or mirrors the meme in one of these ways."""
    return lambda image, others, rng: image.transpose(rng.choice(turns))


def tilted(image: Image.Image, others: Sequence[Image.Image], rng: random.Random) -> Image.Image:
    """Rotate the meme by 2 to 8 degrees, either way."""
    degrees = rng.choice([-1, 1]) * rng.uniform(2, 8)
    background = rng.choice(["white", "black"])
    return image.rotate(degrees, Image.Resampling.BICUBIC, expand=rng.random() < 0.5, fillcolor=background)


def pair(image: Image.Image, others: Sequence[Image.Image], rng: random.Random) -> Image.Image:
    """Apply one of `ORIENTATIONS` and one of `SURROUNDINGS`, in either order."""
    both = [rng.choice(list(ORIENTATIONS.values())), rng.choice(list(SURROUNDINGS.values()))]
    rng.shuffle(both)
    for frame in both:
        image = frame(image, others, rng)
    return image


SURROUNDINGS: dict[str, Frame] = {
    "light screenshot": screenshot(LIGHT),
    "dark screenshot": screenshot(DARK),
    "story": story,
    "caption bar": caption_bar,
    "wide border": border,
    "collage": collage,
}
ORIENTATIONS: dict[str, Frame] = {
    "mirrored": turned(Image.Transpose.FLIP_LEFT_RIGHT),
    "quarter turns": turned(Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_270),
    "tilted": tilted,
}
FRAMES = {**SURROUNDINGS, **ORIENTATIONS, "pair": pair}
