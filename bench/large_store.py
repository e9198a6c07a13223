"""Search in a store of a million memes with generated, clustered 768-value vectors.

    python -m bench.large_store --store NEW_FOLDER [--memes 1000000]

Vectors lie around 20,000 centres, which lie around 200 themes; two of one centre have a cosine of about 0.75. Searches
are `similar` by stored id, in a process of their own: cold, with the store's files dropped from the page cache, and
then warm, with all of them read. One meme in a hundred has the label 1. Run again, it only searches.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from memesift._core.records import Array, Identity, Meme, Value, digest, l2_normalise

IMAGE = Identity("image", "vector", "image", "generated", "generated", decoder_version=1)
QUERIES, BATCH = 200, 8192


def blocks(count: int) -> Iterator[tuple[int, Array]]:
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((200, 768), "f4")[rng.integers(200, size=20_000)] + rng.standard_normal(
        (20_000, 768), "f4"
    )
    for start in range(0, count, BATCH):
        size = min(BATCH, count - start)
        yield (
            start,
            (centres[rng.integers(len(centres), size=size)] + 0.8 * rng.standard_normal((size, 768), "f4")).astype(
                "f2"
            ),
        )


def build(folder: Path, count: int) -> None:
    from memesift.store import Store

    with Store(folder, create=True) as store:
        store.features.name("image", IMAGE)
        for start, block in blocks(count):
            memes = [
                Meme(
                    "set",
                    str(n),
                    Path(f"{n}.jpg"),
                    digest(f"image {n}"),
                    f"the words of meme {n}",
                    "given",
                    1 if n % 100 == 0 else None,
                )
                for n in range(start, start + len(block))
            ]
            values = {meme.image_hash or "": Value(row) for meme, row in zip(memes, block, strict=True)}
            store.commit(memes, [(IMAGE, values)])
        store.compact()


def truth(count: int) -> dict[str, Array]:
    """The ten nearest to each of the first memes, by brute force: among all, and among those with the label."""
    cosines, queries = np.zeros((QUERIES, count), "f4"), l2_normalise(next(blocks(count))[1][:QUERIES])
    for start, block in blocks(count):
        cosines[:, start : start + len(block)] = queries @ l2_normalise(block).T
    np.fill_diagonal(cosines, -1)
    return {
        "all": np.array([np.argpartition(-row, 10)[:10] for row in cosines]),
        "1%": 100 * np.argsort(-cosines[:, ::100])[:, :10],
    }


def searches(folder: Path) -> None:
    began = time.perf_counter()
    from memesift.embedder.runner import Runner
    from memesift.pipeline.neighbours import near
    from memesift.store import Store
    from memesift.store.find import by_id

    report = {}
    with Store(folder) as store:
        for name, label in (("all", None), ("1%", 1)):
            found, times = [], []
            for number in range(QUERIES):
                found.append(
                    [
                        int(one.id)
                        for one in near(store, by_id(store, str(number), None), 10, Runner(), "image", label).neighbours
                    ]
                )
                times.append(time.perf_counter() - began)
                began = time.perf_counter()
            report[name] = found, times
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line).split()[1]
    print(json.dumps([report, int(peak) / 1e6]))


def set_page_cache(folder: Path, *, warm: bool) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            if warm:
                while file.read(1 << 22):
                    pass
            else:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    from bench import common

    parser = common.parser(__doc__, store=True)
    parser.add_argument("--memes", type=int, default=1_000_000)
    args = parser.parse_args()
    if not args.store.exists():
        build(args.store, args.memes)
    sizes = {part.name: sum(file.stat().st_size for file in [part, *part.rglob("*")]) for part in args.store.iterdir()}
    print(", ".join(f"{name} {size / 1e9:.2f} GB" for name, size in sizes.items()))
    code = "import sys, pathlib, bench.large_store as own; own.searches(pathlib.Path(sys.argv[1]))"
    nearest = truth(args.memes)
    for state in ("cold", "warm"):
        set_page_cache(args.store, warm=state == "warm")
        report, peak = json.loads(subprocess.check_output([sys.executable, "-c", code, args.store]))
        print(f"{state}, with a peak memory of {peak:.2f} GB")
        for name, (found, times) in report.items():
            pairs = zip(found, nearest[name].tolist(), strict=True)
            recall = np.mean([len(set(ours) & set(best)) / 10 for ours, best in pairs])
            median, p95 = 1000 * np.quantile(times[1:], [0.5, 0.95])
            print(f"  {name}: first {times[0]:.2f} s, then {median:.1f} ms (95%: {p95:.1f}), recall@10 {recall:.3f}")
    print(common.hardware())


if __name__ == "__main__":
    main()
