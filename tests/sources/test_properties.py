"""What holds for any input: rows or an `InputError`, every row counted, each with its own label, and bounded work."""

import json
import subprocess
import sys

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import memesift
from memesift._core.errors import InputError
from memesift.store import Store
from tests.fakes import square
from tests.sources import exports

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
NAMES = ["007", "7", "cat", "Cat 2", "1e3", "12345678901234567890", "owl"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("any")
    for seed, name in enumerate(NAMES):
        square(folder / "img" / f"{name}.png", seed=seed)
    rows = pandas.DataFrame({"id": NAMES, "image": [f"img/{name}.png" for name in NAMES]})
    rows.to_csv(folder / "ours.csv", index=False)
    memesift.embed(folder / "ours.csv", store=folder / "store", features="pdq")
    return folder


def check_counts_or_error(file, store):
    """Check that `preview` and `label` either account for every row, or refuse the file by its name."""
    try:
        preview = memesift.preview(file)
        assert preview.read == preview.usable + len(preview.problems)
    except InputError as error:
        assert file.name in str(error)  # noqa: PT017  # either outcome is right
    try:
        report = memesift.label(file, store=store)
        assert report.read == report.votes + report.blank + len(report.problems)
    except InputError as error:
        assert file.name in str(error)  # noqa: PT017


KEYS = ["id", "image", "label", "labels", "text", "data", "columns", "index", "annotations", "result", "value"]
KEYS += ["choices", "messages", "from", "photo", "train", "hateful", "benign", "0", "1", "", "a.b", "cat.png", "key"]
SCALARS = ["img/cat.png", "/x/7.png", "cat", "hateful", "", " ", "[", "1,0", "data:", "data:image/png", "\ud800", "?d="]
VALUES = st.recursive(
    st.sampled_from([*SCALARS, None, True, 0, 1, -1, 7.0, 1e30]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=15,
)


@settings(SEEDED, max_examples=400)
@given(st.lists(st.dictionaries(st.sampled_from(KEYS), VALUES), min_size=1, max_size=3), st.integers(0, 3))
def test_any_json(folder, rows, form):
    forms = [json.dumps(rows), json.dumps(rows[0]), json.dumps(rows[0], indent=1), "\n".join(map(json.dumps, rows))]
    check_counts_or_error(exports.write(folder / "any.json", forms[form]), folder / "store")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    makers = [exports.cvat_xml, exports.label_studio_csv, exports.telegram, exports.pandas_json("split")]
    return [make(tmp_path_factory.mktemp("export")) for make in makers]


@settings(SEEDED, max_examples=300)
@given(st.integers(0, 3), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 30), st.binary(max_size=3))))
def test_any_damage_to_an_export(folder, samples, number, edits):
    content = bytearray(samples[number].read_bytes())
    for place, length, new in edits[:3]:
        start = int(place * len(content))
        content[start : start + length] = new
    file = samples[number].with_name("damaged")
    file.write_bytes(content)
    check_counts_or_error(file, folder / "store")


WRITERS = {
    "columns": lambda table, file: table.to_json(file, orient="columns"),
    "index": lambda table, file: table.to_json(file, orient="index"),
    "split": lambda table, file: table.to_json(file, orient="split"),
    "table": lambda table, file: table.to_json(file, orient="table", indent=1),
    "lines": lambda table, file: table.to_json(file, orient="records", lines=True),
    "csv": lambda table, file: table.to_csv(file, sep=";"),
    "parquet": lambda table, file: table.to_parquet(file),
}
LABELS = {1: [1, "Hateful", "[1, 1, 0]"], 0: [0, "not hateful", "0;0;1"], None: [None, "unlabeled", "NA"]}


@SEEDED
@given(
    rows=st.lists(
        st.tuples(st.sampled_from([*NAMES, "gone"]), st.sampled_from([1, 0, None])),
        min_size=1,
        unique_by=lambda row: row[0],
    ),
    writer=st.sampled_from(sorted(WRITERS)),
    path=st.sampled_from(["img/{}.png", "{}.png", "/old/img/{}.png", "C:\\memes\\0a1b2c3d-{}.png"]),
    spelling=st.integers(0, 2),
    has_ids=st.booleans(),
)
def test_no_row_is_lost_or_gets_anothers_label(folder, tmp_path_factory, rows, writer, path, spelling, has_ids):
    table = pandas.DataFrame([{"image": path.format(name), "label": LABELS[label][spelling]} for name, label in rows])
    if has_ids:
        table = table.assign(id=range(7, 7 + len(rows)))
    file = folder / "rows"
    WRITERS[writer](table, file)
    store = tmp_path_factory.mktemp("store")
    expected = {name: label for name, label in rows if name != "gone"}
    if not expected:
        with pytest.raises(InputError, match="found none"):
            memesift.preview(file)
        return
    report = memesift.embed(file, store=store, features="pdq")
    with Store(store) as opened:
        assert {meme.image.stem: meme.label for meme in opened.memes} == expected
    assert report.read == len(rows)
    assert report.imported == len(expected)
    assert report.rejected == len(rows) - len(expected)


CAPPED = """
import resource, sys
import memesift
resource.setrlimit(resource.RLIMIT_DATA, (1_000_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
for file in sys.argv[1:]:
    try:
        print(memesift.preview(file).problems[0].cause)
    except memesift.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")
def test_nesting_and_size_past_the_limits_are_refused_under_caps(tmp_path):
    square(tmp_path / "a.png")
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    files = {
        '{"a":' * 1_000_000: "limit of 100 levels",
        '{"a":' * 200 + "1" + "}" * 200: "limit of 100 levels",
        '{"a":' + "[" * 5_000_000: "limit of 100 levels",
        '[{"a":' * 1_000_000: "nested too deeply",
        '{"img": "a.png"}\n' + '{"a":' * 1_000_000: "nested too deeply",
        '{"rows": [{"img": "a.png"}, {"img": "a.png", "x": [' + "0," * 1_000_000 + "0]}]}": "limit of 5,000",
        "<a>" * 1_000_000: "limit of 100 levels",
        f'<!DOCTYPE a [<!ENTITY e0 "ha">{entities}]><a>&e9;</a>': "declares entities",
        "img,text\na.png,x\n" + 'a.png,"x\n' + "a.png,y\n" * 100_000: "not closed",
        '{\n"rows": [': "limit of 200 MB",
        "<a>": "limit of 200 MB",
    }
    paths = [exports.write(tmp_path / str(number), text) for number, text in enumerate(files)]
    for path in paths[-2:]:
        with path.open("a") as file:
            file.write("\n" * 30)
            file.truncate(3 * 10**9)
    said = subprocess.check_output([sys.executable, "-c", CAPPED, *paths], text=True).splitlines()
    for part, line in zip(files.values(), said, strict=True):
        assert part in line
