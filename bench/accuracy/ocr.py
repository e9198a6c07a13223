"""Count OCR's errors on Multi3Hate's English memes, and the shapes that its detector sees.

The detector takes a few fixed shapes, which a GPU needs. The second row shows what they cost. Case and punctuation are
ignored. `--device cuda` checks the text that a GPU reads.
"""

import argparse
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from bench import command, datasets, intervals
from bench.report import Cell, Figure, Table
from memesift._core.records import Identity
from memesift.embedder.protocols import fast_form
from memesift.embedder.runner import Runner
from memesift.pipeline.engine.feature_specs import ocr_identity
from memesift.sources import image_decoding


def normalised(text: str) -> str:
    """Return the text in lower case, without punctuation, and with one space between words."""
    words = re.sub(r"[^\w\s]", "", text.replace("<sep>", " ").lower()).split()
    return " ".join(words)


def readers() -> dict[str, Identity]:
    """Return the versions of OCR that are compared, the default first."""
    default = ocr_identity()
    free_shapes = {name: value for name, value in default.options.items() if name != "shapes"}
    return {
        "the default": default,
        "a shape for each page": replace(default, options=free_shapes),
        "`--fast`": fast_form(default),
    }


def scan(runner: Runner, ocr: Identity, file: Path) -> Any:
    """Decode an image, and prepare it for OCR's networks."""
    return runner.prepare(ocr, image_decoding.decode(file.read_bytes()))


def count_shapes(runner: Runner, ocr: Identity, files: Sequence[Path]) -> int:
    """Count the distinct shapes of the detector's inputs for these images."""
    shapes = set()
    for file in files:
        for page in scan(runner, ocr, file).pages:
            shapes.update(detector_input.pixels.shape for detector_input in page.inputs)
    return len(shapes)


def measure(args: argparse.Namespace) -> list[Table]:
    memes = datasets.sample(datasets.multi3hate(args.data), args.memes)
    printed = [normalised(meme["text"]) for meme in memes]
    weights = intervals.bootstrap_weights(np.arange(len(memes)))
    lengths = weights @ [len(text) for text in printed]
    mixed = datasets.mixed_files(args.data, args.memes)
    runner = Runner(args.device)
    error_rates = []
    rows: list[list[Cell]] = []
    for title, ocr in readers().items():
        shapes = count_shapes(runner, ocr, mixed)  # which also loads the networks
        start = time.perf_counter()
        values = runner.encode(ocr, [scan(runner, ocr, Path(meme["img"])) for meme in memes])
        rate = Figure(len(memes) / (time.perf_counter() - start), ".1f")
        pairs = zip(printed, values, strict=True)
        errors = [Levenshtein.distance(text, normalised(value.text)) for text, value in pairs]
        error_rates.append(weights @ errors / lengths)
        rise = intervals.of_draws(100 * (error_rates[-1] - error_rates[0]), "+.2f") if rows else None
        unread = sum(bool(value.details["unread"]) for value in values)
        rows.append([title, intervals.of_draws(error_rates[-1], ".2%"), rise, unread, rate, shapes])
    table = Table(
        split=f"OCR reads {len(memes)} of Multi3Hate's memes. Shapes are counted in {len(mixed)} of mixed sizes.",
        seeds=[0],
        intervals="95% intervals, from a paired bootstrap over memes",
        columns=["OCR", "Wrong characters", "Points more", "Unread", "Images/s", "Shapes"],
        rows=rows,
    )
    return [table]


if __name__ == "__main__":
    parser = command.parser(__doc__)
    parser.add_argument("--memes", type=int, default=150)
    parser.add_argument("--device", default="cpu")
    command.run(measure, parser, tiny={"memes": 1})
