"""Images that every installation has, to calibrate a converted tower on, and to check an encoder with."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

_WORDS = "when the bus is late and it starts to rain but you find your umbrella under the sofa cat".split()  # noqa: SIM905


def probes(count: int) -> list[Image.Image]:
    """Always the same: blotches at several scales, with shapes and text on them."""
    rng = np.random.default_rng(0)
    images = []
    for _ in range(count):
        layers = []
        for side in (2, 5, 14, 40, 120):
            noise = rng.normal(size=(side, side, 1)) + 0.4 * rng.normal(size=(side, side, 3))
            coarse = Image.fromarray((128 + 40 * noise).clip(0, 255).astype(np.uint8))
            layers.append((np.asarray(coarse.resize((448, 448), Image.Resampling.BICUBIC)) - 128.0) / side**0.35)
        image = Image.fromarray((rng.uniform(70, 200) + 1.5 * np.sum(layers, axis=0)).clip(0, 255).astype(np.uint8))
        pen = ImageDraw.Draw(image)
        for _ in range(rng.integers(12)):
            corner = rng.integers(400, size=2)
            colour = tuple(rng.integers(256, size=3).tolist())
            (pen.ellipse if rng.random() < 0.6 else pen.rectangle)(
                [*corner, *(corner + rng.integers(20, 160, 2))], colour
            )
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5)))
        pen = ImageDraw.Draw(image)
        font = ImageFont.load_default(int(rng.integers(18, 44)))
        on_paper = rng.random() < 0.4
        if on_paper:
            pen.rectangle((0, 0, 448, 110), "white")
        for middle in (30, 80, 415):
            line = " ".join(rng.choice(_WORDS, 4))
            dark = on_paper and middle < 110
            style = {"fill": "black"} if dark else {"fill": "white", "stroke_width": 2, "stroke_fill": "black"}
            pen.text((224, middle), line if dark else line.upper(), font=font, anchor="mm", **style)
        images.append(image)
    return images
