"""The cascade, and `judge` as a feature."""

import json

import numpy as np
import pytest

import memesift
from memesift._core.errors import CheckpointError, InputError
from memesift.embedder import registry
from memesift.heads.evaluation.operating_points import HeldOut, Measurements
from memesift.heads.model import Model
from tests import fakes
from tests.fakes import BLUE, FOREIGN, RED, jsonl, square

JUDGE = {"judge": "some/nli", "trust_text": True}


def score_quantiles(scores, positive=None, prevalence=None):
    return Measurements(HeldOut(scores, positive, scores < 0), None, True, prevalence).quantiles()


@pytest.fixture
def uploads(tmp_path):
    def write(*memes):
        rows = [
            {"id": str(n), "img": str(square(tmp_path / f"new/{n}.png", colour, 500 + n))}
            | ({"text": text} if text else {})
            for n, (colour, text) in enumerate(memes)
        ]
        return jsonl(tmp_path / "new/rows.jsonl", rows)

    return write


def test_the_gate_is_placed_at_the_stated_prevalence():
    positive = np.arange(2000) % 2 == 1
    scores = np.random.default_rng(0).uniform(0, 0.5, 2000) + 0.5 * positive
    assert np.mean(np.array(score_quantiles(scores, positive, 0.01)) > 0.5) == pytest.approx(0.01, abs=0.002)


def test_the_judge_sees_only_its_share_and_the_result_says_so(model, uploads):
    labels = uploads(*((RED, f"warm square {n}") if n % 2 else (BLUE, f"cool square {n}") for n in range(100, 200)))
    plain = list(memesift.score(labels, model=model, trust_text=True))
    results = list(memesift.score(labels, model=model, **JUDGE, judge_share="30%"))
    judged = [before.score for before, after in zip(plain, results, strict=True) if after.decided_by == "judge"]
    others = [result for result in results if result.decided_by != "judge"]
    assert len(judged) / len(results) == pytest.approx(0.3, abs=0.12)  # 45 memes have placed the gate
    assert max(result.score for result in plain) in judged
    assert [before for before, after in zip(plain, results, strict=True) if not after.judge] == others
    assert [result.score for result in results if result.judge] == judged
    assert list(memesift.score(labels, model=model, **JUDGE, judge_share=0)) == plain


def test_the_judge_flags_and_clears_and_names_its_rule(model, uploads):
    source = uploads((BLUE, "cool guilty women"), (RED, "warm square"))
    flagged, cleared = memesift.score(source, model=model, **JUDGE, judge_share=1, explain=True)
    assert (flagged.decision, flagged.decided_by, flagged.target) == ("review", "judge", "women")
    assert flagged.rule == "mocking victims" in flagged.explanation.reason
    assert (cleared.decision, cleared.decided_by, cleared.rule) == ("allow", "judge", None)
    assert flagged.score < flagged.threshold <= cleared.score
    assert flagged.evidence[0].judge == flagged.judge


def test_it_clears_nothing_that_it_has_not_read_and_no_block(store, uploads, tmp_path):
    memesift.train(store=store, out=tmp_path / "m")
    source = uploads((RED, "warm " * 200), (FOREIGN, None))
    assert {one.decision for one in memesift.score(source, model=tmp_path / "m", **JUDGE, judge_share=1)} == {"review"}
    memesift.train(store=store, out=tmp_path / "m", block="precision=0.6")
    (result,) = memesift.score(uploads((RED, "warm square")), model=tmp_path / "m", **JUDGE, judge_share=1)
    assert (result.decision, result.decided_by) == ("block", "score")


