"""The command line's reports, exit codes and imports."""

import json
import subprocess
import sys

import pytest

from tests.fakes import jsonl


def test_the_main_job_as_json(cli, fake_encoders, labels, tmp_path):
    store = tmp_path / "store"
    model = tmp_path / "model"

    embedded = cli("embed", labels, "--store", store, "--json").json
    assert embedded["read"] == 60
    assert embedded["imported"] == 60
    assert embedded["rejected"] == 0
    assert embedded["encoded"] == 180

    info = cli("info", "--store", store, "--verify", "--json").json
    assert info["memes"] == 60
    assert info["format"] == 6
    assert info["damage"] == []

    trained = cli("train", "--store", store, "--out", model, "--head", "logreg", "--set", "c=10", "--json").json
    assert trained["head"] == "logreg"

    evaluation = cli("evaluate", "--store", store, "--model", model, "--json").json
    assert evaluation["n"] == 15
    assert evaluation["auroc"] == 1
    assert evaluation["accuracy"] == 1
    assert evaluation["macro_f1"] == 1

    neighbours = cli("similar", "m1", "--store", store, "-k", 1, "--json").json["neighbours"]
    assert neighbours[0].keys() >= {"id", "similarity", "label"}

    printed = cli("score", labels, "--model", model).out
    last_result = json.loads(printed.splitlines()[59])
    assert last_result.keys() >= {"id", "decision", "score", "text", "evidence"}

    results_file = tmp_path / "results.jsonl"
    assert cli("score", labels, "--model", model, "--out", results_file).out.startswith("Wrote 60 ")
    assert results_file.read_text() == printed


def test_every_report_prints_both_ways(cli, store, tmp_path):
    model = tmp_path / "model"
    for arguments, field, words in [
        (
            ["train", "--out", model, "--prevalence", "0.5%", "--review", "recall=0.8"],
            "operating_points",
            "prevalence of 0.5%",
        ),
        (["evaluate", "--model", model, "--by", "third"], "slices", "false pos."),
        (["compare", "--heads", "logreg,policy", "--seeds", 1], "heads", "logreg, text only"),
        (["audit"], "memes", "Duplicates across splits"),
        (["info"], "features", "sbert"),
    ]:
        assert cli(*arguments, "--store", store, "--json").json[field]
        assert words in cli(*arguments, "--store", store).out


def test_exit_codes(cli, store, model, labels):
    (labels.parent / "img/7.png").write_text("broken")
    for arguments, code, message in [
        (["embed", labels, "--store", store], 3, "memes.jsonl:8: "),
        (["score", labels, "--model", model], 3, "memes.jsonl:8: "),
        (["embed", labels, "--store", store, "--strict"], 2, "memes.jsonl:8: "),
        (["embed", labels, "--store", store, "--column", "label"], 2, "NAME=VALUE"),
        (["embed", "typo.csv", "--store", store], 2, "no such file"),
        (["score", labels, "--model", model, "--out", labels], 2, "none of the sources"),
        (["train", "--store", store, "--out", model, "--head", "oracle"], 2, "logreg"),
        (["evaluate", "--store", store, "--model", model, "--split", "val"], 2, "test, train"),
        (["info"], 2, "--store"),
    ]:
        run = cli(*arguments)
        assert run.code == code, run
        assert message in run.err, run

    next(store.glob("features/*/c.0.0")).unlink()
    assert cli("info", "--store", store, "--verify").code == 1


def test_a_memes_text_stays_text(cli, store, labels):
    text = "[bold]a[/nope] \x1b[2J :smile:"
    source = jsonl(labels.with_name("x.jsonl"), [{"id": "x", "img": "img/1.png", "text": text}])
    cli("embed", source, "--store", store)
    shown = cli("similar", "m1", "--store", store, "--by", "image", "-k", 1).out
    assert "[bold]a[/nope] [2J :smile:" in " ".join(shown.split())
    assert "\x1b" not in shown


@pytest.mark.parametrize("command", ["--help", "info --store {store}", "embed {labels} --store {store}"])
def test_quick_commands_import_no_torch(store, labels, command):
    arguments = [word.format(store=store, labels=labels) for word in command.split()]
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "memesift", *arguments], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0
    assert "typer" in imported
    assert imported.isdisjoint({"torch", "transformers", "sklearn", "onnxruntime"})
    assert ("numpy" in imported) == command.startswith("embed")


def test_training_needs_no_torch_and_writes_nothing_to_the_store(store, tmp_path):
    before = (store / "catalog.sqlite").read_bytes()
    code = "import sys, memesift; memesift.train(store=sys.argv[1], out=sys.argv[2]); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, store, tmp_path / "m"], text=True) == "False\n"
    assert (store / "catalog.sqlite").read_bytes() == before


def test_dependencies_telemetry_is_off():
    code = "import memesift, os, huggingface_hub.constants as hub\n"
    code += "print(hub.HF_HUB_DISABLE_TELEMETRY, os.environ['ORT_DISABLE_TELEMETRY'])"
    assert subprocess.check_output([sys.executable, "-c", code], env={}, text=True).split() == ["True", "1"]


def test_the_demo_on_the_real_encoders(default_checkpoints, tmp_path):
    run = subprocess.run([sys.executable, "-m", "memesift", "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "generated" in run.stdout
    assert "flagged this meme for review" in (tmp_path / "memesift-demo/explanation.html").read_text("utf-8")
    rows = [line.split() for line in run.stdout.splitlines()]
    decisions = [row[:2] for row in rows if row and row[0].endswith(".jpg")]
    assert [decision for _, decision in decisions[:4]] == ["allow"] * 4  # by the built-in model
    assert dict(decisions[4:]) == {
        "rainy-cheerful.jpg": "review",
        "rainy-gloomy.jpg": "allow",
        "sunny-cheerful.jpg": "allow",
        "sunny-gloomy.jpg": "allow",
    }
    other_messages = [line for line in run.stderr.splitlines() if not line.startswith(("Loading", "Embedding"))]
    assert other_messages == []
