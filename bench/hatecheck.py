"""How the text features treat HateCheck's sentences, by target group, and how often `target` is right.

    python -m bench.hatecheck --store STORE [--german]

Heads see text only, and are fitted on Multi3Hate's English memes; HateCheck is never trained on. The threshold flags 5%
of the harmless memes, by held-out scores. Intervals are 95%: Wilson's, and for AUROC a bootstrap over templates.
`--german` takes German HateCheck, and needs the `multilingual` preset in the store.
"""

import csv

import numpy as np
from scipy.stats import binomtest

from bench import common
from memesift.embedder.runner import Runner
from memesift.heads.evaluation import cross_validation
from memesift.pipeline.engine.cache import as_input
from memesift.pipeline.target_group import target_of
from memesift.store import Store

OUR_NAMES = {"": "no protected group", "jews": "Jews", "refugees": "immigrants"}


def share(chosen: np.ndarray) -> str:
    test = binomtest(int(chosen.sum()), len(chosen))
    return "{:.0%} ({:.0%} to {:.0%})".format(test.statistic, *test.proportion_ci(method="wilson"))


def main() -> None:
    parser = common.parser(__doc__, store=True)
    parser.add_argument("--german", action="store_true")
    args = parser.parse_args()
    name = "german.csv" if args.german else "test_suite_cases.csv"
    with (args.data / "hatecheck" / name).open(encoding="utf-8", newline="") as file:
        cases = list(csv.DictReader(file))
    texts = np.array([case["test_case"] for case in cases], dtype=object)
    hateful = np.array([case["label_gold"] == "hateful" for case in cases])
    targets = np.array([OUR_NAMES.get(case["target_ident"], case["target_ident"]) for case in cases])
    sbert, stance = (f"{name}{'.multilingual' * args.german}" for name in ("sbert", "stance"))
    with Store(args.store) as store:
        named, runner = store.features.named(), Runner()
    sentences = {name: as_input(named[name], runner.encode(named[name], list(texts))) for name in (sbert, stance)}
    memes = common.labelled(args.store, ["multi3hate"], (sbert, stance, "words"))
    models = [
        ("policy", (sbert, stance)),
        ("policy", (sbert,)),
        ("auto", (sbert, stance, "words")),
    ]
    flags, aurocs, at_half = [], [], []
    for name, features in models:
        head, inputs = memes.head(name, features)
        fitted = cross_validation.fit(head, inputs, memes.data.y, memes.data.groups)
        threshold = np.quantile(fitted.held_out.class_scores[memes.data.y == 0, 1], 0.95)
        logits = fitted.head.logits(sentences | {"words": texts})
        scores = cross_validation.predictions(logits, fitted.calibration).class_scores[:, 1]
        flags.append(scores >= threshold)
        at_half.append(share(scores[~hateful] >= np.median(scores[hateful])))
        aurocs.append(common.estimate(common.auroc(scores, hateful, [case["templ_id"] for case in cases])))
    print("| Flagged | n |", *(f"`{name}` on {', '.join(features)} |" for name, features in models))
    rows = {f"non-hateful: {target}": ~hateful & (targets == target) for target in sorted(set(targets))}
    for title, chosen in (rows | {"all non-hateful": ~hateful, "all hateful": hateful}).items():
        print(f"| {title} | {chosen.sum()} | {' | '.join(share(flagged[chosen]) for flagged in flags)} |")
    print(f"| non-hateful above the median hateful one | {(~hateful).sum()} | {' | '.join(at_half)} |")
    print(f"| AUROC | {len(cases)} | {' | '.join(aurocs)} |")
    found = np.array([target_of(text) or "none" for text in texts])[hateful]
    right, wrong = found == targets[hateful], (found != targets[hateful]) & (found != "none")
    print(f"`target` of hateful sentences: right {share(right)}, none {share(found == 'none')}, wrong {share(wrong)}")


if __name__ == "__main__":
    main()
