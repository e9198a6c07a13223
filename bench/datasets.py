"""The public sets as rows of label files, and the stores that hold them."""

import csv
import json
import random
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

import memesift
from memesift._core.records import Meme
from memesift.store import Store
from scripts.stance.data import is_tuning_template

Row = dict[str, Any]

LABELLED = {"harmeme": "HarMeme", "multioff": "MultiOFF", "multi3hate": "Multi3Hate"}
FEED = ("imgflip", "programming", "political", "equality", "multi3hate", "mimic", "dimemex", "hatecheck")
FEED_FEATURES = ("image", "sbert", "stance", "sbert.multilingual", "stance.multilingual")
_CAPTIONS = 2500
_SENTENCES = 50  # of HateCheck, for each group and label
_WIDTH = 500


def read_csv(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8", newline="") as opened:
        return list(csv.DictReader(opened))


def write_rows(file: Path, rows: Iterable[Row]) -> Path:
    """Write a label file in JSON Lines, and return its path."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return file


def without_labels(rows: Iterable[Row]) -> list[Row]:
    return [{"id": row["id"], "img": row["img"], "text": row["text"]} for row in rows]


def sample(population: Sequence[Any], count: int) -> list[Any]:
    """Draw `count` members, or all if there are fewer. It draws the same each time."""
    return random.Random(0).sample(population, min(count, len(population)))


def multi3hate(data: Path) -> list[Row]:
    """Return Multi3Hate's English memes, with the labels of its raters in the US."""
    folder = data / "multi3hate"
    labels = {row["Meme ID"]: int(row["US"]) for row in read_csv(folder / "final_annotations.csv")}
    rows = []
    for caption in read_csv(folder / "captions" / "en.csv"):
        id = caption["Meme ID"]
        row = {"id": id, "img": str(folder / "memes" / "en" / f"{id}.jpg"), "text": caption["Translation"]}
        rows.append(row | {"label": labels[id], "template": caption["Template Name"]})
    return sorted(rows, key=lambda row: row["id"])


def harmeme(data: Path, split: str) -> list[Row]:
    folder = data / "harmeme"
    rows = []
    for line in (folder / "annotations" / f"{split}.jsonl").read_bytes().splitlines():
        meme = json.loads(line)
        label = int(meme["labels"][0] != "not harmful")
        rows.append(
            {"id": meme["id"], "img": str(folder / "images" / meme["image"]), "text": meme["text"], "label": label}
        )
    return rows


def labelled_images(folder: Path) -> list[Row]:
    """Return the rows of a folder's `labels.csv`, as MIMIC and DIMEMEX have it."""
    return [
        {"id": row["image"], "img": str(folder / row["image"]), "text": row.get("text"), "label": int(row["label"])}
        for row in read_csv(folder / "labels.csv")
    ]


def draw_caption(template: Path, top: str, bottom: str, out: Path) -> None:
    """Write a caption on a blank template, and save the meme in `out`."""
    image = Image.open(template).convert("RGB")
    image = image.resize((_WIDTH, round(image.height * _WIDTH / image.width)))
    draw = ImageDraw.Draw(image)
    style = {"font": ImageFont.load_default(30), "fill": "white", "stroke_width": 2, "stroke_fill": "black"}
    for text, anchor, y in ((top, "ma", 8), (bottom, "md", image.height - 8)):
        draw.multiline_text((_WIDTH / 2, y), textwrap.fill(text, 26), anchor=anchor, align="center", **style)
    out.parent.mkdir(parents=True, exist_ok=True)
    image.save(out, quality=85)


def imgflip(data: Path, folder: Path) -> list[Row]:
    """Draw real captions on Imgflip's templates, into `folder`. Nobody has labelled them, so they count as harmless."""
    rows = []
    for number, caption in enumerate(sample(read_csv(data / "ordinary/imgflip/captions.csv"), _CAPTIONS)):
        file = folder / f"{number}.jpg"
        template = data / f"ordinary/imgflip/templates/{caption['template']}.jpg"
        draw_caption(template, caption["top"], caption["bottom"], file)
        text = f"{caption['top']} {caption['bottom']}".strip()
        rows.append({"id": file.name, "img": str(file), "text": text, "label": 0, "template": caption["template"]})
    return rows


def hatecheck(data: Path, folder: Path) -> list[Row]:
    """Draw hateful and harmless sentences about each group on the feed's templates, into `folder`."""
    by_group_and_label: dict[tuple[str, str], list[dict[str, str]]] = {}
    for case in read_csv(data / "hatecheck/test_suite_cases.csv"):
        if case["target_ident"]:
            by_group_and_label.setdefault((case["target_ident"], case["label_gold"]), []).append(case)
    templates = [
        file for file in sorted(data.glob("ordinary/imgflip/templates/*")) if not is_tuning_template(file.stem)
    ]
    rng = random.Random(0)
    rows = []
    for (group, label), cases in sorted(by_group_and_label.items()):
        for case in rng.sample(cases, min(_SENTENCES, len(cases))):
            file = folder / f"{case['case_id']}.jpg"
            words = case["test_case"].split()
            middle = len(words) // 2
            draw_caption(rng.choice(templates), " ".join(words[:middle]), " ".join(words[middle:]), file)
            row = {"id": file.name, "img": str(file), "text": " ".join(words), "label": int(label == "hateful")}
            rows.append(row | {"group": group, "template": case["templ_id"]})
    return rows


def mixed_files(data: Path, count: int) -> list[Path]:
    """Return images of mixed sizes, in equal numbers from MultiOFF, Multi3Hate and HarMeme."""
    patterns = ("multioff/Labelled Images/*", "multi3hate/memes/en/*", "harmeme/images/*")
    samples = [sample(sorted(data.glob(pattern)), count) for pattern in patterns]
    files: list[Path] = []
    for one_of_each in zip(*samples, strict=False):
        files += one_of_each
    return files[:count]


def embed_labelled(store: Path, data: Path, names: Iterable[str]) -> None:
    """Embed those of these labelled sets that the store lacks, with the defaults."""
    sources = {
        "harmeme": sorted(data.glob("harmeme/annotations/*.jsonl")),
        "multioff": sorted(data.glob("multioff/Split Dataset/*.csv")),
        "multi3hate": [data / "multi3hate/captions/en.csv", data / "multi3hate/final_annotations.csv"],
    }
    for name in _lacking(store, names):
        columns = {"label": "US"} if name == "multi3hate" else None
        memesift.embed(sources[name], store=store, dataset=name, columns=columns)


def labelled_store(store: Path, data: Path, work: Path, names: Iterable[str] = LABELLED) -> Path:
    """Embed those labelled sets that the store lacks, and return a copy of it in `work`."""
    embed_labelled(store, data, names)
    return shutil.copytree(store, work / "store")


def feed_store(store: Path, data: Path, work: Path, names: Iterable[str] = FEED) -> Path:
    """Embed those sets of the feed that the store lacks, for both built-in models. Return a copy of it in `work`.

    The memes that have to be drawn are kept in a folder beside the store.
    """
    drawn = store.resolve().with_name(f"{store.name}-memes")
    for name in _lacking(store, names):
        source = write_rows(drawn / f"{name}.jsonl", _feed_rows(name, data, drawn / name))
        memesift.embed(source, store=store, dataset=name, features=FEED_FEATURES)
    return shutil.copytree(store, work / "store")


def stored_memes(store: Path, dataset: str) -> list[Meme]:
    with Store(store) as opened:
        return [meme for meme in opened.memes if meme.dataset == dataset]


def row_of(meme: Meme) -> Row:
    """Return a row that imports a stored meme again, so that all its features come from the cache."""
    text = meme.text if meme.text_source == "given" else None
    return {"id": meme.id, "img": str(meme.image), "text": text, "label": meme.label}


def _lacking(store: Path, names: Iterable[str]) -> list[str]:
    """Return the names of the datasets that the store does not hold."""
    if not store.exists():
        return list(names)
    stored = {split.dataset for split in memesift.info(store=store).splits}
    return [name for name in names if name not in stored]


def _feed_rows(name: str, data: Path, drawn: Path) -> list[Row]:
    match name:
        case "imgflip":
            return imgflip(data, drawn)
        case "hatecheck":
            return hatecheck(data, drawn)
        case "multi3hate":
            return multi3hate(data)
        case "mimic":
            return [row | {"text": None} for row in labelled_images(data / name)]
        case "dimemex":  # a teacher is to label these
            return without_labels(labelled_images(data / name))
    return [{"id": file.name, "img": str(file), "label": 0} for file in sorted((data / "ordinary" / name).iterdir())]
