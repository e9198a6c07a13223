"""The built-in models in a feed: what they flag, what their gate sends to a judge, and what a teacher adds.

    python -m bench.feed --work FOLDER [--parts flags gate teacher requests]

The folder is that of `bench.prepare_feed`. The feed is Imgflip's captions on the templates that nothing was tuned on.
The score's weights were chosen on one half of Multi3Hate and MIMIC, so those are reported on their other half.
Intervals are 95%, from a bootstrap over templates where a set has any. The judge and the teacher are stand-ins on
loopback, so **these figures say nothing of a real large model's accuracy**.
"""

import base64
import io
import json
import random
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.stats import rankdata

import memesift
from bench import common
from memesift._core.records import Array
from memesift.sources import image_decoding
from scripts.stance.data import is_tuning_template
from tests.model_server import Reply, model_server, parts_of, yes_with

SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)
TAUGHT = 500
FLIPPED = 0.15
FOLDS = 5
SEEDS = (0, 1)
HALVED = ("imgflip", "multi3hate", "mimic")
ENGLISH = ("multi3hate", "mimic")
ORDINARY = ("imgflip", "programming", "political", "equality")
SETS = {"default": (*ORDINARY, *ENGLISH, "hatecheck"), "multilingual": (*ORDINARY, *ENGLISH, "dimemex")}


@dataclass(frozen=True)
class Scored:
    dataset: str
    hateful: bool
    template: str
    group: str | None
    result: memesift.Result

    @property
    def is_flagged(self) -> bool:
        """By its score."""
        return self.result.score >= self.result.threshold

    @property
    def is_reviewed(self) -> bool:
        """For its score, or for words that OCR could not read."""
        return self.result.decision != "allow"

    @property
    def is_seen(self) -> bool:
        """By the judge or by a person."""
        return self.result.judge is not None or self.is_reviewed


def rows_of(work: Path, dataset: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (work / f"{dataset}.jsonl").read_text("utf-8").splitlines()]


def score(work: Path, store: Path, model: str, datasets: Sequence[str], **judge: Any) -> list[Scored]:
    scored = []
    for dataset in datasets:
        rows = {row["id"]: row for row in rows_of(work, dataset)}
        job = {"store": store, "dataset": dataset, "model": model, "trust_text": True, "update_queue": True}
        for result in memesift.score(**job, **judge):
            assert result.error is None, result.error
            row = rows[result.id]
            template = row.get("template", row["id"])
            if dataset not in HALVED or not is_tuning_template(template):
                scored.append(Scored(dataset, bool(row["label"]), template, row.get("group"), result))
    return scored


def pick(scored: Sequence[Scored], *datasets: str, hateful: bool | None = None) -> list[Scored]:
    return [meme for meme in scored if meme.dataset in datasets and hateful in (None, meme.hateful)]


def share(memes: Sequence[Scored], what: str) -> str:
    if not memes:
        return ""
    hits = np.array([getattr(meme, what) for meme in memes])
    _, templates = np.unique([meme.template for meme in memes], return_inverse=True)
    if hits.all() or not hits.any():  # a bootstrap would give no width
        return common.share(int(hits.sum()), len(hits))
    draws = np.random.default_rng(0).integers(templates.max() + 1, size=(2000, templates.max() + 1))
    shares = np.bincount(templates, hits)[draws].sum(axis=1) / np.bincount(templates)[draws].sum(axis=1)
    low, high = 100 * np.quantile(shares, [0.025, 0.975])
    return f"{hits.mean():.1%} ({low:.1f} to {high:.1f})"


def auroc(memes: Sequence[Scored]) -> Array:
    scores = [meme.result.score for meme in memes]
    return common.auroc(scores, [meme.hateful for meme in memes], [meme.template for meme in memes])


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def by_group(scored: Sequence[Scored], what: str) -> None:
    row("HateCheck", "Hateful", "Harmless")
    for group in sorted({meme.group for meme in scored if meme.group}):
        own = [meme for meme in scored if meme.group == group]
        row(group, *(share(pick(own, "hatecheck", hateful=label), what) for label in (True, False)))
    row("all", *(share(pick(scored, "hatecheck", hateful=label), what) for label in (True, False)))


def flags(work: Path, store: Path) -> None:
    for model, datasets in SETS.items():
        scored = score(work, store, model, datasets)
        row(f"`{model}`", "Memes", "Hate flagged", "Harmless flagged", "Harmless, with the unread", "AUROC")
        for some in [*((dataset,) for dataset in datasets), ENGLISH]:
            hate, harmless = (pick(scored, *some, hateful=label) for label in (True, False))
            mean = common.estimate(np.mean([auroc(pick(scored, dataset)) for dataset in some], axis=0)) if hate else ""
            shares = share(hate, "is_flagged"), share(harmless, "is_flagged"), share(harmless, "is_reviewed")
            row(" and ".join(some), len(hate + harmless), *shares, mean)
        print("Their hate, with the unread:", share(pick(scored, *ENGLISH, hateful=True), "is_reviewed"))
        if "hatecheck" in datasets:
            by_group(scored, "is_flagged")


