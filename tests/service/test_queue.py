"""The public routes of the queue, and what a vote does to verdicts and banks."""

import csv
import io
import json
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from PIL import Image

import memesift
from memesift.store import Store
from tests import fakes
from tests.fakes import BLUE, RED, scene, vote_log
from tests.service.conftest import day_image, next_item, run_task, running, send_vote, write_day


@pytest.fixture
def client(serve, day):
    return serve(*day)


def exported(client):
    """Return the rows of the exported verdicts."""
    return list(csv.DictReader(io.StringIO(client.get("/verdicts.csv").content.decode("utf-8-sig"))))


def item(client, id, dataset="day"):
    return client.post("/item", json={"dataset": dataset, "id": id}).json()


def decision_on_repost(client, number):
    """Upload this meme of the day again at a lower quality, and return the decision."""
    return client.post("/score", files={"image": day_image(number, 70)}).json()["decision"]


def test_the_queue_is_listed_with_the_worst_first_and_copies_once(client):
    held = next_item(client, "Eve")["item"]
    queue = client.get("/queue").json()
    scores = [waiting["decision"]["score"] for waiting in queue["items"]]
    assert queue["open"] == 15
    assert len(scores) == 15
    assert scores == sorted(scores, reverse=True)
    assert queue["items"][0]["id"] == held["id"]
    assert queue["items"][0]["held_by"] == "Eve"


def test_two_raters_never_get_one_item(client):
    handed = [next_item(client, f"rater {number}") for number in range(25)]
    ids = [reply["item"]["id"] for reply in handed if reply["item"]]
    assert len(set(ids)) == len(ids)
    assert len(ids) >= 15
    assert {held["id"] for held in handed[-1]["held"]} == set(ids)


def test_a_kept_post_reaches_the_queue_and_the_export(serve, model, store):
    client = serve(model, store)
    upload = {"image": scene(RED, 100)}
    fields = {"post": "@hello", "columns": json.dumps({"user": {"id": 7}, "link": "=1+1"})}
    assert "kept_as" not in client.post("/score", files=upload, data=fields).json()
    kept = [client.post("/score", files=upload, data=fields | {"keep": "true"}).json() for _ in range(2)]
    assert kept[0]["kept_as"] != kept[1]["kept_as"]
    waiting = next_item(client, "=cmd()")["item"]
    assert waiting["columns"] == {"user.id": "7", "link": "=1+1"}
    assert waiting["post"] == "@hello"
    assert waiting["copies"] == 1
    assert waiting["image"][:10] == "data:image"
    send_vote(client, "=cmd()", waiting["id"], "remove", "live")
    rows = [(row["action"], row["post"], json.loads(row["votes"])) for row in exported(client)]
    assert rows == [("remove", "'@hello", {"=cmd()": "positive"})] * 2


@pytest.mark.parametrize("fields", [{}, {"step": 0}, {"step": 0, "bank": "removed"}, {"settles": True}])
def test_a_vote_that_is_sent_twice_counts_once(client, day, fields):
    outcomes = [send_vote(client, "Eve", "3", "remove", **fields) for _ in range(2)]
    assert outcomes[0] == outcomes[1]
    assert len(vote_log(day.store)) == 1


def test_a_verdict_and_its_undoing_reach_all_copies_and_nothing_else(client, day):
    send_vote(client, "Eve", "1001", "remove")
    fields = {"keep": "true", "id": "later", "text": item(client, "1")["text"], "post": item(client, "1")["post"]}
    client.post("/score", files={"image": day_image(1)}, data=fields)
    client.post("/score", files={"image": day_image(1)}, data=fields | {"id": "other", "text": "warm words"})
    run_task(client, "rescore")
    assert {row["id"] for row in exported(client)} == {"1", "1001", "1003", "1005", "later"}
    send_vote(client, "Eve", "1003", "clear")
    assert [row["action"] for row in exported(client)] == ["clear"] * 5
    send_vote(client, "Eve", "later", None, "live")
    assert exported(client) == []


def test_a_vote_is_not_saved_over_one_that_its_rater_has_not_seen(client):
    seen = item(client, "3")
    send_vote(client, "Eve", "3", "remove")
    late = send_vote(client, "Bob", "3", "clear", step=seen["step"])
    assert late["status"] == "conflict"
    assert late["meme"]["verdict"] == "remove"
    assert send_vote(client, "Ann", "3", "remove", step=seen["step"])["status"] == "saved"


