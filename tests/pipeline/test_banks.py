import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import memesift
from memesift._core.errors import InputError
from memesift.store import Store
from tests.fakes import BLUE, RED, FakeOcr, jsonl, scene

SAYING = "when the bus is late\nand it starts to rain"


@pytest.fixture
def banks(store, tmp_path):
    for name, colour, seed, action in (("bad", BLUE, 1, "block"), ("fine", RED, 2, "allow")):
        (tmp_path / f"{name}.jpg").write_bytes(scene(colour, seed))
        source = jsonl(tmp_path / f"{name}.jsonl", [{"id": name, "img": f"{name}.jpg", "text": SAYING}])
        assert memesift.Banks(store).add(name, source, action=action).added == 1
    return memesift.Banks(store)


def outcomes(model, store, *inputs):
    """Return each input's decision, with whether its match is certain, or None without a match."""
    with memesift.Scorer(model, store=store) as scorer:
        return [(result.decision, result.match and result.match.certain) for result in scorer.score(inputs)]


def test_image_and_text_must_both_agree(banks, model, store):
    bad = scene(BLUE, 1, 50)
    fine = scene(RED, 2, 50)
    changed = SAYING.replace("late", "here")
    assert outcomes(model, store, (bad, SAYING), bad, (scene(RED, 3), SAYING)) == [
        ("block", True),
        ("block", True),
        ("review", None),
    ]
    assert outcomes(
        model, store, (fine, SAYING), (fine, changed), (fine, f"{SAYING}\nwarm"), (scene(RED, 3), SAYING)
    ) == [
        ("allow", True),
        ("review", False),
        ("review", False),
        ("review", None),
    ]


def test_blocking_wins_and_a_running_scorer_sees_changes(banks, model, store):
    with memesift.Scorer(model, store=store) as scorer:

        def decision():
            return next(scorer.score([(scene(RED, 2, 50), SAYING)])).decision

        assert decision() == "allow"
        assert banks.add("bad", "fine").added == 1
        assert decision() == "block"
        assert banks.add("bad", "fine").added == 0
        assert banks.remove("bad", "fine").removed == 1
        assert decision() == "allow"
        assert [bank.name for bank in banks.drop("fine").banks] == ["bad"]
        assert decision() == "review"


def test_hash_lists_go_out_and_come_in(banks, model, store, tmp_path):
    file = tmp_path / "list.txt"
    assert banks.export("bad", file).exported == 1
    kind, signal = file.read_text().strip().split(" ", 1)
    pdq, text = signal.split(",")
    assert kind == "pdq_ocr"
    assert len(bytes.fromhex(pdq)) == 32
    assert text == "printed blue"
    repost = scene(BLUE, 1, 50)
    bare = [(line, ("review", False)) for line in (f"pdq {pdq}", f"pdq_ocr {pdq},")]
    for line, expected in ((f"pdq_ocr {signal}", ("block", True)), (signal, ("block", True)), *bare):
        banks.drop("bad")
        file.write_text(f"# a remark\n{line}\nvideo_md5 {'0' * 32}\n{pdq},100\n")
        report = banks.add("bad", hashes=file, action="block")
        assert report.added == 1
        assert [problem.line for problem in report.problems] == [3, 4]
        assert outcomes(model, store, repost, scene(BLUE, 9)) == [expected, ("allow", None)]
    assert banks.remove("bad", pdq).removed == 1


