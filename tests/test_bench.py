"""The benchmarks use private modules, so a rename can break one unseen."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_benchmark_imports():
    modules = ", ".join(f"bench.{file.stem}" for file in ROOT.glob("bench/[!_]*.py"))
    done = subprocess.run([sys.executable, "-c", f"import {modules}"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