def test_a_vote_is_not_saved_on_a_meme_that_has_changed_or_is_gone(client, day, tmp_path):
    seen = item(client, "3")
    (tmp_path / "new/3.jpg").write_bytes(scene(BLUE, 50))
    memesift.embed(tmp_path / "new/memes.jsonl", store=day.store, dataset="day")
    assert send_vote(client, "Eve", "3", "remove", content=seen["content"])["status"] == "changed"
    memesift.forget("3", store=day.store)
    assert send_vote(client, "Eve", "3", "remove")["status"] == "gone"
    assert client.post("/item", json={"dataset": "day", "id": "3"}).status_code == 404
    assert vote_log(day.store) == []


def test_a_tie_goes_to_a_third_rater_and_is_not_counted_for_the_two(client):
    send_vote(client, "Eve", "3", "remove")
    assert send_vote(client, "Bob", "3", "clear")["meme"]["verdict"] == "disputed"
    counts = [client.post("/page/status", json={"rater": rater}).json()["open"] for rater in ("Eve", "Ann")]
    assert counts == [14, 15]
    outcome = send_vote(client, "Ann", "3", "clear")
    assert "by the majority: Eve voted Remove, and Bob and Ann voted Clear" in outcome["message"]


def test_the_last_to_settle_overrules_and_a_label_file_does_not_undo_that(client, day, tmp_path):
    for rater in ("Eve", "Ann"):
        send_vote(client, rater, "3", "remove")
    assert send_vote(client, "Bob", "3", "clear", settles=True)["meme"]["verdict"] == "clear"
    assert send_vote(client, "Eve", "3", "remove", settles=True)["meme"]["verdict"] == "remove"
    assert send_vote(client, "Bob", "3", "clear", settles=True)["meme"]["verdict"] == "clear"
    memesift.label(fakes.jsonl(tmp_path / "votes.jsonl", [{"id": "3", "label": 0}]), store=day.store, rater="Bob")
    assert [row["action"] for row in exported(client)] == ["clear"]


def test_not_a_meme_against_remove_is_a_dispute(client):
    send_vote(client, "Eve", "3", "remove")
    assert send_vote(client, "Bob", "3", "not a meme")["meme"]["verdict"] == "disputed"
    assert [row["id"] for row in client.post("/page/history", json={"verdict": "disputed"}).json()["rows"]] == ["3"]


def test_an_entry_follows_its_verdict(client):
    send_vote(client, "Eve", "3", "remove", bank="removed")
    assert decision_on_repost(client, 3) == "block"
    assert "is paused" in send_vote(client, "Bob", "3", "clear")["message"]
    assert decision_on_repost(client, 3) == "review"
    send_vote(client, "Ann", "3", "remove")
    assert decision_on_repost(client, 3) == "block"
    send_vote(client, "Eve", "3", None)
    send_vote(client, "Bob", "3", None)
    assert decision_on_repost(client, 3) == "review"
    assert client.post("/page/banks", json={}).json()["entries"] == []


def test_an_entry_follows_votes_from_a_file_too(client, day, tmp_path):
    send_vote(client, "Eve", "3", "remove", bank="removed")
    memesift.label(fakes.jsonl(tmp_path / "votes.jsonl", [{"id": "3", "label": 0}]), store=day.store, rater="Eve")
    assert decision_on_repost(client, 3) == "review"


def test_an_entry_that_was_added_for_good_outlasts_a_verdict_and_the_reply_says_so(client, day):
    memesift.Banks(day.store).add("removed", "3", action="block", rater="Ann", reason="a court order")
    send_vote(client, "Eve", "3", "remove", bank="removed")
    assert send_vote(client, "Eve", "3", "clear")["message"].endswith("“removed” blocks reposts of this image.")
    (entry,) = client.post("/page/banks", json={}).json()["entries"]
    assert entry["raters"] == ["Ann"]
    assert entry["reason"] == "a court order"


def test_a_vote_makes_no_bank_unasked(client, day):
    outcome = send_vote(client, "Eve", "3", "remove", bank="spamk")
    assert "was not put into a bank" in outcome["message"]
    assert memesift.Banks(day.store).list().banks == []


def model_of_words(store, tmp_path):
    """Train a model that reads no image and flags the word `red`, and return its folder."""
    rows = [
        {"img": f"squares/img/{n}.png", "id": n, "text": f"{['blue', 'red'][n % 2]} {n}", "label": n % 2}
        for n in range(60)
    ]
    memesift.embed(fakes.jsonl(tmp_path / "words.jsonl", rows), store=store, dataset="words")
    memesift.train(store=store, out=tmp_path / "model", datasets="words", features="sbert", head="logreg")
    return tmp_path / "model"


