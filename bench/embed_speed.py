"""Time `embed` beside a plain transformers loop, on the same checkpoints and images, and compare vectors.

    python -m bench.embed_speed               # the default checkpoints on HarMeme
    python -m bench.embed_speed --offline     # the same architectures with random weights, on generated JPEGs

With `--avx2`, the libraries are held to AVX2 and float32, as on a processor without AVX-512.
Both sides load their models inside the timed part. Exits with 1 if `embed` is slower or a cosine is below 0.999.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import memesift  # isort: skip  # first: it turns the other libraries' telemetry off

import numpy as np
import torch
import transformers
from PIL import Image
from sentence_transformers import SentenceTransformer

from bench import common
from memesift._core.records import Array, l2_normalise
from memesift.embedder import checkpoints
from memesift.embedder.registry import identify
from memesift.embedder.runtime import devices
from memesift.pipeline.demo import draw
from memesift.pipeline.engine.stored import whole_inputs
from memesift.store import Store
from tests.generated import random_checkpoints

Rows = list[dict[str, Any]]


def harmeme(data: Path, count: int) -> Rows:
    """Distinct images and texts only, so that the cache gives memesift no head start."""
    rows, seen = [], set()
    lines = (data / "harmeme/annotations/train.jsonl").read_text(encoding="utf-8").split("\n")[:-1]
    random.Random(0).shuffle(lines)
    for row in map(json.loads, lines):
        image = data.resolve() / "harmeme/images" / row["image"]
        if len(rows) < count and seen.isdisjoint(keys := {row["text"], image.read_bytes()}):
            seen |= keys
            label = int(row["labels"][0] != "not harmful")
            rows.append({"id": row["id"], "img": str(image), "text": row["text"], "label": label})
    return rows


def generated(folder: Path, count: int) -> Rows:
    rng, rows = random.Random(0), []
    for number in range(count):
        text = f"meme number {number}\n" + " ".join(rng.choices(["sun", "rain", "hill"], k=rng.randint(1, 12)))
        draw(number % 2 == 0, text, rng).resize((640, 640)).save(folder / f"{number}.jpg")
        rows.append({"id": str(number), "img": str(folder / f"{number}.jpg"), "text": text})
    return rows


@torch.no_grad()
def plain_loop(rows: Rows, siglip: Path, sbert: Path, device: str, batch: int) -> dict[str, Array]:
    model = transformers.AutoModel.from_pretrained(siglip).to(device).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(siglip)
    tokenizer = transformers.AutoTokenizer.from_pretrained(siglip)
    images, texts = [], []
    for start in range(0, len(rows), batch):
        part = rows[start : start + batch]
        pixels = processor(images=[Image.open(row["img"]).convert("RGB") for row in part], return_tensors="pt")
        images.append(model.get_image_features(**pixels.to(device)).pooler_output.cpu())
        lowered = [row["text"].lower() for row in part]
        tokens = tokenizer(lowered, padding="max_length", max_length=64, truncation=True, return_tensors="pt")
        texts.append(model.get_text_features(input_ids=tokens.input_ids.to(device)).pooler_output.cpu())
    sentences = SentenceTransformer(str(sbert), device=device).encode([row["text"] for row in rows])
    return {"image": torch.cat(images).numpy(), "text": torch.cat(texts).numpy(), "sbert": sentences}


def main(work: Path) -> bool:
    parser = common.parser(__doc__)
    parser.add_argument("--offline", action="store_true")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--memes", type=int, help="default: 256, or 2048 on a GPU")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--float32", action="store_true", help="as on hardware without bfloat16")
    parser.add_argument("--avx2", action="store_true")
    args = parser.parse_args()
    if args.avx2 and os.environ.get("ATEN_CPU_CAPABILITY") != "avx2":  # they are read at import
        caps = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
        return not subprocess.run([sys.executable, *sys.orig_argv[1:]], env=os.environ | caps, check=False).returncode
    device = str(devices.choose(args.device))
    count, batch = args.memes or (256 if device == "cpu" else 2048), 8 if device == "cpu" else 64
    if args.float32 or args.avx2:
        devices.has_bfloat16 = lambda device: False
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if args.offline:
        siglip = random_checkpoints.siglip(work / "siglip", tiny=False)
        sbert = random_checkpoints.sbert(work / "sbert", tiny=False)
        rows, features = generated(work, count), f"image={siglip},text={siglip},sbert={sbert}"
    else:
        siglip, sbert = (checkpoints.fetch(identify(name, None, 0)) for name in ("image", "sbert"))
        rows, features = harmeme(args.data, count), "image,text,sbert"
    (work / "memes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    plain_loop(rows[:batch], siglip, sbert, device, batch)  # imports, the disk's cache, the GPU's start

    print(f"{len(rows)} memes, {'random weights' if args.offline else 'HarMeme'}, on {common.hardware(device)}")
    ratios = []
    for turn in range(args.rounds):
        start = time.perf_counter()
        expected = plain_loop(rows, siglip, sbert, device, batch)
        middle = time.perf_counter()
        memesift.embed(work / "memes.jsonl", store=work / f"store{turn}", features=features, device=device)
        plain, ours = len(rows) / (middle - start), len(rows) / (time.perf_counter() - middle)
        ratios.append(ours / plain)
        print(f"plain loop {plain:.2f} memes/s, embed {ours:.2f} memes/s: {ratios[-1]:.2f} times")
    print(f"median: {statistics.median(ratios):.2f} times")
    with Store(work / "store0") as store:
        found = whole_inputs(store, store.features.named(), list(store.memes))
    cosines = {name: np.sum(l2_normalise(found[name]) * l2_normalise(expected[name]), axis=1) for name in found}
    for name, cosine in cosines.items():
        print(f"{name}: cosine to the plain loop, mean {cosine.mean():.5f}, least {cosine.min():.5f}")
    return statistics.median(ratios) >= 1 and all(cosine.min() >= 0.999 for cosine in cosines.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch)) else 1)
