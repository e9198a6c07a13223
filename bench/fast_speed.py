"""Time `--fast` beside plain float32 loops in one process, with every model loaded beforehand.

    python -m bench.fast_speed images                 # HarMeme images to `image` vectors
    python -m bench.fast_speed decisions --model MODEL  # bare Multi3Hate images to decisions, OCR included

The plain loop is transformers in batches of 8; for decisions also default RapidOCR, SBERT and the same head.
"""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import memesift  # isort: skip  # first: it turns the other libraries' telemetry off

import numpy as np
import torch
import transformers
from PIL import Image
from rapidocr import RapidOCR
from sentence_transformers import SentenceTransformer

from bench import common
from bench.embed_speed import harmeme
from memesift._core.records import Array, Identity, Meme
from memesift.embedder import checkpoints, registry
from memesift.embedder.runner import Runner
from memesift.heads.model import Model
from memesift.pipeline.views.whole import encode_wholes

Way = Callable[[Sequence[Path]], object]


def plain_images(folder: Path) -> Callable[[Sequence[Path]], Array]:
    model = transformers.AutoModel.from_pretrained(folder).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(folder)

    @torch.no_grad()
    def run(files: Sequence[Path]) -> Array:
        batches = ([Image.open(file).convert("RGB") for file in files[n : n + 8]] for n in range(0, len(files), 8))
        return np.vstack(
            [model.get_image_features(**processor(one, return_tensors="pt")).pooler_output for one in batches]
        )

    return run


def ours(identity: Identity) -> Way:
    runner = Runner("cpu")
    return lambda files: list(encode_wholes([Meme("", file.name, file) for file in files], [identity], None, runner))


def image_ways(image: Identity) -> dict[str, Way]:
    ways = {"plain loop": plain_images(folder := checkpoints.fetch(image))}
    try:
        wrapped = SentenceTransformer(str(folder), device="cpu")
        ways["sentence-transformers"] = lambda files: wrapped.encode(
            [Image.open(f).convert("RGB") for f in files], batch_size=8
        )
    except Exception as error:
        print(f"sentence-transformers does not take this checkpoint: {error}")
    return ways | {"exact": ours(image), "--fast": ours(registry.encoder_of(image).fast())}


def decision_ways(folder: Path) -> dict[str, Way]:
    model = Model.load(folder)
    images, ocr = (
        plain_images(checkpoints.fetch(model.features["image"])),
        RapidOCR(params={"Global.log_level": "error"}),
    )
    sbert = SentenceTransformer(str(checkpoints.fetch(model.features["sbert"])), device="cpu")

    def plain(files: Sequence[Path]) -> Array:
        texts = ["\n".join(ocr(Image.open(file).convert("RGB")).txts or ()) for file in files]
        inputs = {"image": images(files), "sbert": sbert.encode(texts), "words": np.array(texts, object)}
        return model.predict(inputs | {"stance": np.ones((len(files), 32), "f4")})  # the loop is spared that encoder

    exact, quick = (memesift.Scorer(folder, fast=on, device="cpu") for on in (False, True))
    return {
        "plain loop": plain,
        "exact": lambda files: list(exact.score(files)),
        "--fast": lambda files: list(quick.score(files)),
    }


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("what", choices=["images", "decisions"])
    parser.add_argument("--model", type=Path)
    parser.add_argument("--memes", type=int, default=32, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    count = args.memes * args.rounds + 2
    if args.what == "images":
        ways, files = (
            image_ways(registry.identify("image", None, 1)),
            [Path(r["img"]) for r in harmeme(args.data, count)],
        )
    else:
        ways = decision_ways(args.model)
        files = random.Random(0).sample(sorted((args.data / "multi3hate/memes/en").iterdir()), count)
    rates: dict[str, list[float]] = {name: [] for name in ways}
    for way in ways.values():
        way(files[-2:])
    for turn in range(args.rounds):  # each on new images, so that nothing is cached
        for name, way in ways.items():
            start = time.perf_counter()
            way(files[turn * args.memes : (turn + 1) * args.memes])
            rates[name].append(args.memes / (time.perf_counter() - start))
    for name, own in rates.items():
        ratios = np.divide(own, rates["plain loop"])
        low, middle, high = np.quantile(ratios, [0, 0.5, 1])
        print(f"{name}: {statistics.median(own):.2f}/s, {middle:.2f} times ({low:.2f} to {high:.2f})")
    print(f"{args.rounds} rounds of {args.memes}, on {common.hardware()}")


if __name__ == "__main__":
    main()
