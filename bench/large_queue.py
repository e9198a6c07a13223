"""The page's views in a store of 100,000 posts, and how long the service's readers wait while another process commits.

    python -m bench.large_queue [--memes 100000] [--votes 5000] [--work FOLDER]

The images are tiny JPEGs, but for the 25 that History and Banks show first. The encoders give random vectors of the
real widths, so that `embed` is timed without its networks. A view's time is that of all the requests that it makes
before it is drawn, on loopback, each time after a new vote. FOLDER keeps the store for the next run.
"""

import multiprocessing
import random
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
import uvicorn
from PIL import Image

import memesift
from bench import common
from memesift.embedder import checkpoints, registry
from memesift.moderation.service.server import application
from memesift.store import Store

FULL_SIZE = 25
OPENINGS = 6
RATER = {"rater": "a"}


def stub() -> None:
    rng = np.random.default_rng(0)
    real = registry.load
    centres = rng.standard_normal((200, 768), "f4")

    def load(identity, device):
        if not identity.revision or identity.encoder == "pdq":
            return real(identity, device)
        encoder = registry.encoder_of(identity)
        width = {"sbert": 384, "stance": 32}.get(identity.encoder, 768)

        def encode(batch):
            if identity.kind == "text":
                return [""] * len(batch)
            noise = rng.standard_normal((len(batch), width), "f4")
            return (centres[rng.integers(200, size=len(batch)), :width] + noise) / 10

        encoder.preprocess = bool
        encoder.encode = encode
        encoder.batch_size = 128
        return encoder

    checkpoints.resolve = lambda name: (name, "stub")
    registry.load = load


def write_posts(folder: Path, count: int) -> Path:
    folder.mkdir(parents=True)
    rng = np.random.default_rng()
    rows = []
    for number in range(count):
        image = Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8))
        image = image.resize((700, 700)) if number < FULL_SIZE else image
        image.save(folder / f"{number}.jpg")
        text = f"the words of meme {number} in {folder.name}"
        rows.append({"id": f"m{number}", "img": f"{number}.jpg", "text": text, "user": f"u{number % 5000}"})
        if number % 4 == 1:
            rows[-1]["post"] = f"what was said of it, {number}"
    return common.write_rows(folder / "posts.jsonl", rows)


