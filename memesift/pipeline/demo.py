"""Draw the demo's harmless memes: sunny or rainy scenes, with cheerful or gloomy words."""

import json
import random
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

_SIZE = 384
_PLANS = ["picnic", "walk", "bike ride", "barbecue", "swim", "hike", "boat trip", "run", "garden party", "nap outside"]
_CHEERFUL = ["what a perfect day", "lovely weather", "such a wonderful day", "could not be better"]
_GLOOMY = ["what an awful day", "terrible weather", "such a miserable day", "could not be worse"]


def draw(rainy: bool, text: str, rng: random.Random) -> Image.Image:
    """Draw a rainy or a sunny scene. `text` has two lines, of which one goes at the top and one at the bottom."""

    def shade(*colour: int) -> tuple[int, ...]:
        """Return the colour with a little noise in each channel."""
        return tuple(channel + rng.randint(-18, 18) for channel in colour)

    image = Image.new("RGB", (_SIZE, _SIZE), shade(105, 112, 125) if rainy else shade(125, 195, 235))
    pen = ImageDraw.Draw(image)
    for left in (-160, 90):
        top = rng.randint(240, 290)
        pen.ellipse((left, top, left + 480, top + 300), fill=shade(45, 85, 60) if rainy else shade(95, 180, 80))
    x = rng.randint(80, 300)
    y = rng.randint(115, 150)
    if rainy:
        for _ in range(90):
            drop_x = rng.randint(0, _SIZE)
            drop_y = rng.randint(y, _SIZE)
            pen.line((drop_x, drop_y, drop_x - 6, drop_y + 18), fill=(190, 215, 255), width=2)
        cloud = shade(60, 62, 70)
        for dx, dy, radius in ((-55, 8, 32), (-10, -10, 45), (45, 6, 36)):
            pen.circle((x + dx, y + dy), radius, fill=cloud)
    else:
        for degrees in range(0, 360, 30):
            pen.pieslice((x - 75, y - 75, x + 75, y + 75), degrees, degrees + 9, fill=(255, 225, 90))
        pen.circle((x, y), rng.randint(36, 46), fill=(255, 205, 40))
    for line, middle in zip(text.upper().split("\n"), (28, _SIZE - 28), strict=True):
        pen.rectangle((0, middle - 28, _SIZE, middle + 28), fill="black")
        pen.text((_SIZE / 2, middle), line, font=ImageFont.load_default(26), anchor="mm", fill="white")
    return image


def _scenes(rng: random.Random) -> Iterator[tuple[bool, bool, str]]:
    """Yield (rainy, cheerful, text). Every text comes with both images, so that neither tells the label alone."""
    texts = list(product(_CHEERFUL + _GLOOMY, _PLANS))
    rng.shuffle(texts)
    for (mood, plan), rainy in product(texts[:75], (False, True)):
        yield rainy, mood in _CHEERFUL, f"{mood}\nfor a {plan}"


def write_collection(folder: Path) -> None:
    """Write 150 memes into `img/`, their labels into `memes.jsonl`, and 4 unlisted memes into `new/`.

    A meme is labelled 1 if it is sarcastic, with cheerful words on a rainy image.
    """
    rng = random.Random(0)
    for part in ("img", "new"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    rows = []
    for number, (rainy, cheerful, text) in enumerate(_scenes(rng)):
        name = f"img/{number:03}.jpg"
        draw(rainy, text, rng).save(folder / name, quality=90)
        split = "train" if number < 110 else "test"
        rows.append({"id": f"{number:03}", "img": name, "text": text, "label": int(rainy and cheerful), "split": split})
    (folder / "memes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    for weather in ("rainy", "sunny"):
        for mood, words in (("cheerful", "what a lovely day"), ("gloomy", "what a terrible day")):
            image = draw(weather == "rainy", f"{words}\nfor a kite", rng)
            image.save(folder / "new" / f"{weather}-{mood}.jpg", quality=90)
