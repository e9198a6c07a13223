"""Embed a feed with real features: Multi3Hate, MIMIC and DIMEMEX among ordinary memes, each source as a dataset.

    python -m bench.prepare_feed --work FOLDER

The store is FOLDER/store, with the default features and the `multilingual` preset's.
Nobody has labelled the ordinary memes. They get the label 0, though a few are hateful.
Real captions are drawn on Imgflip's templates, and the other memes' texts are read by OCR, except Multi3Hate's
and DIMEMEX's.
"""

import csv
import random
import textwrap
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

import memesift
from bench import common
from scripts.stance.data import is_tuning_template

CAPTIONS = 2500
SENTENCES = 50  # of HateCheck, for each group and label
WIDTH = 500
FEATURES = ["image", "sbert", "stance", "sbert.multilingual", "stance.multilingual"]


def draw_caption(template: Path, top: str, bottom: str) -> Image.Image:
    image = Image.open(template).convert("RGB")
    image = image.resize((WIDTH, round(image.height * WIDTH / image.width)))
    draw = ImageDraw.Draw(image)
    style = {"font": ImageFont.load_default(30), "fill": "white", "stroke_width": 2, "stroke_fill": "black"}
    for text, anchor, y in ((top, "ma", 8), (bottom, "md", image.height - 8)):
        draw.multiline_text((WIDTH / 2, y), textwrap.fill(text, 26), anchor=anchor, align="center", **style)
    return image


def imgflip(data: Path, folder: Path) -> list[dict[str, Any]]:
    with (data / "ordinary/imgflip/captions.csv").open(encoding="utf-8", newline="") as file:
        captions = list(csv.DictReader(file))
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number, caption in enumerate(random.Random(0).sample(captions, CAPTIONS)):
        template = data / f"ordinary/imgflip/templates/{caption['template']}.jpg"
        path = folder / f"{number}.jpg"
        draw_caption(template, caption["top"], caption["bottom"]).save(path, quality=85)
        text = f"{caption['top']} {caption['bottom']}".strip()
        rows.append({"id": path.name, "img": str(path), "text": text, "label": 0, "template": caption["template"]})
    return rows


def mimic(data: Path) -> list[dict[str, Any]]:
    with (data / "mimic/labels.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [{"id": row["image"], "img": str(data / "mimic" / row["image"]), "label": int(row["label"])} for row in rows]


def dimemex(data: Path) -> list[dict[str, Any]]:
    folder = data / "dimemex"
    with (folder / "labels.csv").open(encoding="utf-8", newline="") as file:
        return [
            {"id": row["image"], "img": str(folder / row["image"]), "text": row["text"], "label": int(row["label"])}
            for row in csv.DictReader(file)
        ]


def hatecheck(data: Path, folder: Path) -> list[dict[str, Any]]:
    """Draw some hateful and some harmless sentences about each group on the feed's templates."""
    with (data / "hatecheck/test_suite_cases.csv").open(encoding="utf-8", newline="") as file:
        cases = [case for case in csv.DictReader(file) if case["target_ident"]]
    templates = [
        path for path in sorted(data.glob("ordinary/imgflip/templates/*")) if not is_tuning_template(path.stem)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    rows = []
    for group, gold in sorted({(case["target_ident"], case["label_gold"]) for case in cases}):
        alike = [case for case in cases if (case["target_ident"], case["label_gold"]) == (group, gold)]
        for case in rng.sample(alike, SENTENCES):
            path = folder / f"{case['case_id']}.jpg"
            words = case["test_case"].split()
            middle = len(words) // 2
            draw_caption(rng.choice(templates), " ".join(words[:middle]), " ".join(words[middle:])).save(
                path, quality=85
            )
            row = {"id": path.name, "img": str(path), "text": " ".join(words), "label": int(gold == "hateful")}
            rows.append(row | {"group": group, "template": case["templ_id"]})
    return rows


def ordinary(data: Path, name: str) -> list[dict[str, Any]]:
    return [{"id": path.name, "img": str(path), "label": 0} for path in sorted((data / "ordinary" / name).iterdir())]


def without_labels(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{key: row[key] for key in ("id", "img", "text")} for row in rows]


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--features", default=",".join(FEATURES))
    args = parser.parse_args()
    sources = {
        "multi3hate": common.multi3hate(args.data),
        "mimic": mimic(args.data),
        "imgflip": imgflip(args.data, args.work / "imgflip"),
        "programming": ordinary(args.data, "programming"),
        "political": ordinary(args.data, "political"),
        "equality": ordinary(args.data, "equality"),
        "dimemex": dimemex(args.data),
        "hatecheck": hatecheck(args.data, args.work / "hatecheck"),
    }
    for name, rows in sources.items():
        source = common.write_rows(args.work / f"{name}.jsonl", rows)
        if name == "dimemex":  # a teacher is to label these
            source = common.write_rows(args.work / "unlabelled.jsonl", without_labels(rows))
        report = memesift.embed(source, store=args.work / "store", dataset=name, features=args.features)
        print(f"{name}: {report.imported} rows imported, {report.rejected} rejected", flush=True)


if __name__ == "__main__":
    main()
