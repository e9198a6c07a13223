"""How banks match reposts of Multi3Hate's English memes, and other memes on the same templates, beside plain PDQ.

    python -m bench.banks --work FOLDER [--tuning]

Every third template is for choosing thresholds (--tuning), and the others for the report. Every second meme of a
template goes into one bank. Reposts are those memes, edited or framed, and they must match their own entry. The other
memes must match none, bare or in half of the frames each. A collage's other cells come from the other templates. No
text is given, so OCR reads both sides. FOLDER keeps the images and their features. Intervals are Wilson's.
"""

import random
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

import memesift
from bench import common
from bench.frames import FRAMES, Frame
from memesift.embedder.pdq_hash import pdq
from memesift.moderation.banks.matching import PDQ_DISTANCE
from memesift.store import Store

Edit = Callable[[Image.Image, random.Random], Image.Image]


def watermarked(image: Image.Image, rng: random.Random) -> Image.Image:
    """Anywhere, also over the text."""
    name = rng.choice(["@daily.laughs", "memefarm.example", "@sofa_potato_99", "LOL CORNER"])
    place, font = (rng.randint(5, 330), rng.randint(5, 485)), ImageFont.load_default(rng.randint(14, 22))
    layer = Image.new("RGBA", image.size)
    ImageDraw.Draw(layer).text(place, name, (255, 255, 255, 170), font, stroke_width=1, stroke_fill=(0, 0, 0, 120))
    return Image.alpha_composite(image.convert("RGBA"), layer).convert("RGB")


EDITS: dict[str, Edit] = {
    "recompressed": lambda image, rng: image,  # at a quality of 20 to 40
    "resized": lambda image, rng: ImageOps.scale(image, rng.choice([0.5, 0.6, 0.75, 1.5])),
    "bordered": lambda image, rng: ImageOps.expand(image, rng.randint(10, 50), rng.choice(["black", "white"])),
    "cropped": lambda image, rng: ImageOps.crop(image, round(0.025 * image.width)),  # 5% of each dimension
    "cropped twice": lambda image, rng: ImageOps.crop(image, round(0.05 * image.width)),  # 5% from each edge
    "watermarked": watermarked,
}


def reworded(image: Image.Image, words: list[dict], rng: random.Random) -> Image.Image:
    """One word of three letters or more gives way to a harmless one of about its length."""
    word = rng.choice([word for word in words if len(word["word"]) >= 3] or words)
    box, image = tuple(word["box"]), image.copy()
    image.paste(image.filter(ImageFilter.GaussianBlur(12)).crop(box), box)
    new = min(["cup", "kelp", "bunny", "waffle", "pumpkin", "daffodil"], key=lambda w: abs(len(w) - len(word["word"])))
    font = ImageFont.load_default(max(8, min(0.75 * (box[3] - box[1]), 1.6 * (box[2] - box[0]) / len(new))))
    middle = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    ImageDraw.Draw(image).text(middle, new, "white", font, "mm", stroke_width=1, stroke_fill="black")
    return image


def hash_of(file: Path) -> np.ndarray:
    with Image.open(file) as image:
        return pdq(np.array(image))[0]


def report(name: str, outcomes: list[tuple[bool, bool, bool]]) -> None:
    """Each says whether a meme matched, whether with certainty, and whether its plain PDQ hash did."""
    shares = [common.share(sum(column), len(outcomes)) for column in zip(*outcomes, strict=True)]
    print(f"| {name} | {len(outcomes)} | {' | '.join(shares)} |", flush=True)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--tuning", action="store_true")
    args = parser.parse_args()
    rows = sorted(common.multi3hate(args.data), key=lambda row: row["template"])
    for_tuning = sorted({row["template"] for row in rows})[::3]
    images = {row["id"]: Image.open(row["img"]).convert("RGB") for row in rows}
    ids = [row["id"] for row in rows if (row["template"] in for_tuning) == args.tuning]
    known, others, beside = ids[::2], ids[1::2], [image for id, image in images.items() if id not in ids]
    work = args.work / ("tuning" if args.tuning else "report")
    store, model = work / "store", work / "model"

    def edited(name: str, some: list[str], edit: Callable[[str, random.Random], Image.Image]) -> Path:
        (folder := work / name).mkdir(parents=True, exist_ok=True)
        for id in some:
            rng = random.Random(f"{name} {id}")
            quality = rng.randint(20, 40) if name == "recompressed" else 90
            edit(id, rng).save(folder / f"{id}.jpg", quality=quality)
        return folder

    def outcomes(folder: Path) -> Iterator[tuple[bool, bool, bool]]:
        for result in memesift.score(folder, model=model, store=store):
            id, match = Path(result.id).stem, result.match
            wanted = [id] if id in known else known
            is_match = bool(match and Path(match.id).stem in wanted)
            distance = (hash_of(folder / result.id) != np.array([hashes[one] for one in wanted])).sum(axis=1).min()
            yield is_match, is_match and match.certain, distance <= PDQ_DISTANCE

    def framed(name: str, some: list[str], frame: Frame) -> list[tuple[bool, bool, bool]]:
        return list(outcomes(edited(name, some, lambda id, rng: frame(images[id], beside, rng))))

    originals = edited("known", known, lambda id, rng: images[id])
    hashes = {id: hash_of(originals / f"{id}.jpg") for id in known}
    memesift.embed(originals, store=store, features="image,sbert,ocr")
    memesift.train(store=store, out=model, datasets="known")  # `score` needs one
    memesift.Banks(store).add("known", originals, action="block")
    print("| | Memes | Match | Of all, certain | Plain PDQ |")
    edits = {name: lambda image, _, rng, edit=edit: edit(image, rng) for name, edit in EDITS.items()}
    for title, kinds in (("frames", FRAMES), ("edits", edits)):
        reposts = []
        for name, frame in kinds.items():
            report(name, found := framed(name, known, frame))
            reposts += found
        report(f"all {title}", reposts)
    report("same template", list(outcomes(edited("others", others, lambda id, rng: images[id]))))
    each = (framed(f"others {name}", others[n % 2 :: 2], frame) for n, (name, frame) in enumerate(FRAMES.items()))
    report("same template, in frames", list(chain(*each)))
    with Store(store) as opened:
        memes = [meme for meme in opened.memes if meme.dataset == "known"]
        read = zip(memes, opened.values(opened.features.named()["ocr"], memes), strict=True)
        words = {Path(meme.id).stem: value.details["words"] for meme, value in read}
    changed = edited("reworded", known, lambda id, rng: reworded(images[id], words[id], rng))
    report("one word changed", list(outcomes(changed)))


if __name__ == "__main__":
    main()
