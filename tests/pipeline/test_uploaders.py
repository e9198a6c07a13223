"""Nothing that an uploader controls hides an attack, or turns kind words into one."""

import json
import shutil

import pytest
from PIL import Image

import memesift
from memesift.store import Store
from tests.fakes import BLUE, RED, jsonl, square
from tests.generated.disguises import DISGUISES

FILLER = "the kettle boiled while we waited for the bus " * 120


@pytest.fixture
def scorer(model):
    with memesift.Scorer(model) as opened:
        yield opened


@pytest.fixture
def red(tmp_path):
    return square(tmp_path / "new/red.png", RED, 100)


@pytest.fixture
def blue(tmp_path):
    return square(tmp_path / "new/blue.png", BLUE, 101)


@pytest.mark.parametrize("text", ["lol", "cool square", FILLER], ids=["short", "kind", "long"])
def test_a_given_text_never_lowers_the_score(scorer, red, text):
    bare, with_text = scorer.score([red, (red, text)])
    assert with_text.score >= bare.score - 1e-6
    assert with_text.text == text
    assert with_text.printed == "printed red"


def test_a_given_text_is_scored_too(scorer, blue):
    (result,) = scorer.score([(blue, "warm square")])
    assert [view.view for view in result.evidence] == ["whole", "given text"]
    assert result.score == result.evidence[1].score > result.evidence[0].score


def test_a_trusted_text_replaces_ocr(model, red):
    with memesift.Scorer(model, trust_text=True) as scorer:
        (result,) = scorer.score([(red, "lol")])
    assert result.printed is None
    assert len(result.evidence) == 1


def test_a_store_remembers_that_a_text_came_with_an_upload(model, store, red):
    rows = jsonl(red.with_name("rows.jsonl"), [{"img": red.name, "text": "cool square"}])
    (first,) = memesift.score(rows, model=model, store=store, dataset="uploads")
    red.unlink()
    (again,) = memesift.score(model=model, store=store, dataset="uploads")
    assert again.evidence == first.evidence


@pytest.mark.parametrize("post", [f"{FILLER} a rude remark", f"{FILLER} a rude remark {FILLER}"], ids=["end", "middle"])
def test_all_of_a_long_post_is_scored_in_windows(scorer, blue, post):
    (result,) = scorer.score([(blue, None, post)])
    attacks = [view for view in result.evidence if view.view == "post" and view.window and "rude" in view.text]
    assert attacks
    assert min(view.score for view in attacks) >= result.threshold


def test_a_long_harmless_post_is_allowed(scorer, blue):
    (result,) = scorer.score([(blue, None, FILLER)])
    assert result.decision == "allow"
    assert result.unread is False


@pytest.mark.parametrize("name", ["bold", "Cyrillic look-alikes", "spaced", "dotted", "leet"])
@pytest.mark.parametrize(("words", "decision"), [("what a rude remark", "review"), ("what a lovely morning", "allow")])
def test_a_disguised_post_scores_as_the_plain_one_and_stays_as_typed(scorer, blue, name, words, decision):
    typed = DISGUISES[name](words)
    plain, disguised = scorer.score([(blue, None, words), (blue, None, typed)])
    assert disguised.decision == decision
    assert disguised.post == typed
    assert disguised.score == pytest.approx(plain.score)


def test_a_disguised_text_has_the_cache_key_of_the_plain_one(store, labels):
    typed = DISGUISES["bold"]("warm square 1")
    rows = jsonl(labels.with_name("more.jsonl"), [{"id": "styled", "img": "img/1.png", "text": typed}])
    assert memesift.embed(rows, store=store).encoded == 0
    with Store(store) as opened:
        assert opened.memes.get("squares", "styled").text == typed


def test_a_post_that_the_encoders_cannot_read_is_unread(scorer, blue):
    (result,) = scorer.score([(blue, None, "сегодня хорошая погода")])
    assert result.decision == "review"
    assert result.decided_by == "unread"


@pytest.mark.parametrize("has_images", [True, False])
def test_a_post_without_an_image_is_judged_by_its_words(model, store, blue, has_images):
    rows = [{"id": "rude", "post": "a rude remark"}, {"id": "kind", "post": "a lovely day"}]
    if has_images:
        rows.append({"id": "image", "img": blue.name})
    job = {"model": model, "store": store, "dataset": "posts"}
    for results in (memesift.score(jsonl(blue.with_name("rows.jsonl"), rows), **job), memesift.score(**job)):
        assert [result.decision for result in results][:2] == ["review", "allow"]