def test_a_judge_that_fails_never_allows(model, uploads, labels, monkeypatch):
    results = memesift.score(uploads((BLUE, "cool boom"), (BLUE, "cool")), model=model, **JUDGE, judge_share=1)
    assert [result.decision for result in results] == ["error", "allow"]
    load = registry.load

    def broken(identity, device):
        if identity.encoder == "judge":
            raise CheckpointError("its weights are damaged")
        return load(identity, device)

    working = list(memesift.score(labels, model=model, **JUDGE, judge_share=0.3))
    monkeypatch.setattr(registry, "load", broken)
    results = list(memesift.score(labels, model=model, **JUDGE, judge_share=0.3))
    assert [one.decision for one in results] == ["error" if one.judge else one.decision for one in working]
    assert "the judge failed: its weights are damaged" in next(one.error for one in results if one.error)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_answers_are_cached_shared_with_the_feature_and_forgotten(model, store, labels, tmp_path, monkeypatch, name):
    job = {"model": model, "store": store, **JUDGE, "judge_share": 1}
    first = list(memesift.score(labels, **job))
    monkeypatch.setattr(fakes.FakeJudge, "encode", None)
    assert [(r.score, r.judge) for r in memesift.score(labels, **job)] == [(r.score, r.judge) for r in first]
    assert memesift.write_scores(labels, out=tmp_path / name, **job).decisions["error"] == 0
    assert memesift.embed(store=store, features="judge=some/nli").encoded == 0
    memesift.forget(["m0"], store=store)
    assert memesift.load(store=store).features["judge"].shape == (59, 6)


def test_a_stopped_job_resumes_only_under_the_same_judge(model, labels, tmp_path):
    def stop(done, total):
        if done == 30:
            raise KeyboardInterrupt

    job = {"out": tmp_path / "out.jsonl", "model": model, **JUDGE}
    for share, resumed in ((0.5, 30), (0.2, 0)):
        with pytest.raises(KeyboardInterrupt):
            memesift.write_scores(labels, **job, judge_share=0.5, progress=stop)
        assert memesift.write_scores(labels, **job, judge_share=share).resumed == resumed


@pytest.mark.parametrize("head", ["policy", "auto", "logreg"])
def test_heads_learn_from_a_judge_of_one_rule(fake_encoders, tmp_path, head):
    rows = [
        {"img": str(square(tmp_path / f"{n}.png", seed=n)), "text": f"{n} {'guilty' * (n % 2)}", "label": n % 2}
        for n in range(40)
    ]
    (policy := tmp_path / "policy.txt").write_text("Flag guilt:\nsomething guilty\nAllow:\nthe rest")
    source, store = jsonl(tmp_path / "rows.jsonl", rows), tmp_path / "store"
    memesift.embed(source, store=store, features="judge=some/nli", policy=policy)
    options = {"policy": policy} if head != "logreg" else {}
    memesift.train(store=store, out=tmp_path / "m", head=head, features="judge", **options)
    scores = [result.score for result in memesift.score(source, model=tmp_path / "m", trust_text=True)]
    assert min(scores[1::2]) > max(scores[::2])
    assert list(memesift.explain(rows[1]["img"], text="1 guilty", model=tmp_path / "m", store=store).modalities) == [
        "judge"
    ]


def test_misuse_is_named(model, store, labels, tmp_path):
    for options, message in (
        ({"judge_share": 0.1}, "needs a --judge"),
        ({**JUDGE, "judge_share": "5"}, "expected a share"),
        ({"judge": "some/bert"}, "can't be a judge"),
    ):
        with pytest.raises(InputError, match=message):
            list(memesift.score(labels, model=model, **options))
    (policy := tmp_path / "policy.txt").write_text("Flag: red\nAllow: blue")
    with pytest.raises(InputError, match="--policy is for a judge"):
        memesift.embed(store=store, policy=policy)
    memesift.embed(store=store, features="judge=some/nli")
    with pytest.raises(InputError, match="answers another policy"):
        memesift.embed(store=store, features="judge", policy=policy)
    fields = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps({key: fields[key] for key in fields if key != "quantiles"}))
    assert Model.load(model).quantiles is None
    with pytest.raises(InputError, match="Train it again"):
        list(memesift.score(labels, model=model, **JUDGE))
