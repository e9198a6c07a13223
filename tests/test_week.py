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


def commands_of_the_page():
    """Return the lines of all shell blocks on the page, in order."""
    blocks = re.findall(r"```sh\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    return "".join(blocks).splitlines()


def write_verdicts():
    """Answer Monday's flagged memes as moderators would: the red ones are to be removed."""
    with Path("monday.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["decision"] == "review"]
    for row in rows:
        row["verdict"] = int(row["text"] == "printed red")
    with Path("verdicts.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def answer_checks():
    """Fill in the last column of the spot checks, which is `verdict`: the red ones are to be removed."""
    file = Path("checks.csv")
    header, *rows = file.read_text("utf-8-sig").splitlines()
    answered = [row + ("1" if "printed red" in row else "0") for row in rows]
    file.write_text("\n".join([header, *answered]))


def test_the_week(cli, fake_encoders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(uvicorn.Server, "run", lambda self, sockets: write_verdicts())  # the people's part
    for folder, numbers in (("monday", range(60)), ("thursday", range(100, 120)), ("cleared", [200])):
        for n in numbers:
            fakes.square(Path(folder, f"{n}.png"), fakes.RED if n % 2 else fakes.BLUE, seed=n)
    shutil.make_archive("thursday", "zip", "thursday")
    Path("partner.txt").write_text(f"pdq_ocr {'5a' * 32},some words\n")
    output = ""
    for line in commands_of_the_page():
        arguments = shlex.split(line)[1:]
        if "serve" in line:
            arguments += ["--port", 0]
        run = cli(*arguments)
        assert run.code == 0, run.err
        output += run.out
        if "memesift sample" in line:
            answer_checks()

    thursday = pyarrow.parquet.read_table("thursday.parquet").to_pylist()
    ranked = [result["text"] for result in sorted(thursday, key=lambda result: result["score"])]
    assert ranked == ["printed blue"] * 10 + ["printed red"] * 10
    assert "Train model again" in output
    results = memesift.score(["monday/1.png", "cleared/200.png"], model="model", store="store", keep=False)
    assert [(result.decision, result.match.bank) for result in results] == [("block", "removed"), ("allow", "cleared")]
    exported = pyarrow.parquet.read_table("memes.parquet")["id"].to_pylist()
    assert len(exported) == 80
    assert "3.png" not in exported
