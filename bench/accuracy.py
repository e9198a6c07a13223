"""Every head beside plain logistic regression on image + text + sbert, in the same outer folds of three sets.

    python -m bench.accuracy --store STORE

Five folds without the test splits, near-duplicates and templates kept in one fold. AUROC is over all held-out
scores, averaged over the seeds. Intervals are from a bootstrap over groups, and differences are paired.
"""

import numpy as np

from bench import common
from memesift.heads.evaluation.cross_validation import cross_validate
from memesift.heads.evaluation.folds import grouped_folds
from memesift.heads.evaluation.metrics import bootstrap
from memesift.heads.registry import clone_with, named_heads

SEEDS = range(100, 110)  # none of which was used while the heads were designed
PLAIN = ("logreg", ("image", "text", "sbert"))
ROWS = [
    PLAIN,
    *((name, common.DEFAULT) for name, head in named_heads().items() if not head.fine_tuned),
    ("auto", ("image", "text", "sbert", "words")),
    ("logreg", ("image",)),
    ("logreg", ("sbert",)),
]


def main() -> None:
    args = common.parser(__doc__, store=True).parse_args()
    sets = [common.labelled(args.store, [name], ("image", "text", "sbert", "words")) for name in common.SETS]
    print(*(f"{title}: {len(one.data.memes)} memes." for title, one in zip(common.SETS.values(), sets, strict=True)))
    print(f"| Head | Features | {' | '.join(common.SETS.values())} | Mean | Mean, to the first row |")
    plain = None
    for name, features in ROWS:
        draws = []
        for one in sets:
            (head, inputs), y, groups = one.head(name, features), one.data.y, one.data.groups
            runs = [
                cross_validate(clone_with(head, seed=seed), inputs, y, groups, grouped_folds(y, groups, 5, seed))[0]
                for seed in SEEDS
            ]
            draws.append(bootstrap(runs, y, groups)["auroc"])
        mean = np.mean(draws, axis=0)
        plain = mean if plain is None else plain
        cells = [*map(common.estimate, draws), f"{mean[0]:.3f}", common.estimate(mean - plain, "+.4f")]
        print(f"| `{name}` | {', '.join(inputs)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
