"""How often the default text features flag HateCheck's non-hateful sentences, by target group.

    python -m bench.hatecheck --store STORE

Heads see text only (`sbert` and `words`), and are trained on memes; HateCheck is never trained on. Thresholds
come from the training memes' held-out scores: 80% recall, or 5% false positives. Intervals are Wilson's, 95%.
"""

import csv

import numpy as np
from scipy.stats import binomtest

from bench import common
from memesift.embedder.runner import Runner
from memesift.heads.evaluation import cross_validation
from memesift.pipeline.extraction.cached import as_input
from memesift.store import Store

MODELS = [
    ("auto", ["multi3hate"], "80% recall"),
    ("auto", ["multi3hate"], "5% false"),
    ("auto", list(common.SETS), "5% false"),
    ("policy", ["multi3hate"], "5% false"),
]


def main() -> None:
    args = common.parser(__doc__, store=True).parse_args()
    with (args.data / "hatecheck/test_suite_cases.csv").open(encoding="utf-8", newline="") as file:
        cases = list(csv.DictReader(file))
    texts = np.array([case["test_case"] for case in cases], dtype=object)
    hateful = np.array([case["label_gold"] == "hateful" for case in cases])
    targets = np.array([case["target_ident"] or "no protected group" for case in cases])
    with Store(args.store) as store:
        sbert = store.features.named()["sbert"]
    sentences = {"words": texts, "sbert": as_input(sbert, Runner().encode(sbert, list(texts)))}
    flags = []
    for name, datasets, review_goal in MODELS:
        one = common.labelled(args.store, datasets)
        head, inputs = one.head(name, ("sbert", "words"))
        fitted = cross_validation.fit(head, inputs, one.data.y, one.data.groups)
        scores, positive = fitted.held_out.class_scores[:, 1], one.data.y == 1
        threshold = (
            np.quantile(scores[positive], 0.2) if review_goal == "80% recall" else np.quantile(scores[~positive], 0.95)
        )
        flags.append(
            cross_validation.predictions(fitted.head.logits(sentences), fitted.calibration).class_scores[:, 1]
            >= threshold
        )
    rows = {f"non-hateful: {target}": ~hateful & (targets == target) for target in sorted(set(targets))}
    print(
        "| Sentences | n |",
        *(f"`{name}`, {' + '.join(datasets)}, {review_goal} |" for name, datasets, review_goal in MODELS),
    )
    for title, chosen in (rows | {"all non-hateful": ~hateful, "all hateful": hateful}).items():
        tests = [binomtest(int(flagged[chosen].sum()), int(chosen.sum())) for flagged in flags]
        cells = ["{:.0%} ({:.0%} to {:.0%})".format(t.statistic, *t.proportion_ci(method="wilson")) for t in tests]
        print(f"| {title} | {chosen.sum()} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
