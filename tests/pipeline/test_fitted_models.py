"""What a researcher takes away: fitted models, `shap`'s objects, and tables."""

import csv
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
import shap
from scipy.special import logit
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import memesift
from memesift import InputError
from memesift.explain.shapley import FeatureGroup, explain_groups
from tests import fakes

# `shap` warns of changes to come in itself and in NumPy.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*LightGBM binary classifier:UserWarning")


@pytest.fixture(autouse=True)
def without_a_screen():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def trained(store, tmp_path, head, **options):
    """Train this head on the store, and open the result with `load_model`."""
    memesift.train(store=store, out=tmp_path / "fitted", head=head, **options)
    return memesift.load_model(tmp_path / "fitted")


@pytest.mark.parametrize("head", ["auto", "logreg", "lightgbm", SVC()], ids=str)
def test_a_loaded_model_gives_the_scores_that_evaluate_does(store, tmp_path, head):
    model = trained(store, tmp_path, head)
    predictions = memesift.evaluate(store=store, model=tmp_path / "fitted").predictions
    scores = [prediction.score for prediction in predictions]
    assert model.predict_proba(memesift.load(store=store, split="test"))[:, 1] == pytest.approx(scores, abs=1e-5)
    assert (model.estimator is None) == (head == "auto")


def test_the_estimator_takes_the_models_matrix(store, tmp_path):
    model = trained(store, tmp_path, "logreg", settings={"C": 2})
    data = memesift.load(store=store, split="test")
    assert model.estimator.C == 2
    assert model.estimator.predict(model.matrix(data)).tolist() == data.labels.tolist()


def test_a_grid_search_loads_again(store, tmp_path):
    model = trained(store, tmp_path, GridSearchCV(SVC(), {"C": [1, 2]}, scoring="roc_auc", cv=2))
    assert model.estimator.best_params_["C"] in (1, 2)


def test_data_that_lacks_a_feature_is_refused(store, tmp_path):
    model = trained(store, tmp_path, "logreg")
    with pytest.raises(InputError, match="lacks the model's feature `sbert`"):
        model.predict_proba(memesift.load(store=store, features="image"))


@pytest.mark.parametrize("head", ["logreg", "lightgbm"])
def test_the_values_of_the_columns_add_up_to_the_log_odds(store, tmp_path, head):
    model = trained(store, tmp_path, head)
    data = memesift.load(store=store, split="test")
    explanation = model.to_shap(data)
    log_odds = logit(model.predict_proba(data)[:, 1])
    assert explanation.values.sum(axis=1) + explanation.base_values == pytest.approx(log_odds, abs=1e-3)
    assert explanation.feature_names[0] == "image[0]"
    assert shap.plots.beeswarm(explanation, show=False).get_yticklabels()


def test_shaps_plots_take_an_explanation(store, model):
    explanation = memesift.explain("m1", model=model, store=store)
    for of in ("parts", "modalities"):
        values = explanation.to_shap(of)
        assert values.values.sum() + values.base_values == pytest.approx(explanation.logit, abs=1e-3)
        shap.plots.waterfall(values, show=False)
        shap.plots.bar(values, show=False)
    assert "warm" in shap.plots.text(explanation.to_shap(), display=False)


def test_shaps_plots_take_a_split(store, model):
    explanation = memesift.explain_split(store=store, model=model)
    values = explanation.to_shap()
    assert np.abs(values.values).mean(axis=0) == pytest.approx(list(explanation.modalities.values()))
    shap.plots.beeswarm(values, show=False)
    shap.plots.bar(values, show=False)


def test_our_shapley_values_are_those_of_shaps_exact_explainer():
    def function(x):
        return np.tanh(x[:, 0] * x[:, 1]) + x[:, 2] * np.maximum(x[:, 3], x[:, 0])

    meme, *background = np.random.default_rng(0).normal(size=(9, 4))
    groups = [FeatureGroup(str(column), "image", {"x": np.array([column])}) for column in range(4)]
    ours = explain_groups(lambda inputs: function(inputs["x"]), groups, {"x": meme[None]}, {"x": np.array(background)})
    theirs = shap.ExactExplainer(function, np.array(background))(meme[None])
    assert list(ours.values.values()) == pytest.approx(theirs.values[0])
    assert ours.base == pytest.approx(theirs.base_values[0])


@pytest.fixture
def comparison(store):
    return memesift.compare(store=store, heads=[("a_b & 5% | c", SVC()), "policy"], seeds=1)


def test_a_table_for_a_paper_has_the_intervals_and_the_protocol(comparison):
    best = comparison.heads[0]
    figure = "{:.3f} ({:.3f}, {:.3f})".format(best.auroc, *best.intervals["auroc"])
    for table, name in (
        (comparison.to_markdown(), r"a\_b \& 5% \| c"),
        (comparison.to_latex(), r"a\_b \& 5\% \textbar{} c"),
    ):
        assert name in table
        assert figure in table
        assert "5-fold cross-validation" in table


def test_a_row_that_predicts_no_class_is_no_error(comparison):
    frame = comparison.predictions.to_pandas()
    assert frame.query("head == 'policy'")["predicted"].isna().all()
    assert "policy" not in set(frame.query("label != predicted")["head"])
    assert frame.loc[0, ["text", "columns.third"]].tolist() == ["cool square 0", "a"]
    assert frame.loc[0, "image"].endswith("0.png")


def test_reports_print_as_tables(comparison, store, model):
    reports = [
        comparison,
        comparison.predictions,
        memesift.evaluate(store=store, model=model),
        memesift.train(store=store, out=model),
        memesift.info(store=store),
        memesift.embed(store=store),
        memesift.audit(store=store),
        memesift.similar("m1", store=store),
        memesift.explain("m1", model=model, store=store, method="cached"),
        memesift.Banks(store).list(),
    ]
    for report in reports:
        title, *lines = repr(report).splitlines()
        assert title == type(report).__name__
        assert max((len(line) for line in lines if not line.startswith("Note")), default=0) < 170
    assert f"{comparison.heads[0].auroc:.3f}" in repr(comparison)


@pytest.mark.parametrize("name", ["label", "id", "multilingual"])
def test_vectors_cant_take_a_name_that_means_something_else(store, name):
    with pytest.raises(InputError, match="which is taken"):
        memesift.embed(store=store, vectors={name: (["m0"], np.ones((1, 4)))})


def test_no_formula_begins_after_a_semicolon(model, tmp_path):
    row = {"img": str(fakes.square(tmp_path / "a.png")), "text": "x;=1+1", "user": "y; @a"}
    memesift.write_scores(fakes.jsonl(tmp_path / "in.jsonl", [row]), model=model, out=tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for line in csv.reader(file, delimiter=";") for cell in line]
    assert len(cells) > 2
    assert [cell for cell in cells if cell.lstrip(' "').startswith(("=", "@"))] == []


@pytest.mark.skipif(sys.platform == "win32", reason="it has no modes")
def test_a_private_file_stays_private_when_it_is_written_again(store, model, tmp_path):
    out = tmp_path / "predictions.csv"
    out.touch(0o600)
    memesift.evaluate(store=store, model=model, predictions=out)
    assert out.stat().st_mode & 0o777 == 0o600
