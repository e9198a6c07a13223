"""Cross-validate heads and feature sets on one data set of a store, without its test split.

    python -m bench.cross_validation --store STORE --dataset harmeme

Five folds that keep near-duplicates together. AUROC is over all held-out scores, averaged over three seeds.
"""

import argparse
from pathlib import Path

import numpy as np

from memesift.heads.folds import grouped_folds, out_of_fold
from memesift.heads.metrics import Ranking, interval, resamples
from memesift.heads.registry import make_head
from memesift.pipeline import cached
from memesift.store import Store

ROWS = [
    ("logreg", "image,sbert"),
    ("logreg", "image,text,sbert"),
    ("logreg", "image,text"),
    ("logreg", "image"),
    ("logreg", "sbert"),
    ("lightgbm", "image,sbert"),
    ("mlp", "image,sbert"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, required=True)
    parser.add_argument("--dataset", required=True)
    args = parser.parse_args()
    with Store(args.store) as store:
        memes = [m for m in cached.memes_of(store, [args.dataset]) if m.label is not None and "test" not in m.splits]
        features, _ = cached.pick_features(store, [], ["vector"], memes)
        inputs, groups = cached.read_inputs(store, features, memes), cached.groups_of(store, memes)
    y = np.array([meme.label for meme in memes])
    print(f"{len(memes)} memes in {len(set(groups))} groups")
    first = None
    for head, names in (row for row in ROWS if set(row[1].split(",")) <= set(inputs)):
        chosen, rankings = {name: inputs[name] for name in names.split(",")}, []
        for seed in range(3):
            logits = out_of_fold(make_head(head), chosen, y, groups, grouped_folds(y, groups, 5, seed))
            rankings.append(Ranking(y, logits[:, 1] - logits[:, 0]))
        draws = np.array([np.mean([r.auroc(weights) for r in rankings]) for weights in [1.0, *resamples(groups)]])
        first = draws if first is None else first
        print(
            "{:9}{:17}{:.3f} ({:.3f} to {:.3f})".format(head, names, draws[0], *interval(draws[1:])),
            "  to the first row {:+.3f} ({:+.3f} to {:+.3f})".format(
                draws[0] - first[0], *interval((draws - first)[1:])
            ),
        )


if __name__ == "__main__":
    main()
