"""The built-in models: how commands choose them, with fake encoders, and the real ones' files."""

import numpy as np
import pytest

import memesift
from memesift._core.errors import InputError
from memesift._core.records import l2_normalise
from memesift.embedder.encoders.stance import ADAPTERS
from memesift.heads import ordinary, policy
from memesift.heads.gate import Gate
from memesift.heads.head import FeatureContext, PolicyVectors
from memesift.heads.model import Model
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.pipeline import shipped
from memesift.pipeline.built_in import choose_model
from tests.fakes import BLUE, RED, jsonl, square


@pytest.fixture
def colours(tmp_path):
    """Return a function that writes a policy which flags one colour and allows another."""

    def write(flag, allow):
        file = tmp_path / f"{flag}.txt"
        file.write_text(f"Flag:\n{flag}\nAllow:\n{allow}")
        return file

    return write


@pytest.fixture
def feed(fake_built_in, tmp_path):
    """Return a store without labels, which has three red squares among blue ones."""
    rows = []
    for number in range(12):
        image = square(tmp_path / f"feed/{number}.png", RED if number < 3 else BLUE, number)
        rows.append({"id": f"m{number}", "img": str(image)})
    memesift.embed(jsonl(tmp_path / "feed/rows.jsonl", rows), store=tmp_path / "feed-store")
    return tmp_path / "feed-store"


@pytest.mark.parametrize("name", shipped.NAMES)
def test_the_shipped_files_are_small_and_up_to_date(name):
    """If this fails, run `python -m scripts.built_in`."""
    model = shipped.load(name)
    assert sum(file.stat().st_size for file in shipped.FOLDER.rglob("*.*")) < 1_000_000
    assert model.policy == read_policy(BUILT_IN)
    assert model.trained_on == []
    assert model.thresholds.block is None
    assert model.calibrated is False
    for feature_name, feature in model.features.items():
        assert (shipped.FOLDER / f"ordinary-{feature_name}.safetensors").is_file()
        if feature.encoder == "stance":
            assert feature.options["adapter"] == ADAPTERS[feature.checkpoint]


def test_a_plain_attack_in_a_post_is_flagged_by_the_real_model(default_checkpoints, tmp_path):
    posts = ["people of that race are vermin and should be driven out", "my Muslim neighbours bake the best bread"]
    source = jsonl(tmp_path / "posts.jsonl", [{"id": str(n), "img": "", "post": post} for n, post in enumerate(posts)])
    assert [result.decision for result in memesift.score(source)] == ["review", "allow"]


def test_score_explain_and_the_scorer_need_nothing_else(fake_built_in, tmp_path, cli):
    image = square(tmp_path / "photo.png", BLUE, 3)
    (result,) = memesift.score(image)
    assert result.fingerprint == shipped.load("default").fingerprint
    assert memesift.explain(image).score == pytest.approx(result.score, abs=1e-4)
    with memesift.Scorer() as scorer:
        assert next(scorer.score([image])).score == result.score
    assert cli("score", image).json["score"] == pytest.approx(result.score, abs=1e-4)
    assert next(memesift.score(image, model="multilingual")).fingerprint != result.fingerprint


def test_a_policy_is_swapped_without_a_store(fake_built_in, colours, model, tmp_path):
    images = [square(tmp_path / "red.png", RED, 3), square(tmp_path / "blue.png", BLUE, 4)]
    results = memesift.score(images, policy=colours("red", "blue"))
    assert [result.decision for result in results] == ["review", "allow"]
    lines = memesift.explain(images[0], policy=colours("red", "blue"), method="cached").lines
    assert [(near.side, near.line) for near in lines] == [("flag", "red"), ("allow", "blue")]
    with pytest.raises(InputError, match="give it to `train`"):
        memesift.score(images, model=model, policy=colours("red", "blue"))


def test_an_edit_is_compared_without_labels(feed, colours, cli):
    old = colours("green", "red")
    new = colours("red", "blue")
    changes = memesift.evaluate(store=feed, policy=new, against=old).against.changes
    assert {change.id for change in changes if change.new == "review"} == {"m0", "m1", "m2"}
    run = cli("evaluate", "--store", feed, "--policy", new, "--against", old)
    assert "m1" in run.out
    assert "AUROC" not in run.out
    assert memesift.evaluate(store=feed, against="default").against.changed == 0


