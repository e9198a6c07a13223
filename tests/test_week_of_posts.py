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
    folder.mkdir()
    with (folder / "posts.csv").open("w", newline="") as file:
        (table := csv.writer(file)).writerow(["id", "image", "body", "user", "link"])
        for n in numbers:
            user = "quokka" if n % 10 == 1 else f"user{n % 7}"
            fakes.square(folder / f"{user}-{n}.png", fakes.RED if n % 2 else fakes.BLUE, seed=n)
            table.writerow(
                [f"{user}-{n}", f"{user}-{n}.png", f"words of {user}, {n}", user, f"site.example/{user}/{n}"]
            )
    return folder / "posts.csv"


def test_a_week_of_posts(cli, fake_encoders, tmp_path):
    store, model, post = tmp_path / "store", tmp_path / "model", ("--column", "post=body", "--dataset", "posts")

    def run(*arguments):
        done = cli(*arguments, "--store", store)
        assert done.code == 0, done.err
        return done

    run("embed", write_day(tmp_path / "monday", range(60)), *post)
    run("train", "--out", model, "--review", "budget=50%")
    run("score", "--model", model, "--out", tmp_path / "monday.csv")
    with running(model, store) as client:
        for route in ("/queue/next", "/page/label"):
            while item := next_item(client, "a", route)["item"]:
                vote = ["clear", "remove"][int(item["id"].rpartition("-")[2]) % 2]
                send_vote(client, "a", item["id"], vote, "posts", bank="removed" if item["id"] == "quokka-1" else None)
        found = run_task(client, "train")["comparison"]
        assert (found["compared"], found["new"]["labels"], found["new"]["auroc"] > 0.9) == (60, 60, True)
        client.post("/page/use", json={"name": "candidate", "fingerprint": found["new"]["fingerprint"]})
        assert run_task(client, "train")["candidate"] is None
        live = {"keep": "true", "post": "more of quokka", "columns": '{"user": "quokka"}'}
        upload = fakes.square(tmp_path / "live.png", seed=999).read_bytes()
        client.post("/score", files={"image": upload}, data=live).raise_for_status()
    assert Model.load(model).head.name == "auto"

    thursday = write_day(tmp_path / "thursday", range(100, 120))
    on_page(meme(fakes.RED)).save(shot := tmp_path / "thursday/quokka-101.png")
    run("score", thursday, *post, "--model", model, "--out", tmp_path / "thursday.csv")
    run("export", "--verdicts", "--out", tmp_path / "verdicts.csv")
    assert (tmp_path / "verdicts.csv").read_text().count(",remove,") == 30
    traces = [b"quokka", upload, digest(shot.read_bytes()).encode(), digest("words of quokka, 101").encode()]
    for day in ("monday", "thursday"):
        shutil.rmtree(tmp_path / day)
    results = list(memesift.score(model=model, store=store, dataset="posts", since="7d"))
    assert [result.decision != "allow" for result in results] == [False, True] * 40

    with Store(store) as opened, opened.catalog.reading() as db:
        theirs = opened.memes.with_cells({"user": "quokka"})
        key = opened.memes.keys(theirs)["posts", "quokka-101"]
        held = [address for (address,) in db.execute("SELECT input FROM held WHERE meme = ?", (key,))]
        inputs = [*held, *(one.address(reads) for one in theirs for reads in ("image", "post"))]
        inputs = set(inputs) - {digest("printed red"), digest("printed blue")}  # which other memes have too
        vectors = [v.array for one in opened.features.identities() for v in opened.features.get(one, inputs).values()]
    traces += [np.asarray(vector, "<f2").tobytes() for vector in vectors if vector is not None]
    assert (len(theirs), len(held) > 0, all(trace in fakes.everything(store) for trace in traces)) == (9, True, True)
    run("forget", "--where", "user=quokka")
    assert [trace[:20] for trace in traces if trace in fakes.everything(store)] == []
    assert memesift.info(store=store, verify=True).memes == 72
