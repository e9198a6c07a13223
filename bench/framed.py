"""How often HarMeme's validation memes are flagged in a frame, against bare, with no bank.

    python -m bench.framed --store STORE --work FOLDER [--tuning]

STORE is that of `bench.prepare`, and is only read. The default model is trained on HarMeme's training split. No text is
given. A collage's other cells are harmless memes that the model allows. --tuning takes training memes instead, which
the model then leaves out. Each meme is put into half of the frames. Intervals are a paired bootstrap over memes.
"""

import random
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import memesift
from bench import common
from memesift.store import Store
from tests.generated.frames import FRAMES


def main() -> None:
    parser = common.parser(__doc__, store=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--tuning", action="store_true")
    args = parser.parse_args()
    work = args.work / ("tuning" if args.tuning else "report")
    store, model = work / "store", work / "model"
    with Store(args.store) as opened:
        every = [meme for meme in opened.memes if meme.dataset == "harmeme"]
    memes = [meme for meme in every if ("train" if args.tuning else "val") in meme.splits]
    memes = random.Random(0).sample(memes, 80) if args.tuning else memes
    if not model.exists():  # without them, so that its threshold has not seen them either
        shutil.copytree(args.store, store)
        memesift.forget([meme.id for meme in memes], store=store, dataset="harmeme")
        memesift.train(store=store, out=model, datasets="harmeme")
    images, harmful = [Image.open(meme.image).convert("RGB") for meme in memes], np.array([m.label == 1 for m in memes])

    def flagged(name: str, framed: dict[int, Image.Image]) -> np.ndarray:
        """NaN for the other memes."""
        (folder := work / name).mkdir(exist_ok=True)
        for number, image in framed.items():
            image.save(folder / f"{number:03}.jpg", quality=90)
        results = memesift.score([folder / f"{number:03}.jpg" for number in framed], model=model, store=store)
        found = np.full(len(images), np.nan)
        found[list(framed)] = [result.decision != "allow" for result in results]
        return found

    bare = flagged("bare", dict(enumerate(images)))
    beside = [image for image, own, label in zip(images, bare, harmful, strict=True) if not own and not label]
    rng = np.random.default_rng(0)
    positives, negatives = (
        np.vstack([rows, rng.choice(rows, (2000, len(rows)))]) for rows in map(np.flatnonzero, (harmful, ~harmful))
    )
    print(f"bare: {bare[harmful].mean():.1%} of {harmful.sum()} harmful, {bare[~harmful].mean():.1%} of the others")
    print("| | Harmful: flagged, times as often | Harmless: points more |")

    def report(name: str, found: np.ndarray) -> None:
        ratio = np.nansum(found[positives], axis=1) / np.nansum((bare + 0 * found)[positives], axis=1)
        more = 100 * np.nanmean((found - bare)[negatives], axis=1)
        print(f"| {name} | {common.estimate(ratio, '.2f')} | {common.estimate(more, '+.1f')} |", flush=True)

    each, by_label = [], np.argsort(harmful, kind="stable").tolist()
    for turn, (name, frame) in enumerate(FRAMES.items()):
        framed = {n: frame(images[n], beside, random.Random(f"{name} {n}")) for n in by_label[turn % 2 :: 2]}
        each.append(flagged(name, framed))
        report(name, each[-1])
    report("all", np.nanmean(each, axis=0))


if __name__ == "__main__":
    main()