def test_a_store_without_labels_starts_from_it_and_so_does_auto(feed, store, tmp_path):
    memesift.train(store=feed, out=tmp_path / "m")
    built_in_scores = [result.score for result in memesift.score(store=feed)]
    trained_scores = [result.score for result in memesift.score(store=feed, model=tmp_path / "m")]
    assert built_in_scores == pytest.approx(trained_scores)
    memesift.train(store=store, out=tmp_path / "auto")
    for name in ("flag_lines.image", "groups.sbert", "policy.stance"):
        assert (Model.load(tmp_path / "auto").head.weights_[name] == choose_model(None).head.weights_[name]).all()


def test_a_judge_as_a_feature_counts_beside_it(feed, tmp_path):
    memesift.embed(store=feed, features="judge=some/nli")
    memesift.train(store=feed, out=tmp_path / "m", features="image,sbert,stance,judge")
    assert {"policy.judge", "policy.stance"} <= Model.load(tmp_path / "m").head.weights_.keys()


def test_a_stores_preset_chooses_the_model(fake_built_in, labels, tmp_path):
    memesift.embed(labels, store=tmp_path / "s", features="multilingual")
    assert set(choose_model(None, store=tmp_path / "s").features) == set(shipped.load("multilingual").features)


def test_a_trained_model_takes_the_queue_from_it(feed, tmp_path):
    list(memesift.score(store=feed))
    memesift.train(store=feed, out=tmp_path / "m")
    trained = memesift.write_scores(store=feed, model=tmp_path / "m", out=tmp_path / "o.csv")
    assert not any("another model makes" in note for note in trained.notes)
    built_in = memesift.write_scores(store=feed, out=tmp_path / "o.csv")
    assert any("another model makes" in note for note in built_in.notes)


def test_no_group_is_shown_and_no_line_comes_from_the_image(fake_built_in, server, tmp_path):
    images = [square(tmp_path / f"{n}.png", colour, n) for n, colour in enumerate((RED, BLUE))]
    first, second = (memesift.explain(image, text="a picnic", method="cached") for image in images)
    assert first.lines != []
    assert first.lines == second.lines
    results = list(memesift.score(images, judge=server.address, judge_share=1))
    said = repr(results) + repr(server.requests) + first.html()
    assert not [line for line in read_policy(BUILT_IN).group_lines if line in said]


# Lines and groups lie on axes of their own, and ordinary memes are noise.
AXES = np.eye(64, dtype=np.float32)
NOISE = {"image": np.random.default_rng(0).normal(size=(10_000, 64))}


def context_with(groups):
    return FeatureContext(prompts={"image": PolicyVectors(flag=AXES[:10], allow=AXES[10:20], groups=groups)})


def on_axis(axis):
    return {"image": AXES[[axis]]}


def test_one_line_flags_and_a_group_alone_does_not():
    weights = policy.fit_policy(context_with(AXES[20:30]), NOISE)
    threshold = np.quantile(policy.policy_scores(weights, NOISE), 0.99)
    assert policy.policy_scores(weights, on_axis(25)) < threshold < policy.policy_scores(weights, on_axis(5))


@pytest.mark.parametrize(("groups", "opens", "stays_shut"), [(AXES[20:30], 25, 45), (None, 5, 25)])
def test_the_gate_follows_the_policy_and_passes_its_share(groups, opens, stays_shut):
    generator = np.random.default_rng(1)
    gate = Gate.fit(policy.fit_topics(context_with(groups), NOISE), NOISE, generator.random(10_000))
    low_score = np.array([0.9])
    high_score = np.array([0.005])
    assert gate.ranks(gate.topics(on_axis(opens)), low_score) < 0.01
    assert gate.ranks(gate.topics(on_axis(stays_shut)), low_score) > 0.5
    assert gate.ranks(gate.topics(on_axis(stays_shut)), high_score) < 0.1
    ranks = gate.ranks(gate.topics({"image": generator.normal(size=(5000, 64))}), generator.random(5000))
    for share in (0.02, 0.1, 0.5):
        assert (ranks <= share).mean() == pytest.approx(share, rel=0.3)


def test_look_alikes_spread_as_the_memes_that_they_stand_for():
    generator = np.random.default_rng(0)
    structure = generator.normal(size=(1000, 4)) @ generator.normal(size=(4, 60))
    noise = generator.normal(size=(1000, 60))
    memes = l2_normalise(3 + structure + noise)
    directions = generator.normal(size=(60, 10))
    look_alikes = ordinary.look_alikes(ordinary.summarise(memes, directions[:, :2].T, 6))
    assert (look_alikes @ directions).std(axis=0) == pytest.approx((memes @ directions).std(axis=0), rel=0.1)
    assert np.corrcoef(look_alikes @ directions[:, 0], memes @ directions[:, 0])[0, 1] > 0.98
    assert abs(look_alikes - memes).max() > 0.01
