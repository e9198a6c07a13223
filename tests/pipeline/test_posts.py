"""Posts, their metadata, and scoring what a store holds."""

import csv
import json
import shutil

import pandas as pd
import pytest
from PIL import Image

import memesift
from memesift._core.errors import InputError
from memesift.store import Store
from tests import fakes
from tests.fakes import BLUE, RED, jsonl, square
from tests.pipeline.test_views import meme, on_page

NASTY = "=1+1 '); DROP TABLE memes; -- <b>x</b>"


@pytest.fixture
def day(tmp_path):
    rows = [
        {"id": "a", "img": "a.png", "words": "a rude remark", "user": "u1", "link": NASTY},
        {"id": "b", "img": "b.png", "words": "lovely day", "user": "u2"},
        {"id": "c", "img": "c.png", "user": "u1"},
    ]
    for number, row in enumerate(rows):
        square(tmp_path / "day" / row["img"], RED if row["id"] == "c" else BLUE, 100 + number)
    return {"sources": jsonl(tmp_path / "day/posts.jsonl", rows), "columns": {"post": "words"}}


def test_a_post_is_scored_apart_and_never_stops_ocr(model, day):
    rude, kind, bare = memesift.score(**day, model=model, explain=True)
    assert [(result.decision, result.text) for result in (rude, kind)] == [
        ("review", "printed blue"),
        ("allow", "printed blue"),
    ]
    assert rude.view == "post"
    assert rude.post == "a rude remark"
    assert rude.score >= rude.threshold
    assert "the words posted with it" in rude.explanation.reason
    assert bare.post is None
    assert bare.columns == {"user": "u1"}
    with memesift.Scorer(model) as scorer:
        assert next(scorer.score([(day["sources"].with_name("a.png"), None, "a rude remark")])).view == "post"
    explanation = memesift.explain(day["sources"].with_name("a.png"), model=model, post="a rude remark")
    assert explanation.decision == "review"
    assert explanation.view == "post"
    assert len(explanation.words) == 3


def test_a_model_of_another_subject_leaves_posts_to_its_own_score(store, day, tmp_path):
    (tmp_path / "weather.txt").write_text("Flag:\nred\nAllow:\nblue")
    memesift.train(store=store, out=tmp_path / "model", policy=tmp_path / "weather.txt")
    assert next(memesift.score(**day, model=tmp_path / "model")).decision == "allow"


def test_a_model_learns_from_posts_as_a_modality_of_their_own(fake_encoders, tmp_path):
    rows = [
        {"img": str(square(tmp_path / f"{n}.png", seed=n)), "text": "a square", "label": n % 2}
        | {"post": f"{'buy now' if n % 2 else 'nice view'} {n}"}
        for n in range(60)
    ]
    memesift.embed(jsonl(tmp_path / "rows.jsonl", rows), store=tmp_path / "store")
    report = memesift.train(store=tmp_path / "store", out=tmp_path / "model")
    assert "post.sbert" in report.features
    assert report.held_out.auroc > 0.95
    asked = {"model": tmp_path / "model", "store": tmp_path / "store", "text": "a square"}
    spam, none = (
        memesift.explain(square(tmp_path / "n.png", seed=99), post=post, **asked) for post in ("buy now", None)
    )
    assert spam.decision == "review"
    assert max(spam.modalities, key=spam.modalities.get) == "post"
    assert none.score < spam.score


def test_an_entry_to_allow_does_not_clear_the_post(model, store, day):
    memesift.Banks(store).add("fine", day["sources"].with_name("a.png"), action="allow")
    assert next(memesift.score(**day, model=model, store=store)).decision == "review"


def test_a_bank_refuses_a_post_without_an_image(store, tmp_path):
    (tmp_path / "words.csv").write_text("id,image,post\nwords,,good morning\n")
    memesift.embed(tmp_path / "words.csv", store=store)
    report = memesift.Banks(store).add("removed", "words", action="block")
    assert report.added == 0
    assert "a post without an image" in report.problems[0].cause


def test_columns_reach_every_format_and_stay_text(model, store, day, tmp_path):
    for suffix in ("csv", "jsonl", "parquet"):
        memesift.write_scores(**day, model=model, store=store, out=tmp_path / f"out.{suffix}")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        from_csv = json.loads(next(csv.DictReader(file))["columns"])
    from_lines = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])["columns"]
    with Store(store) as opened:
        stored = opened.memes.get("day", "a")
    parquet_row = pd.read_parquet(tmp_path / "out.parquet").iloc[0]
    from_parquet = {
        name.removeprefix("columns."): cell for name, cell in parquet_row.items() if name.startswith("columns.")
    }
    expected = {"user": "u1", "link": NASTY}
    assert from_csv == expected
    assert from_lines == expected
    assert from_parquet == expected
    assert stored.columns == expected
    assert stored.post == "a rude remark"