@pytest.mark.parametrize("words", [{"post": "a rude remark"}, {"text": "warm red red square"}])
def test_an_image_that_was_flagged_for_its_words_is_not_banked(serve, store, tmp_path, words):
    client = serve(model_of_words(store, tmp_path), store)
    fields = {"keep": "true", "id": "x", **words}
    assert client.post("/score", files={"image": day_image(8)}, data=fields).json()["decision"] == "review"
    assert "the image alone may be harmless" in item(client, "x", "live")["not_bankable"]
    assert send_vote(client, "Eve", "x", "remove", "live", bank="removed")["meme"]["verdict"] == "remove"
    assert decision_on_repost(client, 8) == "allow"


def test_an_image_that_was_flagged_for_a_trusted_text_is_not_banked(serve, store, tmp_path):
    model = model_of_words(store, tmp_path)
    (tmp_path / "x.jpg").write_bytes(day_image(8))
    row = {"id": "x", "img": "x.jpg", "text": "red red"}
    memesift.embed(fakes.jsonl(tmp_path / "x.jsonl", [row]), store=store, dataset="live")
    client = serve(model, store)
    outcome = send_vote(client, "Eve", "x", "remove", "live", bank="removed")
    assert "the image alone may be harmless" in outcome["message"]
    assert decision_on_repost(client, 8) == "allow"


def test_the_reply_says_when_only_exact_copies_are_blocked(client):
    plain = io.BytesIO()
    Image.new("RGB", (64, 64), RED).save(plain, "PNG")
    client.post("/score", files={"image": plain.getvalue()}, data={"keep": "true", "id": "x"})
    assert "blocks only exact copies" in send_vote(client, "Eve", "x", "remove", "live", bank="removed")["message"]


def test_a_second_tab_can_still_bank_what_the_first_has_removed(client):
    send_vote(client, "Eve", "3", "remove", step=0)
    send_vote(client, "Eve", "3", "remove", step=0, bank="removed")
    assert decision_on_repost(client, 3) == "block"


def test_a_comparison_goes_with_a_forgotten_meme(client, day):
    for number in range(12):
        send_vote(client, "Eve", str(number), "clear" if number % 2 else "remove")
    assert run_task(client, "train")["comparison"]["changes"]
    memesift.forget("10", store=day.store)
    assert client.post("/page/model").json()["comparison"] is None


def test_forgetting_a_banked_meme_leaves_nothing_of_it(client, day):
    content = item(client, "3")["content"]
    send_vote(client, "somebody", "3", "remove", bank="removed")
    with closing(sqlite3.connect(day.store / "catalog.sqlite")) as db:
        query = "SELECT content FROM additions UNION SELECT details FROM entries WHERE details LIKE '%crops%'"
        traces = [trace for (trace,) in db.execute(query)]
    memesift.forget("3", store=day.store)
    assert len(traces) == 2
    left = fakes.everything(day.store)
    for trace in [*traces, content, "somebody"]:
        assert trace[:99].encode() not in left


def test_half_an_emoji_is_refused(client):
    broken = {"content": r'{"dataset": "live", "id": "\ud800"}', "headers": {"Content-Type": "application/json"}}
    assert client.post("/item", **broken).status_code == 422


def test_every_fifth_item_is_a_spot_check(serve, model, store, tmp_path):
    for number in range(100):
        fakes.square(tmp_path / "new" / f"{number}.png", RED if number < 16 else BLUE, 500 + number)
    decisions = {result.id: result.decision for result in memesift.score(tmp_path / "new", model=model, store=store)}
    client = serve(model, store)
    shown = []
    reply = next_item(client, "a")
    while reply["item"]:
        shown.append((decisions[reply["item"]["id"]], reply["is_spot_check"]))
        send_vote(client, "a", reply["item"]["id"], "clear", "new")
        reply = next_item(client, "a")
    assert shown == ([("review", False)] * 4 + [("allow", True)]) * 4


def test_the_share_that_is_missed_is_estimated_from_the_spot_checks(fake_encoders, serve, tmp_path):
    client = serve(*write_day(tmp_path, 240))
    assert client.post("/page/misses").json()["share"] is None
    while item := next_item(client, "a")["item"]:  # 120 flagged memes are hateful, and 60 allowed ones
        send_vote(client, "a", item["id"], "clear" if int(item["id"]) % 4 == 0 else "remove")
    misses = client.post("/page/misses").json()
    low, high = misses["interval"]
    assert misses["checks"] == 30
    assert low < misses["share"] < high
    assert high < low + 0.4
    assert low - 0.1 < 1 / 3 < high + 0.1  # the draw is not seeded
    assert {meme["verdict"] for meme in misses["some_missed"]} == {"remove"}


