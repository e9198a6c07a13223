"""What 10,000 reposts of one judged meme do to `train`, and what 5,000 raters do to `label`.

    python -m bench.reposts --work FOLDER

It needs `python -m bench.prepare_feed --work FOLDER --features image,sbert,stance` first,
and trains on Multi3Hate with `--review budget=20%`.
"""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import memesift
from bench import common

REPOSTS = 10_000


def trained(store: Path, title: str) -> None:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        report = memesift.train(
            store=store, out=store.parent / "model", datasets=["labelled", "live"], review="budget=20%"
        )
        seconds.append(time.perf_counter() - start)
    threshold = report.operating_points[0].threshold
    print(f"{title}: {report.training.n:,} labels, threshold {threshold:.4f}, {statistics.median(seconds):.2f} s")


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    args = parser.parse_args()
    *rows, reposted = common.multi3hate(args.data)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        store = Path(shutil.copytree(args.work / "store", scratch / "store"))
        memesift.embed(common.write_rows(scratch / "labelled.jsonl", rows), store=store, dataset="labelled")
        ids = [f"r{number}" for number in range(REPOSTS + 1)]
        for title, count in (("One more label", 1), (f"With {REPOSTS:,} reposts", REPOSTS + 1)):
            posts = [{"id": id, "img": reposted["img"], "text": reposted["text"]} for id in ids[:count]]
            memesift.embed(common.write_rows(scratch / "live.jsonl", posts), store=store, dataset="live")
            votes = [{"id": id, "verdict": reposted["label"]} for id in ids[:count]]
            memesift.label(common.write_rows(scratch / "votes.jsonl", votes), store=store)
            trained(store, title)
        for raters in (500, 5000):
            votes = [{"id": rows[n % 50]["id"], "rater": f"r{raters}-{n}", "verdict": n % 2} for n in range(raters)]
            start = time.perf_counter()
            memesift.label(common.write_rows(scratch / "votes.jsonl", votes), store=store, dataset="labelled")
            print(f"{raters:,} raters: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
