"""Time and peak memory of the commands on cached vectors, at HarMeme's number of rows and at ten times that.

    python -m bench.growth --store STORE

Each row has a tiny generated image. Its vectors blend those of two HarMeme memes with its label, with noise, and its
text shuffles their words. One in twenty is a near-duplicate of another. `score` takes the smaller model both times,
and then the one of its own size. Times include Python's start-up.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from bench import common
from memesift._core.records import Meme, Value, digest, l2_normalise
from memesift.embedder.registry import encoder_of
from memesift.pipeline.engine.stored import whole_inputs
from memesift.store import Store

# A child's peak memory starts from its parent's, so each command runs below a small process.
MEASURED = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "memesift", *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def generate(source: Store, folder: Path, times: int) -> None:
    """A label file, and a store that has its vectors under another dataset."""
    real, named, rng = source.memes.labelled(), source.features.named(), np.random.default_rng(0)
    features, labels = {name: named[name] for name in ("image", "sbert")}, np.array([meme.label for meme in real])
    firsts = np.tile(np.arange(len(real)), times)
    seconds = np.array([rng.choice(np.flatnonzero(labels == labels[first])) for first in firsts])
    vectors = {}
    for name, block in whole_inputs(source, features, real).items():
        noise = l2_normalise(rng.standard_normal((len(firsts), block.shape[1]), "f4"))
        made = vectors[name] = l2_normalise(block)[firsts] + 0.5 * l2_normalise(block)[seconds] + 0.4 * noise
        made[19::20] = made[18::20][: len(made[19::20])] + 0.1 * noise[19::20]
    (folder / "img").mkdir(parents=True)
    rows, memes = [], []
    for number, pair in enumerate(zip(firsts, seconds, strict=True)):
        Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype="u1")).save(file := folder / f"img/{number}.png")
        words, like = " ".join(real[one].text or "" for one in pair).split(), real[pair[0]]
        text = " ".join([*rng.permutation(words)[: len(words) // 2], str(number)])
        rows.append({"img": f"img/{file.name}", "text": text, "label": like.label, "split": like.splits[0]})
        memes.append(Meme("cache", str(number), file, digest(file.read_bytes()), text, "given"))
    (folder / "memes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    with Store(folder / "store", create=True) as store:
        for name, identity in features.items():
            store.features.name(name, identity)
            store.prompts.put(
                encoder_of(identity).for_prompts(), source.prompts.get(encoder_of(identity).for_prompts())
            )
            pairs = zip(memes, vectors[name].astype("f2"), strict=True)
            store.commit(memes, [(identity, {meme.address(identity.reads): Value(row) for meme, row in pairs})])
        store.compact()


def main(scratch: Path) -> None:
    parser = common.parser(__doc__, store=True)
    parser.add_argument("--times", type=int, default=10)
    args = parser.parse_args()
    commands = {
        "import": "embed memes.jsonl --dataset new",
        "train": "train --out model --dataset new",
        "audit": "audit --dataset new",
        "score": "score memes.jsonl --dataset new --model ../1/model --out results.jsonl",
        "score, own model": "score memes.jsonl --dataset new --model model --out results.jsonl",
    }
    for times in (1, args.times):
        with Store(args.store) as source:
            generate(source, scratch / str(times), times)
    for name, command in commands.items():
        figures = []
        for times in (1, args.times):
            start, line = time.perf_counter(), [sys.executable, "-c", MEASURED, *command.split(), "--store", "store"]
            peak = int(subprocess.check_output(line, cwd=scratch / str(times)))
            figures.append((time.perf_counter() - start, peak / 1e6))
        (short, small), (long, large) = figures
        print(f"{name}: {short:.1f} s, then {long:.1f} s ({long / short:.1f} times); {small:.2f}, then {large:.2f} GB")
    print(common.hardware())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
