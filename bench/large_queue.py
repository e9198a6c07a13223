"""The page's views, and scoring from the cache, in a store of 100,000 posts.

    python -m bench.large_queue [--memes 100000]

The images are tiny JPEGs, and the encoders give random vectors of the real widths, so that `embed` is timed without
its networks. 1,000 memes have votes. A view's time is that of all the requests that it makes, on loopback.
"""

import json
import socket
import tempfile
import threading
import time
from pathlib import Path

import httpx2
import numpy as np
import uvicorn
from PIL import Image

import memesift
from bench import common
from memesift.embedder import checkpoints, registry
from memesift.moderation.service.server import application


def stub() -> None:
    rng, real = np.random.default_rng(0), registry.load
    centres = rng.standard_normal((200, 768), "f4")

    def load(identity, device):
        if not identity.revision or identity.encoder == "pdq":
            return real(identity, device)
        encoder, width = registry.encoder_of(identity), {"sbert": 384, "stance": 32}.get(identity.encoder, 768)

        def encode(batch):
            noisy = centres[rng.integers(200, size=len(batch)), :width] + rng.standard_normal((len(batch), width), "f4")
            return noisy / 10

        encoder.preprocess, encoder.encode, encoder.batch_size = bool, encode, 128
        return encoder

    checkpoints.resolve, registry.load = lambda name: (name, "stub"), load


def write_posts(folder: Path, count: int) -> Path:
    rng, rows = np.random.default_rng(0), []
    for n in range(count):
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(folder / f"{n}.jpg")
        rows.append({"id": f"m{n}", "img": f"{n}.jpg", "text": f"the words of meme {n}", "user": f"u{n % 5000}"})
        rows[-1] |= {"post": f"what was said of it, {n}"} if n % 4 == 0 else {}
    return common.write_rows(folder / "posts.jsonl", rows)


def open_views(client: httpx2.Client) -> None:
    def post(route: str, body: object = None):
        return client.post(f"/labelling/{route}", json=body or {"rater": "a"}).raise_for_status().json()

    def queue(view: str) -> None:
        post("thumbnails", post("meme", post(view)[0])["explanation"]["neighbours"])

    def search() -> None:
        post("thumbnails", client.post("/similar", data={"id": "m77", "k": 24}).json()["neighbours"])

    views = {"review": lambda: queue("review"), "label": lambda: queue("label"), "search": search}
    for name, view in (views | {"history": lambda: post("history"), "model": lambda: post("model")}).items():
        times = []
        for _ in range(6):
            start = time.perf_counter()
            post("status"), view()
            times.append(time.perf_counter() - start)
        print(f"{name}: {times[0]:.2f} s at first, and then at most {max(times[1:]):.2f} s", flush=True)


def main(work: Path) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--memes", type=int, default=100_000)
    count, store, model = parser.parse_args().memes, work / "store", work / "model"
    posts = write_posts(work, count)
    stub()
    imported = memesift.embed(posts, store=store).timing.seconds
    votes = "".join(json.dumps({"id": f"m{n}", "label": n % 2}) + "\n" for n in range(0, count, count // 1000 + 1))
    (work / "votes.jsonl").write_text(votes)
    memesift.label(work / "votes.jsonl", store=store)
    memesift.train(store=store, out=model, review="budget=5%")
    start = time.perf_counter()
    scored = sum(not result.error for result in memesift.score(model=model, store=store))
    seconds = time.perf_counter() - start
    print(f"import: {imported:.0f} s. Scoring {scored:,} cached: {seconds:.0f} s, {seconds / imported:.2f} times")
    with application(model, store) as app, socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            open_views(
                httpx2.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False, timeout=60)
            )
        finally:
            server.should_exit = True
            thread.join()
    print(common.hardware())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
