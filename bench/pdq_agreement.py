"""Whether our PDQ gives the bits and the quality of Meta's C++, and how long each takes.

    pip install pdqhash  # its bindings, which need a C++ compiler on Linux
    python -m bench.pdq_agreement

Real images are hashed as `pdq` does, and at 128 by 128 in eight orientations, as `outlines` does. Generated ones have
random sizes from 1 to 1,024, and go through both calls. Some are striped or flat, where rounding decides bits.
"""

from collections.abc import Callable, Iterable, Iterator
from time import thread_time

import numpy as np
from PIL import Image

from bench import common
from memesift._core.records import Array
from memesift.embedder.pdq_hash import dihedral_pdq, pdq
from memesift.embedder.preprocessing import Shrink

SIDES = [1, 4, 5, 6, 63, 64, 65, 127, 128, 129, 255, 256, 257, 1024]


def generated() -> Iterator[Array]:
    rng = np.random.default_rng(0)
    for height, width in [(h, w) for h in SIDES for w in SIDES] + rng.integers(1, 1025, (100, 2)).tolist():
        blocks = Image.fromarray(rng.integers(0, 256, (9, 9, 3), np.uint8))
        pixels = np.array(blocks.resize((width, height), Image.Resampling.NEAREST))
        yield rng.integers(0, 256, pixels.shape, np.uint8)
        yield pixels
        yield pixels[..., :1].repeat(3, axis=2)  # grey
        yield np.maximum(pixels, pixels[:, ::-1])  # symmetric
        yield pixels[:1].repeat(height, axis=0)  # striped
        yield np.full_like(pixels, pixels[0, 0])  # flat


def compare(name: str, images: Iterable[Array], ours: Callable, theirs: Callable) -> None:
    same, seconds = [], {ours: 0.0, theirs: 0.0}
    for pixels in images:
        results = []
        for function in seconds:
            start = thread_time()
            results.append(function(pixels))
            seconds[function] += thread_time() - start
        same.append(all(map(np.array_equal, *results)))
    times = " | ".join(f"{1000 * total / len(same):.2f}" for total in seconds.values())
    print(f"| {name} | {len(same)} | {sum(same)} | {times} |", flush=True)


def main() -> None:
    import pdqhash

    args = common.parser(__doc__).parse_args()
    files = [file for name in common.SETS for file in sorted((args.data / name).rglob("*"))]
    files = [file for file in files if file.suffix.lower() in (".jpg", ".jpeg", ".png")]

    def real() -> Iterator[Image.Image]:
        return (Image.open(file).convert("RGB") for file in files)

    print(common.hardware())
    print("| Images | Count | Identical | Ours, ms | pdqhash, ms |\n|---|---|---|---|---|")
    compare("real", map(Shrink(1024), real()), pdq, pdqhash.compute)
    small = (np.asarray(image.resize((128, 128), Image.Resampling.BILINEAR)) for image in real())
    compare("real, eight orientations", small, dihedral_pdq, pdqhash.compute_dihedral)
    compare("generated", generated(), pdq, pdqhash.compute)
    compare("generated, eight orientations", generated(), dihedral_pdq, pdqhash.compute_dihedral)


if __name__ == "__main__":
    main()
