"""The main job on all of HarMeme, from the command line: embed it twice, train, evaluate, and score the test split.

    python -m bench.embed_harmeme --store NEW_FOLDER [--beside OLD_STORE]

`--beside` is the store that an earlier release made of the same memes. Its vectors are compared, and a copy of it is
embedded again.
"""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bench import common


def run(*arguments: object) -> tuple[Any, float]:
    start, command = time.perf_counter(), [sys.executable, "-m", "memesift", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout), time.perf_counter() - start


def main(work: Path) -> None:
    parser = common.parser(__doc__, store=True)
    parser.add_argument("--beside", type=Path)
    args = parser.parse_args()
    if args.store.exists():
        parser.error("the store must not exist yet")
    images = "--images", args.data / "harmeme/images"
    files = [args.data / f"harmeme/annotations/{split}.jsonl" for split in ("train", "val", "test")]
    stores = {"first run": args.store, "second run": args.store}
    if args.beside:
        stores["into the earlier store"] = shutil.copytree(args.beside, work / "earlier")
    for name, store in stores.items():
        report, seconds = run("embed", *files, *images, "--store", store)
        print(f"{name}: {report['imported']} imported, {report['encoded']} encoded, {seconds:.1f} s", report["timing"])
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"peak memory of the main process {peak / 1e9:.2f} GB")
    if args.beside:
        print(common.agreement(args.store, args.beside))
    run("train", "--store", args.store, "--out", model := work / "model")
    found, _ = run("evaluate", "--store", args.store, "--model", model, "--split", "test")
    print("test AUROC {:.4f} ({:.3f} to {:.3f})".format(found["auroc"], *found["intervals"]["auroc"]))
    report, seconds = run("score", files[-1], *images, "--model", model, "--store", args.store, "--out", work / "r.csv")
    print(f"score: {report['decisions']}, {report['encoded']} encoded, {seconds:.1f} s. {common.hardware()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