def build(work: Path, count: int, votes: int) -> None:
    store = work / "store"
    imported = memesift.embed(write_posts(work / "posts", count), store=store, dataset="posts").timing.seconds
    voted = [*range(FULL_SIZE, count, count // votes), *range(FULL_SIZE)]
    rows = [{"id": f"m{number}", "label": place % 2, "rater": "b"} for place, number in enumerate(voted)]
    rows += [row | {"label": 1, "rater": "c"} for row in rows[: votes // 5]]
    memesift.label(common.write_rows(work / "votes.jsonl", rows[::-1]), store=store)
    memesift.train(store=store, out=work / "model", review="budget=5%")
    memesift.train(store=store, out=work / "model/candidate", head="logreg", review="budget=5%")
    start = time.perf_counter()
    scored = sum(not result.error for result in memesift.score(model=work / "model", store=store))
    seconds = time.perf_counter() - start
    print(f"import: {imported:.0f} s. Scoring {scored:,} cached: {seconds:.0f} s, {seconds / imported:.2f} times")
    memesift.Banks(store).add("removed", [f"m{number}" for number in voted[-500:]], action="block")


@contextmanager
def serving(work: Path) -> Iterator[httpx2.Client]:
    with application(work / "model", work / "store") as app, socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield httpx2.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False, timeout=600)
        finally:
            server.should_exit = True
            thread.join()


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Page:
    """Makes the requests that the page's views make."""

    def __init__(self, client: httpx2.Client) -> None:
        self.client = client

    def post(self, route: str, body: object = RATER) -> Any:
        return self.client.post(route, json=body).raise_for_status().json()

    def cards(self, memes: list[dict]) -> None:
        self.post("/page/thumbnails", self.post("/page/summaries", memes)[:24])

    def review(self) -> dict:
        return self.post("/queue/next")["item"]

    def label(self) -> None:
        self.post("/page/label", {"rater": f"rater {random.random()}"})  # a new rater's batch has to be chosen

    def search(self) -> None:
        found = self.client.post("/similar", data={"id": "m77", "dataset": "posts", "k": 100}).raise_for_status()
        self.cards(found.json()["neighbours"])

    def history(self, **filters: str) -> None:
        self.post("/page/thumbnails", self.post("/page/history", filters)["rows"])

    def banks(self) -> None:
        entries = self.post("/page/banks", {"bank": "removed"})["entries"]
        self.post("/page/thumbnails", [entry["meme"] for entry in entries])

    def model(self) -> None:
        self.cards(self.post("/page/model")["comparison"]["changes"][:24])
        self.post("/page/thumbnails", self.post("/page/misses")["some_missed"])

    def vote(self, item: dict) -> None:
        vote = {"dataset": item["dataset"], "id": item["id"], "vote": random.choice(["remove", "clear"])}
        self.post("/votes", RATER | {"votes": [vote]})

    def compare(self) -> None:
        self.post("/page/task", RATER | {"name": "compare"})
        while self.post("/page/model")["task"]["running"]:
            time.sleep(1)


def open_views(page: Page) -> None:
    print(f"review, the very first time: {timed(page.review):.2f} s")
    print(f"comparing the candidate, in the background: {timed(page.compare):.0f} s")
    for _ in range(110):  # so that enough spot checks are answered to be weighed
        page.vote(page.review())
    views = {
        "review": page.review,
        "label": page.label,
        "search": page.search,
        "history": page.history,
        "history, searched": lambda: page.history(words="no such words"),
        "banks": page.banks,
        "model": page.model,
    }
    for name, view in views.items():
        times = []
        for _ in range(OPENINGS):
            page.vote(page.review())
            times.append(timed(lambda: page.post("/page/status")) + timed(view))
        print(f"{name}: {times[0]:.2f} s at first, and then at most {max(times[1:]):.2f} s", flush=True)
    item = page.review()
    print(f"a vote: {timed(lambda: page.vote(item)):.2f} s")


def write(job: str, store: Path, folder: Path) -> None:
    """Runs in another process."""
    stub()
    if job == "embed":
        memesift.embed(folder / "posts.jsonl", store=store, dataset=folder.name)
    elif job == "label":
        memesift.label(folder / "votes.jsonl", store=store, dataset=folder.name)
    elif job == "bank add":
        memesift.Banks(store).add(folder.name, hashes=folder / "hashes.txt", action="block")
    else:
        with Store(store) as opened, opened.catalog.writing():
            time.sleep(5)


def wait_for_writers(page: Page, work: Path) -> None:
    """Time the readers alone, and beside each writer. A further client keeps posts all the while."""
    folder = work / f"more-{time.time_ns()}"
    write_posts(folder, 20_000)
    common.write_rows(folder / "votes.jsonl", [{"id": f"m{number}", "label": number % 2} for number in range(5000)])
    (folder / "hashes.txt").write_text("".join(f"{random.randbytes(32).hex()}\n" for _ in range(200_000)))
    image = (work / "posts/99.jpg").read_bytes()
    readers = {
        "/score": lambda: page.client.post("/score", files={"image": image}).raise_for_status(),
        "/item": lambda: page.post("/item", {"dataset": "posts", "id": "m99"}),
        "/queue": lambda: page.client.get("/queue?limit=10").raise_for_status(),
    }

    def slowest(is_over: Callable[[], bool]) -> dict[str, float]:
        def keep() -> None:
            while not is_over():
                page.client.post("/score", files={"image": image}, data={"keep": "true"}).raise_for_status()
                time.sleep(0.5)

        keeper = threading.Thread(target=keep)
        keeper.start()
        times = dict.fromkeys(readers, 0.0)
        while not is_over():
            times = {route: max(times[route], timed(read)) for route, read in readers.items()}
        keeper.join()
        return times

    for read in readers.values():
        read()
    end = time.monotonic() + 15
    alone = slowest(lambda: time.monotonic() > end)
    print("the slowest request alone:", ", ".join(f"{route} {seconds:.2f} s" for route, seconds in alone.items()))
    for job in ("a lock held for 5 s", "embed", "label", "bank add"):
        writer = multiprocessing.get_context("spawn").Process(target=write, args=(job, work / "store", folder))
        writer.start()
        beside = slowest(lambda writer=writer: not writer.is_alive())
        if writer.exitcode:
            raise SystemExit(f"{job} failed")
        longer = ", ".join(f"{route} {beside[route] - alone[route]:+.2f} s" for route in readers)
        print(f"beside {job}: {longer}", flush=True)


def main(scratch: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--memes", type=int, default=100_000)
    parser.add_argument("--votes", type=int, default=5000)
    parser.add_argument("--work", type=Path, default=scratch)
    args = parser.parse_args()
    stub()
    if not (args.work / "store").exists():
        build(args.work, args.memes, args.votes)
    with serving(args.work) as client:
        open_views(Page(client))
        wait_for_writers(Page(client), args.work)
    print(common.hardware())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