def test_wrong_calls(banks):
    for call, message in [
        (lambda: banks.add("new", "m1"), 'action="block" or action="allow"'),
        (lambda: banks.add("bad", "m1", action="allow"), "not one to allow"),
        (lambda: banks.add("bad", "typo"), "neither a file nor"),
        (lambda: banks.remove("bad", "m1"), "Nothing was removed"),
        (lambda: banks.drop("typo"), "It has bad, fine"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_the_command_names_the_flags_of_a_new_banks_action(store, cli):
    run = cli("bank", "add", "new", "m1", "--store", store)
    assert "Say whether to --block or --allow its memes" in " ".join(run.err.split())


def test_a_note_on_one_entry_is_in_the_singular(store, tmp_path):
    file = tmp_path / "list.txt"
    file.write_text(f"pdq {'0f' * 32}\n")
    (note,) = memesift.Banks(store).add("list", hashes=file, action="block").notes
    assert note.startswith("1 entry has no text to compare")


def test_forgetting_by_age_spares_a_bank_and_by_id_does_not(banks, store):
    with Store(store) as opened, opened.catalog.writing() as db:
        db.execute("UPDATE memes SET added = '2020-01-01T00:00:00Z'")
    report = memesift.forget(store=store, older_than="30d", labelled=True)
    assert report.memes == 2
    assert "2 old memes stay" in report.notes[0]
    assert "no longer match: bad" in memesift.forget("bad", store=store).notes[0]
    assert [bank.entries for bank in banks.list().banks] == [0, 1]


def test_allowing_forgives_nothing(banks, model, store, tmp_path):
    for text in (SAYING.replace("rain", "ruin"), f"((({SAYING})))"):
        assert outcomes(model, store, (scene(RED, 2), text)) == [("review", False)]
    bare = scene(RED, 4)
    (tmp_path / "bare.jpg").write_bytes(bare)
    banks.add("fine", tmp_path / "bare.jpg")
    assert outcomes(model, store, bare, (bare, "warm square")) == [("allow", True), ("review", None)]


def test_an_animation_is_known_only_as_a_whole(banks, model, store, tmp_path):
    first, second = (Image.open(io.BytesIO(scene(colour, 5))) for colour in (BLUE, RED))
    gif = tmp_path / "a.gif"
    first.save(gif, save_all=True, append_images=[second])
    banks.drop("bad")
    assert "animated" in banks.add("fine", gif).notes[0]
    assert outcomes(model, store, gif) == [("allow", True)]
    banks.add("bad", gif, action="block")
    assert outcomes(model, store, gif, scene(BLUE, 5)) == [("block", True), ("allow", None)]


def test_a_resumed_job_heeds_a_new_entry(banks, model, store, labels, tmp_path):
    def stop(done, total):
        if done == 30:
            raise KeyboardInterrupt

    job = {"sources": labels, "model": model, "store": store, "out": tmp_path / "r.csv"}
    with pytest.raises(KeyboardInterrupt):
        memesift.write_scores(**job, progress=stop)
    banks.add("bad", "m2")
    assert memesift.write_scores(**job).decisions["block"] >= 1


def test_a_given_text_hides_no_match_and_clears_no_other_words(banks, model, store):
    texts = "cool", SAYING.replace("late", "here"), "printed red"
    assert outcomes(model, store, *((scene(BLUE, 1, 50), text) for text in texts)) == [("block", True)] * 3
    with Store(store) as opened, opened.catalog.writing() as db:  # as if both memes showed other words
        db.execute("UPDATE known SET printed = ?", (SAYING,))
    uploads = (scene(RED, 2, 50), SAYING), (scene(BLUE, 1, 50), "cool"), (scene(BLUE, 1, 50), texts[1])
    assert outcomes(model, store, *uploads) == [("review", False), ("allow", None), ("review", False)]


def test_an_image_with_a_trusted_text_is_read_only_where_it_resembles_an_entry(banks, model, store, monkeypatch):
    read = []
    encode = FakeOcr.encode

    def recording_encode(self, batch):
        read.extend(batch)
        return encode(self, batch)

    monkeypatch.setattr(FakeOcr, "encode", recording_encode)
    for colour, seed, count in (((30, 130, 30), 9, 0), (BLUE, 1, 1)):
        with memesift.Scorer(model, store=store, trust_text=True) as scorer:
            list(scorer.score([(scene(colour, seed, 50), "cool")]))
        assert len(read) == count


def test_a_long_list_comes_in_short_commits_and_the_index_grows_in_place(banks, model, store, tmp_path, monkeypatch):
    file = tmp_path / "list.txt"
    banks.export("bad", file)
    line = file.read_text()
    rng = np.random.default_rng(0)
    file.write_text("".join(f"{rng.bytes(32).hex()}\n" for _ in range(25)) + line * 2)
    banks.drop("bad")
    monkeypatch.setattr("memesift.store.banks._COMMIT", 10)
    monkeypatch.setattr("memesift.store.banks._PAGE", 7)
    with memesift.Scorer(model, store=store) as scorer:
        seen = []

        def look(*_):
            decision = next(scorer.score([scene(BLUE, 1, 50)])).decision
            seen.append((decision, scorer._session._banks._index, sum(bank.entries for bank in banks.list().banks)))

        monkeypatch.setattr("memesift.store.banks.time", SimpleNamespace(sleep=look))
        assert banks.add("list", hashes=file, action="block").added == 26
        look()
        monkeypatch.setattr("memesift.store.banks._COMMIT", 100)
        assert banks.add("list", hashes=file).added == 0
    decisions, indexes, sizes = zip(*seen[:4], strict=True)
    assert decisions == ("allow", "allow", "allow", "block")
    assert sizes == (1, 1, 1, 27)
    assert len(set(indexes)) == 1
    assert indexes[0]._hashes.ntotal == 27


def test_an_import_that_is_killed_adds_nothing_and_can_be_run_again(banks, model, store, tmp_path, monkeypatch):
    def kill(_):
        raise KeyboardInterrupt

    file = tmp_path / "list.txt"
    banks.export("bad", file)
    banks.drop("bad")
    file.write_text(file.read_text() + "".join(f"{'f' * 62}{number:02}\n" for number in range(29)))
    with monkeypatch.context() as patch:
        patch.setattr("memesift.store.banks._COMMIT", 20)
        patch.setattr("memesift.store.banks.time", SimpleNamespace(sleep=kill))
        with pytest.raises(KeyboardInterrupt):
            banks.add("list", hashes=file, action="block")
    assert [bank.name for bank in banks.list().banks] == ["fine"]
    assert outcomes(model, store, scene(BLUE, 1, 50)) == [("allow", None)]
    assert banks.add("list", hashes=file, action="block").added == 30
    assert outcomes(model, store, scene(BLUE, 1, 50)) == [("block", True)]
    with Store(store) as opened, opened.catalog.reading() as db:
        assert db.execute("SELECT count(*) FROM known").fetchone()[0] == 31


@pytest.mark.parametrize(("flipped", "matches"), [(31, True), (32, False)])
def test_the_distance_of_a_match(banks, model, store, tmp_path, flipped, matches):
    file = tmp_path / "list.txt"
    banks.export("bad", file)
    pdq, text = file.read_text().split(" ", 1)[1].split(",")
    file.write_text(f"pdq_ocr {int(pdq, 16) ^ (2**flipped - 1):064x},{text}")
    banks.drop("bad")
    banks.add("list", hashes=file, action="block")
    assert outcomes(model, store, scene(BLUE, 1)) == [("block", True) if matches else ("allow", None)]


def test_a_stored_meme_is_added_by_any_id_and_without_its_file(banks, model, store, tmp_path):
    id = "https://site.example/p/1"
    upload = tmp_path / "upload.jpg"
    upload.write_bytes(scene(BLUE, 7))
    list(memesift.score(jsonl(tmp_path / "day.jsonl", [{"id": id, "img": upload.name}]), model=model, store=store))
    upload.unlink()
    report = banks.add("bad", id)
    assert report.added == 1
    assert report.problems == []
    assert "is gone" in report.notes[0]
    with memesift.Scorer(model, store=store) as scorer:
        (result,) = scorer.score([scene(BLUE, 7, 50)])
    assert result.decision == "block"
    assert result.match.id == id


def test_forget_names_an_imported_copy(banks, store, tmp_path):
    file = tmp_path / "list.txt"
    banks.export("bad", file)
    banks.add("copied", hashes=file, action="block")
    (note,) = (note for note in memesift.forget("bad", store=store).notes if "hash list" in note)
    assert banks.remove(*note.split("bank remove ")[1].split()[:2]).removed == 1
    assert file.read_text().split()[1][:64].encode() not in (store / "catalog.sqlite").read_bytes()


def test_a_video_gets_an_error_result(model, tmp_path):
    folder = tmp_path / "uploads"
    folder.mkdir()
    (folder / "a.jpg").write_bytes(scene(BLUE, 1))
    (folder / "clip.MP4").write_bytes(b"\0\0\0\x18ftypmp42" + bytes(64))
    assert [(result.id, result.decision) for result in memesift.score(folder, model=model)] == [
        ("a.jpg", "allow"),
        ("clip.MP4", "error"),
    ]
