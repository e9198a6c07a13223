"""A platform's week on a CSV of posts: from no labels to an adopted model, a rescoring, and one user's deletion."""

import csv
import shutil

import numpy as np

import memesift
from memesift._core.records import digest
from memesift.heads.model import Model
from memesift.store import Store
from tests import fakes
from tests.pipeline.test_views import meme, on_page
from tests.service.conftest import next_item, run_task, running, send_vote


def write_day(folder, numbers):
    """Write a CSV of posts with their images. The odd ones are red, and every tenth is by the user `quokka`."""
    folder.mkdir()
    with (folder / "posts.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "image", "body", "user", "link"])
        for n in numbers:
            user = "quokka" if n % 10 == 1 else f"user{n % 7}"
            id = f"{user}-{n}"
            fakes.square(folder / f"{id}.png", fakes.RED if n % 2 else fakes.BLUE, seed=n)
            writer.writerow([id, f"{id}.png", f"words of {user}, {n}", user, f"site.example/{user}/{n}"])
    return folder / "posts.csv"


def vote_on_everything(client):
    """Empty both queues as one rater, who removes the red memes and banks one of them."""
    for route in ("/queue/next", "/page/label"):
        while item := next_item(client, "a", route)["item"]:
            number = int(item["id"].rpartition("-")[2])
            vote = "remove" if number % 2 else "clear"
            bank = "removed" if item["id"] == "quokka-1" else None
            send_vote(client, "a", item["id"], vote, "posts", bank=bank)


def train_and_adopt(client):
    """Train a candidate on the 60 verdicts and adopt it, after which there is nothing new to train on."""
    comparison = run_task(client, "train")["comparison"]
    assert comparison["compared"] == 60
    assert comparison["new"]["labels"] == 60
    assert comparison["new"]["auroc"] > 0.9
    client.post("/page/use", json={"name": "candidate", "fingerprint": comparison["new"]["fingerprint"]})
    assert run_task(client, "train")["candidate"] is None


def stored_vectors_of_quokka(folder):
    """Return the bytes of the vectors of that user's images, posts and views, as the store has them on disk."""
    with Store(folder) as store, store.catalog.reading() as db:
        memes = store.memes.with_cells({"user": "quokka"})
        assert len(memes) == 9
        key = store.memes.keys(memes)["posts", "quokka-101"]
        inputs = {address for (address,) in db.execute("SELECT input FROM held WHERE meme = ?", (key,))}
        assert len(inputs) > 0  # the screenshot has views
        for post in memes:
            inputs |= {post.address("image"), post.address("post")}
        inputs -= {digest("printed red"), digest("printed blue")}  # other memes have these texts too

        values = []
        for identity in store.features.identities():
            values += store.features.get(identity, inputs).values()
        return [np.asarray(value.array, "<f2").tobytes() for value in values if value.array is not None]


def test_a_week_of_posts(cli, fake_encoders, tmp_path):
    store = tmp_path / "store"
    model = tmp_path / "model"
    source_flags = ("--column", "post=body", "--dataset", "posts")

    def run(*arguments):
        command = cli(*arguments, "--store", store)
        assert command.code == 0, command.err

    run("embed", write_day(tmp_path / "monday", range(60)), *source_flags)
    run("train", "--out", model, "--review", "budget=50%")
    run("score", "--model", model, "--out", tmp_path / "monday.csv")
    with running(model, store) as client:
        vote_on_everything(client)
        train_and_adopt(client)
        fields = {"keep": "true", "post": "more of quokka", "columns": '{"user": "quokka"}'}
        upload = fakes.square(tmp_path / "live.png", seed=999).read_bytes()
        client.post("/score", files={"image": upload}, data=fields).raise_for_status()
    assert Model.load(model).head.name == "auto"

    thursday = write_day(tmp_path / "thursday", range(100, 120))
    screenshot = tmp_path / "thursday/quokka-101.png"
    on_page(meme(fakes.RED)).save(screenshot)
    run("score", thursday, *source_flags, "--model", model, "--out", tmp_path / "thursday.csv")
    run("export", "--verdicts", "--out", tmp_path / "verdicts.csv")
    assert (tmp_path / "verdicts.csv").read_text().count(",remove,") == 30

    traces = [b"quokka", upload, digest(screenshot.read_bytes()).encode(), digest("words of quokka, 101").encode()]
    for day in ("monday", "thursday"):
        shutil.rmtree(tmp_path / day)
    results = list(memesift.score(model=model, store=store, dataset="posts", since="7d"))
    assert [result.decision != "allow" for result in results] == [False, True] * 40

    traces += stored_vectors_of_quokka(store)
    before = fakes.everything(store)
    assert [trace[:20] for trace in traces if trace not in before] == []
    run("forget", "--where", "user=quokka")
    after = fakes.everything(store)
    assert [trace[:20] for trace in traces if trace in after] == []
    assert memesift.info(store=store, verify=True).memes == 72
