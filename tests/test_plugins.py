"""Encoders, heads and estimators from outside memesift."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import memesift
from memesift.embedder.registry import ENCODERS
from memesift.heads.model import Model
from memesift.heads.registry import HEADS
from memesift.heads.sklearn_head import _is_own
from tests import fakes

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples/memesift-example"

TOUR = """
import json, sys
import memesift
from memesift.cli.app import app
from tests import fakes

fakes.install(setattr)  # for the OCR
memesift.check_encoder("colours")
memesift.check_head("centroid")
for line in sys.argv[1:]:
    app(line.split() + ["--json"], standalone_mode=False)
"""


def test_the_example_is_short_and_imports_nothing_private():
    for file in EXAMPLE.glob("*/c*.py"):
        source = file.read_text()
        nodes = list(ast.walk(ast.parse(source)))
        assert len(source.splitlines()) < 40
        assert not [node for node in nodes if isinstance(node, ast.ImportFrom) and "memesift" in node.module]
        used = {node.attr for node in nodes if getattr(getattr(node, "value", None), "id", "") == "memesift"}
        assert len(used) == 1
        assert used <= set(memesift.__all__)


def test_the_installed_example_works_in_every_command_and_is_named_when_absent(labels, tmp_path):
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, EXAMPLE], check=True, capture_output=True)
    commands = [
        f"embed {labels} --store store --features colours",
        "compare --store store --heads centroid,logreg --set shrinkage=0,0.1 --seeds 1",
        "train --store store --out model --head centroid",
        "train --store store --out plain --head logreg",
        f"score {labels.parent}/img/1.png --model model",
        "explain m1 --model model --store store",
        "similar m1 --store store -k 3",
    ]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path / "site", ROOT)))}
    run = subprocess.run([sys.executable, "-c", TOUR, *commands], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    embedded, compared, _, _, scored, explained, similar = map(json.loads, run.stdout.splitlines())
    assert embedded["features"] == ["colours"]
    assert embedded["imported"] == 60
    assert {row["head"]: row["auroc"] for row in compared["heads"]}["centroid, chosen in folds"] == 1
    assert scored["decision"] == "review"
    assert scored["score"] == pytest.approx(explained["score"])
    assert sum(region["value"] for region in explained["regions"]) != 0
    assert [neighbour["label"] for neighbour in similar["neighbours"]] == [1, 1, 1]

    for model, plugin in (("model", "head `centroid`"), ("plain", "encoder `colours`")):
        with pytest.raises(memesift.InputError, match=f"{plugin} from the package memesift-example"):
            list(memesift.score(labels.parent / "img/1.png", model=tmp_path / model))
    assert memesift.evaluate(store=tmp_path / "store", model=tmp_path / "plain").auroc == 1  # the cache is enough


def where_it_ran(image):
    return [np.asarray(image).mean(), os.getpid() % 2048]


class InWorkers(memesift.Encoder):
    name = "mine"
    preprocess = staticmethod(where_it_ran)

    def encode(self, batch):
        return batch


class InThreads(InWorkers):
    def preprocess(self, image):
        return where_it_ran(image)


@pytest.mark.parametrize(("encoder", "is_here"), [(InWorkers, False), (InThreads, True)])
def test_a_registered_encoder_in_a_job_with_worker_processes(
    two_cores, labels, tmp_path, monkeypatch, encoder, is_here
):
    monkeypatch.setattr("memesift.pipeline.engine.engine.LONG_JOB", 1)
    memesift.register_encoder(encoder)
    memesift.embed(labels, store=tmp_path / "s", features="mine")
    assert set(memesift.load(store=tmp_path / "s").features["mine"][:, 1] == os.getpid() % 2048) == {is_here}


def test_a_new_version_never_mixes_with_the_old(labels, tmp_path):
    memesift.register_encoder(InThreads)
    memesift.embed(labels, store=tmp_path / "s", features="mine")
    memesift.register_encoder(type("Changed", (InThreads,), {"version": 2}))
    with pytest.raises(memesift.InputError, match=r"another version.*mine\.new"):
        memesift.embed(fakes.square(tmp_path / "new.png", seed=999), store=tmp_path / "s")
    assert memesift.embed(store=tmp_path / "s", features="mine.new").encoded == 60


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({}, "needs a `name`"), ({"name": "image"}, "itself"), ({"name": "a", "reads": "x"}, "Expected")],
)
def test_a_class_that_cannot_be_registered(fields, cause):
    with pytest.raises(memesift.InputError, match=cause):
        memesift.register_encoder(type("Odd", (memesift.Encoder,), fields))


def test_a_broken_entry_point_stops_only_what_needs_it(store, tmp_path, monkeypatch):
    info = tmp_path / "site/broken-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[memesift.heads]\nbad = no.such:Head\n[memesift.encoders]\nbad = no:No\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    for registry in (HEADS, ENCODERS):
        monkeypatch.setitem(vars(registry), "_entry_points", type(registry)._entry_points.func(registry))
    assert memesift.compare(store=store, settings={"c": [1, 2]}, seeds=1).n == 45
    with pytest.raises(memesift.InputError, match="`bad` of the package broken can't be loaded"):
        memesift.train(store=store, out=tmp_path / "m", head="bad")


ESTIMATORS = [
    SVC(),
    RidgeClassifier(),
    GaussianNB(),
    KNeighborsClassifier(3, algorithm="kd_tree"),
    RandomForestClassifier(5),
    HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=2),
    CalibratedClassifierCV(RidgeClassifier(), cv=2),
    make_pipeline(StandardScaler(), LogisticRegression()),
    VotingClassifier([("a", GaussianNB()), ("b", RidgeClassifier())]),
    LGBMClassifier(n_estimators=5, min_child_samples=2, verbose=-1, n_jobs=1),
]


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_any_classifier_is_saved_calibrated_and_explained(store, tmp_path, estimator):
    report = memesift.train(store=store, out=tmp_path / "m", head=estimator)
    assert report.head == type(estimator).__name__
    assert report.calibrated is True
    assert not any("TRUSTED" in note for note in report.notes)
    measured = memesift.evaluate(store=store, model=tmp_path / "m")
    assert measured.auroc > 0.9
    assert measured.fingerprint == report.fingerprint
    explanation = memesift.explain("m45", model=tmp_path / "m", store=store, method="cached")
    assert explanation.score == pytest.approx(measured.predictions[0].score, abs=1e-4)


def test_a_saved_svc_gives_the_same_scores_in_a_new_process(store, labels, tmp_path):
    memesift.train(store=store, out=tmp_path / "m", head=SVC(), settings={"C": 3})
    code = "import memesift; print([r.score for r in memesift.score(model='m', store='store')])"
    there = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path))
    assert there == [result.score for result in memesift.score(labels, model=tmp_path / "m", trust_text=True)]
    assert fakes.retrained(store, tmp_path / "m").head == "SVC"
    assert Model.load(tmp_path / "m/candidate").head.fitted_.C == 3


def doubled(x):
    doubled.calls += 1
    return 2 * x


def test_outside_code_runs_only_once_it_is_allowed(store, tmp_path, monkeypatch):
    doubled.calls = 0
    name = f"{__name__}.doubled"
    report = memesift.train(store=store, out=tmp_path / "m", head=make_pipeline(FunctionTransformer(doubled), SVC()))
    assert f"loading this model needs MEMESIFT_TRUSTED_TYPES={name}" in report.notes
    doubled.calls = 0
    with pytest.raises(memesift.InputError, match=f"MEMESIFT_TRUSTED_TYPES={name}"):
        memesift.evaluate(store=store, model=tmp_path / "m")
    assert doubled.calls == 0
    monkeypatch.setenv("MEMESIFT_TRUSTED_TYPES", name)
    assert memesift.evaluate(store=store, model=tmp_path / "m").auroc == 1


@pytest.mark.parametrize("name", ["os.system", "sklearn.base.clone", "sklearn.base.defaultdict", "sklearnx.SVC"])
def test_only_classes_of_our_own_libraries_are_trusted(name):
    assert _is_own(name) is False
    assert _is_own("sklearn.tree._tree.Tree") is True


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (make_pipeline(FunctionTransformer(lambda x: x), SVC()), "without pickle"),
        (MultinomialNB(), "Negative values"),
        (SVC, "such as SVC"),
        (["auto"], "a head's name"),
    ],
)
def test_an_estimator_that_cannot_be_used_leaves_no_model(store, tmp_path, head, cause):
    with pytest.raises(memesift.InputError, match=cause):
        memesift.train(store=store, out=tmp_path / "m", head=head)
    assert not (tmp_path / "m").exists()
