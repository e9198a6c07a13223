"""`train`, `evaluate` and `score`."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import memesift
from memesift._core.errors import InputError, MemesiftError
from memesift.embedder import registry
from memesift.heads import model_folder
from memesift.heads.model import Model
from tests import fakes
from tests.fakes import BLUE, RED, jsonl, square


@pytest.mark.parametrize("head", ["auto", "logreg", "lightgbm", "mlp", "fusion", "knn"])
def test_a_model_folder_is_all_that_score_needs(store, labels, tmp_path, head):
    assert memesift.train(store=store, out=tmp_path / "m", head=head).training.n == 45
    result = memesift.evaluate(store=store, model=tmp_path / "m")
    assert result.split == "test"
    assert result.n == 15
    assert result.auroc == 1
    cached = list(memesift.score(labels, model=tmp_path / "m", store=store))
    shutil.rmtree(store)
    afresh = memesift.score(labels, model=tmp_path / "m")
    assert [result.score for result in afresh] == pytest.approx([result.score for result in cached], abs=1e-6)
    assert [result.decision for result in cached] == ["allow", "review"] * 30


def test_cached_memes_load_no_encoder(store, model, labels, monkeypatch):
    loaded = []
    real_load = registry.load

    def load(identity, device):
        loaded.append(identity.encoder)
        return real_load(identity, device)

    monkeypatch.setattr(registry, "load", load)
    assert len(list(memesift.score(labels, model=model, store=store, trust_text=True))) == 60
    assert loaded == []


def test_each_input_gets_one_result_and_no_error_is_allowed(model, tmp_path):
    square(tmp_path / "new/a.png", RED, seed=100)
    square(tmp_path / "new/c.png", BLUE, seed=101)
    (tmp_path / "new/b.png").write_text("not an image")
    file = jsonl(tmp_path / "new.jsonl", [{"img": "new/a.png", "label": "odd"}, {"img": "gone.png"}, 7])
    results = list(memesift.score([tmp_path / "new", file], model=model))
    assert [(r.id, r.decision, r.text) for r in results] == [
        ("a.png", "review", "printed red"),
        ("b.png", "error", None),
        ("c.png", "allow", "printed blue"),
        ("new/a.png", "review", "printed red"),
        ("gone.png", "error", None),
        (None, "error", None),
    ]
    for result in results:
        has_failed = result.decision == "error"
        assert (result.score is None) == has_failed
        assert (result.error is not None) == has_failed


def test_held_out_memes_are_never_trained_on(store, labels, tmp_path):
    also = jsonl(labels.with_name("dev.jsonl"), [{"id": "m0", "img": "img/0.png"}, {"id": "m1", "img": "img/1.png"}])
    memesift.embed(also, store=store)
    assert memesift.train(store=store, out=tmp_path / "m").training.n == 43
    assert memesift.evaluate(store=store, model=tmp_path / "m", split="val").n == 2
    assert "tuned on 43 of these 45" in memesift.evaluate(store=store, model=tmp_path / "m", split="train").notes[0]


def test_a_model_refuses_another_checkpoints_vectors(model, labels, tmp_path):
    memesift.embed(labels, store=tmp_path / "other", features="image=owner/other,sbert")
    with pytest.raises(InputError, match="15 of 15 memes lack `image`"):
        memesift.evaluate(store=tmp_path / "other", model=model)


def test_a_partial_feature_is_left_out_aloud_or_refused(store, labels, tmp_path):
    memesift.embed(labels.parent / "img/0.png", store=store, features="text")
    report = memesift.train(store=store, out=tmp_path / "m")
    assert report.features == ["image", "sbert", "stance", "words"]
    assert "`text`" in report.notes[1]
    with pytest.raises(InputError, match="--features text"):
        memesift.train(store=store, out=tmp_path / "m", features="text")


def test_saving_replaces_a_model_and_nothing_else(store, model, tmp_path):
    (model / "head-v1.safetensors").touch()
    memesift.train(store=store, out=model, head="mlp")
    assert Model.load(model).head.name == "mlp"
    assert len(list(model.iterdir())) == 5
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(InputError, match="overwrite"):
        memesift.train(store=store, out=tmp_path)


def test_train_says_what_it_replaced_and_one_command_goes_back(store, model, cli):
    first = Model.load(model).fingerprint
    said = cli("train", "--store", store, "--out", model, "--head", "logreg").out
    second = Model.load(model).fingerprint
    assert f"It replaces auto on 45 labels of squares, {first}" in said
    assert memesift.train(store=store, out=model, head="logreg").replaced is None  # the same model again
    assert cli("rollback", "--model", model).code == 0
    assert Model.load(model).fingerprint == first
    assert memesift.rollback(model=model).in_use.fingerprint == second


@pytest.mark.parametrize("last", [1, 2, 3])
def test_a_stopped_rollback_is_finished_by_the_next(store, model, monkeypatch, last):
    first = Model.load(model).fingerprint
    second = memesift.train(store=store, out=model, head="logreg").fingerprint
    copies = []

    def copy(*folders, real=model_folder.copy_model):
        real(*folders)
        copies.append(folders)
        if len(copies) == last:
            raise KeyboardInterrupt

    monkeypatch.setattr(model_folder, "copy_model", copy)
    with pytest.raises(KeyboardInterrupt):
        memesift.rollback(model=model)
    report = memesift.rollback(model=model)
    assert report.in_use.fingerprint == first
    assert report.previous.fingerprint == second


def test_a_first_model_has_nothing_to_go_back_to(model):
    with pytest.raises(InputError, match="no previous model"):
        memesift.rollback(model=model)


def test_a_damaged_model_does_not_take_a_sound_predecessors_place(store, model):
    first = Model.load(model).fingerprint
    memesift.train(store=store, out=model, head="logreg")
    next(model.glob("head-*")).write_bytes(b"")
    memesift.train(store=store, out=model, head="knn")
    assert memesift.rollback(model=model).in_use.fingerprint == first


@pytest.mark.parametrize("file", [0, 1])  # the head's and the gate's
def test_damaged_and_newer_models_are_refused(model, file):
    weights = sorted(model.glob("*.safetensors"))[file]
    weights.write_bytes(weights.read_bytes()[:-1] + b"!")
    with pytest.raises(InputError, match="checksum"):
        Model.load(model)
    (model / "model.json").write_text(json.dumps({"memesift_model": 99}))
    with pytest.raises(InputError, match="format 99"):
        Model.load(model)


def test_two_writers_and_a_reader_always_find_a_whole_model(store, model, tmp_path):
    memesift.train(store=store, out=tmp_path / "other", head="logreg")
    both = [Model.load(folder) for folder in (model, tmp_path / "other")]
    (model / "model.json.0123abcd.partial").touch()
    with ThreadPoolExecutor() as pool:
        saves = pool.map(lambda version: [version.save(model) for _ in range(30)], both)
        seen = {Model.load(model).fingerprint for _ in range(100)}
        list(saves)
    assert seen <= {version.fingerprint for version in both}
    assert len(list(model.iterdir())) == 3


def test_a_model_folder_runs_no_code(tiny, labels, tmp_path):
    """Not even by way of a checkpoint that comes with it."""
    checkpoint = shutil.copytree(tiny["sbert"], tmp_path / "model/sbert")
    ran = tmp_path / "ran"
    (checkpoint / "own.py").write_text(f"open({str(ran)!r}, 'w').close()\nclass Own: ...")
    (checkpoint / "modules.json").write_text(json.dumps([{"idx": 0, "name": "0", "path": "", "type": "own.Own"}]))
    with pytest.raises(MemesiftError, match="Can't load"):
        memesift.embed(labels, store=tmp_path / "store", features=f"sbert={checkpoint}", device="cpu")
    assert not ran.exists()


def test_a_custom_policy_survives_retraining(store, tmp_path):
    (tmp_path / "policy.txt").write_text("Flag:\n- #red\nAllow: flag: blue\ncool")
    memesift.train(store=store, out=tmp_path / "m", head="policy", policy=tmp_path / "policy.txt")
    assert fakes.retrained(store, tmp_path / "m").head == "auto"
    assert Model.load(tmp_path / "m/candidate").policy.lines == ["#red", "flag: blue", "cool"]


def test_the_default_features_may_be_named_before_there_are_labels(fake_built_in, labels, tmp_path):
    memesift.embed(labels.parent / "img", store=tmp_path / "bare")
    report = memesift.train(store=tmp_path / "bare", out=tmp_path / "model", features="image,sbert,stance,words")
    assert report.head == "policy"


def test_an_evaluation_says_why_its_recall_is_unknown(fake_encoders, tmp_path):
    memesift.embed(fakes.collection(tmp_path / "few", 24), store=tmp_path / "store")
    memesift.train(store=tmp_path / "store", out=tmp_path / "model")
    evaluation = memesift.evaluate(store=tmp_path / "store", model=tmp_path / "model")
    assert evaluation.operating_points[0].recall is None
    assert any("too few labelled positives" in note for note in evaluation.notes)
