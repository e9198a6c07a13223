"""The other tests import the source tree, so they would not miss a file that the wheel lacks."""

import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        packed = {ROOT / name for name in archive.namelist()}
    files = {file for file in ROOT.glob("memesift/**/[!.]*") if file.is_file() and "__pycache__" not in file.parts}
    assert {".py", ".html", ".js", ".safetensors", ".txt"} <= {file.suffix for file in files}
    assert not files - packed
