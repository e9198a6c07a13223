"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import memesift
from docs import make_reference
from memesift.embedder import checkpoints
from memesift.embedder.checkpoints import timm_models
from tests import fakes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
# A tutorial's steps follow from each other, so each runs as one test. That of moderation is in test_week.py.
TUTORIALS = [ROOT / "docs/moderation.md", ROOT / "docs/research.md"]
JUDGE_ADDRESS = "http://127.0.0.1:8080/v1"


def name_of(page):
    return page.relative_to(ROOT).with_suffix("").as_posix().removeprefix("docs/")


def code_blocks(page, language):
    blocks = re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    return [code for block_language, code in blocks if block_language == language]


def examples(language, start=""):
    """Return a test parameter for each block outside the tutorials that is in `language` and begins with `start`."""
    parameters = []
    for page in PAGES:
        if page in TUTORIALS:
            continue
        for number, code in enumerate(code_blocks(page, language)):
            if code.startswith(start):
                parameters.append(pytest.param(code, id=f"{name_of(page)}-{number}"))
    return parameters


def anchors_of(page):
    """Return the anchors that GitHub gives the page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links_of(page):
    """Return the file and the anchor of each link that stays in the repository."""
    links = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        links.append((file.resolve(), anchor))
    return links


@pytest.fixture
def workspace(fake_built_in, tmp_path, monkeypatch):
    """Work in a folder with the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timm_models, "resolve", checkpoints.resolve)
    rows = ["id,image,text,label,split"]
    for n in range(40):
        label = n % 2
        split = "train" if n < 30 else "test"
        fakes.square(Path(f"{n}.png"), fakes.RED if label else fakes.BLUE, seed=n)
        rows.append(f"{n:03},{n}.png,square {n},{label},{split}")
    Path("labels.csv").write_text("\n".join(rows))
    Path("weather.txt").write_text("Flag:\nrain\nAllow:\nsun")
    shutil.copy(fakes.square(Path("uploads/new.png"), seed=99), "new.png")
    shutil.copy("new.png", "photo.jpg")
    memesift.embed("labels.csv", store="store")
    memesift.train(store="store", out="model")


@pytest.mark.parametrize("code", examples("sh", start="memesift"))
def test_shell_examples(workspace, cli, server, code):
    for line in code.replace(JUDGE_ADDRESS, server.address).splitlines():
        run = cli(*shlex.split(line, comments=True)[1:])
        assert run.code == 0, run.err


@pytest.mark.parametrize("code", examples("python"))
def test_python_examples(workspace, code):
    if "pyspark" in code:
        pytest.skip("Spark's workers would need the real checkpoints")
    exec(code, {})


def test_the_researchers_tutorial(workspace, monkeypatch, capsys):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    shutil.rmtree("store")
    names = {}
    for code in code_blocks(ROOT / "docs/research.md", "python"):
        exec(code, names)
    assert names["result"].auroc == 1
    assert capsys.readouterr().out.strip().endswith(r"\end{table}")
    assert "logreg, chosen in folds" in [row.head for row in names["comparison"].heads]
    assert {"audit.html", "why.html", "birds.html", "test.csv"} <= {file.name for file in Path().iterdir()}


def test_the_reference_is_up_to_date():
    stale = [path.name for path, text in make_reference.pages().items() if path.read_text("utf-8") != text]
    assert not stale, "run python -m docs.make_reference"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in links_of(page):
        assert file.exists(), file
        if anchor:
            assert anchor in anchors_of(file), file


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in links_of(ROOT / "README.md")}
    unlinked = [name_of(page) for page in ROOT.glob("docs/**/*.md") if page.resolve() not in linked]
    assert not unlinked
