"""An epoch of the `git` head on cached tokens, beside the same epoch end to end.

    python -m bench.epoch_speed               # SigLIP 2 tokens on a 4 x 4 grid, and MiniLM as the decoder
    python -m bench.epoch_speed --git         # GIT-base's own architecture with all 197 tokens, random weights

Both sides run the same batches of HarMeme memes in one process, after a warm-up. Reading the images is not timed.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path

import memesift  # isort: skip

import numpy as np

from bench import common
from bench.embed_speed import harmeme
from bench.papers import MINILM, SIGLIP2
from memesift.heads.head import FeatureContext
from memesift.heads.registry import make_head
from memesift.papers.heads.trainer import Trainer
from memesift.pipeline.engine import stored
from memesift.pipeline.training import feature_selection
from memesift.pipeline.training.initialisation import fit_options, init_head
from memesift.store import Store
from tests.generated import random_checkpoints


def trainer(store: Store, settings: dict[str, object], device: str) -> Trainer:
    memes, head = list(store.memes), make_head("git", settings)
    head, features = init_head(
        head, store, feature_selection.pick_features(store, ["tokens", "words"], head.takes, memes)[0], FeatureContext()
    )
    inputs = stored.whole_inputs(store, features, memes)
    head.restore([0, 1], {name: block.shape[1:] for name, block in inputs.items()}, {})
    network = head.new_network(head.context.pretrained).load(head.context.pretrained, whole=False)
    return Trainer(
        network, inputs, np.arange(len(memes)) % 2, head.settings, fit_options(memes, [head], None, False, device)
    )


def main(work: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--git", action="store_true")
    parser.add_argument("--grid", type=int, help="with --git, pool its patches to this many on each side")
    parser.add_argument("--memes", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    (work / "memes.jsonl").write_text("\n".join(map(json.dumps, harmeme(args.data, args.memes))))
    tokens, settings = f"{SIGLIP2}+grid=4", {"decoder": MINILM}
    if args.git:
        folder = random_checkpoints.git(work / "git", tiny=False, vocabulary=MINILM)
        tokens, settings = f"{folder}+grid={args.grid}" if args.grid else folder, {}
    memesift.embed(work / "memes.jsonl", store=work / "store", features=f"tokens={tokens}", device=args.device)
    with Store(work / "store") as store:
        sides = [trainer(store, settings | {"end_to_end": whole}, args.device) for whole in (False, True)]
    ratios = []
    for turn in range(args.rounds + 1):
        seconds = []
        for side in sides:
            start = time.perf_counter()
            side.epoch(np.arange(args.memes if turn else min(8, args.memes)))
            side.logits(np.arange(1))  # waits for a GPU
            seconds.append(time.perf_counter() - start)
        if turn:
            ratios.append(seconds[1] / seconds[0])
            print(f"cached {seconds[0]:.1f} s, end to end {seconds[1]:.1f} s: {ratios[-1]:.1f} times")
    print(f"median: {statistics.median(ratios):.1f} times, {args.memes} memes, on {common.hardware(args.device)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
