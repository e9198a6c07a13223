import asyncio
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx2
import pytest
import uvicorn

import memesift
from memesift.moderation.service.server import application, listen
from tests import fakes

MARKUP = "<b>x</b> <img src=x>"


class Day(NamedTuple):
    model: Path
    store: Path


class Faults:
    """This stands between the page and the service, and can hang, or lose the reply to a vote that was saved."""

    def __init__(self):
        self.hangs = False
        self.replies_to_lose = 0

    def around(self, app):
        """Wrap an ASGI application so that it shows the faults that are set."""

        async def faulty(scope, receive, send):
            async def nowhere(message):
                pass

            while self.hangs and scope.get("method") == "POST":
                await asyncio.sleep(0.05)
            if self.replies_to_lose and scope.get("path") == "/votes":
                self.replies_to_lose -= 1
                await app(scope, receive, nowhere)
                await send({"type": "http.response.start", "status": 502, "headers": []})
                await send({"type": "http.response.body"})
            else:
                await app(scope, receive, send)

        return faulty


@contextmanager
def running(model, store=None, token=None, port=0, options=None, faults=None):
    """Run the real server on a loopback port, and yield a client for it."""
    with (
        application(model, store, token=token, options=options) as app,
        listen("127.0.0.1", port) as listener,
    ):
        server = uvicorn.Server(uvicorn.Config(faults.around(app) if faults else app, log_config=None))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx2.Client(base_url=address, trust_env=False, timeout=60) as client:
                client.get("/health").raise_for_status()
                yield client
        finally:
            if faults:
                faults.hangs = False
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve():
    """Return a function that starts a server as `running` does. The servers stop when the test ends."""
    with ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(running(*arguments, **options))


def day_image(number, quality=95):
    """Return the JPEG of this meme of the day. Odd numbers are red, and a lower quality makes a repost."""
    return fakes.scene(fakes.RED if number % 2 else fakes.BLUE, number, quality, patchy=True)


def write_day(folder, count, **cells):
    """Return a model and a store of `count` unlabelled posts, with three more copies of post 1.

    The model follows a policy, and has flagged the red posts, whose numbers are odd. Every row also gets `cells`.
    """
    rows = [{"id": str(n), "img": f"{n}.jpg", "text": f"{MARKUP} {n}"} | cells for n in range(count)]
    (folder / "new").mkdir()
    for number, row in enumerate(rows):
        (folder / "new" / row["img"]).write_bytes(day_image(number))
    rows += [rows[1] | {"id": str(n)} for n in (1001, 1003, 1005)]
    model = folder / "model"
    store = folder / "store"
    memesift.embed(fakes.jsonl(folder / "new/memes.jsonl", rows), store=store, dataset="day")
    (folder / "policy.txt").write_text("Flag redness:\nred\nAllow:\nblue")
    memesift.train(store=store, out=model, policy=folder / "policy.txt", review="budget=50%", features="image")
    assert sum(result.decision == "review" for result in memesift.score(model=model, store=store)) == count // 2 + 3
    return Day(model=model, store=store)


@pytest.fixture
def day(fake_encoders, tmp_path):
    """Return a model and a store of 30 posts, whose texts hold markup and whose columns hold good and bad links."""
    links = {
        "url": "https://forum.example/1",
        "trap": "javascript:alert(1)",
        "mask": "https://forum.example@other.example",
    }
    return write_day(tmp_path, 30, post=f"{MARKUP} hello", user=MARKUP, **links)


def send_vote(client, rater, id, vote, dataset="day", **fields):
    """Send one vote, and return its outcome."""
    body = {"rater": rater, "votes": [{"dataset": dataset, "id": id, "vote": vote, **fields}]}
    (outcome,) = client.post("/votes", json=body).raise_for_status().json()
    return outcome


def next_item(client, rater, route="/queue/next", **fields):
    """Ask a queue for the rater's next item, and return the whole reply."""
    return client.post(route, json={"rater": rater, **fields}).raise_for_status().json()


def run_task(client, name):
    """Run a task of the Model view, and return the view's state once the task has ended."""
    client.post("/page/task", json={"name": name, "rater": "a"}).raise_for_status()
    state = client.post("/page/model").json()
    while state["task"]["running"]:
        time.sleep(0.05)
        state = client.post("/page/model").json()
    assert not state["task"]["failed"], state["task"]["message"]
    return state
