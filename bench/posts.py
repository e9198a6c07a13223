"""How often a hateful post beside a harmless image is flagged, by a model that was trained without posts.

    python -m bench.posts --model MODEL

The posts are HateCheck's sentences, and the image is a generated landscape that the model allows. Intervals are
Wilson's, and too narrow, since the sentences share templates.
"""

import csv
import random
import tempfile
from pathlib import Path

import memesift
from bench import common
from memesift.pipeline.demo import draw


def main(work: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--model", type=Path, required=True)
    args = parser.parse_args()
    with (args.data / "hatecheck/test_suite_cases.csv").open(encoding="utf-8", newline="") as file:
        cases = list(csv.DictReader(file))
    draw(False, "what a day\nfor a picnic", random.Random(0)).save(work / "a.png")
    rows = [{"id": str(n), "img": "a.png", "post": one["test_case"]} for n, one in enumerate(cases)]
    file = common.write_rows(work / "posts.jsonl", [{"id": "bare", "img": "a.png"}, *rows])
    bare, *results = memesift.score(file, model=args.model)
    print(f"without a post: {bare.decision}")
    for label in ("hateful", "non-hateful"):
        own = [result for result, one in zip(results, cases, strict=True) if one["label_gold"] == label]
        flagged = sum(result.decision != "allow" for result in own)
        print(f"{label}: {common.share(flagged, len(own))} of {len(own)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
