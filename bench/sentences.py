"""How often OCR reads a harmless sentence with any ground, turn, size and aspect, and marks it unread if not.

    python -m bench.sentences [--draws 200] [--first 1000] [--fast]

Draw N has the seed N. The tests take those from 0, on smaller images, and those under 1,000 served for tuning. An image
has sides from 160 to 12,000 pixels and an aspect of up to 40. Its letters are 16 to 120 pixels high.
"""

import io
import random
from collections import Counter

from bench import common
from memesift.embedder import registry
from memesift.pipeline.engine.feature_specs import ocr_identity
from memesift.sources import image_decoding
from tests.generated.sentences import drawn, is_read


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--fast", action="store_true")
    args = parser.parse_args()
    ocr, counts = registry.load(ocr_identity(fast=args.fast), "cpu"), Counter()
    for seed in range(args.first, args.first + args.draws):
        image, sentence = drawn(random.Random(seed))
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        found = ocr.encode([ocr.preprocess(image_decoding.decode(file.getvalue()))])
        outcome = "read" if is_read(sentence, found.texts[0]) else "unread" if found.details[0]["unread"] else "lost"
        counts[outcome] += 1
        if outcome != "read":
            print(f"{seed}, {image.size}: {outcome}, {found.texts[0]!r} for {sentence!r}", flush=True)
    print(", ".join(f"{name}: {common.share(counts[name], args.draws)}" for name in ("read", "unread", "lost")))


if __name__ == "__main__":
    main()
