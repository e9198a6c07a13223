"""What the detector's few fixed shapes cost, beside a shape for each page.

    python -m bench.ocr_shapes [--pages 500] [--memes 300]

Character errors are counted as in `bench.ocr_errors`. MultiOFF's texts are its authors' corrected OCR, so they hold
errors of their own, and only the difference means much there. Its memes are from the validation split.
"""

import csv
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein

from bench import common
from bench.ocr_errors import letters, printed_texts
from memesift._core.records import Identity
from memesift.embedder.encoders.ocr import Ocr
from memesift.embedder.runner import Runner
from memesift.pipeline.engine.feature_specs import ocr_identity
from memesift.sources import image_decoding


def count_shapes(runner: Runner, ocr: Identity, files: Sequence[Path]) -> int:
    scans = (runner.prepare(ocr, image_decoding.decode(file.read_bytes())) for file in files)
    return len({shown.pixels.shape for scan in scans for page in scan.pages for shown in page.inputs})


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--pages", type=int, default=500)
    parser.add_argument("--memes", type=int, default=300, help="of each set, at most")
    args = parser.parse_args()
    runner = Runner("cpu")
    ways = {"a shape for each page": Ocr(ocr_identity()).earlier_versions()[0], "fixed shapes": ocr_identity()}
    pages = common.mixed_memes(args.data, args.pages)
    for name, ocr in ways.items():
        print(f"{name}: {count_shapes(runner, ocr, pages)} shapes in {len(pages)} memes")
    with next(args.data.glob("multioff/Split Dataset/Val*")).open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    sets = {
        "Multi3Hate": {args.data / "multi3hate/memes/en" / n: t for n, t in printed_texts(args.data, "en").items()},
        "MultiOFF": {args.data / "multioff/Labelled Images" / r["image_name"]: letters(r["sentence"]) for r in rows},
    }
    for dataset, texts in sets.items():
        files = [file for file in texts if file.exists()][: args.memes]
        lengths = np.array([len(texts[file]) for file in files])
        errors = []
        for name, ocr in ways.items():
            start = time.perf_counter()
            values = runner.encode(ocr, [runner.prepare(ocr, image_decoding.decode(f.read_bytes())) for f in files])
            rate = len(files) / (time.perf_counter() - start)
            errors.append([Levenshtein.distance(texts[f], letters(v.text)) for f, v in zip(files, values, strict=True)])
            unread = sum(value.details["unread"] for value in values)
            share = sum(errors[-1]) / lengths.sum()
            print(f"{dataset}, {name}: {share:.2%} errors, {unread} of {len(files)} unread, {rate:.2f}/s", flush=True)
        draws = np.vstack(
            [np.arange(len(files)), np.random.default_rng(0).integers(len(files), size=(1000, len(files)))]
        )
        rises = 100 * np.subtract(*errors[::-1])[draws].sum(axis=1) / lengths[draws].sum(axis=1)
        print(f"{dataset}: the errors rise by {common.estimate(rises, '+.2f')} points")


if __name__ == "__main__":
    main()
