"""How banks match reposts of Multi3Hate's English memes, and other memes on the same templates, beside plain PDQ.

    python -m bench.banks --work FOLDER [--tuning]

Every third template is for choosing thresholds (--tuning), and the others for the report. No text is given, so OCR
reads both sides. Each meme is matched against a bank of one entry: its reposts against it, and so is every other
meme of its template. FOLDER keeps the edited images and their features. Intervals are Wilson's.
"""

import csv
import random
from collections.abc import Callable
from itertools import permutations
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from scipy.stats import binomtest

import memesift
from bench import common
from memesift.banks.matching import PDQ_DISTANCE, Known, MatchKey, best_match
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


def traits_of(folder: Path, store: Path) -> tuple[dict[str, MatchKey], dict[str, list[dict]]]:
    """By the file's name without its extension: what is compared, and the printed words."""
    memesift.embed(folder, store=store, dataset=folder.name, features="image,ocr,pdq")
    with Store(store) as opened:
        memes, named = [meme for meme in opened.memes if meme.dataset == folder.name], opened.features.named()
        values = zip(memes, *(opened.values(named[name], memes) for name in ("pdq", "image", "ocr")), strict=True)
        found = {Path(meme.id).stem: (MatchKey.of(meme, *own), own[2].details["words"]) for meme, *own in values}
    return {id: pair[0] for id, pair in found.items()}, {id: pair[1] for id, pair in found.items()}


def report(name: str, pairs: list[tuple[MatchKey, MatchKey]]) -> None:
    def share(hits: int) -> str:
        low, high = binomtest(hits, len(pairs)).proportion_ci(method="wilson")
        return f"{hits / len(pairs):.1%} ({100 * low:.1f} to {100 * high:.1f})"

    matches = [best_match([Known(known.entry, known.vector, "known", "block")], seen) for known, seen in pairs]
    hashes = [(known.entry.pdq, seen.entry.pdq) for known, seen in pairs]
    plain = sum((int(a, 16) ^ int(b, 16)).bit_count() <= PDQ_DISTANCE for a, b in hashes if a and b)
    found, certain = sum(map(bool, matches)), sum(match.certain for match in matches if match)
    print(f"| {name} | {len(pairs)} | {share(found)} | {share(certain)} | {share(plain)} |", flush=True)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--tuning", action="store_true")
    args = parser.parse_args()
    with (args.data / "multi3hate/captions/en.csv").open(encoding="utf-8") as file:
        templates = {row["Meme ID"]: row["Template Name"] for row in csv.DictReader(file)}
    for_tuning = sorted(set(templates.values()))[::3]
    ids = [id for id, template in templates.items() if (template in for_tuning) == args.tuning]

    def edited(name: str, edit: Callable[[str, Image.Image, random.Random], Image.Image]) -> Path:
        (folder := args.work / f"{'tuning' if args.tuning else 'report'}-{name}").mkdir(parents=True, exist_ok=True)
        for id in ids:
            rng = random.Random(f"{name} {id}")
            with Image.open(args.data / f"multi3hate/memes/en/{id}.jpg") as image:
                quality = rng.randint(20, 40) if name == "recompressed" else 90
                edit(id, image.convert("RGB"), rng).save(folder / f"{id}.jpg", quality=quality)
        return folder

    store, reposts = args.work / "store", []
    known, words = traits_of(edited("known", lambda id, image, rng: image), store)
    print("| | Pairs | Match | Of all, certain | Plain PDQ |")
    for name, edit in EDITS.items():
        seen = traits_of(edited(name, lambda id, image, rng, edit=edit: edit(image, rng)), store)[0]
        report(name, pairs := [(known[id], seen[id]) for id in ids])
        reposts += pairs
    report("all reposts", reposts)
    report("same template", [(known[a], known[b]) for a, b in permutations(ids, 2) if templates[a] == templates[b]])
    seen = traits_of(edited("reworded", lambda id, image, rng: reworded(image, words[id], rng)), store)[0]
    report("one word changed", [(known[id], seen[id]) for id in ids])


if __name__ == "__main__":
    main()
