"""Whether taking away what an explanation names lowers the logit more than taking away something else.

    python -m bench.faithfulness --store STORE --method shap
    python -m bench.faithfulness --store STORE --method ig

The default head is trained on HarMeme, and explains 40 validation memes that it flags. The top fifth of the words
and the top fifth of the regions are then removed, in a way that neither explainer uses: words become "something",
and regions flat grey. Each control removes as many words at random, and the same shape at a random place.
The interval is from a bootstrap over memes. It also times the explanations, after a first one that loads all.
"""

import random
import resource
import statistics
import sys
import tempfile
import time

import numpy as np
from PIL import Image

import memesift
from bench import common
from memesift._core.records import Array
from memesift.embedder.runner import Runner
from memesift.heads.model import Model
from memesift.pipeline.attribution.explainer import Explainer, Explanation
from memesift.pipeline.attribution.instance import Instance, Perturbations
from memesift.pipeline.training import selection
from memesift.store import Store

CONTROLS = 4


def top_fifth(values: list[float]) -> Array:
    return np.argsort(values)[::-1][: max(1, round(len(values) / 5))]


def drops(instance: Instance, found: Explanation, rng: np.random.Generator) -> tuple[float, float]:
    """How far the logit falls without the top parts, and on average without the controls."""
    parts, words = instance.parts, top_fifth([word.value for word in found.words])
    holes = [np.isin(parts.area_of_pixel, top_fifth([region.value for region in found.regions]))]
    holes += [np.roll(holes[0], rng.integers(holes[0].shape), (0, 1)) for _ in range(CONTROLS)]
    gone = [words, *(rng.permutation(len(parts.spans))[: len(words)] for _ in range(CONTROLS))]

    def image(number: int) -> Image.Image:
        return Image.composite(Image.new("RGB", parts.image.size, "grey"), parts.image, Image.fromarray(holes[number]))

    def text(number: int) -> str:
        changed = parts.text
        for start, end in sorted((parts.spans[place] for place in gone[number]), reverse=True):
            changed = f"{changed[:start]}something{changed[end:]}"
        return changed

    fallen = found.logit - Perturbations(instance, image, text, (None, None)).logits(
        [(n, n) for n in range(len(holes))]
    )
    return fallen[0], fallen[1:].mean()


def main(model: str) -> None:
    parser = common.parser(__doc__, store=True)
    parser.add_argument("--method", choices=["shap", "ig"], required=True)
    parser.add_argument("--memes", type=int, default=40)
    args = parser.parse_args()
    memesift.train(store=args.store, out=model, features=common.DEFAULT, datasets="harmeme")
    rng, pairs, found, seconds = np.random.default_rng(0), [], [], {"cached": [], args.method: []}
    with Store(args.store) as store:
        explainer = Explainer(Model.load(model), store, Runner("cpu"))
        memes = selection.in_split(selection.memes_of(store, ["harmeme"]), "val")[1]
        flagged = [meme for meme in memes if explainer(meme.whole(), "cached", neighbours=0).decision != "allow"]
        for meme in random.Random(0).sample(flagged, args.memes):
            for method, times in seconds.items():
                start = time.perf_counter()
                explanation = explainer(meme.whole(), method, neighbours=0)
                times.append(time.perf_counter() - start)
            found.append(explanation)
            pairs.append(drops(explainer.instance(meme.whole()), explanation, rng))
            print(
                f"{meme.id}: {pairs[-1][0]:+.2f} against {pairs[-1][1]:+.2f}, {times[-1]:.0f} s",
                explanation.convergence or "",
                flush=True,
            )
    means = np.array([np.mean(pairs, axis=0), *(rng.choice(pairs, len(pairs)).mean(axis=0) for _ in range(1000))])
    print(f"{len(pairs)} memes: the logit falls by {means[0, 0]:.2f}, and by {means[0, 1]:.2f} for the controls")
    # Not a ratio, which has no meaning where the controls' fall is near 0.
    print(f"the fall, minus twice the controls': {common.estimate(means[:, 0] - 2 * means[:, 1], '+.2f')}")
    for method, times in seconds.items():
        print(f"{method}: median {statistics.median(times[1:]):.3f} s, slowest {max(times[1:]):.3f} s")
    if args.method == "ig":
        steps = statistics.median(one.convergence.steps for one in found)
        print(f"{sum(one.convergence.converged for one in found)} converged; median {steps} steps")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"Peak memory {peak / 1e9:.2f} GB, on {common.hardware()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
