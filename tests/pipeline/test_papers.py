"""The papers' systems through the ordinary verbs."""

import json

import numpy as np
import pytest
import safetensors.numpy

import memesift
from memesift._core.errors import InputError
from memesift.embedder import registry
from memesift.embedder.runtime import devices
from memesift.heads.model import Model
from memesift.pipeline.engine import stored
from memesift.pipeline.training import feature_selection
from memesift.store import Store
from tests import fakes

QUICK = {"epochs": 2, "learning_rate": 3e-3}


class BlankOcr(fakes.Pixels):
    def encode(self, batch):
        return fakes.Encoded(None, [""] * len(batch), [{"words": [], "unsure": []}] * len(batch))


@pytest.fixture(autouse=True)
def blank_ocr(monkeypatch):
    """The squares have no print, and searching them for it would take most of these tests' time."""
    load = registry.load

    def load_with_blank_ocr(identity, device):
        return BlankOcr(identity) if identity.encoder == "ocr" else load(identity, device)

    monkeypatch.setattr(registry, "load", load_with_blank_ocr)


@pytest.fixture(scope="module")
def workspace(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("papers")
    features = f"paper,git={tiny['git']},sbert={tiny['sbert']},segments={tiny['cnn']}"
    report = memesift.embed(fakes.collection(folder / "squares", 40), store=folder / "store", features=features)
    assert sorted(report.features) == ["git", "sbert", "segments"]
    assert report.encoded == 120
    memesift.embed(store=folder / "store", features=f"tokens={tiny['git']},caption={tiny['git']}")
    return folder


@pytest.mark.parametrize(
    ("head", "features", "settings"),
    [
        ("logreg", "paper", {}),
        ("lightgbm", "paper", {}),
        ("mlp", "segments,sbert", {"layers": 2}),
        ("bilstm", "", QUICK),
        ("git", "", QUICK),
        ("git", "tokens,words", QUICK | {"end_to_end": True}),
    ],
)
def test_a_model_scores_afresh_as_from_the_cache(workspace, tmp_path, monkeypatch, head, features, settings):
    store = workspace / "store"
    model = tmp_path / "model"
    labels = workspace / "squares/memes.jsonl"
    with monkeypatch.context() as patch:
        if not settings.get("end_to_end"):
            patch.delattr(registry, "load")  # no encoder runs
        report = memesift.train(store=store, out=model, head=head, features=features, settings=settings)
    if not features:
        default_features = {"git": ["caption", "tokens", "words"], "bilstm": ["caption", "words"]}
        assert report.features == default_features[head]
    assert {file.suffix for file in model.iterdir()} == {".json", ".safetensors"}
    assert memesift.evaluate(store=store, model=model).auroc > 0.8
    fresh = [result.score for result in memesift.score(labels, model=model)]
    cached = [result.score for result in memesift.score(labels, model=model, store=store)]
    assert fresh == pytest.approx(cached, abs=0.03)


def test_end_to_end_tunes_the_image_encoder_and_stores_no_image(workspace, tiny, tmp_path):
    report = memesift.train(
        store=workspace / "store", out=tmp_path, head="git", settings=QUICK | {"end_to_end": "true"}
    )
    name = "vision_model.encoder.layers.0.mlp.fc1.weight"
    before = safetensors.numpy.load_file(tiny["git"] / "model.safetensors")[f"git.image_encoder.{name}"]
    assert 0 < np.abs(Model.load(tmp_path).head.weights_[f"vision.tower.{name}"] - before).max() < 0.1
    with Store(workspace / "store") as store:
        assert "pixels" in set(report.features) - {identity.encoder for identity in store.features.identities()}


def test_compare_takes_the_fine_tuned_heads_only_by_name(workspace, cli):
    arguments = ["compare", "--store", workspace / "store", "--seeds", 1, "--json"]
    rows = cli(*arguments, "--heads", "git,bilstm,logreg", "--split", "test", "--set", "epochs=1").json["heads"]
    features = {row["head"]: row["features"] for row in rows}
    assert features["git"] == ["caption", "tokens", "words"]
    assert features["logreg, text only"] == ["sbert"]
    assert "git" not in [row["head"] for row in cli(*arguments, "--folds", 2, "--features", "sbert").json["heads"]]
    assert "none of these heads" in cli(*arguments, "--set", "epochs=1").err


def test_a_decoder_and_word_vectors_of_ones_own(labels, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)
    store = tmp_path / "store"
    model = tmp_path / "model"
    memesift.embed(labels, store=store, features=f"tokens={tiny['siglip']}+grid=2")
    glove = tmp_path / "glove.txt"
    glove.write_text("warm 1 0\ncool 0 1\n")
    for head, settings in (("git", {"decoder": tiny["sbert"]}), ("bilstm", {"glove": glove})):
        memesift.train(store=store, out=model, head=head, settings=QUICK | {"epochs": 8} | settings)
        assert memesift.evaluate(store=store, model=model).auroc > 0.9
    glove.unlink()
    assert all(result.error is None for result in memesift.score(labels, model=model))


def test_inpainting_is_part_of_an_identity_and_tags_come_from_the_cache(store, labels, monkeypatch):
    assert memesift.embed(store=store, features="tags").encoded == 60  # no image is encoded again
    box = {"words": [{"box": [0, 12, 32, 20]}], "unsure": []}
    monkeypatch.setattr(
        fakes.FakeOcr, "encode", lambda _, batch: fakes.Encoded(None, ["x"] * len(batch), [box] * len(batch))
    )
    assert memesift.embed(store=store, features="tags.clean+inpaint").encoded == 3 * 60  # ocr, image, tags
    assert memesift.embed(store=store, features="image.clean+inpaint").encoded == 0
    assert memesift.embed(labels, store=store).encoded == 0
    with Store(store) as opened:
        names = ["image", "image.clean", "caption.clean"]
        memes = list(opened.memes)
        features, _ = feature_selection.pick_features(opened, names, ("vector", "text"), memes)
        inputs = stored.whole_inputs(opened, features, memes)
    assert np.abs(inputs["image"] - inputs["image.clean"]).max(axis=1).min() > 0.05
    assert len(inputs["caption.clean"][0].split(", ")) == 5
    for request, cause in (
        ("image+inpaint", r"image.NAME=.*\+inpaint"),
        ("sbert+inpaint", "scene"),
        ("image+x", "form"),
    ):
        with pytest.raises(InputError, match=cause):
            memesift.embed(store=store, features=request)


def test_a_caption_column_takes_the_captioners_place(labels, tiny, tmp_path):
    rows = [json.loads(line) | {"text": "same"} for line in labels.read_text().splitlines()]
    captioned = fakes.jsonl(labels.with_name("own.jsonl"), [r | {"Caption": "ab"[r["label"]]} for r in rows])
    store = tmp_path / "store"
    model = tmp_path / "model"
    assert memesift.embed(captioned, store=store, features="caption").encoded == 0
    memesift.embed(store=store, features=f"sbert={tiny['sbert']}")
    memesift.train(store=store, out=model, head="bilstm", settings=QUICK)
    assert memesift.evaluate(store=store, model=model).auroc == 1
    assert [result.decision for result in memesift.score(captioned, model=model)] == ["allow", "review"] * 30
    assert all("has no caption" in result.error for result in memesift.score(labels, model=model))

    fakes.square(labels.with_name("new.png"), seed=99)
    mixed = fakes.jsonl(labels.with_name("new.jsonl"), [{"img": "new.png", "text": "same"}])
    assert memesift.embed([captioned, mixed], store=store, features=f"caption={tiny['git']}").encoded == 1


def test_mixed_staged_and_balanced_training(store, tmp_path, cli):
    other = fakes.collection(tmp_path / "others", 24)
    for number in range(24):
        fakes.square(other.parent / f"img/{number}.png", (fakes.BLUE, fakes.RED)[number % 2], seed=100 + number)
    memesift.embed(other, store=store)
    common = ["--store", store, "--dataset", "squares", "--then", "others", "--json"]
    report = cli("train", *common, "--out", tmp_path / "model", "--head", "mlp", "--balance").json
    assert report["training"]["n"] == 63
    assert report["training"]["then"] == "others"
    assert report["held_out"]["n"] == 18
    assert memesift.evaluate(store=store, model=tmp_path / "model").datasets == ["others"]
    comparison = cli("compare", *common, "--seeds", 1, "--folds", 2, "--set", "steps=20").json
    assert comparison["n"] == 18
    assert {row["head"] for row in comparison["heads"]} == {"lightgbm", "mlp", "fusion"}
    assert "whatever order" in cli("train", *common, "--out", tmp_path / "model").err