def test_two_users_posts_of_one_file_stay_apart(model, store, tmp_path):
    rows = [{"img": str(square(tmp_path / "same.png", seed=300)), "user": user} for user in ("u1", "u2", "u1")]
    results = list(memesift.score(jsonl(tmp_path / "rows.jsonl", rows), model=model, store=store))
    assert results[0].kept_as == results[2].kept_as != results[1].kept_as
    assert memesift.forget(store=store, where={"User": "u2"}).forgotten == 1


def test_a_post_never_goes_to_another_user_nor_out_of_the_queue(model, store, tmp_path):
    image = str(square(tmp_path / "d/same.png", BLUE, 300))
    job = {"model": model, "store": store, "dataset": "d"}
    rows = [{"id": "x", "user": "u1"}, {"id": "x", "user": "u2", "post": "a rude remark"}, {"id": "y", "post": "rude"}]
    for row in (*rows, {"id": "y"}):
        list(memesift.score(jsonl(tmp_path / "d/rows.jsonl", [row | {"img": image}]), **job))
    with Store(store) as opened:
        waiting = {meme.post: meme.columns for meme in opened.decisions.queue(9, "a")}
    assert waiting == {"a rude remark": {"user": "u2"}, "rude": {}}


def test_rescoring_keeps_unread_text_in_review(model, store, tmp_path):
    list(memesift.score(square(tmp_path / "new/foreign.png", fakes.FOREIGN), model=model, store=store, fast=True))
    for _ in range(2):
        assert list(memesift.score(model=model, store=store))[-1].unread


def test_a_name_in_another_case_is_the_same_rater(store, tmp_path):
    for rater, vote in (("Eve", 1), ("eve", 0)):
        report = memesift.label(jsonl(tmp_path / "v.jsonl", [{"id": "m0", "label": vote}]), store=store, rater=rater)
    assert report.negative == 1
    assert report.ties == 0


def test_forget_by_a_column_says_what_it_could_not_find(model, store, day):
    list(memesift.score(**day, model=model, store=store))
    with pytest.raises(InputError, match="no meme has the column 'usr'"):
        memesift.forget(store=store, where={"usr": "u1"})
    assert "no meme has user=u" in str(memesift.forget(store=store, where={"user": "u"}).problems[0])
    assert memesift.forget(store=store, where={"user": "u1", "link": NASTY}).forgotten == 1


def test_an_export_is_recognised(model, store, day, tmp_path):
    first = list(memesift.score(**day, model=model, store=store))
    count = memesift.export(store=store, out=tmp_path / "elsewhere/all.parquet").memes
    again = list(memesift.score(tmp_path / "elsewhere/all.parquet", model=model, store=store))[-3:]
    assert [(result.dataset, result.kept_as, result.post, result.columns) for result in again] == [
        ("day", result.id, result.post, result.columns) for result in first
    ]
    assert memesift.info(store=store).memes == count


def outcome(results):
    return [
        (
            result.id,
            result.decision,
            result.view,
            result.frame,
            result.unread,
            result.columns,
            pytest.approx(result.score),
        )
        for result in results
    ]


def test_stored_memes_are_scored_again_in_all_their_views_without_their_files(model, store, day, tmp_path, monkeypatch):
    folder = day["sources"].parent
    on_page(meme(RED)).save(folder / "shot.png")
    square(folder / "foreign.png", fakes.FOREIGN)
    stills = [Image.open(square(tmp_path / "s.png", colour, 7)).copy() for colour in (BLUE, RED)]
    stills[0].save(folder / "flash.png", save_all=True, append_images=stills[1:])
    rows = [{"img": "shot.png", "text": "a square"}, {"img": "foreign.png"}, {"img": "flash.png"}]
    job = {"model": model, "store": store}
    first = [*memesift.score(**day, **job), *memesift.score(jsonl(folder / "more.jsonl", rows), **job)]
    assert [result.decision for result in first[3:]] == ["review"] * 3
    assert [bool(result.view) for result in first[3:]] == [True, False, False]
    assert [result.frame for result in first[3:]] == [None, None, 1]
    shutil.rmtree(folder)
    fakes.forbid_networks(monkeypatch.setattr)
    assert outcome(memesift.score(**job, dataset="day")) == outcome(first)
    assert memesift.write_scores(**job, out=tmp_path / "all.csv").results == 66


