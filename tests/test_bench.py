"""Every benchmark runs at a tiny size, since they use private modules and a rename could break one unseen."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
COMMANDS = sorted(f"{file.parent.name}.{file.stem}" for file in ROOT.glob("bench/*/[!_]*.py"))
PAPERS_ROWS = 7 + 2 + 1  # Nguyen's, Badour and Brown's, and `auto`

# Each command patches memesift, and so needs a process of its own. Forking saves importing the libraries for each.
RUN_EACH = """
import multiprocessing, runpy, sys
import memesift, matplotlib.figure, rapidocr, tests.generated.random_checkpoints
from memesift import Banks, Scorer, compare
from transformers import AutoImageProcessor, AutoModel, BertModel, SiglipModel

out, *commands = sys.argv[1:]
for command in commands:
    sys.argv = [command, "--tiny", "--out", out]
    if command == "accuracy.heads":
        sys.argv += ["--store", f"{out}/store"]
    job = {"mod_name": f"bench.{command}", "run_name": "__main__", "alter_sys": True}
    process = multiprocessing.get_context("fork").Process(target=runpy.run_module, kwargs=job, name=command)
    process.start()
    process.join()
"""


def python(*arguments):
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)


def check_result(command, result):
    assert result["command"].startswith(f"python -m bench.{command} ")
    assert result["commit"]
    assert result["machine"]
    assert result["date"]
    assert result["tiny"]
    assert result["tables"]
    for table in result["tables"]:
        assert table["split"]
        assert isinstance(table["seeds"], list)
        assert {len(row) for row in table["rows"]} == {len(table["columns"])}


def check_that_results_fill_the_page(folder):
    page = shutil.copy(ROOT / "docs" / "evidence.md", folder / "page.md")
    tables = ("-m", "bench.tables", "--results", folder, "--page", page)
    assert "is stale" in python(*tables, "--check").stderr
    assert python(*tables).returncode == 0
    assert python(*tables, "--check").returncode == 0
    text = page.read_text("utf-8")
    for command in COMMANDS:
        assert f"`python -m bench.{command} --tiny" in text


@pytest.mark.skipif(sys.platform != "linux", reason="the commands fork, and read /proc")
def test_every_command_writes_its_result(tmp_path):
    """It is one test, so that one worker alone pays for the imports."""
    run = python("-c", RUN_EACH, tmp_path, *COMMANDS)
    texts = {file.stem: file.read_text("utf-8") for file in tmp_path.glob("*.json")}
    assert sorted(texts) == COMMANDS, run.stderr
    results = {command: json.loads(text) for command, text in texts.items()}
    for command, result in results.items():
        check_result(command, result)
        assert str(tmp_path) not in texts[command]
    assert results["accuracy.heads"]["command"].endswith(" --store STORE")
    (papers,) = results["accuracy.papers"]["tables"]
    assert len(papers["rows"]) == PAPERS_ROWS
    for _, auroc, *_ in papers["rows"]:
        assert auroc["interval"]
    check_that_results_fill_the_page(tmp_path)


def test_the_page_shows_the_committed_results():
    run = python("-m", "bench.tables", "--check")
    assert run.returncode == 0, run.stderr
