"""`explain` for every kind of head, and for a split."""

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit

import memesift
from memesift._core.errors import InputError
from memesift.embedder.runtime import devices
from memesift.heads.registry import named_heads
from tests import fakes
from tests.pipeline.test_papers import QUICK, workspace  # noqa: F401


def assert_adds_up(explanation, tolerance=1e-3):
    parts = sum(part.value for part in (*explanation.words, *explanation.regions))
    assert expit(explanation.logit) == pytest.approx(explanation.score, abs=1e-4)
    assert explanation.shares["image"] + explanation.shares["text"] == pytest.approx(parts, abs=1e-4)
    assert explanation.baseline + sum(explanation.shares.values()) == pytest.approx(explanation.logit, abs=tolerance)


@pytest.mark.parametrize("head", [name for name, kind in named_heads().items() if not kind.fine_tuned])
def test_every_head_is_explained_with_the_score_that_it_gives(store, labels, tmp_path, head):
    memesift.train(store=store, out=tmp_path / "model", head=head)
    explanation = memesift.explain("m47", model=tmp_path / "model", store=store)
    results = memesift.score(labels, model=tmp_path / "model", trust_text=True)
    (scored,) = (result for result in results if result.id == "m47")
    assert explanation.score == pytest.approx(scored.score, abs=1e-4)
    assert explanation.decision == scored.decision
    assert [word.word for word in explanation.words] == ["warm", "square", "47"]
    assert list(explanation.modalities) == ["image", "text"]
    assert [neighbour.label for neighbour in explanation.neighbours] == [1] * 4
    assert_adds_up(explanation)


@pytest.fixture
def planted(fake_encoders, tmp_path):
    """Positives have the word `zebra`, and a white top right corner."""
    rows = []
    random = np.random.default_rng(0)
    for number in range(120):
        file = fakes.square(tmp_path / f"{number}.png", (70, 70, 70), number)
        words = random.choice(list("abcdefgh"), 6).tolist()
        if number % 2:
            image = fakes.Image.open(file)
            words[number % 6] = "zebra"
            image.paste("white", (20, 0, 32, 12))
            image.save(file)
        rows.append({"img": file.name, "text": " ".join(words), "label": number % 2})
    memesift.embed(fakes.jsonl(tmp_path / "memes.jsonl", rows), store=tmp_path / "store")
    memesift.train(store=tmp_path / "store", out=tmp_path / "model")
    return {"store": tmp_path / "store", "model": tmp_path / "model"}


def test_a_planted_word_and_a_planted_region_rank_first(planted, tmp_path):
    explanation = memesift.explain(tmp_path / "7.png", text="a b zebra c d", **planted)
    assert max(explanation.words, key=lambda word: word.value).word == "zebra"
    left, top, right, bottom = max(explanation.regions, key=lambda region: region.value).box
    assert left >= 12
    assert top == 0
    assert right == 32
    assert bottom <= 20
    assert "“zebra”" in explanation.reason


def test_a_split_shows_the_shortcut(planted, cli, tmp_path):
    flags = ["--store", planted["store"], "--model", planted["model"]]
    explanation = cli("explain", "--split", "all", *flags, "--json", "--out", tmp_path / "split.html").json
    assert explanation["words"][0]["name"] == "zebra"
    assert explanation["words"][0]["memes"] == 60
    assert explanation["words"][0]["value"] > 10 * abs(explanation["words"][1]["value"])
    assert all(int(id.removesuffix(".png")) % 2 for id in explanation["groups"][0]["examples"])
    assert "zebra (60)" in cli("explain", "--split", "all", *flags).out
    assert "zebra (60)" in (tmp_path / "split.html").read_text("utf-8")


def test_the_command(model, store, labels, cli, tmp_path):
    file = labels.parent / "img/1.png"
    explanation = cli("explain", file, "--model", model, "--json").json
    assert explanation["text"] == "printed red"
    assert explanation["neighbours"] == []
    assert len(explanation["notes"]) == 1
    assert {"box", "value"} <= set(explanation["regions"][0])
    assert "\x1b" not in cli("explain", file, "--model", model, "--text", "\x1b[2J [bold]x").out
    assert cli("explain", file, "--model", model, "--text", "", "--json").json["text"] == "printed red"
    file.unlink()
    cached = cli(
        "explain", "m1", "--model", model, "--store", store, "--method", "cached", "--out", tmp_path / "a.html"
    )
    assert cached.code == 0
    for wrong in (
        ["m1", "--store", store],
        ["m1"],
        [],
        ["m3", "--store", store, "--baseline", "zero"],
        ["--split", "all"],
    ):
        assert cli("explain", "--model", model, *wrong).code == 2


