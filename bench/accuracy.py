"""Every head beside plain logistic regression on image + text + sbert, in the same outer folds of three sets.

    python -m bench.accuracy --store STORE [--stance]

Five folds without the test splits, near-duplicates and templates kept in one fold. AUROC is over all held-out
scores, averaged over the seeds. Intervals are from a bootstrap over groups, and differences are paired.
`--stance` instead shows what that feature adds to three heads.
"""

from collections.abc import Sequence

import numpy as np

from bench import common
from memesift._core.records import Array
from memesift.heads.evaluation.cross_validation import cross_validate
from memesift.heads.evaluation.folds import grouped_folds
from memesift.heads.evaluation.metrics import bootstrap
from memesift.heads.registry import clone_with, named_heads

SEEDS = range(100, 110)  # none of which was used while the heads were designed
ROWS = [
    ("logreg", ("image", "text", "sbert")),
    *((name, common.WITHOUT_STANCE) for name, head in named_heads().items() if not head.fine_tuned),
    ("auto", ("image", "text", "sbert", "words")),
    ("logreg", ("image",)),
    ("logreg", ("sbert",)),
]


def aurocs(sets: Sequence[common.Labelled], name: str, features: tuple[str, ...]) -> Array:
    """(sets and their mean, draws)"""
    draws = []
    for one in sets:
        (head, inputs), y, groups = one.head(name, features), one.data.y, one.data.groups
        runs = [
            cross_validate(clone_with(head, seed=seed), inputs, y, groups, grouped_folds(y, groups, 5, seed))[0]
            for seed in SEEDS
        ]
        draws.append(bootstrap(runs, y, groups)["auroc"])
    return np.array([*draws, np.mean(draws, axis=0)])


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = common.parser(__doc__, store=True)
    parser.add_argument("--stance", action="store_true")
    args = parser.parse_args()
    features = common.DEFAULT if args.stance else ("image", "text", "sbert", "words")
    sets = [common.labelled(args.store, [name], features) for name in common.SETS]
    print(*(f"{title}: {len(one.data.memes)} memes." for title, one in zip(common.SETS.values(), sets, strict=True)))
    row("Head", "Features", *common.SETS.values(), "Mean", "Mean, to the first row" * (not args.stance))
    if args.stance:
        for name in ("auto", "policy", "logreg"):
            found = aurocs(sets, name, common.DEFAULT)
            row(f"`{name}`", "default", *map(common.estimate, found))
            gains = found - aurocs(sets, name, common.WITHOUT_STANCE)
            row("", "gain by `stance`", *(common.estimate(gain, "+.3f") for gain in gains))
        return
    plain = None
    for name, features in ROWS:
        *each, mean = aurocs(sets, name, features)
        plain = mean if plain is None else plain
        gain = common.estimate(mean - plain, "+.4f")
        row(f"`{name}`", ", ".join(features), *map(common.estimate, each), f"{mean[0]:.3f}", gain)


if __name__ == "__main__":
    main()
