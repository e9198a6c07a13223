"""What `stance` adds to the time of `embed`, exact and `--fast`, on HarMeme's memes with their texts.

    python -m bench.stance_cost [--memes 64] [--rounds 2]

Each run loads its networks and fills a new store, after a first one has imported the libraries. The order alternates.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

import memesift
from bench import common
from bench.embed_speed import harmeme

SIDES = ("image,sbert", "image,sbert,stance")


def main(work: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--memes", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    first, *rows = harmeme(args.data, args.memes + 1)
    source = common.write_rows(work / "memes.jsonl", rows)
    for fast in (False, True):
        memesift.embed(common.write_rows(work / "first.jsonl", [first]), store=work / f"first-{fast}", fast=fast)
        seconds = np.zeros((2, args.rounds))
        for turn in range(args.rounds):
            for side in (0, 1)[:: -1 if turn % 2 else 1]:
                start = time.perf_counter()
                report = memesift.embed(source, store=work / f"{fast}{side}{turn}", features=SIDES[side], fast=fast)
                seconds[side, turn] = time.perf_counter() - start
                print(f"  {SIDES[side]}: {seconds[side, turn]:.1f} s. {common.stages(report)}", flush=True)
        ratio = seconds[1].sum() / seconds[0].sum()
        print(f"{'--fast' if fast else 'exact'}: {ratio:.2f} times as long; by round {seconds[1] / seconds[0]}")
    print(common.hardware())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
