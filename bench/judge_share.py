"""AUROC and cost against the share of memes that a judge sees, on Multi3Hate in English with US labels.

    python -m bench.judge_share --work FOLDER --judge CHECKPOINT [--memes 300]

The head is `policy` on the default features, with a review budget of 50%, as half of these memes are hateful. The judge
runs once over all memes, and the other rows read its answers from the store. Intervals are over templates, and paired.
"""

import random
from pathlib import Path

import numpy as np
from scipy.stats import rankdata

import memesift
from bench import common

SHARES = (0, 0.05, 0.1, 0.25, 0.5, 1)


def ranks(results: list[memesift.Result]) -> np.ndarray:
    """The judged memes keep their band's places, and take them in the order of the judge's answers."""
    places = rankdata([result.score for result in results], method="ordinal")
    judged = [row for row, result in enumerate(results) if result.judge]
    by_judge = sorted(judged, key=lambda row: max(results[row].judge.values()))
    places[by_judge] = np.sort(places[judged])
    return places


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--judge", required=True)
    parser.add_argument("--memes", type=int, default=300)
    args = parser.parse_args()
    rows = random.Random(0).sample(common.multi3hate(args.data), 300)[: args.memes]
    y, groups = np.array([row["label"] for row in rows]), [row["template"] for row in rows]
    name, store, model = f"first-{len(rows)}", args.work / "store", args.work / "judged-model"
    source = common.write_rows(args.work / f"{name}.jsonl", rows)
    memesift.embed(source, store=store, dataset=name, features="image,sbert,stance")
    memesift.train(
        store=store, out=model, head="policy", features="image,sbert,stance", datasets=name, review="budget=50%"
    )
    job = {"model": model, "store": store, "dataset": name, "trust_text": True, "judge": args.judge}
    report = memesift.write_scores(source, out=args.work / "judged.jsonl", judge_share=1, **job)
    seconds = report.timing.stages["judge"] / len(rows)
    print(f"{args.judge}: {seconds:.2f} s a meme, which is its cost only in a new folder. {common.hardware()}")
    print("| Share | Judged | AUROC | Change | Accuracy | Seconds for 1,000 memes |")
    alone = None
    for share in SHARES:
        results = list(memesift.score(source, judge_share=share, **job))
        draws = common.auroc(ranks(results), y, groups)
        alone = draws if alone is None else alone
        judged = np.mean([result.judge is not None for result in results])
        accuracy = np.mean([result.decision != "allow" for result in results] == y)
        cells = f"{judged:.0%}", common.estimate(draws), common.estimate(draws - alone, "+.3f"), f"{accuracy:.2f}"
        print(f"| {share:.0%} | {' | '.join(cells)} | {1000 * judged * seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
