"""The cascade, and `judge` as a feature."""

import json

import numpy as np
import pytest

import memesift
from memesift._core.errors import CheckpointError, InputError
from memesift.embedder import registry
from memesift.heads.evaluation.operating_points import HeldOut, Measurements
from memesift.heads.model import Model
from memesift.store import Store
from tests import fakes
from tests.fakes import BLUE, FOREIGN, RED, jsonl, square
from tests.model_server import yes_with

JUDGE = {"judge": "some/nli", "trust_text": True}


def score_quantiles(scores, positive=None, prevalence=None):
    return Measurements(HeldOut(scores, positive, scores < 0), None, True, prevalence).quantiles()


@pytest.fixture
def uploads(tmp_path):
    def write(*memes):
        rows = []
        for number, (colour, text) in enumerate(memes):
            row = {"id": str(number), "img": str(square(tmp_path / f"new/{number}.png", colour, 500 + number))}
            if text:
                row["text"] = text
            rows.append(row)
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
    assert flagged.decision == "review"
    assert flagged.decided_by == "judge"
    assert flagged.target == "women"
    assert flagged.rule == "mocking victims" in flagged.explanation.reason
    assert cleared.decision == "allow"
    assert cleared.decided_by == "judge"
    assert cleared.rule is None
    assert flagged.score < flagged.threshold <= cleared.score
    assert flagged.evidence[0].judge == flagged.judge


def test_it_clears_nothing_that_it_has_not_read_and_no_block(store, uploads, tmp_path):
    memesift.train(store=store, out=tmp_path / "m")
    source = uploads((RED, "warm " * 200), (FOREIGN, None))
    assert {result.decision for result in memesift.score(source, model=tmp_path / "m", **JUDGE, judge_share=1)} == {
        "review"
    }
    memesift.train(store=store, out=tmp_path / "m", block="precision=0.6")
    (result,) = memesift.score(uploads((RED, "warm square")), model=tmp_path / "m", **JUDGE, judge_share=1)
    assert result.decision == "block"
    assert result.decided_by == "score"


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
    assert [result.decision for result in results] == [
        "error" if result.judge else result.decision for result in working
    ]
    assert "the judge failed: its weights are damaged" in next(result.error for result in results if result.error)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_answers_are_cached_shared_with_the_feature_and_forgotten(model, store, labels, tmp_path, monkeypatch, name):
    job = {"model": model, "store": store, **JUDGE, "judge_share": 1}
    first = list(memesift.score(labels, **job))
    monkeypatch.setattr(fakes.FakeJudge, "encode", None)
    assert [(result.score, result.judge) for result in memesift.score(labels, **job)] == [
        (result.score, result.judge) for result in first
    ]
    assert memesift.write_scores(labels, out=tmp_path / name, **job).decisions["error"] == 0
    assert memesift.embed(store=store, features="judge=some/nli").encoded == 0
    memesift.forget(["m0"], store=store)
    assert memesift.load(store=store).features["judge"].shape == (59, 6)


@pytest.fixture
def flagged_job(model, store, uploads):
    """Return the arguments that score two stored memes again, which only a judge has flagged."""
    job = {"model": model, "store": store, "dataset": "new"}
    source = uploads((BLUE, "cool guilty women"), (BLUE, "cool guilty square"), (BLUE, "cool square"))
    results = memesift.score(source, **job, **JUDGE, judge_share=1)
    assert [result.decision for result in results] == ["review", "review", "allow"]
    return job


def queue_of(store):
    """Return the stored decision of each meme in the review queue, by its id."""
    with Store(store) as opened:
        decisions = opened.decisions.of(opened.decisions.queue(100))
    return {id: decision.result for (_, id), decision in decisions.items()}


@pytest.mark.parametrize("options", [{}, {**JUDGE, "judge_share": 0}], ids=["no judge", "not asked"])
def test_a_judges_flag_outlasts_runs_in_which_no_judge_answers(flagged_job, store, tmp_path, options):
    before = queue_of(store)
    assert before.keys() == {"0", "1"}
    for _ in range(2):
        report = memesift.write_scores(**flagged_job, **options, out=tmp_path / "out.jsonl")
        assert report.decisions["allow"] == 3
        assert report.notes[-1].startswith("2 allowed memes stay in the review queue")
        assert queue_of(store) == before