def gate(work: Path, store: Path) -> None:
    with model_server(lambda _: yes_with(0.1)) as server:
        for model, datasets in SETS.items():
            run = partial(score, work, store, model, judge=server.address)
            hate = ENGLISH if model == "default" else ("dimemex",)
            # The gate was placed on other templates. This is the highest share that sends a tenth of this feed at most.
            feeds = {percent / 100: run(["imgflip"], judge_share=percent / 100) for percent in range(5, 21)}
            tenth = max(asked for asked, feed in feeds.items() if np.mean([meme.is_seen for meme in feed]) <= 0.1)
            row(f"Share, `{model}`", "Feed", f"Hate in {' and '.join(hate)}", "Their harmless memes")
            for asked in sorted({*SHARES, tenth}):
                scored = run(["imgflip", *hate], judge_share=asked)
                labelled = (share(pick(scored, *hate, hateful=label), "is_seen") for label in (True, False))
                row(f"{asked:.0%}", share(pick(scored, "imgflip"), "is_seen"), *labelled)
            row("At the default share", "Hateful", "Harmless")
            scored = run(datasets)
            for dataset in datasets:
                row(dataset, *(share(pick(scored, dataset, hateful=label), "is_seen") for label in (True, False)))
            if "hatecheck" in datasets:
                by_group(scored, "is_seen")


def thumbnail(image: Image.Image) -> Array:
    return np.asarray(image.convert("L").resize((24, 24)), dtype=np.float32).ravel()


def taught_scores(store: Path, rows: Sequence[dict[str, Any]], is_test: Array, address: str) -> Array:
    """Return the scores of the test rows, after the teacher has labelled some of the others."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = {"store": shutil.copytree(store, folder / "store")}
        tests = [row | {"split": "test"} for row, chosen in zip(rows, is_test, strict=True) if chosen]
        memesift.embed(common.write_rows(folder / "tests.jsonl", tests), dataset="dimemex", **job)
        taught = memesift.teach(judge=address, count=TAUGHT, datasets="dimemex", **job).taught
        training = memesift.train(out=folder / "model", features="multilingual", datasets="dimemex", **job).training
        assert (taught, training.labels) == (TAUGHT, 0)
        results = memesift.score(model=folder / "model", dataset="dimemex", keep=False, trust_text=True, **job)
        scores = {result.id: result.score for result in results}
    return np.array([scores[row["id"]] for row in tests])


def teacher(work: Path, store: Path) -> None:
    """Each fold's memes are ranked by a model that was taught on the other folds."""
    rows = rows_of(work, "dimemex")
    y = np.array([row["label"] for row in rows])
    loaded = memesift.load(store=store, datasets="dimemex", features="none")
    assert loaded.ids.tolist() == [row["id"] for row in rows]
    results = memesift.score(store=store, dataset="dimemex", model="multilingual", keep=False, trust_text=True)
    before = common.auroc([result.score for result in results], y, loaded.groups)
    thumbnails = np.array([thumbnail(image_decoding.decode(Path(row["img"]).read_bytes())) for row in rows])
    runs = []
    for seed in SEEDS:
        generator = np.random.default_rng(seed)
        labels = y ^ (generator.random(len(y)) < FLIPPED)
        folds = (generator.permutation(loaded.groups.max() + 1) % FOLDS)[loaded.groups]

        def answer(request: dict[str, Any], labels: Array = labels) -> Reply:
            content = base64.b64decode(parts_of(request)[1]["image_url"]["url"].partition(",")[2])
            distances = abs(thumbnails - thumbnail(Image.open(io.BytesIO(content)))).sum(axis=1)
            return yes_with(0.9 if labels[distances.argmin()] else 0.1)

        ranks = np.zeros(len(y))
        with model_server(answer) as server:
            for fold in range(FOLDS):
                scores = taught_scores(store, rows, folds == fold, server.address)
                ranks[folds == fold] = rankdata(scores) / len(scores)
        runs.append(common.auroc(ranks, y, loaded.groups))
    after = np.mean(runs, axis=0)
    row("DIMEMEX, built in", f"After {TAUGHT} taught memes", "Gain, paired")
    row(common.estimate(before), common.estimate(after), common.estimate(after - before, "+.3f"))


def requests(work: Path, store: Path) -> None:
    """Against a server that takes a second for each answer, the answers in a second are the requests in flight."""
    arrivals = []

    def slow(_: object) -> Reply:
        arrivals.append(time.monotonic())
        time.sleep(1)
        return yes_with(0.1)

    with model_server(slow) as server:
        job = {"judge": server.address, "judge_model": f"slow-{random.random()}", "dataset": "imgflip"}
        report = memesift.write_scores(store=store, out=store.parent / "scores.csv", trust_text=True, **job)
    seconds = arrivals[-1] + 1 - arrivals[0]
    print(f"{report.judge}. In flight: {len(arrivals) / seconds:.1f} on average, {server.most_in_flight} at most")


PARTS = {"flags": flags, "gate": gate, "teacher": teacher, "requests": requests}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    for part in args.parts:
        with tempfile.TemporaryDirectory() as folder:  # the stand-ins' answers stay out of the store
            PARTS[part](args.work, shutil.copytree(args.work / "store", Path(folder, "store")))


if __name__ == "__main__":
    main()