def test_rescoring_heeds_new_banks_and_ages_and_never_allows_what_it_lacks(model, store, tmp_path):
    memesift.Banks(store).add("known", "m0", action="block")
    with Store(store) as opened, opened.catalog.writing() as db:
        db.execute("UPDATE memes SET added = '2020-01-01T00:00:00Z' WHERE id NOT IN ('m0', 'm2')")
        opened.features.drop([opened.memes.get("squares", "m2").image_hash])
    (tmp_path / "squares/img/2.png").unlink()
    results = memesift.score(model=model, store=store, since="7d")
    assert [(result.id, result.decision) for result in results] == [("m0", "block"), ("m2", "error")]
    with pytest.raises(InputError, match="Name some sources"):
        memesift.score(model=model)


def test_fast_memes_in_an_exact_store_cost_no_modality(model, store, tmp_path, caplog):
    for number in range(10):
        square(tmp_path / f"quick/{number}.png", RED if number % 2 else BLUE, 400 + number)
    list(memesift.score(tmp_path / "quick", model=model, store=store, fast=True))
    shutil.rmtree(tmp_path / "quick")
    memesift.label(jsonl(tmp_path / "v.jsonl", [{"id": f"{n}.png", "label": n % 2} for n in range(10)]), store=store)
    report = memesift.train(store=store, out=model)
    assert "image" in report.features
    assert report.training.n == 55
    assert any("values of `image` are those of fast=True" in note for note in report.notes)
    assert [result.decision for result in memesift.score(model=model, store=store, dataset="quick")][:2] == [
        "allow",
        "review",
    ]
    assert "those of fast=True" in caplog.text


def test_memes_without_any_image_feature_are_left_out_and_not_the_image(store, tmp_path):
    rows = [{"img": str(square(tmp_path / "late.png", seed=500)), "text": "warm", "label": 1}]
    memesift.embed(jsonl(tmp_path / "late.jsonl", rows), store=store, features="sbert,stance")
    report = memesift.train(store=store, out=tmp_path / "model")
    assert "image" in report.features
    assert report.training.n == 45
    assert any("left out 1 meme that lacks `image`" in note for note in report.notes)


def test_two_models_are_compared_on_memes_that_neither_has_seen(model, store, tmp_path, cli):
    memesift.train(store=store, out=tmp_path / "old", head="policy")
    comparison = memesift.evaluate(store=store, model=model, against=tmp_path / "old").against
    assert comparison.compared == 60
    assert comparison.new.labels == 45
    assert comparison.old.labels == 45
    assert comparison.stored == 60
    assert comparison.auroc_gain == pytest.approx(comparison.new.auroc - comparison.old.auroc)
    new_decisions = [result.decision for result in memesift.score(model=model, store=store)]
    old_decisions = [result.decision for result in memesift.score(model=tmp_path / "old", store=store)]
    assert comparison.new.flagged == 60 - new_decisions.count("allow")
    assert comparison.old.flagged == 60 - old_decisions.count("allow")
    changed = sum(new != old for new, old in zip(new_decisions, old_decisions, strict=True))
    assert changed > 0
    assert comparison.changed == changed
    assert len(comparison.changes) == changed
    fields = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(fields | {"held_out": None}))
    run = cli("evaluate", "--store", store, "--model", model, "--against", tmp_path / "old")
    assert "AUROC on 15 memes" in " ".join(run.out.split())
    assert "left out 45 labelled" in run.err + run.out


def test_labels_that_are_noise_look_like_noise_out_of_fold(fake_encoders, tmp_path):
    rows = [{"img": str(square(tmp_path / f"{n}.png", seed=n)), "text": f"w{n}", "label": n % 2} for n in range(80)]
    memesift.embed(jsonl(tmp_path / "rows.jsonl", rows), store=tmp_path / "store")
    for head in ("knn", "logreg"):
        memesift.train(store=tmp_path / "store", out=tmp_path / head, head=head)
    result = memesift.evaluate(store=tmp_path / "store", model=tmp_path / "logreg", against=tmp_path / "knn")
    assert result.against.compared == 80
    assert result.against.new.auroc < 0.7
