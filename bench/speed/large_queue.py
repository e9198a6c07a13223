"""Time the review page in a store of 100,000 posts, and the service's reads while another process writes.

The images are tiny JPEGs, but for the 25 that History and Banks show first. The encoders give random vectors of the
real widths. A view's time is that of all the requests that it makes before it is drawn, on loopback, after a new vote.
"""

import argparse
import random
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
import uvicorn
from PIL import Image

import memesift
from bench import command, datasets, stand_ins
from bench.report import ROOT, Cell, Figure, Table
from memesift.moderation.service.server import application, listen

FULL_SIZE = 25
CARDS = 24  # that a view shows at first
RATER = {"rater": "a"}
EMBED_ELSEWHERE = """
import sys, memesift
from bench import stand_ins
stand_ins.replace_networks(stand_ins.RandomVectors)
memesift.embed(sys.argv[1], store=sys.argv[2], dataset="more")
"""


def write_posts(folder: Path, count: int, seed: int) -> Path:
    """Write distinct images and their label file. Every fourth has a post."""
    folder.mkdir()
    rng = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        image = Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8))
        if number < min(FULL_SIZE, count // 20):
            image = image.resize((700, 700))
        image.save(folder / f"{number}.jpg")
        text = f"the words of meme {number} in {folder.name}"
        row = {"id": f"m{number}", "img": f"{number}.jpg", "text": text, "user": f"u{number % 5000}"}
        if number % 4 == 1:
            row["post"] = f"what was said of it, {number}"
        rows.append(row)
    return datasets.write_rows(folder / "posts.jsonl", rows)


def build(store: Path, model: Path, count: int) -> None:
    """Make a scored store with votes on a twentieth of its memes and a bank, and a model with a candidate."""
    memesift.embed(write_posts(store.with_name("posts"), count, seed=0), store=store, dataset="posts")
    voted = [f"m{number}" for number in [*range(FULL_SIZE, count, 20), *range(FULL_SIZE)]]
    memesift.label([{"id": id, "label": place % 2} for place, id in enumerate(voted)], store=store, rater="b")
    memesift.train(store=store, out=model, review="budget=5%")
    memesift.train(store=store, out=model / "candidate", head="logreg", review="budget=5%")
    memesift.write_scores(model=model, store=store, out=store.with_name("scores.jsonl"))
    memesift.Banks(store).add("removed", voted[-max(1, count // 200) :], action="block")


@contextmanager
def serving(store: Path, model: Path) -> Iterator[httpx2.Client]:
    """Run the service on loopback, and yield a client of it."""
    with application(model, store) as app, listen("127.0.0.1", 0) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx2.Client(base_url=address, trust_env=False, timeout=600) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


class Page:
    """It makes the requests that the page's views make."""

    def __init__(self, client: httpx2.Client) -> None:
        self.client = client

    def post(self, route: str, body: object = RATER) -> Any:
        return self.client.post(route, json=body).raise_for_status().json()

    def show_cards(self, memes: list[dict[str, Any]]) -> None:
        self.post("/page/thumbnails", self.post("/page/summaries", memes)[:CARDS])

    def open_review(self) -> dict[str, Any]:
        return self.post("/queue/next")["item"]

    def open_label(self) -> None:
        self.post("/page/label", {"rater": f"rater {random.random()}"})  # a new rater's batch has to be chosen

    def open_search(self) -> None:
        reply = self.client.post("/similar", data={"id": "m7", "dataset": "posts", "k": 100})
        self.show_cards(reply.raise_for_status().json()["neighbours"])

    def open_history(self) -> None:
        self.post("/page/thumbnails", self.post("/page/history", {})["rows"])

    def open_banks(self) -> None:
        entries = self.post("/page/banks", {"bank": "removed"})["entries"]
        self.post("/page/thumbnails", [entry["meme"] for entry in entries])

    def open_model(self) -> None:
        self.show_cards(self.post("/page/model")["comparison"]["changes"][:CARDS])
        self.post("/page/thumbnails", self.post("/page/misses")["some_missed"])

    def vote_on_next(self) -> None:
        item = self.open_review()
        if item:
            vote = {"dataset": item["dataset"], "id": item["id"], "vote": random.choice(["remove", "clear"])}
            self.post("/votes", RATER | {"votes": [vote]})

    def compare_candidate(self) -> None:
        self.post("/page/task", RATER | {"name": "compare"})
        while self.post("/page/model")["task"]["running"]:
            time.sleep(0.25)


def view_table(page: Page, args: argparse.Namespace) -> Table:
    comparing = command.seconds_of(page.compare_candidate)
    for _ in range(args.votes):
        page.vote_on_next()
    views = {
        "Review": page.open_review,
        "Label": page.open_label,
        "Search": page.open_search,
        "History": page.open_history,
        "Banks": page.open_banks,
        "Model": page.open_model,
    }
    slowest: list[Cell] = []
    for open_view in views.values():
        seconds = []
        for _ in range(args.openings):
            page.vote_on_next()
            seconds.append(command.seconds_of(page.post, "/page/status") + command.seconds_of(open_view))
        slowest.append(Figure(max(seconds), ".2f"))
    return Table(
        split=(
            f"These are seconds, for the slowest of {args.openings} openings among {args.memes:,} generated posts. "
            f"Comparing a candidate on all of them took {comparing:.0f} s in the background."
        ),
        seeds=[0],
        columns=list(views),
        rows=[slowest],
    )


def slowest_read_beside(writer: list[object], page: Page, image: bytes) -> Figure:
    """Run Python with the arguments `writer`, and return the seconds of the service's slowest read meanwhile."""
    reads = [
        lambda: page.client.post("/score", files={"image": image}).raise_for_status(),
        lambda: page.post("/item", {"dataset": "posts", "id": "m7"}),
        lambda: page.client.get("/queue?limit=10").raise_for_status(),
    ]
    for read in reads:  # loads and caches what they need
        read()
    seconds = [0.0]
    with subprocess.Popen([sys.executable, *writer], cwd=ROOT, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            seconds += [command.seconds_of(read) for read in reads]
            time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"The writer failed with exit code {process.returncode}.")
    return Figure(max(seconds), ".2f")


def writer_table(page: Page, args: argparse.Namespace, store: Path) -> Table:
    posts = write_posts(args.work / "more", args.memes // 10, seed=1)
    hashes = args.work / "hashes.txt"
    rng = random.Random(0)
    hashes.write_text("".join(f"pdq {rng.randbytes(32).hex()}\n" for _ in range(2 * args.memes)))
    writers = {
        "Alone": ["-c", f"import time; time.sleep({args.memes / 20_000})"],
        "Beside `embed`": ["-c", EMBED_ELSEWHERE, posts, store],
        "Beside `bank add`": ["-m", "memesift", "bank", "add", "list", "--block", "--hashes", hashes, "--store", store],
    }
    image = (args.work / "posts" / "30.jpg").read_bytes()
    return Table(
        split=(
            "These are seconds, for the slowest `/score`, `/item` or `/queue` while another process imports "
            f"{args.memes // 10:,} memes or {2 * args.memes:,} hashes."
        ),
        seeds=[0],
        columns=list(writers),
        rows=[[slowest_read_beside(writer, page, image) for writer in writers.values()]],
    )


def measure(args: argparse.Namespace) -> list[Table]:
    random.seed(0)
    stand_ins.replace_networks(stand_ins.RandomVectors)
    store = args.work / "store"
    model = args.work / "model"
    build(store, model, args.memes)
    with serving(store, model) as client:
        page = Page(client)
        return [view_table(page, args), writer_table(page, args, store)]


if __name__ == "__main__":
    parser = command.parser(__doc__)
    parser.add_argument("--memes", type=int, default=100_000)
    parser.add_argument("--votes", type=int, default=110, help="on the page first, so that spot checks are weighed")
    parser.add_argument("--openings", type=int, default=6, help="of each view")
    command.run(measure, parser, tiny={"memes": 60, "votes": 1, "openings": 1})
