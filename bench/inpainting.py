"""How well inpainting hides text from OCR, and how near it comes to the image underneath.

    python -m bench.inpainting --sheet inpainted.jpg

1. Fifty English Multi3Hate memes: the share of their captions' words that OCR still finds.
2. Clean photographs, from scikit-learn and matplotlib, with text added: the error inside the removed boxes, beside
   flat fills of the same boxes. One flat fill is the mean colour of the rest; the other, each box's own surroundings.

The sheet shows the photographs. With --show-memes it shows the memes, which may be offensive.
"""

import csv
import random
from collections import Counter
from pathlib import Path

import numpy as np
from matplotlib import cbook
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy import ndimage
from sklearn.datasets import load_sample_images

from bench import common
from bench.ocr_errors import letters
from memesift._core.records import Array, Value
from memesift.embedder.inpaint import inpaint, text_mask
from memesift.embedder.runner import Runner
from memesift.pipeline.engine.feature_specs import ocr_identity
from memesift.sources import image_decoding

LINES = ["WHEN THE KETTLE BOILS", "AND NOBODY WANTS TEA", "ONE MORE CHAPTER", "THEN STRAIGHT TO BED", "MONDAY AGAIN"]
RUNNER = Runner()


def read(image: Image.Image) -> Value:
    return RUNNER.encode(ocr_identity(), [RUNNER.prepare(ocr_identity(), image)])[0]


def hidden_words(folder: Path) -> list[Image.Image]:
    with (folder / "captions/en.csv").open(encoding="utf-8", newline="") as file:
        rows = random.Random(0).sample(list(csv.DictReader(file)), 50)
    files, found, shown = {file.name: file for file in (folder / "memes/en").rglob("*.jpg")}, Counter[str](), []
    for row in rows:
        words = Counter(letters(row["Translation"]).split())
        before = read(image := image_decoding.decode(image_decoding.read(files[f"{row['Meme ID']}.jpg"])))
        after = read(clean := inpaint(image, before.details))
        found["all"] += words.total()
        for name, value in (("before", before), ("after", after)):
            found[name] += (words & Counter(letters(value.text).split())).total()
        shown += [image, clean]
    shares = (f"{found[name]} {name} inpainting ({found[name] / found['all']:.1%})" for name in ("before", "after"))
    print(f"Of {found['all']} words in 50 memes, OCR finds", " and ".join(shares))
    return shown


def flat_fills(printed: Array, holes: Array) -> dict[str, Array]:
    whole, each = printed.copy(), printed.copy()
    whole[holes] = printed[~holes].mean(axis=0)
    labels, count = ndimage.label(holes)
    for label in range(1, count + 1):
        each[labels == label] = printed[ndimage.binary_dilation(labels == label, iterations=5) & ~holes].mean(axis=0)
    return {"flat, the image's mean": whole, "flat, the surroundings' mean": each}


def restored_images() -> list[Image.Image]:
    photos = [*map(Image.fromarray, load_sample_images().images)]
    photos.append(Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)).convert("RGB"))
    rng, errors, shown = random.Random(0), dict[str, list[float]](), []
    for number in range(30):
        zoom, centre = rng.uniform(0, 0.2), (rng.random(), rng.random())
        original = ImageOps.fit(photos[number % len(photos)], (480, 480), bleed=zoom, centering=centre)
        pen = ImageDraw.Draw(printed := original.copy())
        for top in (rng.randint(30, 90), rng.randint(380, 450)):
            font = ImageFont.load_default(rng.randint(26, 36))
            pen.text((240, top), rng.choice(LINES), "white", font, "mm", stroke_width=2, stroke_fill="black")
        ocr = read(printed).details
        holes, clean = np.asarray(text_mask(printed.size, ocr)) > 0, inpaint(printed, ocr)
        for name, result in ({"inpainted": np.asarray(clean)} | flat_fills(np.asarray(printed), holes)).items():
            errors.setdefault(name, []).append(np.abs(result.astype(float) - np.asarray(original))[holes].mean())
        shown += [printed, clean]
    for name, values in errors.items():
        wins = f", inpainting is closer on {np.less(errors['inpainted'], values).sum()} of 30" * (name != "inpainted")
        print(f"{name}: mean absolute error {np.mean(values):.1f} of 255{wins}")
    return shown


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--sheet", type=Path)
    parser.add_argument("--show-memes", action="store_true")
    args = parser.parse_args()
    memes, photos = hidden_words(args.data / "multi3hate"), restored_images()
    if args.sheet:
        sheet = Image.new("RGB", (6 * 256, 4 * 256), "white")
        for place, image in enumerate((memes if args.show_memes else photos)[:24]):
            sheet.paste(ImageOps.contain(image, (252, 252)), (place % 6 * 256, place // 6 * 256))
        sheet.save(args.sheet)


if __name__ == "__main__":
    main()
