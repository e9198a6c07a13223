"""Arrays out by `load`, and in by `embed --vectors`."""

import subprocess
import sys

import numpy as np
import pandas
import pytest

import memesift
from memesift._core.errors import InputError
from tests import fakes

IDS = [f"m{number}" for number in range(60)]
LABELS = np.arange(60) % 2
NOISE = np.random.default_rng(0).normal(size=(60, 8))
VECTORS = (NOISE + 4 * LABELS[:, None]).astype("f2").astype("f4")  # so a store keeps them exactly


def test_load_gives_aligned_arrays(store, labels):
    rows = [{"id": "copy", "img": "img/47.png", "text": "other words", "split": "test", "group": "g"}]
    memesift.embed(fakes.jsonl(labels.with_name("more.jsonl"), rows), store=store, features="image")
    data = memesift.load(store=store, split="test")
    assert data.ids.tolist() == [*IDS[45:], "copy"]
    assert data.labels.tolist() == [number % 2 for number in range(45, 60)] + [-1]
    assert np.array_equal(data.features["image"][:15, ::3].mean(axis=1) > 0, data.labels[:15] == 1)
    assert np.isnan(data.features["sbert"]).all(axis=1).tolist() == [False] * 15 + [True]
    assert data.notes == [f"1 meme lacks `{name}`, which is empty for it" for name in ("sbert", "stance")]
    assert data.groups[2] == data.groups[-1]
    assert len(set(data.groups)) == 15
    frame = data.to_pandas()
    assert frame.loc[0, ["id", "split", "label", "third"]].tolist() == ["m45", "test", 1, "a"]
    assert frame.loc[15, "columns.group"] == "g"
    assert frame.loc[15, "group"] == data.groups[2]
    assert np.array_equal(np.stack(frame["image"]), data.features["image"])


def test_load_imports_neither_torch_nor_scikit_learn(store):
    code = "import memesift, sys; memesift.load(store=sys.argv[1]).groups; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, store], text=True).split()
    assert "torch" not in modules
    assert "sklearn" not in modules


def npy(folder, ids, vectors):
    np.save(folder / "v.npy", vectors)
    (folder / "v.ids.txt").write_text("\ufeff" + "\r\n".join(ids) + "\r\n", "utf-8")
    return folder / "v.npy"


def npz(folder, ids, vectors):
    np.savez_compressed(folder / "v.npz", ids=ids, embeddings=vectors.astype("f8"))
    return folder / "v.npz"


def parquet(folder, ids, vectors):
    pandas.DataFrame({"id": ids, "embedding": list(vectors), "note": "x"}).to_parquet(folder / "v.parquet")
    return folder / "v.parquet"


def wide_parquet(folder, ids, vectors):
    pandas.DataFrame(vectors, pandas.Index(ids, name="ID")).add_prefix("d").to_parquet(folder / "v.parquet")
    return folder / "v.parquet"


def in_memory(folder, ids, vectors):
    return ids, vectors


FORMS = pytest.mark.parametrize("form", [npy, npz, parquet, wide_parquet, in_memory])


@FORMS
def test_vectors_reach_their_memes_in_any_order(labels, tmp_path, form):
    report = memesift.embed(labels, store=tmp_path / "s", vectors={"mine": form(tmp_path, IDS[::-1], VECTORS[::-1])})
    assert report.vectors == 60
    assert report.encoded == 0
    assert report.problems == []
    assert report.features == ["mine"]
    assert np.array_equal(memesift.load(store=tmp_path / "s").features["mine"], VECTORS)


@FORMS
def test_bad_rows_are_named_and_the_rest_go_on(store, tmp_path, form):
    ids = [*IDS[:58], "nobody", "m0"]
    vectors = VECTORS.copy()
    vectors[3, 1] = np.nan
    vectors[4, 0] = 1e6
    given = {"mine": form(tmp_path, ids, vectors)}
    with pytest.raises(InputError, match="4 vectors can't be used"):
        memesift.embed(store=store, vectors=given, strict=True)
    report = memesift.embed(store=store, vectors=given)
    causes = {4: "NaN", 5: "float16", 59: "has the id 'nobody'", 60: "same id as row 1"}
    assert [problem.line for problem in report.problems] == list(causes)
    for problem in report.problems:
        assert causes[problem.line] in problem.cause
    assert report.vectors == 56
    assert report.notes == ["4 memes lack `mine`, which `vectors` imports"]


