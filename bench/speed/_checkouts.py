"""Run a job with the last release, which is taken from git, and with this checkout."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

from bench.report import ROOT

LAST_RELEASE = "e400a11"


def checkouts(work: Path, *, tiny: bool) -> dict[str, Path]:
    """Return the folders that hold each memesift, the release first. A tiny run does without git's history."""
    if tiny:
        return {"this commit": ROOT}
    archive = subprocess.check_output(["git", "archive", LAST_RELEASE, "memesift"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(work / "release", filter="data")
    return {f"the release, {LAST_RELEASE}": work / "release", "this commit": ROOT}


def run_job(checkout: Path, module: str, **arguments: object) -> Any:
    """Call the module's `run` in a new process that imports this checkout's memesift. Paths arrive as strings."""
    code = f"import json, sys, {module}; print(json.dumps({module}.run(**json.loads(sys.argv[1]))))"
    # Python looks for memesift in the working folder first, and finds `bench` on the path.
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    line = [sys.executable, "-c", code, json.dumps(arguments, default=str)]
    return json.loads(subprocess.check_output(line, cwd=checkout, env=environment))