def test_several_classes_and_named_tags(store, tmp_path):
    memesift.embed(store=store, features="tags")
    memesift.train(store=store, out=tmp_path / "model", head="logreg", target="third")
    explanation = memesift.explain("m5", model=tmp_path / "model", store=store)
    assert sum(name.startswith("tag: ") for name in explanation.modalities) == 3
    assert_adds_up(explanation)


@pytest.mark.parametrize(
    ("head", "features", "settings"),
    [
        ("git", "tokens,words,caption", QUICK),
        ("git", "tokens,words", QUICK | {"end_to_end": True}),
        ("bilstm", "caption,words", QUICK),
        ("auto", "image,text,sbert,words", {}),
        ("mlp", "image,segments,sbert,git", {}),
    ],
)
def test_integrated_gradients_is_complete(workspace, tiny, tmp_path, monkeypatch, head, features, settings):  # noqa: F811
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)
    where = {"store": workspace / "store", "model": tmp_path}
    if "image" in features:
        memesift.embed(store=where["store"], features=f"image={tiny['clip']},text={tiny['siglip']}")
    memesift.train(store=where["store"], out=tmp_path, head=head, features=features, settings=settings)
    baselines = ["pad", "zero"] if head == "git" else ["pad"]
    for baseline in baselines:
        explanation = memesift.explain("m31", method="ig", baseline=baseline, **where)
        if baseline == "pad":
            assert explanation.convergence.converged
            assert_adds_up(explanation, 0.02 * max(abs(explanation.logit - explanation.baseline), 0.1))
        total = explanation.baseline + sum(explanation.shares.values())
        assert total - explanation.logit == pytest.approx(explanation.convergence.delta, abs=2e-3)
        assert all(word.value for word in explanation.words)
    if head == "bilstm":
        assert explanation.word_by_word[-1].score == pytest.approx(explanation.score, abs=1e-4)
    else:
        assert np.sum(explanation.heat) == pytest.approx(explanation.shares["image"], abs=1e-3)
    assert f"after {explanation.convergence.steps} steps" in explanation.html()


def test_the_gradients_baseline_is_a_black_image(workspace, tiny, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)
    memesift.embed(workspace / "squares/memes.jsonl", store=tmp_path / "store", features=f"image={tiny['clip']}")
    memesift.train(store=tmp_path / "store", out=tmp_path, head="logreg")
    image = fakes.Image.new("RGB", (96, 32))
    image.save(tmp_path / "black.png")
    image.paste("red", (56, 0, 64, 8))  # CLIP sees the middle third alone
    image.save(tmp_path / "spot.png")
    explanation = memesift.explain(tmp_path / "spot.png", model=tmp_path, method="ig")
    black = next(memesift.score(tmp_path / "black.png", model=tmp_path))
    assert expit(explanation.baseline) == pytest.approx(black.score, abs=5e-3)
    rows, columns = np.nonzero(explanation.heat)
    assert rows.max() == 6
    assert columns.min() == 16
    assert columns.max() == 18


def test_heads_without_gradients_say_so(store, tmp_path):
    memesift.train(store=store, out=tmp_path / "model", head="knn")
    with pytest.raises(InputError, match=r'`knn` has no gradient\. Use method="shap"'):
        memesift.explain("m1", model=tmp_path / "model", store=store, method="ig")


def test_the_decision_is_that_of_score(store, model, tmp_path):
    assert memesift.explain("m0", model=model, store=store, method="cached").decision == "allow"
    memesift.Banks(store).add("known", "m0", action="block")
    explanation = memesift.explain("m0", model=model, store=store, method="cached")
    assert explanation.decision == "block"
    assert explanation.decided_by == "bank"
    assert "judged before" in explanation.reason
    with_file = memesift.explain("m2", model=model, store=store, method="cached")
    (tmp_path / "squares/img/2.png").unlink()
    assert memesift.explain("m2", model=model, store=store, method="cached").score == with_file.score
    first = Image.open(fakes.square(tmp_path / "frame.png", fakes.BLUE)).copy()
    second = Image.open(fakes.square(tmp_path / "frame.png", fakes.RED)).copy()
    first.save(tmp_path / "flash.png", save_all=True, append_images=[second])
    explanation = memesift.explain(tmp_path / "flash.png", model=model, method="cached")
    assert explanation.decision == "review"
    assert explanation.frame == 1
    assert explanation.text == "printed red"
    assert explanation.logit > 0


def test_a_post_beside_a_split_is_refused(model, store, cli):
    run = cli("explain", "--split", "all", "--post", "hello", "--model", model, "--store", store)
    assert run.code == 2
    assert "without --text, --post" in run.err
