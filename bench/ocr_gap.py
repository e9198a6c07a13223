"""The AUROC lost when `auto`, trained on given text, scores text read by OCR, as it will in production.

    python -m bench.ocr_gap --store STORE

The folds and intervals are those of bench.accuracy. Each held-out meme is scored with both texts.
"""

import numpy as np
from sklearn.base import clone

from bench import common
from bench.accuracy import SEEDS
from memesift.embedder.runner import Runner
from memesift.heads.evaluation.folds import grouped_folds
from memesift.heads.evaluation.metrics import Predictions, bootstrap
from memesift.heads.head import take
from memesift.pipeline.engine.cache import as_input
from memesift.store import Store


def main() -> None:
    args = common.parser(__doc__, store=True).parse_args()
    with Store(args.store) as store:
        sbert, runner = store.features.named()["sbert"], Runner()
    print("| Set | Given text | OCR text | Difference, paired |")
    for dataset, title in common.SETS.items():
        one = common.labelled(args.store, [dataset], (*common.WITHOUT_STANCE, "ocr"))
        (head, given), y, groups = one.head("auto", common.WITHOUT_STANCE), one.data.y, one.data.groups
        texts = one.data.inputs["ocr"]
        read = {**given, "words": texts, "sbert": as_input(sbert, runner.encode(sbert, list(texts)))}
        logits = np.zeros((2, len(SEEDS), len(y), 2))
        for row, seed in enumerate(SEEDS):
            for training, held in grouped_folds(y, groups, 5, seed):
                fitted = clone(head).fit(take(given, training), y[training], groups[training])
                for side, inputs in enumerate((given, read)):
                    logits[side, row, held] = fitted.logits(take(inputs, held))
        before, after = (bootstrap(list(map(Predictions, runs)), y, groups)["auroc"] for runs in logits)
        print(f"| {title} | {before[0]:.3f} | {after[0]:.3f} | {common.estimate(after - before, '+.3f')} |", flush=True)


if __name__ == "__main__":
    main()
