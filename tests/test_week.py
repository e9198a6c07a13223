"""The week in docs/moderation.md, command by command."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import pyarrow.parquet
import uvicorn

import memesift
from tests import fakes

PAGE = Path(__file__).parents[1] / "docs" / "moderation.md"


def write_verdicts():
    with Path("monday.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"verdict": int(row["text"] == "printed red")} for row in csv.DictReader(file)]
    rows = [row for row in rows if row["decision"] == "review"]
    with Path("verdicts.csv").open("w", encoding="utf-8", newline="") as file:
        (table := csv.DictWriter(file, list(rows[0]))).writeheader()
        table.writerows(rows)


def answer_checks():
    rows = Path("checks.csv").read_text("utf-8-sig").splitlines()
    Path("checks.csv").write_text("\n".join([rows[0], *(row + str(int("printed red" in row)) for row in rows[1:])]))


def test_the_week(cli, fake_encoders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(uvicorn.Server, "run", lambda self, sockets: write_verdicts())  # the people's part
    for folder, numbers in (("monday", range(60)), ("thursday", range(100, 120)), ("cleared", [200])):
        for n in numbers:
            fakes.square(Path(folder, f"{n}.png"), fakes.RED if n % 2 else fakes.BLUE, seed=n)
    shutil.make_archive("thursday", "zip", "thursday")
    Path("partner.txt").write_text(f"pdq_ocr {'5a' * 32},some words\n")
    said = ""
    for line in "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)).splitlines():
        run = cli(*shlex.split(line)[1:], *["--port", 0] * ("serve" in line))
        assert run.code == 0, run.err
        said += run.out
        if "memesift sample" in line:
            answer_checks()

    thursday = pyarrow.parquet.read_table("thursday.parquet").to_pylist()
    ranked = [result["text"] for result in sorted(thursday, key=lambda result: result["score"])]
    assert ranked == ["printed blue"] * 10 + ["printed red"] * 10
    assert "Train model again" in said
    results = memesift.score(["monday/1.png", "cleared/200.png"], model="model", store="store", keep=False)
    assert [(result.decision, result.match.bank) for result in results] == [("block", "removed"), ("allow", "cleared")]
    exported = pyarrow.parquet.read_table("memes.parquet")["id"].to_pylist()
    assert (len(exported), "3.png" in exported) == (80, False)
