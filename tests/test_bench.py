"""The benchmarks use private modules, so a rename can break one unseen."""

import subprocess
import sys
from pathlib import Path

import memesift
from bench import papers
from tests import fakes

ROOT = Path(__file__).parents[1]


def test_every_benchmark_imports():
    modules = ", ".join(f"bench.{file.stem}" for file in ROOT.glob("bench/[!_]*.py"))
    done = subprocess.run([sys.executable, "-c", f"import {modules}"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_papers_benchmark_runs_every_row(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        "memesift.heads.evaluation.duplicates.NEAR_DUPLICATE", 2
    )  # to random weights, all images look alike
    store = tmp_path / "store"
    for name, count in (("own", 12), ("other", 8)):
        features = f"image={tiny['siglip']},sbert={tiny['sbert']}"
        memesift.embed(fakes.collection(tmp_path / name, count), store=store, features=features)
    flags = f"--target own --mix other --epochs 1 --git {tiny['git']} --git-base {tiny['git']} --cnn {tiny['cnn']}"
    monkeypatch.setattr("sys.argv", ["papers", "--store", str(store), "--models", str(tmp_path), *flags.split()])
    papers.main()
    rows = [line for line in capsys.readouterr().out.splitlines() if " to " in line and line.startswith(" |")]
    assert len(rows) == 7 + 2 + 1