def test_wrong_lengths(store, tmp_path, cli):
    with pytest.raises(InputError, match=r"v\.npy: has 60 vectors for 59 ids"):
        memesift.embed(store=store, vectors={"mine": npy(tmp_path, IDS[1:], VECTORS)})
    ragged = parquet(tmp_path, IDS, [VECTORS[0, :5], *VECTORS[1:]])
    run = cli("embed", "--store", store, "--vectors", f"mine={ragged}")
    assert run.code == 3
    assert "v.parquet:1: the vector of 'm0' has 5 values, and most have 8" in run.err
    with pytest.raises(InputError, match="have 3 values, and this store's `mine` have 8"):
        memesift.embed(store=store, vectors={"mine": (IDS, VECTORS[:, :3])})


def test_files_that_cannot_be_used(store, tmp_path):
    np.savez(tmp_path / "objects.npz", ids=np.array(IDS, dtype=object), mine=VECTORS)
    np.savez(tmp_path / "two.npz", ids=IDS, a=VECTORS, b=VECTORS)
    np.save(tmp_path / "alone.npy", VECTORS)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "two.npz").read_bytes()[:900])
    (tmp_path / "text.npy").write_text("1,2,3")
    causes = {
        "objects.npz": "dtype=str",
        "two.npz": "several: a, b",
        "alone.npy": "`ids`",
        "cut.npz": "can't be read",
        "text.npy": "expected vectors",
        "absent.npy": "No such file",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            memesift.embed(store=store, vectors={"mine": tmp_path / name})
    with pytest.raises(InputError, match="Choose another name"):
        memesift.embed(store=store, vectors={"image": (IDS, VECTORS)})


def test_imported_vectors_serve_every_command(store, labels, tmp_path):
    np.save(tmp_path / "v.npy", -VECTORS)
    memesift.embed(store=store, vectors={"mine": tmp_path / "v.npy"}, ids=labels)
    assert "60 vectors of `mine` have changed" in memesift.embed(store=store, vectors={"mine": (IDS, VECTORS)}).notes[0]
    assert memesift.train(store=store, out=tmp_path / "m", features="mine,sbert").held_out.auroc == 1
    assert [neighbour.label for neighbour in memesift.similar("m1", store=store, by="mine", k=3).neighbours] == [
        1,
        1,
        1,
    ]
    assert memesift.explain("m1", model=tmp_path / "m", store=store).modalities["mine"] > 0
    new = fakes.square(tmp_path / "new.png", seed=999)
    known, unknown = memesift.score([labels.parent / "img/1.png", new], model=tmp_path / "m", store=store, keep=False)
    assert known.decision == "review"
    assert unknown.decision == "error"
    assert 'vectors={"mine": "FILE"}' in unknown.error
    assert memesift.embed(new, store=store).imported == 1
    memesift.forget("m1", store=store)
    assert VECTORS[1].astype("<f2").tobytes() not in fakes.everything(store)
    assert VECTORS[2].astype("<f2").tobytes() in fakes.everything(store)


@pytest.mark.parametrize("name", ["out.npz", "out.parquet"])
def test_an_export_comes_back(store, labels, tmp_path, name):
    memesift.export(store=store, out=tmp_path / name)
    memesift.embed(labels, store=tmp_path / "s", vectors={"sbert": tmp_path / name})
    exported = memesift.load(store=store).features["sbert"]
    imported = memesift.load(store=tmp_path / "s").features["sbert"]
    assert np.array_equal(exported, imported)


def test_one_image_with_two_texts_can_have_two_vectors(labels, tmp_path):
    rows = [{"id": id, "img": "img/1.png", "text": id} for id in "ab"]
    source = fakes.jsonl(labels.with_name("two.jsonl"), rows)
    memesift.embed(source, store=tmp_path / "s", vectors={"mine": (["a", "b"], VECTORS[:2])})
    assert np.array_equal(memesift.load(store=tmp_path / "s").features["mine"], VECTORS[:2])