def test_a_known_image_with_a_new_text_is_offered_for_labelling(serve, model, store, labels):
    rows = [{"id": f"new{n}", "img": "img/1.png", "text": f"other words {n}"} for n in range(3)]
    memesift.embed(fakes.jsonl(labels.with_name("more.jsonl"), rows), store=store, dataset="more")
    client = serve(model, store)
    offered = []
    while item := next_item(client, "a", "/page/label")["item"]:
        offered.append(item["id"])
        send_vote(client, "a", item["id"], "clear", "more")
    assert sorted(offered) == ["new0", "new1", "new2"]


def test_readers_go_on_while_a_kept_post_and_a_vote_wait_for_another_writer(client, day):
    with ThreadPoolExecutor(2) as pool, closing(sqlite3.connect(day.store / "catalog.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        kept = pool.submit(client.post, "/score", files={"image": scene(RED, 99)}, data={"keep": "true"})
        voted = pool.submit(send_vote, client, "Eve", "3", "remove")
        time.sleep(0.5)
        assert decision_on_repost(client, 5) == "review"
        assert client.get("/queue").json()["open"] == 15
        assert client.post("/similar", data={"id": "5"}).status_code == 200
        assert not kept.done()
        assert not voted.done()
        other.rollback()
    assert kept.result().status_code == 200
    assert voted.result()["status"] == "saved"


@pytest.mark.skipif(sys.platform == "win32", reason="it has no flock")
def test_beside_a_service_embed_commits_each_batch_alone(day, tmp_path, monkeypatch):
    def largest_commit():
        sizes.clear()
        memesift.embed(tmp_path / "new/memes.jsonl", store=day.store, dataset="day")
        return max(sizes)

    sizes = []
    commit = Store.commit

    def record_size(self, memes, *rest):
        sizes.append(len(memes))
        return commit(self, memes, *rest)

    monkeypatch.setattr(Store, "commit", record_size)
    for module in ("batch", "engine"):
        monkeypatch.setattr(f"memesift.pipeline.engine.{module}.BATCH_SIZE", 4)
    with running(*day):
        assert largest_commit() <= 4
    assert largest_commit() > 4


def vote_and_train(client, numbers, is_hateful):
    """Vote on these memes, train a candidate, and return its comparison with the model in use."""
    for number in numbers:
        send_vote(client, "a", str(number), "remove" if is_hateful(number) else "clear")
    return run_task(client, "train")["comparison"]


def test_a_candidate_that_leads_only_on_what_the_old_model_flagged_is_not_called_better(fake_encoders, serve, tmp_path):
    model, store = write_day(tmp_path, 120)
    flagged = [result for result in memesift.score(model=model, store=store) if result.decision == "review"]
    flagged.sort(key=lambda result: result.score)
    lowest = {int(result.id) for result in flagged[:30]}  # so the old model ranks the flagged ones backwards
    comparison = vote_and_train(serve(model, store), range(1, 120, 2), lambda number: number in lowest)
    assert comparison["auroc_gain_interval"][0] > 0
    assert comparison["conclusion"] == "too early to tell"
    assert "no fair sample" in comparison["sentence"]


def test_what_the_queue_would_gain_and_lose_is_what_it_then_does(client):
    def waiting():
        return {listed["content"] for listed in client.get("/queue").json()["items"]}

    comparison = vote_and_train(client, range(12), lambda number: number % 2 == 0)
    before = waiting()
    client.post("/page/use", json={"name": "candidate", "fingerprint": comparison["new"]["fingerprint"]})
    run_task(client, "rescore")
    gained = waiting() - before
    lost = before - waiting()
    assert gained
    assert lost
    assert comparison["newly_flagged"]["unlabelled"] == len(gained)
    assert comparison["no_longer_flagged"]["unlabelled"] == len(lost)


def test_a_worse_candidate_is_called_so(client, day):
    vote_and_train(client, range(30), lambda number: number % 2)
    (day.model / "opposite.txt").write_text("Flag:\nblue\nAllow:\nred")
    memesift.train(
        store=day.store, out=day.model / "candidate", head="policy", policy=day.model / "opposite.txt", features="image"
    )
    assert run_task(client, "compare")["comparison"]["sentence"].startswith("The candidate is worse")
