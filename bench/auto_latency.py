"""How long `auto` with 50,000 labels takes for one meme, and for its cached explanation.

    python -m bench.auto_latency

The vectors are random, and the encoders are left out. Medians of 30 distinct memes.
"""

import statistics
import time

import numpy as np

from bench import common
from memesift.explain.shapley import FeatureGroup, explain_groups
from memesift.heads.auto.head import Auto
from memesift.heads.head import take


def main() -> None:
    rng, count = np.random.default_rng(0), 50_000
    words = np.array([" ".join(map(str, rng.zipf(1.3, 20) % 30_000)) for _ in range(count + 30)], dtype=object)
    sizes = {"image": 768, "sbert": 384}
    inputs = {name: rng.standard_normal((count + 30, d), "f4") for name, d in sizes.items()} | {"words": words}
    head = Auto().fit(take(inputs, np.arange(count)), rng.integers(2, size=count))
    groups = [
        FeatureGroup("image", "image", {"image": None}),
        FeatureGroup("text", "text", {"sbert": None, "words": None}),
    ]
    background = take(inputs, np.arange(32))
    calls = {
        "one meme": head.logits,
        "with --explain": lambda meme: (
            head.logits(meme),
            explain_groups(lambda rows: head.logits(rows)[:, 1], groups, meme, background),
        ),
    }
    for title, call in calls.items():
        seconds = []
        head.weights_ = dict(head.weights_)  # drops the cached kernel rows
        for row in range(count, count + 30):
            meme, start = take(inputs, np.array([row])), time.perf_counter()
            call(meme)
            seconds.append(time.perf_counter() - start)
        print(f"{title}: {1000 * statistics.median(seconds):.0f} ms")
    print(common.hardware())


if __name__ == "__main__":
    main()
