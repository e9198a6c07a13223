"""The manual's examples run."""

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
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [
    pytest.param(language, code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, (language, code) in enumerate(re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    if language == "python" or (language == "sh" and code.startswith("memesift"))
    if page.stem not in ("moderation", "research")  # a tutorial's steps follow from each other
]


@pytest.fixture
def workspace(fake_built_in, tmp_path, monkeypatch):
    """A folder with the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timm_models, "resolve", checkpoints.resolve)
    rows = ["id,image,text,label,split"]
    for n in range(40):
        fakes.square(Path(f"{n}.png"), fakes.RED if n % 2 else fakes.BLUE, seed=n)
        rows.append(f"{n:03},{n}.png,square {n},{n % 2},{'train' if n < 30 else 'test'}")
    Path("labels.csv").write_text("\n".join(rows))
    Path("weather.txt").write_text("Flag:\nrain\nAllow:\nsun")
    shutil.copy(fakes.square(Path("uploads/new.png"), seed=99), "new.png")
    shutil.copy("new.png", "photo.jpg")
    memesift.embed("labels.csv", store="store")
    memesift.train(store="store", out="model")


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_examples(workspace, cli, language, code):
    if "pyspark" in code:
        pytest.skip("Spark's workers would need the real checkpoints")
    if language == "python":
        exec(code, {})
    for line in code.splitlines() if language == "sh" else ():
        run = cli(*shlex.split(line, comments=True)[1:])
        assert run.code == 0, run.err


def test_the_researchers_tutorial(workspace, monkeypatch, capsys):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    shutil.rmtree("store")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/research.md").read_text("utf-8"), re.DOTALL):
        exec(code, names)
    assert names["result"].auroc == 1
    assert capsys.readouterr().out.strip().endswith(r"\end{table}")
    assert "logreg, chosen in folds" in [row.head for row in names["comparison"].heads]
    assert {"audit.html", "why.html", "birds.html", "test.csv"} <= {file.name for file in Path().iterdir()}


def test_the_reference_is_up_to_date():
    stale = [path.name for path, text in make_reference.pages().items() if path.read_text("utf-8") != text]
    assert not stale, "run python -m docs.make_reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target
