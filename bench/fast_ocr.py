"""What the fast OCR reads, beside RapidOCR with its defaults.

    python -m bench.fast_ocr [--memes N]

Character errors are on Multi3Hate's English memes, as in bench.ocr_errors. Words are those that the default reads
in MultiOFF's test images, counted with repeats. The default often runs words together, so the second figure also
counts those that we read apart. The settings were chosen on the German memes and on MultiOFF's training images.
"""

import csv
import random
from collections import Counter
from pathlib import Path

import memesift  # noqa: F401  # isort: skip  # first: it turns the other libraries' telemetry off

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidocr import RapidOCR

from bench import common
from bench.ocr_errors import letters
from memesift.embedder import registry
from memesift.pipeline.engine.feature_specs import ocr_identity
from memesift.sources import image_decoding


def runs(text: str, most: int) -> Counter[str]:
    """Its words, and runs of up to `most` of them without their spaces."""
    words = text.split()
    return Counter("".join(words[at : at + n]) for n in range(1, most + 1) for at in range(len(words) - n + 1))


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--memes", type=int, default=100, help="of each set, at random")
    args, rng = parser.parse_args(), np.random.default_rng(0)
    default = RapidOCR(params={"Global.log_level": "error"})
    quick = registry.load(ocr_identity(fast=True), "cpu")

    def rows(name: str) -> list[dict[str, str]]:
        with (args.data / name).open(encoding="utf-8", newline="") as file:
            return random.Random(0).sample(every := list(csv.DictReader(file)), min(len(every), args.memes))

    def read(files: list[Path]) -> tuple[list[str], list[str]]:
        shown = [image_decoding.decode(image_decoding.read(file)) for file in files]
        ours = list(map(letters, quick.encode(list(map(quick.preprocess, shown))).texts))
        return [letters(" ".join(default(image).txts or ())) for image in shown], ours

    def share(parts: list[int], wholes: list[int]) -> str:
        draws = np.vstack([np.arange(len(parts)), rng.integers(len(parts), size=(1000, len(parts)))])
        return common.estimate(np.array(parts)[draws].sum(axis=1) / np.array(wholes)[draws].sum(axis=1), ".2%")

    memes = rows("multi3hate/captions/en.csv")
    truth = [letters(row["Translation"]) for row in memes]
    both = read([args.data / f"multi3hate/memes/en/{row['Meme ID']}.jpg" for row in memes])
    for name, texts in zip(("default", "--fast"), both, strict=True):
        print(f"{name}: {share(list(map(Levenshtein.distance, truth, texts)), list(map(len, truth)))} character errors")
    shots = rows("multioff/Split Dataset/Testing_meme_dataset.csv")
    theirs, ours = read([args.data / "multioff/Labelled Images" / row["image_name"] for row in shots])
    for name, most in (("as they are", 1), ("or split into several", 6)):
        found = [(runs(one, 1) & runs(other, most)).total() for one, other in zip(theirs, ours, strict=True)]
        print(f"--fast finds {share(found, [len(one.split()) for one in theirs])} of the default's words, {name}")


if __name__ == "__main__":
    main()
