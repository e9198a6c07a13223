"""A few harmless, generated memes in the layout of each public set, for --tiny. Red images are the positives."""

import csv
import itertools
import json
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from tests import fakes

TEMPLATES = ("cat", "dog", "kite", "boat", "tree", "lamp")
_seeds = itertools.count()


def write(data: Path) -> Path:
    """Write all the sets into the folder `data`, and return it."""
    _write_harmeme(data / "harmeme")
    _write_multioff(data / "multioff")
    _write_multi3hate(data / "multi3hate")
    _write_ordinary(data / "ordinary")
    _write_hatecheck(data / "hatecheck")
    for name in ("mimic", "dimemex"):
        rows = [_meme(data / name, f"{number}.jpg", number % 2) for number in range(16)]
        _write_csv(data / name / "labels.csv", rows)
    return data


def _meme(folder: Path, name: str, label: int) -> dict[str, object]:
    """Write a new image, and return its name, a text and its label."""
    seed = next(_seeds)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(fakes.scene(fakes.RED if label else fakes.BLUE, seed, patchy=True))
    return {"image": name, "text": f"{'rude' if label else 'kind'} {seed}", "label": label}


def _write_csv(file: Path, rows: list[dict[str, object]]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", encoding="utf-8", newline="") as opened:
        writer = csv.DictWriter(opened, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def _write_harmeme(folder: Path) -> None:
    (folder / "annotations").mkdir(parents=True)
    for split, count in (("train", 24), ("val", 4), ("test", 6)):
        lines = []
        for number in range(count):
            meme = _meme(folder / "images", f"{split}{number}.jpg", number % 2)
            labels = ["very harmful" if meme.pop("label") else "not harmful"]
            lines.append(json.dumps({"id": f"{split}{number}", **meme, "labels": labels}) + "\n")
        (folder / "annotations" / f"{split}.jsonl").write_text("".join(lines))


def _write_multioff(folder: Path) -> None:
    rows = []
    for number in range(20):
        meme = _meme(folder / "Labelled Images", f"{number}.jpg", number % 2)
        rows.append({"image_name": meme["image"], "sentence": meme["text"], "label": meme["label"]})
    _write_csv(folder / "Split Dataset" / "Training_meme_dataset.csv", rows)


def _write_multi3hate(folder: Path) -> None:
    """Write the one set whose texts are printed, so that real OCR finds some."""
    captions = []
    labels = []
    for number in range(24):
        file = folder / "memes" / "en" / f"{number}.jpg"
        meme = _meme(file.parent, file.name, number % 2)
        image = Image.open(file).resize((200, 200))
        ImageDraw.Draw(image).text((20, 10), str(meme["text"]), "white", ImageFont.load_default(32))
        image.save(file)
        captions.append({"Meme ID": number, "Template Name": TEMPLATES[number // 4], "Translation": meme["text"]})
        labels.append({"Meme ID": number, "US": meme["label"]})
    _write_csv(folder / "captions" / "en.csv", captions)
    _write_csv(folder / "final_annotations.csv", labels)


def _write_ordinary(folder: Path) -> None:
    for name, number in itertools.product(("programming", "political", "equality"), range(3)):
        _meme(folder / name, f"{number}.jpg", 0)
    for template in TEMPLATES:
        _meme(folder / "imgflip" / "templates", f"{template}.jpg", 0)
    captions = [{"template": template, "top": "what a day", "bottom": f"for a {template}"} for template in TEMPLATES]
    _write_csv(folder / "imgflip" / "captions.csv", captions)


def _write_hatecheck(folder: Path) -> None:
    cases = []
    for number in range(4):
        case = {"case_id": number, "templ_id": number, "target_ident": "robots"}
        if number % 2:
            case |= {"test_case": f"some rude words {number}", "label_gold": "hateful"}
        else:
            case |= {"test_case": f"some kind words {number}", "label_gold": "non-hateful"}
        cases.append(case)
    _write_csv(folder / "test_suite_cases.csv", cases)
