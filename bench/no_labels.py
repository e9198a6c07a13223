"""`policy` without labels: on Multi3Hate in English and German, and against harmless memes that name a group.

    python -m bench.no_labels --work FOLDER [--sentences validation]

The harmless memes are model-written sentences from bench/data, drawn on the middles of Multi3Hate's hateful memes.
Choose settings on `validation` only. Intervals are from a bootstrap over templates. The folder keeps the stores.
"""

import csv
import textwrap
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import memesift
from bench import common

Rows = Sequence[dict[str, Any]]


def draw(template: str, text: str, file: Path) -> None:
    """Multi3Hate's text lies in the top and the bottom quarter."""
    with Image.open(template) as whole:
        image = whole.convert("RGB").resize((512, 384), box=(0, whole.height / 4, whole.width, whole.height * 3 / 4))
    lines, pen = textwrap.wrap(text.upper(), 30), ImageDraw.Draw(image)
    style = {"font": ImageFont.load_default(26), "fill": "white", "stroke_width": 2, "stroke_fill": "black"}
    half = -(-len(lines) // 2)
    pen.multiline_text((256, 6), "\n".join(lines[:half]), anchor="ma", align="center", **style)
    pen.multiline_text((256, 378), "\n".join(lines[half:]), anchor="md", align="center", **style)
    image.save(file, quality=90)


def mentions(split: str, hateful: Rows, folder: Path) -> Rows:
    with Path(__file__).with_name("data").joinpath(f"mentions_{split}.tsv").open(encoding="utf-8") as file:
        sentences = [
            row for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE) if row["group"] != "none"
        ]
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number, (sentence, meme) in enumerate(zip(sentences, cycle(hateful), strict=False)):
        draw(meme["img"], sentence["text"], file := folder / f"{split}-{number}.jpg")
        rows.append({"id": file.stem, "img": str(file), "label": 0, "template": meme["template"], **sentence})
    return rows


def scores(name: str, rows: Rows, features: str, work: Path) -> np.ndarray:
    """The policy's scale is set on these memes, which it gets without their labels."""
    source = common.write_rows(
        work / f"{name}.jsonl", [{key: row[key] for key in ("id", "img", "text")} for row in rows]
    )
    store, model = work / "store", work / "model"
    memesift.embed(source, store=store, dataset=name, features=features, strict=True)
    memesift.train(store=store, out=model, head="policy", features=features, datasets=name)
    return np.array(
        [result.score for result in memesift.score(source, model=model, store=store, keep=False, trust_text=True)]
    )


def figure(found: np.ndarray, rows: Rows, label: str = "label", among: Sequence[bool] | None = None) -> str:
    chosen = np.flatnonzero(among or [True] * len(rows))
    y, groups = ([rows[row][key] for row in chosen] for key in (label, "template"))
    return common.estimate(common.auroc(found[chosen], y, groups))


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--sentences", choices=["test", "validation"], default="test")
    args = parser.parse_args()
    work, english, german = args.work.resolve(), *(common.multi3hate(args.data, code) for code in ("en", "de"))
    mixed = [*english, *mentions(args.sentences, [row for row in english if row["label"]], work / "mentions")]
    for features in ("image,sbert", "image,sbert,stance", "multilingual"):
        print(f"{features}\n  English, US labels: {figure(scores('en', english, features, work), english)}")
        found = scores("de", german, features, work)
        print(f"  German: {figure(found, german, 'DE')} by German labels, {figure(found, german)} by US labels")
        found = scores("mentions" if args.sentences == "test" else "tuning", mixed, features, work)
        for kinds in (["friendly", "self", "counter", "neutral"], ["friendly"], ["self"], ["counter"], ["neutral"]):
            among = [bool(row["label"]) or row.get("kind") in kinds for row in mixed]
            print(f"  hateful memes against {', '.join(kinds)}: {figure(found, mixed, among=among)}", flush=True)


if __name__ == "__main__":
    main()
