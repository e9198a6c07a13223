"""How many labels the labelling page's order saves, simulated on HarMeme without its test split.

    python -m bench.label_order --store STORE

For each of 20 seeds, a fifth of the memes is held out by groups, and the rest have no labels. Starting from the
policy, the page's order is labelled 25 at a time, with a retraining after each. Random labels are the mean of three
draws. Intervals are for the mean over seeds. The order was designed on these memes, with seeds below 100.
"""

import numpy as np
from sklearn.metrics import roc_auc_score

from bench import common
from bench.learning_curve import margin
from memesift._core.records import Array
from memesift.heads import active_learning
from memesift.heads.evaluation import cross_validation
from memesift.heads.evaluation.folds import grouped_folds
from memesift.heads.head import take
from memesift.moderation.review.label_queue import BATCH

SEEDS = range(300, 320)
LABELS = 250


def page_order(one: common.Labelled, pool: Array, rng: np.random.Generator) -> Array:
    data, labelled = one.data, pool[:0]
    while len(labelled) < LABELS:
        has_both_classes, free = len(set(data.y[labelled])) == 2, np.setdiff1d(pool, labelled)
        (head, inputs), rows = (
            one.head("auto" if has_both_classes else "policy"),
            labelled if has_both_classes else pool,
        )
        fitted = cross_validation.fit(head, take(inputs, rows), data.y[rows], data.groups[rows])
        scores = cross_validation.predictions(fitted.head.logits(take(inputs, free)), fitted.calibration).class_scores[
            :, 1
        ]
        wanted, both = (
            active_learning.priority(scores, calibrated=fitted.calibration is not None),
            np.r_[free, labelled],
        )
        chosen = active_learning.next_to_label([inputs["image"][both]], [inputs["sbert"][both]], wanted, BATCH, rng)
        labelled = np.r_[labelled, free[[row for row, _ in chosen]]]
    return labelled


def main() -> None:
    store = common.parser(__doc__, store=True).parse_args().store
    one = common.labelled(store, ["harmeme"], common.WITHOUT_STANCE)
    y, groups, (head, inputs) = one.data.y, one.data.groups, one.head("auto")

    def auroc(training: Array, held: Array) -> float:
        head.fit(take(inputs, training), y[training], groups[training])
        return float(roc_auc_score(y[held], head.predict_proba(take(inputs, held))[:, 1]))

    rows = []
    for seed in SEEDS:
        (pool, held), rng = grouped_folds(y, groups, 5, seed)[0], np.random.default_rng(seed)
        drawn = [np.mean([auroc(rng.permutation(pool)[:count], held) for _ in range(3)]) for count in (400, LABELS)]
        rows.append([*drawn, auroc(page_order(one, pool, rng), held)])
    aurocs = np.array(rows)
    for name, column in zip(("400 at random", f"{LABELS} at random", f"{LABELS} by the page"), aurocs.T, strict=True):
        gain = column - aurocs[:, 0]
        print(
            f"{name}: {column.mean():.4f} ± {margin(column):.4f}; to the first {gain.mean():+.4f} ± {margin(gain):.4f}"
        )


if __name__ == "__main__":
    main()
