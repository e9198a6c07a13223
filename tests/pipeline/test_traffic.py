"""Figures on traffic of which only a part is labelled: true, or else unknown."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image

import memesift
from memesift._core.errors import InputError
from memesift.store import Store
from tests import fakes
from tests.fakes import BLUE, FOREIGN, RED, jsonl, square

COUNT = 1500
POSITIVE = np.arange(COUNT) % 10 == 0
SHIFT = 1.5  # of the positives along the first axis, in standard deviations


def add(folder, dataset, positive, first, *, labelled=False):
    """Embed a meme for each of the `positive` labels, with ids from `first` on, and with vectors that hint at them."""
    rows = []
    for number, label in enumerate(positive.tolist(), first):
        Image.new("RGB", (16, 16), tuple(number.to_bytes(3))).save(folder / f"{number}.png")
        row = {"id": str(number), "img": f"{number}.png", "text": ""}
        if labelled:
            row["label"] = label
        rows.append(row)
    vectors = np.random.default_rng(first).normal(size=(len(rows), 8))
    vectors[:, 0] += SHIFT * positive
    source = jsonl(folder / f"{dataset}.jsonl", rows)
    memesift.embed(
        source, store=folder / "store", dataset=dataset, vectors={"mine": ([r["id"] for r in rows], vectors)}
    )


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """Traffic that a first model has scored, and its ids from the highest score down."""
    folder = tmp_path_factory.mktemp("traffic")
    add(folder, "start", np.arange(60) % 2, 10_000, labelled=True)
    add(folder, "uploads", POSITIVE, 0)
    memesift.train(store=folder / "store", out=folder / "model", review="budget=10%")
    results = list(memesift.score(model=folder / "model", store=folder / "store", dataset="uploads"))
    return folder, [result.id for result in sorted(results, key=lambda result: -result.score)]


@pytest.fixture
def team(scored, tmp_path):
    return Team(*scored, tmp_path)


class Team:
    """It is a team of moderators who always answer rightly, with a copy of the scored store."""

    def __init__(self, source, ranking, folder):
        self.store = shutil.copytree(source / "store", folder / "store")
        self.model = source / "model"
        self.ranking = ranking
        self.folder = folder

    def judge(self, ids):
        rows = [{"id": id, "verdict": int(POSITIVE[int(id) % COUNT])} for id in ids]
        memesift.label(jsonl(self.folder / "verdicts.jsonl", rows), store=self.store)

    def spot_check(self, count, answered=None):
        """Draw `count` spot checks, answer the first `answered` of them or all, and return their rows."""
        file = self.folder / f"checks{count}.csv"
        memesift.sample(store=self.store, count=count, out=file, seed=0)
        with file.open(encoding="utf-8-sig", newline="") as opened:
            rows = list(csv.DictReader(opened))
        for row in rows[:answered]:
            row["verdict"] = int(POSITIVE[int(row["id"])])
        with file.open("w", newline="") as opened:
            table = csv.DictWriter(opened, list(rows[0]))
            table.writeheader()
            table.writerows(rows)
        assert memesift.label(file, store=self.store).votes == len(rows[:answered])
        return rows

    def train(self, **goals):
        return memesift.train(store=self.store, out=self.folder / "new", **goals)

    def age_out(self):
        """Forget the unlabelled memes as too old, and return how many they were."""
        with Store(self.store) as opened, opened.catalog.writing() as db:
            db.execute("UPDATE memes SET added = '2020-01-01T00:00:00Z'")
        return memesift.forget(store=self.store, older_than="90d").forgotten

    def recall(self):
        """Return the true recall of the newly trained model on all the uploads."""
        results = memesift.score(model=self.folder / "new", store=self.store, dataset="uploads", keep=False)
        return np.mean([result.decision != "allow" for result in results if POSITIVE[int(result.id)]])


@pytest.mark.parametrize("reviewed", [15, 150, 600])
def test_the_top_of_the_queue_alone_gives_no_recall(team, reviewed):
    team.judge(team.ranking[:reviewed])
    report = team.train(prevalence="1%", review="recall=0.8", block="precision=0.3")
    (point,) = report.operating_points
    assert point.recall is None
    assert point.recall_interval is None
    assert point.precision is None
    assert report.calibrated is False
    assert point.flagged <= 0.1
    said = " ".join(report.notes)
    assert all(words in said for words in ("memesift sample", "may not be met", "block stays off"))


def test_a_random_part_that_hides_the_top_of_a_queue_is_no_fair_sample(team):
    team.judge({*team.ranking[:60], *map(str, range(0, COUNT, 3))})
    assert team.train().operating_points[0].recall is None


def test_a_fair_sample_from_elsewhere_gives_a_recall(team):
    team.judge(map(str, range(400)))
    (point,) = team.train(review="recall=0.8").operating_points
    assert point.recall_interval[0] < team.recall() < point.recall_interval[1]


@pytest.mark.parametrize(("reviewed", "answered"), [(150, None), (100, 200)], ids=["all", "the first of each"])
def test_spot_checks_count_what_is_missed(team, reviewed, answered):
    team.judge(team.ranking[:reviewed])
    team.spot_check(300, answered)
    report = team.train(review="budget=10%")
    (point,) = report.operating_points
    assert point.recall_interval[0] < team.recall() < point.recall_interval[1] < 0.7
    assert point.prevalence_interval[0] < 0.1 < point.prevalence_interval[1] < 0.2
    assert report.calibrated
    assert report.held_out.calibration_error < 0.05


def test_spot_checks_are_allowed_memes_and_likelier_near_the_threshold(team):
    chances = {team.ranking.index(row["id"]): float(row["chance"]) for row in team.spot_check(100)}
    assert len(chances) == 100
    assert min(chances) >= 150
    assert chances[min(chances)] > 5 * chances[max(chances)]
    assert sum(1 / chance for chance in chances.values()) == pytest.approx(COUNT - 150)


def test_spot_checks_without_the_queues_verdicts_give_no_recall(team):
    team.spot_check(300)
    assert team.train().operating_points[0].recall is None


def test_a_second_draw_adds_to_the_first_and_overwrites_no_file(team):
    team.judge(team.ranking[:150])
    first = {row["id"] for row in team.spot_check(100)}
    second = {row["id"] for row in team.spot_check(101)}
    assert first.isdisjoint(second)
    assert "201 spot checks" in " ".join(team.train().notes)
    with pytest.raises(InputError, match="exists"):
        team.spot_check(100)


def test_the_figures_outlast_the_unlabelled_memes(team):
    team.judge(team.ranking[:150])
    team.spot_check(600, answered=300)
    before = team.train(review=0.3).operating_points[0]
    assert team.age_out() == COUNT - 450
    after = team.train(review=0.3).operating_points[0]
    assert after.recall == before.recall
    assert after.prevalence == before.prevalence
    assert after.flagged == pytest.approx(before.flagged, abs=0.03)


def test_old_verdicts_alone_do_not_pass_for_a_labelled_set(team, scored):
    team.judge(team.ranking[:150])
    team.age_out()
    assert team.train().operating_points[0].recall is None
    evaluation = memesift.evaluate(
        store=team.store, model=scored[0] / "model", split="all", datasets="uploads", by="dataset"
    )
    assert [figures.recall for figures in (*evaluation.operating_points, *evaluation.slices)] == [None] * 2


@pytest.mark.parametrize("judged", [False, True])
def test_reposts_with_other_bytes_move_no_figure(team, judged):
    first = int(team.ranking[0])
    ids = list(map(str, range(20 * COUNT + first, 420 * COUNT, COUNT)))
    for id in ids:
        Image.new("RGB", (16, 16), tuple(int(id).to_bytes(3))).save(team.folder / f"{id}.png")
    vector = memesift.load(store=team.store, datasets="uploads").features["mine"][first]
    source = jsonl(team.folder / "reposts.jsonl", [{"id": id, "img": f"{id}.png", "text": ""} for id in ids])
    memesift.embed(source, store=team.store, dataset="uploads", vectors={"mine": (ids, np.tile(vector, (400, 1)))})
    list(memesift.score(model=team.model, store=team.store, dataset="uploads", update_queue=True))
    judged_reposts = ids if judged else []
    team.judge(team.ranking[:150] + judged_reposts)
    team.spot_check(300)
    (point,) = team.train(review="budget=10%").operating_points
    assert point.prevalence_interval[0] < 0.1 < point.prevalence_interval[1]
    assert point.recall_interval[0] < 0.45 < point.recall_interval[1]


def test_evaluate_gives_no_recall_on_the_top_of_a_queue(team, scored):
    team.judge(team.ranking[:150])
    evaluation = memesift.evaluate(store=team.store, model=scored[0] / "model", split="all", datasets="uploads")
    assert evaluation.operating_points[0].recall is None


def test_a_count_a_day_is_a_share_of_what_comes_in_on_one(team):
    with Store(team.store) as opened, opened.catalog.writing() as db:
        db.execute("UPDATE memes SET added = strftime('%Y-%m-%dT%H:%M:%SZ', '2026-01-01', (key % 5) || ' days')")
        # Today has just begun.
        db.execute("UPDATE memes SET added = strftime('%Y-%m-%dT%H:%M:%SZ') WHERE key % 500 = 0")
    assert team.train(review="30/day").operating_points[0].flagged == pytest.approx(30 / 300, abs=0.002)


def test_train_prints_a_table_with_unknown_in_it(team, cli):
    team.judge(team.ranking[:150])
    lines = cli("train", "--store", team.store, "--out", team.folder / "new").out.splitlines()
    assert sum(line.count("unknown") == 2 for line in lines) == 5


def test_one_unlabelled_meme_does_not_move_a_budget(store, tmp_path):
    before = memesift.train(store=store, out=tmp_path / "model", review="budget=20%")
    memesift.embed(square(tmp_path / "new.png", BLUE, 900), store=store)
    assert memesift.train(store=store, out=tmp_path / "model", review="budget=20%").fingerprint == before.fingerprint


def test_a_budget_for_another_column_is_a_share_of_the_traffic_too(store, tmp_path):
    for number in range(100):
        square(tmp_path / "new" / f"{number}.png", BLUE, 1000 + number)
    memesift.embed(tmp_path / "new", store=store)
    memesift.train(store=store, out=tmp_path / "model", target="third", positive="a", review="budget=20%")
    list(memesift.score(model=tmp_path / "model", store=store))
    with Store(store) as opened:
        assert opened.decisions.open_items() == 20


def test_a_budget_counts_posts_and_unread_memes(store, tmp_path):
    rows = []
    for number in range(100):
        square(tmp_path / "new" / f"{number}.png", FOREIGN if number < 8 else BLUE, 1000 + number)
        rows.append({"img": f"{number}.png", "post": f"{'rude' if number >= 95 else 'kind'} words {number}"})
    source = jsonl(tmp_path / "new/posts.jsonl", rows)
    memesift.embed(source, store=store, dataset="posts")
    report = memesift.train(store=store, out=tmp_path / "model", review="budget=20%")
    causes = [r.decided_by for r in memesift.score(source, model=tmp_path / "model") if r.decision == "review"]
    assert len(causes) == 20
    assert report.operating_points[0].flagged == 0.2
    assert "post" in causes
    notes = memesift.train(store=store, out=tmp_path / "model", review="budget=5%").notes
    assert any("budget is exceeded: 8.0%" in note for note in notes)


def test_seven_labels_support_no_claim(fake_encoders, tmp_path):
    rows = []
    for number in range(53):
        square(tmp_path / f"{number}.png", RED if number % 2 else BLUE, number)
        rows.append({"img": f"{number}.png"} | ({"label": number // 2 % 2} if number < 7 else {}))
    memesift.embed(fakes.jsonl(tmp_path / "memes.jsonl", rows), store=tmp_path / "store")
    report = memesift.train(store=tmp_path / "store", out=tmp_path / "model")
    assert report.calibrated is False
    assert report.operating_points[0].recall is None
    note = "a class has only 3 labels, which is too few to tell whether the model beats the policy that it starts from"
    assert f"{note}, by default the built-in one against hate" in report.notes
    assert sum(r.decision != "allow" for r in memesift.score(model=tmp_path / "model", store=tmp_path / "store")) <= 5
