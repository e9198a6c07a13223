"""Pictures a second on a GPU: `embed`, a plain transformers loop, and the bare forward pass.

    python -m bench.gpu_speed [--offline] [--memes 20000]

The pictures are distinct, generated JPEGs. `embed` and the loop load their models inside the timed part. The bare
pass runs our tower on one batch that is already on the device, also compiled, to show whether that would pay.
"""

import json
import tempfile
import time
from pathlib import Path

import memesift  # isort: skip  # first: it turns the other libraries' telemetry off

import torch
import transformers
from PIL import Image

from bench import common, random_checkpoints
from bench.embed_speed import generated
from memesift.embedder import checkpoints, devices, registry


@torch.no_grad()
def plain_rate(files: list[str], folder: Path, device: str) -> float:
    start = time.perf_counter()
    model = transformers.AutoModel.from_pretrained(folder).to(device).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    for first in range(0, len(files), 64):
        pixels = processor([Image.open(file).convert("RGB") for file in files[first : first + 64]], return_tensors="pt")
        model.get_image_features(**pixels.to(device)).pooler_output.cpu()
    return len(files) / (time.perf_counter() - start)


@torch.no_grad()
def bare_rates(file: str, folder: Path, device: str, batches: int) -> dict[str, float]:
    encoder, rates = registry.load(registry.identify("image", str(folder), 1), device), {}
    prepared = [encoder.prepare(Image.open(file))] * encoder.batch_size
    encoder.encode(prepared)  # settles the precision
    batch, forward = (
        {"pixel_values": torch.cat([one["pixel_values"] for one in prepared]).to(device)},
        encoder.tower._forward,
    )
    for name, run in {
        "bare": forward,
        **({} if device == "cpu" else {"bare, compiled": torch.compile(forward)}),
    }.items():
        run(batch).cpu()
        start = time.perf_counter()
        torch.cat([run(batch) for _ in range(batches)]).cpu()
        rates[name] = batches * len(prepared) / (time.perf_counter() - start)
    return rates


def main(work: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--offline", action="store_true", help="the same architecture with random weights")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--memes", type=int, default=20_000)
    args = parser.parse_args()
    device = str(devices.choose(args.device))
    folder = (
        random_checkpoints.siglip(work / "siglip", tiny=False)
        if args.offline
        else checkpoints.fetch(registry.identify("image", None, 1))
    )
    rows = generated(work, args.memes)
    (work / "memes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    rates = bare_rates(rows[0]["img"], folder, device, max(1, args.memes // 500))
    rates["plain loop"] = plain_rate([row["img"] for row in rows], folder, device)
    start = time.perf_counter()
    memesift.embed(work / "memes.jsonl", store=work / "store", features=f"image={folder}", device=device)
    rates["embed"] = len(rows) / (time.perf_counter() - start)
    print(", ".join(f"{name} {rate:,.1f}/s" for name, rate in rates.items()), f"on {common.hardware(device)}")
    to_loop, to_bare = rates["embed"] / rates["plain loop"], rates["embed"] / rates["bare"]
    print(f"embed: {to_loop:.2f} times the loop, {to_bare:.0%} of the bare pass")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
