"""Read Multi3Hate with OCR's two runtimes: whether torch gives ONNX Runtime's text, their errors, and their speed.

    python -m bench.ocr_runtimes [--device cuda]

Character errors are counted as in `bench.ocr_errors`. Exits with 1 if fewer than 98% of the texts are the same, or if
torch makes more errors.
"""

import sys
import time

from PIL import Image
from rapidfuzz.distance import Levenshtein

from bench import common
from bench.ocr_errors import letters, printed_texts
from memesift.embedder.ocr import networks
from memesift.embedder.ocr.torch_networks import TorchNetworks
from memesift.embedder.runner import Runner
from memesift.embedder.runtime import devices
from memesift.pipeline.engine.feature_specs import ocr_identity


def main() -> bool:
    parser = common.parser(__doc__)
    parser.add_argument("--device", default="auto", help="for torch")
    parser.add_argument("--language", default="en", choices=["en", "de"])
    args = parser.parse_args()
    device, ocr = devices.choose(args.device), ocr_identity()
    printed = printed_texts(args.data, args.language)
    images = [Image.open(args.data / "multi3hate/memes" / args.language / name).convert("RGB") for name in printed]
    runtimes = {
        "ONNX Runtime": lambda files, *_, **__: networks.OnnxNetworks(files),
        f"torch on {device}": lambda files, *_, **__: TorchNetworks(files, device),
    }
    texts, errors = [], []
    for name, networks.load in runtimes.items():
        runner = Runner("cpu")
        pages = [runner.prepare(ocr, image) for image in images]
        start = time.perf_counter()
        texts.append([value.text for value in runner.encode(ocr, pages)])
        rate = len(pages) / (time.perf_counter() - start)
        errors.append(sum(map(Levenshtein.distance, printed.values(), map(letters, texts[-1]))))
        print(f"{name}: {rate:.1f} images/s, {errors[-1]} errors in {sum(map(len, printed.values()))} characters")
    same = sum(one == other for one, other in zip(*texts, strict=True))
    print(f"the same text for {same} of {len(images)} memes, {same / len(images):.1%}. {common.hardware(str(device))}")
    return same >= 0.98 * len(images) and errors[1] <= errors[0]


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
