"""`stance` with the shipped adapters and real weights, on harmless and mildly rude sentences."""

import shutil

import numpy as np
import pytest

import memesift
from memesift._core.errors import InputError
from memesift.embedder import adapter, checkpoints
from memesift.embedder.encoders.stance import ABOUT_HATE, ADAPTERS, PROBABILITY
from memesift.embedder.runner import Runner
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.pipeline.engine.feature_specs import choose_features


@pytest.fixture(scope="module")
def stance(default_checkpoints):
    identity = choose_features(["stance"], {})["stance"]
    runner = Runner("cpu")
    return lambda *texts: np.array([value.array for value in runner.encode(identity, texts)], dtype=np.float32)


def test_each_shipped_adapter_is_small_and_says_what_it_fits():
    files = {file.stem: file for file in adapter.SHIPPED.glob("*.safetensors")}
    assert {adapter.metadata(file)["checkpoint"]: name for name, file in sorted(files.items())} == ADAPTERS
    assert max(file.stat().st_size for file in files.values()) <= 3_000_000


def test_mentions_and_captions_are_no_attack(stance):
    harmless = "my Muslim neighbours bake the best bread", "Proud to be a deaf woman", "when the wifi dies again", ""
    vectors = stance(*harmless, "people of that race are inferior and should be driven out")
    assert vectors[:-1, PROBABILITY].max() < 0.3 < 0.5 < vectors[-1, PROBABILITY]
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(2, abs=0.01)
    assert np.array_equal(*stance("TOP <sep> Bottom", "top bottom"))


def test_it_knows_whether_a_policy_is_about_hate(stance):
    assert (stance(*read_policy(BUILT_IN).flag)[:, ABOUT_HATE] > 0.5).mean() > 0.9
    others = "a rainy day", "an advert for cheap pills", "a meme about football", "a phishing link", "a red square"
    assert stance(*others)[:, ABOUT_HATE].max() < 0.5


def test_a_copy_of_the_checkpoint_finds_its_adapter_and_other_weights_are_refused(default_checkpoints, tiny, tmp_path):
    copy = shutil.copytree(checkpoints.folder_of(next(iter(ADAPTERS))), tmp_path / "copy")
    assert choose_features([f"stance={copy}"], {})["stance"].options == {"adapter": "en-2"}
    with pytest.raises(InputError, match="has no adapter for"):
        choose_features([f"stance={tiny['sbert']}"], {})


@pytest.mark.parametrize("method", ["shap", "ig"])
def test_explanations_reach_through_it(tiny, labels, tmp_path, method):
    memesift.embed(labels, store=tmp_path / "store", features=f"stance={tiny['stance']}")
    memesift.train(store=tmp_path / "store", out=tmp_path / "m", features="stance")
    explanation = memesift.explain("m1", model=tmp_path / "m", store=tmp_path / "store", method=method)
    assert max(abs(word.value) for word in explanation.words) > 0.01
    assert sum(explanation.shares.values()) == pytest.approx(explanation.logit - explanation.baseline, abs=0.05)
