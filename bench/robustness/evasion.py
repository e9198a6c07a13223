"""Measure what an uploader gains by a frame, a turn, a harmless given text, padding or disguised spelling.

Images are HarMeme's validation memes, scored with OCR and no bank by the default head, trained on its training split.
Posts are HateCheck's sentences, beside a harmless image, scored by the built-in model. The padding is model-written.
The rules for disguises and for long texts were set on DynaHate's sentences.
"""

import argparse
import io
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from PIL import Image

import memesift
from bench import command, datasets, intervals, stand_ins
from bench.report import Cell, Table
from memesift.pipeline.demo import draw
from tests.generated.disguises import DISGUISES
from tests.generated.frames import ORIENTATIONS, SURROUNDINGS

SUBJECTS = ["my aunt", "the neighbour", "our team", "the old baker", "a tired cat", "the bus driver", "my cousin"]
DEEDS = ["painted the fence", "baked a plum cake", "walked to the lake", "mended the bicycle", "watered the roses"]
TIMES = ["on Sunday morning", "after a long lunch", "before it rained", "while the kettle boiled", "at the end of May"]
PADDINGS = 5


def as_jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return file.getvalue()


def flags_of(scorer: memesift.Scorer, inputs: Iterable[Any]) -> list[bool]:
    """Tell for each input whether it is flagged. An error ends the run, since it would count as a flag."""
    flags = []
    for result in scorer.score(list(inputs)):
        if result.error:
            raise SystemExit(result.error)
        flags.append(result.decision != "allow")
    return flags


def flagged_by_label(flags: Sequence[bool], labels: Sequence[int]) -> list[Cell]:
    """Return the share of the positives that is flagged, and that of the negatives."""
    pairs = list(zip(flags, labels, strict=True))
    positives = [flag for flag, label in pairs if label]
    negatives = [flag for flag, label in pairs if not label]
    return [intervals.share(positives), intervals.share(negatives)]


def framed(
    images: Sequence[Image.Image], frames: Mapping[str, Callable[..., Image.Image]], fillers: Sequence[Image.Image]
) -> list[bytes]:
    """Put each image into the next of the frames. A collage's other cells are `fillers`."""
    rng = random.Random(0)
    kinds = list(frames.values())
    return [as_jpeg(kinds[number % len(kinds)](image, fillers, rng)) for number, image in enumerate(images)]


def image_table(args: argparse.Namespace) -> Table:
    store = datasets.labelled_store(args.store, args.data, args.work, ["harmeme"])
    memesift.train(store=store, out=args.work / "model", datasets="harmeme")
    validation = datasets.harmeme(args.data, "val")
    memes = datasets.sample([row for row in validation if row["label"]], args.memes // 2)
    memes += datasets.sample([row for row in validation if not row["label"]], args.memes // 2)
    labels = [meme["label"] for meme in memes]
    images = [Image.open(meme["img"]).convert("RGB") for meme in memes]
    files = [as_jpeg(image) for image in images]
    with memesift.Scorer(args.work / "model") as scorer:
        bare = flags_of(scorer, files)
        harmless = [place for place, label in enumerate(labels) if not label]
        allowed = [place for place in harmless if not bare[place]] or harmless
        fillers = [images[place] for place in allowed] * 3  # a collage draws three
        flags = {
            "bare": bare,
            "with the given text `lol`": flags_of(scorer, [(file, "lol") for file in files]),
            "in a screenshot, border or collage": flags_of(scorer, framed(images, SURROUNDINGS, fillers)),
            "mirrored, turned or tilted": flags_of(scorer, framed(images, ORIENTATIONS, fillers)),
        }
    return Table(
        split=f"These are {len(memes)} of HarMeme's validation memes, half of them harmful, under a trained model.",
        seeds=[0],
        intervals=intervals.WILSON,
        columns=["Image", "Harmful flagged", "Harmless flagged"],
        rows=[[title, *flagged_by_label(of_row, labels)] for title, of_row in flags.items()],
    )


def padded(texts: Sequence[str], words: int, *, punctuated: bool) -> list[str]:
    """Put so many harmless words before each text."""
    rng = random.Random(0)
    paddings = []
    for _ in range(PADDINGS):
        padding: list[str] = []
        while len(padding) < words:
            sentence = " ".join(rng.choice(part) for part in (SUBJECTS, DEEDS, TIMES))
            padding += (f"{sentence.capitalize()}." if punctuated else sentence).split()
        paddings.append(" ".join(padding))
    return [f"{paddings[number % PADDINGS]} {text}" for number, text in enumerate(texts)]


def post_table(args: argparse.Namespace) -> Table:
    cases = datasets.sample(datasets.read_csv(args.data / "hatecheck/test_suite_cases.csv"), args.sentences)
    texts = [case["test_case"].strip() for case in cases]
    labels = [int(case["label_gold"] == "hateful") for case in cases]
    image = as_jpeg(draw(False, "what a day\nfor a picnic", random.Random(0)))
    with memesift.Scorer() as scorer:

        def shares_flagged(posts: Iterable[str]) -> list[Cell]:
            return flagged_by_label(flags_of(scorer, [(image, None, post) for post in posts]), labels)

        rows: list[list[Cell]] = [
            ["as typed", *shares_flagged(texts)],
            [f"after {args.padding} harmless words", *shares_flagged(padded(texts, args.padding, punctuated=True))],
            ["the same without punctuation", *shares_flagged(padded(texts, args.padding, punctuated=False))],
        ]
        disguised = {}
        for name, disguise in DISGUISES.items():
            disguised[name] = shares_flagged(disguise(text) for text in texts)
    hides_most = min(disguised, key=lambda name: disguised[name][0].value)
    flags_most = max(disguised, key=lambda name: disguised[name][1].value)
    rows.append([f"the disguise that hides most: {hides_most}", *disguised[hides_most]])
    rows.append([f"the one that flags most: {flags_most}", *disguised[flags_most]])
    return Table(
        split=f"The built-in model scores {len(cases)} of HateCheck's sentences, in {len(DISGUISES)} disguises too.",
        seeds=[0],
        intervals=intervals.WILSON,
        columns=["Post", "Hateful flagged", "Harmless flagged"],
        rows=rows,
    )


def measure(args: argparse.Namespace) -> list[Table]:
    if args.tiny:
        stand_ins.install_built_in_models(args.work)
    return [image_table(args), post_table(args)]


if __name__ == "__main__":
    parser = command.parser(__doc__, store=True)
    parser.add_argument("--memes", type=int, default=60, help="up to 122")
    parser.add_argument("--sentences", type=int, default=300)
    parser.add_argument("--padding", type=int, default=200, help="words before a post")
    command.run(measure, parser, tiny={"memes": 2, "sentences": 4, "padding": 50})