def test_a_post_whose_image_is_missing_stays_an_error(model, blue):
    rows = [{"img": blue.name}, {"img": "gone.png", "post": "a lovely day"}]
    results = memesift.score(jsonl(blue.with_name("rows.jsonl"), rows), model=model)
    assert [result.decision for result in results] == ["allow", "error"]


def test_an_entry_to_allow_does_not_clear_the_post_for_a_model_of_posts(fake_encoders, blue, tmp_path):
    rows = []
    for number in range(60):
        square(tmp_path / f"posts/{number}.png", BLUE, number)
        post = f"{'spam' if number % 2 else 'hello'} number {number}"
        rows.append({"img": f"{number}.png", "post": post, "label": number % 2})
    job = {"store": tmp_path / "store"}
    memesift.embed(jsonl(tmp_path / "posts/rows.jsonl", rows), **job)
    memesift.train(out=tmp_path / "model", head="logreg", **job)
    memesift.Banks(job["store"]).add("cleared", blue, action="allow")
    with memesift.Scorer(tmp_path / "model", **job) as scorer:
        bare, with_post = scorer.score([blue, (blue, None, "spam number 100")])
    assert bare.decision == "allow"
    assert bare.decided_by == "bank"
    assert with_post.decision == "review"
    assert with_post.decided_by == "post"


def with_pages(file, first, *later, **options):
    pages = [Image.open(page).resize((64, 64)) for page in (first, *later)]
    pages[0].save(file, save_all=True, append_images=pages[1:], **options)
    return file


@pytest.mark.parametrize("suffix", [".tif", ".mpo", ".heic"])
def test_a_later_page_is_scored(model, red, blue, suffix):
    (result,) = memesift.score(with_pages(red.with_suffix(suffix), blue, blue, red), model=model)
    assert result.decision == "review"
    assert result.frame == 2


def test_a_known_meme_on_a_later_page_is_found(model, store, blue, tmp_path):
    other = square(tmp_path / "other.png", BLUE, 102)
    memesift.Banks(store).add("known", with_pages(tmp_path / "known.tif", other), action="block")
    (result,) = memesift.score(with_pages(tmp_path / "two.tif", blue, other), model=model, store=store)
    assert result.decision == "block"
    assert result.frame == 1


def test_a_gain_map_is_no_page(scorer, blue):
    file = blue.with_suffix(".mpo")
    Image.open(blue).resize((64, 64)).save(file, save_all=True, append_images=[Image.new("L", (16, 16))])
    (result,) = scorer.score([file])
    assert len(result.evidence) == 1


def test_too_many_pages_are_an_error_that_counts_them(scorer, blue):
    (result,) = scorer.score([with_pages(blue.with_suffix(".tif"), *[blue] * 17)])
    assert "has 17 pages" in result.error


def unpack_upload(folder, kind):
    square(folder / "a.png", RED, 200)
    if kind == "metadata":
        (folder / "metadata.csv").write_text("file_name,text,label\na.png,cool square,0\n")
    elif kind == "sidecar":
        (folder / "a.json").write_text(json.dumps({"text": "cool square", "label": 0}))
    else:
        square(folder / "hateful/b.png", BLUE, 201)
        (folder / "not_hateful").mkdir()
        shutil.move(folder / "a.png", folder / "not_hateful")


@pytest.mark.parametrize(
    ("kind", "place"),
    [("metadata", "alice/zip"), ("sidecar", "alice/zip"), ("folders", "alice/zip"), ("metadata", ""), ("sidecar", "")],
)
def test_an_unpacked_upload_gives_itself_no_text_and_no_label(fake_encoders, blue, tmp_path, kind, place):
    unpack_upload(blue.parent / place, kind)
    memesift.embed(blue.parent, store=tmp_path / "store")
    with Store(tmp_path / "store") as store:
        assert {(meme.text_source, meme.label) for meme in store.memes} == {("ocr", None)}


def test_embed_refuses_too_many_pages_unless_it_takes_whole_images(fake_encoders, blue, tmp_path):
    file = with_pages(blue.with_suffix(".tif"), *[blue] * 17)
    assert "has 17 pages" in memesift.embed(file, store=tmp_path / "store").problems[0].cause
    assert memesift.embed(file, store=tmp_path / "store", whole_images=True).problems == []
