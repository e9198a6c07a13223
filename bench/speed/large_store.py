"""Time `similar` in a store of a million memes with generated 768-value vectors, and check its recall.

Vectors lie around 20,000 centres, which lie around 200 themes. Two of one centre have a cosine of about 0.75, so real
recall may be lower. Searches are by stored id, with the store's files in the page cache.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import memesift
from bench import command, intervals
from bench.intervals import Array
from bench.report import Cell, Figure, Table
from memesift._core.records import Identity, Meme, Value, digest, l2_normalise
from memesift.store import Store

IMAGE = Identity(
    encoder="image", kind="vector", reads="image", revision="generated", checkpoint="generated", decoder_version=1
)
BLOCK = 8192
LABELLED_EVERY = 100
K = 10


def vector_blocks(count: int) -> Iterator[tuple[int, Array]]:
    """Yield the first row of each block, and its (n, 768) vectors. They are the same each time."""
    rng = np.random.default_rng(0)
    themes = rng.standard_normal((200, 768), "f4")
    centre_count = min(20_000, count)
    centres = themes[rng.integers(len(themes), size=centre_count)] + rng.standard_normal((centre_count, 768), "f4")
    for start in range(0, count, BLOCK):
        size = min(BLOCK, count - start)
        vectors = centres[rng.integers(len(centres), size=size)] + 0.8 * rng.standard_normal((size, 768), "f4")
        yield start, vectors.astype("f2")


def build(folder: Path, count: int) -> None:
    """Write the store directly, since there are no image files to embed."""
    with Store(folder, create=True) as store:
        store.features.name("image", IMAGE)
        for start, block in vector_blocks(count):
            memes = []
            values = {}
            for number, vector in enumerate(block, start):
                meme = Meme(
                    dataset="set",
                    id=str(number),
                    image=Path(f"{number}.jpg"),
                    image_hash=digest(f"image {number}"),
                    text=f"the words of meme {number}",
                    text_source="given",
                    label=None if number % LABELLED_EVERY else 1,
                )
                memes.append(meme)
                values[meme.image_hash] = Value(vector)
            store.commit(memes, [(IMAGE, values)])
        store.compact()


def exact_cosines(count: int, queries: int) -> Array:
    """Return (queries, count): the cosines of the first memes to all. That of a meme to itself is -1."""
    _, first_block = next(vector_blocks(count))
    query_vectors = l2_normalise(first_block[:queries])
    cosines = np.zeros((queries, count), "f4")
    for start, block in vector_blocks(count):
        cosines[:, start : start + len(block)] = query_vectors @ l2_normalise(block).T
    np.fill_diagonal(cosines, -1)
    return cosines


def search_row(store: Path, cosines: Array, label: int | None) -> list[Cell]:
    """Return the seconds of a call with one query, the milliseconds of each further query, and the recall."""
    ids = [str(number) for number in range(len(cosines))]
    options = {"store": store, "k": K, "by": "image", "label": label}
    first = min(command.seconds_of(memesift.similar, ids[0], **options) for _ in range(2))
    start = time.perf_counter()
    neighbours = memesift.similar(ids, **options).neighbours
    further = (time.perf_counter() - start - first) / (len(ids) - 1)
    returned = {(int(neighbour.query), int(neighbour.id)) for neighbour in neighbours}
    step = LABELLED_EVERY if label else 1
    hits = []
    for query, row in enumerate(cosines):
        nearest = step * np.argpartition(-row[::step], K)[:K]
        hits += [(query, number) in returned for number in nearest.tolist()]
    return [Figure(first, ".2f"), Figure(1000 * further, ".1f"), intervals.share(hits)]


def measure(args: argparse.Namespace) -> list[Table]:
    store = args.work / "store"
    seconds = command.seconds_of(build, store, args.memes)
    gigabytes = sum(file.stat().st_size for file in store.rglob("*")) / 1e9
    cosines = exact_cosines(args.memes, args.queries)
    table = Table(
        split=(
            f"The store has {args.memes:,} generated memes in {gigabytes:.1f} GB, and took {seconds:.0f} s to write. "
            f"There are {args.queries} searches."
        ),
        seeds=[0],
        intervals=intervals.WILSON,
        columns=["`similar`", "Seconds with opening", "Milliseconds for each further search", f"Recall@{K}"],
        rows=[
            ["among all", *search_row(store, cosines, label=None)],
            ["with a filter that keeps 1%", *search_row(store, cosines, label=1)],
        ],
    )
    return [table]


if __name__ == "__main__":
    parser = command.parser(__doc__)
    parser.add_argument("--memes", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=200)
    command.run(measure, parser, tiny={"memes": 1200, "queries": 3})
