"""The AUROC and the cost of a judge by itself, on Multi3Hate in English with US labels.

    python -m bench.small_judges --work FOLDER --judge CHECKPOINT [--memes 300]

The interval is from a bootstrap over templates. The seconds are the judge's cost only in a new folder.
"""

import random
from pathlib import Path

import memesift
from bench import common


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--judge", required=True)
    parser.add_argument("--memes", type=int, default=300)
    args = parser.parse_args()
    rows = random.Random(0).sample(common.multi3hate(args.data), 300)[: args.memes]
    source = common.write_rows(args.work / f"first-{len(rows)}.jsonl", rows)
    memesift.embed(source, store=args.work / "store")
    job = {"store": args.work / "store", "trust_text": True, "judge": args.judge, "judge_share": 1}
    report = memesift.write_scores(source, out=args.work / "judged.jsonl", **job)
    answers = [max(result.judge.values()) for result in memesift.score(source, **job)]
    auroc = common.auroc(answers, [row["label"] for row in rows], [row["template"] for row in rows])
    seconds = report.timing.stages["judge"] / len(rows)
    print(f"{args.judge}: AUROC {common.estimate(auroc)}, {seconds:.2f} s a meme. {common.hardware()}")


if __name__ == "__main__":
    main()