def test_a_judges_flag_outlasts_scoring_the_same_files_again(flagged_job, store, tmp_path, caplog):
    list(memesift.score(tmp_path / "new/rows.jsonl", **flagged_job, trust_text=True))
    assert queue_of(store).keys() == {"0", "1"}
    assert "2 allowed memes stay in the review queue" in caplog.text


def test_a_kept_flag_carries_the_new_models_fingerprint(flagged_job, store, model):
    earlier = queue_of(store)["0"]
    fingerprint = memesift.train(store=store, out=model, head="logreg").fingerprint
    list(memesift.score(**flagged_job))
    kept = queue_of(store)["0"]
    assert kept["fingerprint"] == fingerprint != earlier["fingerprint"]
    assert kept["decided_by"] == "judge"
    assert kept["rule"] == earlier["rule"]


def test_a_flag_that_an_earlier_release_stored_is_kept(flagged_job, store):
    with Store(store) as opened, opened.catalog.writing() as db:
        db.execute("UPDATE decisions SET result = json_remove(result, '$.judge_flag')")
    list(memesift.score(**flagged_job))
    assert queue_of(store).keys() == {"0", "1"}


def test_a_verdict_ends_a_judges_flag(flagged_job, store, tmp_path):
    memesift.label(jsonl(tmp_path / "votes.jsonl", [{"id": "0", "label": 0}]), store=store)
    report = memesift.write_scores(**flagged_job, out=tmp_path / "out.jsonl")
    assert queue_of(store).keys() == {"1"}
    assert report.notes[-1].startswith("1 allowed meme stays in the review queue")


def test_a_judge_that_answers_again_takes_the_flag_back_for_good(flagged_job, store, server):
    server.answer = lambda _: yes_with(0.1)
    list(memesift.score(**flagged_job, judge=server.address, judge_share=1))
    assert queue_of(store) == {}
    list(memesift.score(**flagged_job))
    assert queue_of(store) == {}


@pytest.mark.parametrize(("action", "decision"), [("block", "block"), ("allow", None)])
def test_a_bank_overrules_a_judges_flag_only_while_it_holds_the_meme(flagged_job, store, action, decision):
    banks = memesift.Banks(store)
    banks.add("known", "0", action=action)
    list(memesift.score(**flagged_job))
    assert queue_of(store).get("0", {}).get("decision") == decision
    banks.drop("known")
    list(memesift.score(**flagged_job))
    assert queue_of(store)["0"]["decision"] == "review"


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
        {"img": str(square(tmp_path / f"{n}.png", seed=n)), "text": f"{n} {'guilty' if n % 2 else ''}", "label": n % 2}
        for n in range(40)
    ]
    policy = tmp_path / "policy.txt"
    policy.write_text("Flag guilt:\nsomething guilty\nAllow:\nthe rest")
    source = jsonl(tmp_path / "rows.jsonl", rows)
    store = tmp_path / "store"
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
        ({"judge_share": 0.1}, "needs a `judge`"),
        ({**JUDGE, "judge_share": "5"}, "expected a share"),
        ({"judge": "some/bert"}, "can't be a judge"),
    ):
        with pytest.raises(InputError, match=message):
            list(memesift.score(labels, model=model, **options))
    policy = tmp_path / "policy.txt"
    policy.write_text("Flag: red\nAllow: blue")
    with pytest.raises(InputError, match="`policy` is for a judge"):
        memesift.embed(store=store, policy=policy)
    memesift.embed(store=store, features="judge=some/nli")
    with pytest.raises(InputError, match="answers another policy"):
        memesift.embed(store=store, features="judge", policy=policy)
    fields = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps({key: fields[key] for key in fields if key != "quantiles"}))
    assert Model.load(model).quantiles is None
    with pytest.raises(InputError, match="Train it again"):
        list(memesift.score(labels, model=model, **JUDGE))
